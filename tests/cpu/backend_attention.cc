#include "support/backend_attention.h"

#include "cpu/host.h"
#include "support/limits.h"
#include "tkern/attention.h"
#include "tkern/kv_cache.h"
#include "tkern/merge.h"
#include "tkern/page_steps.h"

namespace tkern::test::backend {
namespace {

/// Calls `body` with the view or the PageList, as a user would.
template <class AnyPages, class Body>
Status with_pages(const AnyPages& k, const AnyPages& v, const Body& body) {
  if (k.listed) return v.listed ? body(k.list, v.list) : body(k.list, v.pool);
  return v.listed ? body(k.pool, v.list) : body(k.pool, v.pool);
}

}  // namespace

size_t attention_scratch_bytes(const AttentionLimits& limits) {
  return tkern::attention_scratch_bytes(limits, settings().threads);
}

Status attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v, const AnyView& out,
                 const AttentionOptions& options) {
  const HostScratch scratch(backend::attention_scratch_bytes(dense_limits(q, k, out)));
  return tkern::attention(q, k, v, out, scratch, options, executor());
}

Status ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const RaggedBatch& batch, const AnyView& out, const AttentionOptions& options) {
  const HostScratch scratch(backend::attention_scratch_bytes(ragged_limits(q, batch, out)));
  return tkern::ragged_attention(q, k, v, batch, out, scratch, options, executor());
}

Status paged_attention(const ConstAnyView& q, const ConstPages& k_pages, const ConstPages& v_pages,
                       const PageTable& table, const AnyView& out, const AttentionOptions& options) {
  const HostScratch scratch(backend::attention_scratch_bytes(paged_limits(q, k_pages, table, out)));
  return with_pages(k_pages, v_pages, [&](const auto& k, const auto& v) {
    return tkern::paged_attention(q, k, v, table, out, scratch, options, executor());
  });
}

Status block_attention(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                       int64_t kv_heads, const AnyView& out, const AttentionOptions& options) {
  const HostScratch scratch(backend::attention_scratch_bytes(block_limits(q, lists, list_count, out)));
  return tkern::block_attention(q, lists, list_count, kv_heads, out, scratch, options, executor());
}

Status merge_attention(const AttentionPart* parts, int64_t count, const AnyView& out,
                       const AnyView& log_sum_exp) {
  return tkern::merge_attention(parts, count, out, log_sum_exp, executor());
}

Status write_kv(const ConstAnyView& k, const ConstAnyView& v, const Pages& k_pages, const Pages& v_pages,
                const ConstAnyView& slots, const KvWriteOptions& options) {
  return with_pages(k_pages, v_pages, [&](const auto& k_target, const auto& v_target) {
    return tkern::write_kv(k, v, k_target, v_target, slots, options, executor());
  });
}

Status convert(const ConstAnyView& source, const AnyView& target, const ConvertOptions& options) {
  return tkern::convert(source, target, options, executor());
}

Status score_pages(const ConstAnyView& q, const PageViews& key_pages, const AnyView& logits,
                   const PageStepOptions& options) {
  return tkern::score_pages(q, key_pages, logits, options, executor());
}

Status mix_pages(const ConstAnyView& weights, const PageViews& value_pages, const AnyView& out,
                 const PageStepOptions& options) {
  return tkern::mix_pages(weights, value_pages, out, options, executor());
}

Status decode_step(const ConstAnyView& q, const PageViews& key_pages, const PageViews& value_pages,
                   const AnyView& logits, const AnyView& weights, const AnyView& out,
                   const PageStepOptions& options) {
  return tkern::decode_step(q, key_pages, value_pages, logits, weights, out, options, executor());
}

}  // namespace tkern::test::backend
