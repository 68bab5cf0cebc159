// The tightest AttentionLimits that a call lies within, from which back ends size its scratch. The arguments
// are the host's, and may be invalid: the limits are then merely small.
#pragma once

#include <cstdint>

#include "support/backend_attention.h"

namespace tkern::test {

AttentionLimits dense_limits(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& out);
AttentionLimits ragged_limits(const ConstAnyView& q, const RaggedBatch& batch, const ConstAnyView& out);
AttentionLimits paged_limits(const ConstAnyView& q, const backend::ConstPages& k_pages,
                             const PageTable& table, const ConstAnyView& out);
AttentionLimits block_limits(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                             const ConstAnyView& out);
/// Adds what the options ask of the limits.
AttentionLimits with_options(AttentionLimits limits, const AttentionOptions& options);

}  // namespace tkern::test
