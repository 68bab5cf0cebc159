#include "support/backend_attention.h"

#include <cstdlib>
#include <vector>

#include "cuda/mirror.h"
#include "support/limits.h"
#include "tkern/cuda/tkern.cuh"

namespace tkern::test::backend {
namespace {

/// TKERN_TEST_PORTABLE runs the mma.sync prefill kernel on a GPU that has a faster one.
bool is_portable() { return std::getenv("TKERN_TEST_PORTABLE") != nullptr; }

/// What the public functions do, with the choice of kernel that they leave out.
template <class MakeCall, class... Arguments>
Status run_portably(const detail::AttentionArguments& common, MakeCall make_call,
                    const Arguments&... arguments) {
  detail::AttentionCall call;
  TKERN_TRY(make_call(common, arguments..., call));
  detail::gpu::Device device{};
  TKERN_TRY(detail::gpu::run<detail::kFloatFormats>(detail::gpu::DeviceQuery{device}, test_stream()));
  device.hopper = false;
  return detail::gpu::run_attention_on<detail::kFloatFormats>(device, {call, common.scratch}, test_stream());
}

constexpr detail::Memory kDevice = detail::Memory::device;

}  // namespace

size_t attention_scratch_bytes(const AttentionLimits& limits) {
  return cuda::attention_scratch_bytes(limits);
}

Status attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v, const AnyView& out,
                 const AttentionOptions& options) {
  TKERN_TRY(cuda::check_attention(q, k, v, out, options));
  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes(dense_limits(q, k, out)));
  return m.finish(
      is_portable()
          ? run_portably({m(q), m(out), scratch, m(options), kDevice}, detail::make_dense_call, m(k), m(v))
          : cuda::attention(m(q), m(k), m(v), m(out), scratch, m(options), test_stream()));
}

Status ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const RaggedBatch& batch, const AnyView& out, const AttentionOptions& options) {
  TKERN_TRY(cuda::check_ragged_attention(q, k, v, batch, out, options));
  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes(ragged_limits(q, batch, out)));
  const RaggedBatch starts{m(batch.query_starts), m(batch.key_starts)};
  return m.finish(is_portable() ? run_portably({m(q), m(out), scratch, m(options), kDevice},
                                               detail::make_ragged_call, m(k), m(v), starts)
                                : cuda::ragged_attention(m(q), m(k), m(v), starts, m(out), scratch,
                                                         m(options), test_stream()));
}

Status paged_attention(const ConstAnyView& q, const ConstPages& k_pages, const ConstPages& v_pages,
                       const PageTable& table, const AnyView& out, const AttentionOptions& options) {
  TKERN_TRY(cuda::check_paged_attention(q, k_pages, v_pages, table, out, options));
  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes(paged_limits(q, k_pages, table, out)));
  return m.finish(is_portable() ? run_portably({m(q), m(out), scratch, m(options), kDevice},
                                               detail::make_paged_call, m(k_pages), m(v_pages), m(table))
                                : cuda::paged_attention(m(q), m(k_pages), m(v_pages), m(table), m(out),
                                                        scratch, m(options), test_stream()));
}

Status block_attention(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                       int64_t kv_heads, const AnyView& out, const AttentionOptions& options) {
  TKERN_TRY(cuda::check_block_attention(q, lists, list_count, kv_heads, out, options));
  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes(block_limits(q, lists, list_count, out)));
  return m.finish(cuda::block_attention(m(q), m(lists, list_count), list_count, kv_heads, m(out), scratch,
                                        m(options), test_stream()));
}

Status merge_attention(const AttentionPart* parts, int64_t count, const AnyView& out,
                       const AnyView& log_sum_exp) {
  Mirror m;
  std::vector<AttentionPart> twins;
  for (int64_t i = 0; parts != nullptr && i < count; ++i)
    twins.push_back({m(parts[i].out), m(parts[i].log_sum_exp)});
  return m.finish(cuda::merge_attention(twins.empty() ? parts : twins.data(), count, m(out), m(log_sum_exp),
                                        test_stream()));
}

Status write_kv(const ConstAnyView& k, const ConstAnyView& v, const Pages& k_pages, const Pages& v_pages,
                const ConstAnyView& slots, const KvWriteOptions& options) {
  TKERN_TRY(cuda::check_write_kv(k, v, k_pages, v_pages, slots, options));
  Mirror m;
  return m.finish(
      cuda::write_kv(m(k), m(v), m(k_pages), m(v_pages), m(slots), {m(options.fp8_scales)}, test_stream()));
}

Status convert(const ConstAnyView& source, const AnyView& target, const ConvertOptions& options) {
  detail::ConvertCall checked;
  TKERN_TRY(detail::make_convert_call(source, target, options, detail::Memory::host, checked));
  Mirror m;
  return m.finish(cuda::convert(m(source), m(target), {m(options.source_scales), m(options.target_scales)},
                                test_stream()));
}

Status score_pages(const ConstAnyView& q, const PageViews& key_pages, const AnyView& logits,
                   const PageStepOptions& options) {
  Mirror m;
  return m.finish(cuda::score_pages(m(q), m(key_pages), m(logits), m(options), test_stream()));
}

Status mix_pages(const ConstAnyView& weights, const PageViews& value_pages, const AnyView& out,
                 const PageStepOptions& options) {
  Mirror m;
  return m.finish(cuda::mix_pages(m(weights), m(value_pages), m(out), m(options), test_stream()));
}

Status decode_step(const ConstAnyView& q, const PageViews& key_pages, const PageViews& value_pages,
                   const AnyView& logits, const AnyView& weights, const AnyView& out,
                   const PageStepOptions& options) {
  Mirror m;
  return m.finish(cuda::decode_step(m(q), m(key_pages), m(value_pages), m(logits), m(weights), m(out),
                                    m(options), test_stream()));
}

}  // namespace tkern::test::backend
