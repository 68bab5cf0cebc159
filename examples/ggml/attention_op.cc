#include "attention_op.h"

namespace {

tkern::Status find_format(const char* name, ggml_type type, tkern::Format& format) {
  switch (type) {
    // clang-format off
    case GGML_TYPE_F32: format = tkern::Format::f32; return {};
    case GGML_TYPE_F16: format = tkern::Format::f16; return {};
    case GGML_TYPE_BF16: format = tkern::Format::bf16; return {};
    case GGML_TYPE_Q8_0: format = tkern::Format::q8_0; return {};
    case GGML_TYPE_Q4_0: format = tkern::Format::q4_0; return {};
    case GGML_TYPE_Q4_1: format = tkern::Format::q4_1; return {};
    default: TKERN_REQUIRE(false, "%s: tkern has no format for %s", name, ggml_type_name(type));
      // clang-format on
  }
}

/// ggml lists axes innermost first and counts strides in bytes; tkern lists them outermost first, and counts
/// elements unless the format is quantized.
tkern::Status make_view(const char* name, const ggml_tensor* tensor, tkern::AnyView& view) {
  TKERN_TRY(find_format(name, tensor->type, view.format));
  const size_t unit = ggml_is_quantized(tensor->type) ? 1 : ggml_type_size(tensor->type);
  view.data = tensor->data;
  view.rank = 4;
  for (int axis = 0; axis < 4; ++axis) {
    view.extents[axis] = tensor->ne[3 - axis];
    view.strides[axis] =
        static_cast<int64_t>(tensor->nb[3 - axis] / (axis == 3 ? ggml_type_size(tensor->type) : unit));
  }
  return {};
}

}  // namespace

// Planning waits for the computation, since only then has ggml's allocator given the tensors their addresses.
tkern::Status AttentionOp::plan(const ggml_tensor* scratch) {
  plan_ = {};
  tkern::AnyView q, k, v, mask, out;
  TKERN_TRY(make_view("q", scratch->src[0], q));
  TKERN_TRY(make_view("k", scratch->src[1], k));
  TKERN_TRY(make_view("v", scratch->src[2], v));
  TKERN_TRY(make_view("out", out_, out));
  tkern::AttentionOptions options = options_;
  if (scratch->src[3] != nullptr) {
    TKERN_TRY(make_view("mask", scratch->src[3], mask));
    options.mask =
        mask.extents[2] > q.extents[2] ? mask.slice(2, 0, q.extents[2]) : mask;  // It may be padded.
  }
  return tkern::plan_attention(q, k, v, out.transposed(1, 2), {scratch->data, ggml_nbytes(scratch)}, options,
                               threads_, plan_);
}

ggml_tensor* AttentionOp::build(ggml_context* context, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                ggml_tensor* mask, const tkern::AttentionOptions& options, int threads) {
  options_ = options;
  threads_ = threads;
  const auto plan_node = [](ggml_tensor* node, int thread, int /*count*/, void* self) {
    auto* op = static_cast<AttentionOp*>(self);
    if (thread == 0) op->status_ = op->plan(node);
  };
  const auto run_node = [](ggml_tensor* /*node*/, int thread, int count, void* self) {
    tkern::run_attention(static_cast<AttentionOp*>(self)->plan_, thread, count);
  };
  const auto finish_node = [](ggml_tensor* /*node*/, int thread, int count, void* self) {
    tkern::finish_attention(static_cast<AttentionOp*>(self)->plan_, thread, count);
  };

  const int64_t tokens = q->ne[1], heads = q->ne[2], batch = q->ne[3];
  const size_t bytes =
      tkern::attention_scratch_bytes({batch, batch * tokens, k->ne[1], heads, k->ne[0], v->ne[0]}, threads);

  // Each node names all that it reads, or the allocator would reuse that memory too early.
  ggml_tensor* sources[] = {nullptr, q, k, v, mask};
  const int inputs = mask != nullptr ? 4 : 3;
  sources[0] = ggml_custom_4d(context, GGML_TYPE_I8, static_cast<int64_t>(bytes), 1, 1, 1, sources + 1,
                              inputs, plan_node, 1, this);
  ggml_tensor* out = ggml_custom_4d(context, GGML_TYPE_F32, v->ne[0], heads, tokens, batch, sources,
                                    inputs + 1, run_node, GGML_N_TASKS_MAX, this);
  out_ = out;
  return ggml_custom_inplace(context, out, sources, inputs + 1, finish_node, GGML_N_TASKS_MAX, this);
}
