// Defines the operations of backend_*.h over the library's seam. The file that includes this has
// defined, for its back end:
//
//     run(operation, arguments...)   calls operation(back end, arguments...) and waits for it
//     tested_backend()               the back end
#pragma once

#include "support/backend_arguments.h"
#include "support/backend_attention.h"
#include "support/backend_recurrent.h"
#include "support/backend_rows.h"
#include "support/limits.h"
#include "tkern/seam/operations.h"

#define TKERN_RUN(name, ...) \
  run([](const auto&... arguments) { return detail::seam::name(arguments...); }, __VA_ARGS__)

// NOLINTBEGIN(misc-definitions-in-headers): one source file of each program includes this
namespace tkern::test::backend {

size_t attention_scratch_bytes(const AttentionLimits& limits) {
  return attention_scratch(tested_backend(), limits);
}

Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                const NormOptions& options) {
  return TKERN_RUN(rms_norm, x, weight, y, options);
}

Status add_rms_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                    const AnyView& sum, const AnyView& y, const NormOptions& options) {
  return TKERN_RUN(add_rms_norm, x, update, weight, sum, y, options);
}

Status gated_rms_norm(const ConstAnyView& x, const ConstAnyView& gate, const ConstAnyView& weight,
                      const AnyView& y, const NormOptions& options) {
  return TKERN_RUN(gated_rms_norm, x, gate, weight, y, options);
}

Status add(const ConstAnyView& x, const ConstAnyView& update, const AnyView& sum) {
  return TKERN_RUN(add, x, update, sum);
}

Status layer_norm(const ConstAnyView& x, const ConstAnyView& weight, const ConstAnyView& bias,
                  const AnyView& y, const LayerNormOptions& options) {
  return TKERN_RUN(layer_norm, x, weight, bias, y, options);
}

Status add_layer_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                      const ConstAnyView& bias, const AnyView& sum, const AnyView& y,
                      const LayerNormOptions& options) {
  return TKERN_RUN(add_layer_norm, x, update, weight, bias, sum, y, options);
}

Status activate(const ConstAnyView& x, const AnyView& y, Activation activation) {
  return TKERN_RUN(activate, x, y, activation);
}

Status gated_activation(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y,
                        const GateOptions& options) {
  return TKERN_RUN(gated_activation, gate, up, y, options);
}

Status fused_gated_activation(const ConstAnyView& gate_up, const AnyView& y, const GateOptions& options) {
  return TKERN_RUN(gated_activation, gate_up, y, options);
}

Status swiglu(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y) {
  return TKERN_RUN(gated_activation, gate, up, y, GateOptions{});
}

Status swiglu(const ConstAnyView& gate_up, const AnyView& y) {
  return TKERN_RUN(gated_activation, gate_up, y, GateOptions{});
}

Status softmax(const ConstAnyView& scores, const AnyView& y, const SoftmaxOptions& options) {
  return TKERN_RUN(softmax, scores, y, options);
}

Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  return TKERN_RUN(rope_table, frequencies, positions, cos, sin);
}

Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  return TKERN_RUN(rope_table, config, positions, cos, sin);
}

Status rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
            const ConstAnyView& positions, const AnyView& y, const RopeOptions& options) {
  return TKERN_RUN(rope, x, cos, sin, positions, y, options);
}

Status rope_qk(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& cos, const ConstAnyView& sin,
               const ConstAnyView& positions, const AnyView& q_out, const AnyView& k_out,
               const RopeOptions& options) {
  return TKERN_RUN(rope_qk, q, k, cos, sin, positions, q_out, k_out, options);
}

Status hadamard(const ConstAnyView& x, const AnyView& y) { return TKERN_RUN(hadamard, x, y); }

Status prepare_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                         const ConstAnyView& cos, const ConstAnyView& sin, const ConstAnyView& positions,
                         const AnyView& q_out, const detail::Pages& k_pages, const detail::Pages& v_pages,
                         const ConstAnyView& slots, const PrepareOptions& options) {
  return TKERN_RUN(prepare_attention, q, k, v, cos, sin, positions, q_out, k_pages, v_pages, slots, options);
}

Status attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v, const AnyView& out,
                 const AttentionOptions& options) {
  return TKERN_RUN(attention, q, k, v, out, ScratchFor{with_options(dense_limits(q, k, out), options)},
                   options);
}

Status ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const RaggedBatch& batch, const AnyView& out, const AttentionOptions& options) {
  return TKERN_RUN(ragged_attention, q, k, v, batch, out,
                   ScratchFor{with_options(ragged_limits(q, batch, out), options)}, options);
}

Status paged_attention(const ConstAnyView& q, const ConstPages& k_pages, const ConstPages& v_pages,
                       const PageTable& table, const AnyView& out, const AttentionOptions& options) {
  return TKERN_RUN(paged_attention, q, k_pages, v_pages, table, out,
                   ScratchFor{with_options(paged_limits(q, k_pages, table, out), options)}, options);
}

Status block_attention(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                       int64_t kv_heads, const AnyView& out, const AttentionOptions& options) {
  const auto operation = [](const auto& on, const auto& queries, const Counted<BlockList<void>>& blocks,
                            const auto&... rest) {
    return detail::seam::block_attention(on, queries, blocks.items, blocks.count, rest...);
  };
  return run(operation, q, Counted<BlockList<void>>{lists, list_count}, kv_heads, out,
             ScratchFor{block_limits(q, lists, list_count, out)}, options);
}

Status merge_attention(const AttentionPart* parts, int64_t count, const AnyView& out,
                       const AnyView& log_sum_exp) {
  const auto operation = [](const auto& on, const Counted<AttentionPart>& all, const auto&... rest) {
    return detail::seam::merge_attention(on, all.items, all.count, rest...);
  };
  return run(operation, Counted<AttentionPart>{parts, count}, out, log_sum_exp);
}

Status write_kv(const ConstAnyView& k, const ConstAnyView& v, const Pages& k_pages, const Pages& v_pages,
                const ConstAnyView& slots, const KvWriteOptions& options) {
  return TKERN_RUN(write_kv, k, v, k_pages, v_pages, slots, options);
}

Status convert(const ConstAnyView& source, const AnyView& target, const ConvertOptions& options) {
  return TKERN_RUN(convert, source, target, options);
}

Status append_slots(int64_t pages, int64_t page_size, const ConstAnyView& block_table,
                    const ConstAnyView& kv_lens, const AnyView& slots, const AnyView& positions,
                    const AnyView& new_lens) {
  return TKERN_RUN(append_slots, pages, page_size, block_table, kv_lens, slots, positions, new_lens);
}

Status copy_within_cache(detail::CopyUnit unit, const Pages& k_pages, const Pages& v_pages,
                         const ConstAnyView& sources, const ConstAnyView& targets) {
  return TKERN_RUN(copy_within_cache, unit, k_pages, v_pages, sources, targets);
}

Status score_pages(const ConstAnyView& q, const PageViews& key_pages, const AnyView& logits,
                   const PageStepOptions& options) {
  return TKERN_RUN(score_pages, q, key_pages, logits, options);
}

Status mix_pages(const ConstAnyView& weights, const PageViews& value_pages, const AnyView& out,
                 const PageStepOptions& options) {
  return TKERN_RUN(mix_pages, weights, value_pages, out, options);
}

Status decode_step(const ConstAnyView& q, const PageViews& key_pages, const PageViews& value_pages,
                   const AnyView& logits, const AnyView& weights, const AnyView& out,
                   const PageStepOptions& options) {
  return TKERN_RUN(decode_step, q, key_pages, value_pages, logits, weights, out, options);
}

size_t linear_attention_scratch_bytes(const LinearAttentionLimits& limits) {
  return linear_attention_scratch(tested_backend(), limits);
}

Status linear_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const AnyView& state, const StateBatch& batch, const AnyView& out,
                        const LinearAttentionOptions& options) {
  const size_t bytes = linear_attention_scratch_bytes(
      {v.extents[0], v.extents[1], q.extents[2], v.extents[2], options.decay.rank == 3});
  return TKERN_RUN(linear_attention, q, k, v, state, batch, out, ScratchOf{bytes == SIZE_MAX ? 0 : bytes},
                   options);
}

Status causal_conv(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& state,
                   const StateBatch& batch, const AnyView& out, const ConvOptions& options) {
  return TKERN_RUN(causal_conv, x, weight, state, batch, out, options);
}

}  // namespace tkern::test::backend
// NOLINTEND(misc-definitions-in-headers)
