#include "attention_op.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "attention_node.h"

// Planning waits for the computation, since only then has ggml's allocator given the tensors their addresses.
tkern::Status AttentionOp::plan(const ggml_tensor* scratch) {
  ggml_tensor node = *attention_;
  node.data = out_->data;
  return tkern::llama_cpp::plan_call(node, 0, {scratch->data, ggml_nbytes(scratch)}, threads_, plan_,
                                     tkern::Precision::exact);
}

ggml_tensor* AttentionOp::replace(ggml_context* context, ggml_tensor* attention, int threads) {
  if (!tkern::llama_cpp::check_attention(*attention, {}).ok() ||
      tkern::llama_cpp::call_count(*attention) != 1)
    return attention;
  attention_ = attention;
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

  // Each node names all that it reads, or the allocator would reuse that memory too early.
  std::vector<ggml_tensor*> sources;
  std::copy_if(std::begin(attention->src), std::end(attention->src), std::back_inserter(sources),
               [](const ggml_tensor* source) { return source != nullptr; });
  const auto inputs = static_cast<int>(sources.size());
  const auto bytes = static_cast<int64_t>(tkern::llama_cpp::work_bytes(*attention, threads));
  sources.push_back(
      ggml_custom_4d(context, GGML_TYPE_I8, bytes, 1, 1, 1, sources.data(), inputs, plan_node, 1, this));
  const int64_t* shape = attention->ne;
  ggml_tensor* out = ggml_custom_4d(context, GGML_TYPE_F32, shape[0], shape[1], shape[2], shape[3],
                                    sources.data(), inputs + 1, run_node, GGML_N_TASKS_MAX, this);
  out_ = out;
  return ggml_custom_inplace(context, out, sources.data(), inputs + 1, finish_node, GGML_N_TASKS_MAX, this);
}
