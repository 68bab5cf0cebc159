// Attention, the cache and the page steps, behind the seam that support/backend.h describes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/backend.h"
#include "tkern/spec/attention.h"
#include "tkern/spec/kv_write.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/page_copy.h"
#include "tkern/spec/page_steps.h"

namespace tkern::test::backend {

/// A pool's view or a PageList.
using detail::ConstPages;
using detail::Pages;

size_t attention_scratch_bytes(const AttentionLimits& limits);

Status attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v, const AnyView& out,
                 const AttentionOptions& options = {});
Status ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const RaggedBatch& batch, const AnyView& out, const AttentionOptions& options = {});
Status paged_attention(const ConstAnyView& q, const ConstPages& k_pages, const ConstPages& v_pages,
                       const PageTable& table, const AnyView& out, const AttentionOptions& options = {});
Status block_attention(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                       int64_t kv_heads, const AnyView& out, const AttentionOptions& options = {});
Status merge_attention(const AttentionPart* parts, int64_t count, const AnyView& out,
                       const AnyView& log_sum_exp = {});

Status write_kv(const ConstAnyView& k, const ConstAnyView& v, const Pages& k_pages, const Pages& v_pages,
                const ConstAnyView& slots, const KvWriteOptions& options = {});
Status convert(const ConstAnyView& source, const AnyView& target, const ConvertOptions& options = {});
Status append_slots(int64_t pages, int64_t page_size, const ConstAnyView& block_table,
                    const ConstAnyView& kv_lens, const AnyView& slots, const AnyView& positions,
                    const AnyView& new_lens);
Status copy_within_cache(detail::CopyUnit unit, const Pages& k_pages, const Pages& v_pages,
                         const ConstAnyView& sources, const ConstAnyView& targets);

Status score_pages(const ConstAnyView& q, const PageViews& key_pages, const AnyView& logits,
                   const PageStepOptions& options = {});
Status mix_pages(const ConstAnyView& weights, const PageViews& value_pages, const AnyView& out,
                 const PageStepOptions& options = {});
Status decode_step(const ConstAnyView& q, const PageViews& key_pages, const PageViews& value_pages,
                   const AnyView& logits, const AnyView& weights, const AnyView& out,
                   const PageStepOptions& options = {});

}  // namespace tkern::test::backend
