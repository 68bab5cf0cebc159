#include "attention_node.h"

#include <cmath>
#include <cstring>

#include "tensors.h"

namespace tkern::llama_cpp {
namespace {

namespace seam = detail::seam;

/// The sources and parameters of a node. ggml lists axes innermost first.
struct Node {
  const ggml_tensor *q, *k, *v;  ///< [dim, token or key, head, slice].
  const ggml_tensor* mask;       ///< [key, token and perhaps padding, 1 or head, a divisor of slices].
  const ggml_tensor* sinks;
  const ggml_tensor* kv_rows;  ///< [key, slice]. With it all slices share K and V, and -1 pads.
  float scale, max_bias, softcap;

  explicit Node(const ggml_tensor& node)
      : q(node.src[0]),
        k(node.src[1]),
        v(node.src[2]),
        mask(node.src[3]),
        sinks(node.src[4]),
        kv_rows(node.src[5]),
        scale(detail::read_as<float>(&node.op_params[0])),
        max_bias(detail::read_as<float>(&node.op_params[1])),
        softcap(detail::read_as<float>(&node.op_params[2])) {}

  [[nodiscard]] int64_t tokens() const { return q->ne[1]; }
  [[nodiscard]] int64_t heads() const { return q->ne[2]; }
  [[nodiscard]] int64_t slices() const { return q->ne[3]; }
  [[nodiscard]] int64_t keys() const { return kv_rows != nullptr ? kv_rows->ne[0] : k->ne[1]; }
};

constexpr detail::FormatSet kGgmlFormats = detail::kFloatFormats | detail::set_of(Format::q8_0) |
                                           detail::set_of(Format::q4_0) | detail::set_of(Format::q4_1);

/// From [slice, head, token, width] to [slice and token, head, width].
AnyView end_to_end(AnyView rows) {
  const int64_t token_stride = rows.strides[rows.extents[2] == 1 ? 0 : 2];
  rows.extents[0] *= rows.extents[2], rows.strides[0] = token_stride;
  rows.extents[2] = rows.extents[3], rows.strides[2] = 1;
  rows.rank = 3;
  return rows;
}

bool slices_follow_each_other(const ggml_tensor& rows, int64_t tokens) {
  return tokens == 1 || rows.nb[3] == rows.nb[1] * static_cast<size_t>(tokens);
}

/// What a call needs besides ggml's tensors.
struct WorkMemory {
  float* slopes;
  int64_t *kv_lens, *query_starts;
  Scratch scratch;
};

WorkMemory take_work_memory(detail::Arena& arena, const Node& node, int threads) {
  const size_t bytes = attention_scratch_bytes(
      {node.slices(), node.slices() * node.tokens(), node.keys(), node.heads(), node.k->ne[0], node.v->ne[0]},
      threads);
  return {arena.take<float>(node.heads()),
          arena.take<int64_t>(node.slices()),
          arena.take<int64_t>(node.slices() + 1),
          {arena.take<detail::Byte>(static_cast<int64_t>(bytes)), bytes}};
}

/// ALiBi's slopes fall to 2^-max_bias over the largest power of two of heads. The other heads fill the gaps.
void set_slopes(const Node& node, float* slopes) {
  const int64_t whole = int64_t{1} << std::ilogb(static_cast<double>(node.heads()));
  for (int64_t head = 0; head < node.heads(); ++head) {
    const float steps = head < whole ? static_cast<float>(head + 1) : static_cast<float>(head - whole) + 0.5F;
    slopes[head] = std::exp2(-node.max_bias * steps / static_cast<float>(whole));
  }
}

/// Plans for ggml's formats alone, and with ALiBi's distances where ggml has them.
struct GgmlPlanner : seam::Planner {
  using Planner::Planner;

  template <class AnyFormats>
  Status run(AnyFormats /*formats*/, const seam::AttentionWork& work) const {
    detail::AttentionCall call = work.call;
    call.distances_in_mask = true;
    return Planner::run(seam::AttentionFormats<detail::kFloatFormats, kGgmlFormats, kGgmlFormats>{},
                        {call, work.scratch});
  }
};

/// The length of a list of rows if they follow each other up to its padding, as one sequence's do; or else 0.
int64_t consecutive_rows(const int32_t* rows, int64_t count) {
  while (count > 0 && rows[count - 1] < 0) --count;
  int64_t strays = 0;
  for (int64_t i = 0; i < count; ++i) strays |= rows[i] - i - rows[0];
  return count > 0 && strays == 0 && rows[0] >= 0 ? count : 0;
}

}  // namespace

Status check_attention(const ggml_tensor& node, NodeLayout layout) {
  TKERN_TRY(check_nothing_is_new(node, layout.has_kv_rows ? 6 : 5, layout.has_key_bound ? 5 : 4));
  const Node parts(node);
  TKERN_TRY(check_rows("q", parts.q));
  TKERN_TRY(check_rows("k", parts.k));
  TKERN_TRY(check_rows("v", parts.v));
  TKERN_TRY(check_rows("mask", parts.mask));
  TKERN_TRY(check_rows("sinks", parts.sinks));
  TKERN_TRY(check_rows("out", &node));
  TKERN_TRY(detail::check_head_dim("k", parts.k->ne[0]));
  TKERN_TRY(detail::check_head_dim("v", parts.v->ne[0]));
  const int64_t kv_slices = parts.kv_rows != nullptr ? 1 : parts.slices();
  TKERN_REQUIRE(parts.k->ne[3] == kv_slices && parts.v->ne[3] == kv_slices,
                "k: repeats over the slices of q");
  TKERN_REQUIRE(parts.mask != nullptr || (parts.max_bias <= 0 && parts.kv_rows == nullptr),
                "mask: is missing");
  TKERN_REQUIRE(
      parts.mask == nullptr || (parts.mask->ne[0] >= parts.keys() && parts.mask->ne[1] >= parts.tokens()),
      "mask: is smaller than the scores");
  TKERN_REQUIRE(parts.kv_rows == nullptr ||
                    (parts.kv_rows->type == GGML_TYPE_I32 && ggml_is_contiguous(parts.kv_rows) &&
                     parts.kv_rows->ne[1] == parts.slices()),
                "kv_rows: is not one list of i32 for each slice");
  return {};
}

size_t work_bytes(const ggml_tensor& node, int threads) {
  detail::Arena sizing;
  take_work_memory(sizing, Node(node), threads);
  return sizing.bytes();
}

int64_t call_count(const ggml_tensor& node) {
  const Node parts(node);
  if (parts.mask == nullptr) return 1;
  const bool own_masks = parts.mask->ne[3] == parts.slices();
  const bool together = parts.kv_rows == nullptr
                            ? own_masks || parts.mask->ne[3] == 1
                            : own_masks && slices_follow_each_other(*parts.q, parts.tokens()) &&
                                  slices_follow_each_other(*parts.mask, parts.tokens());
  return together ? 1 : parts.slices();
}

Status plan_call(const ggml_tensor& node, int64_t call, Scratch work, int threads, AttentionPlan& plan,
                 Precision quantized) {
  const GgmlPlanner planner(threads, plan, /*fixed_mask=*/true);
  const Node parts(node);
  TKERN_TRY(detail::check_scratch_size(work, work_bytes(node, threads)));
  detail::Arena arena(work.data);
  const WorkMemory memory = take_work_memory(arena, parts, threads);

  AttentionOptions options;
  options.causal = false;
  options.scale = parts.scale;
  options.softcap = parts.softcap;
  if (ggml_is_quantized(parts.k->type)) options.precision = quantized;
  if (parts.sinks != nullptr)
    options.sinks = view(parts.sinks->data, view_of(*parts.sinks).format, parts.sinks->ne[0]);
  if (parts.max_bias > 0) {
    set_slopes(parts, memory.slopes);
    options.alibi_slopes = view(memory.slopes, parts.heads());
  }

  const int64_t slices = parts.slices() / call_count(node);
  const auto own = [&](const AnyView& all) {
    return all.extents[0] == 1 ? all : all.slice(0, call % all.extents[0], slices);
  };
  const AnyView q = own(view_of(*parts.q)), out = own(view_of(node)).transposed(1, 2);
  const AnyView k = own(view_of(*parts.k)), v = own(view_of(*parts.v));
  const auto mask_for = [&](int64_t keys) {
    return own(view_of(*parts.mask)).slice(2, 0, parts.tokens()).slice(3, 0, keys);
  };
  if (parts.kv_rows == nullptr) {
    if (parts.mask != nullptr) options.mask = mask_for(parts.keys());
    return seam::attention(planner, q, k, v, out, memory.scratch, options);
  }

  const int32_t* rows = static_cast<const int32_t*>(parts.kv_rows->data) + call * parts.keys();
  if (const int64_t keys = slices == 1 ? consecutive_rows(rows, parts.keys()) : 0; keys > 0) {
    TKERN_REQUIRE(rows[0] + keys <= parts.k->ne[1], "kv_rows: names a row that K does not have");
    options.mask = mask_for(keys);
    return seam::attention(planner, q, k.slice(2, rows[0], keys), v.slice(2, rows[0], keys), out,
                           memory.scratch, options);
  }
  // Each row is a page of one slot.
  for (int64_t s = 0; s < slices; ++s) memory.kv_lens[s] = parts.keys();
  for (int64_t s = 0; s <= slices; ++s) memory.query_starts[s] = s * parts.tokens();
  const PageTable table{view(rows, slices, parts.keys()), view(memory.kv_lens, slices),
                        view(memory.query_starts, slices + 1)};
  options.mask = end_to_end(mask_for(parts.keys()));
  return seam::paged_attention(planner, end_to_end(q), k.transposed(0, 2), v.transposed(0, 2), table,
                               end_to_end(out), memory.scratch, options);
}

}  // namespace tkern::llama_cpp
