// What lies in an attention call's scratch, and how much serves any call within some limits. Plain C++.
//
// First comes what decides the bits: the parts of split sequences. The rest is spare. It holds what only
// saves time, and a call that finds too little of it gives the same result later.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/cuda/attention/decode/plan.h"
#include "tkern/cuda/attention/prefill/route.h"

namespace tkern::detail::gpu {

inline constexpr size_t kCounterBytes = 1024;
/// Block lists take half of the scratch, since the host cannot know their lengths. This much suffices for the
/// other half when nothing is split.
inline constexpr size_t kLeastHalfBytes = 2 * kCounterBytes;
/// For a mask's digest, staged tiles, and the results over a shared prefix. More is used if it is there.
inline constexpr size_t kMostSpareBytes = size_t{130} << 20;

/// Counts or carves.
TKERN_FN size_t lay_out_parts(void* memory, int64_t count, int64_t value_dim, Parts& parts,
                              uint32_t*& counter) {
  Arena arena(memory);
  counter = arena.take<uint32_t>(kCounterBytes / sizeof(uint32_t));
  parts.pitch = static_cast<int>(part_pitch(value_dim));
  parts.tallies = arena.take<Tally>(count);
  parts.values = arena.take<float>(count, part_pitch(value_dim));
  return arena.bytes();
}

TKERN_FN size_t lay_out_queue(void* memory, int64_t sequences, int64_t kv_heads, TaskQueue& queue) {
  Arena arena(memory);
  queue.drawn = arena.take<uint32_t>(1);
  queue.starts = arena.take<uint32_t>(sequences + 1);
  queue.finished = arena.take<uint32_t>(sequences, kv_heads);
  return arena.bytes();
}

TKERN_FN size_t lay_out_lists(void* memory, int64_t tokens, int64_t blocks, BlockIndex& index) {
  Arena arena(memory);
  index.lists = arena.take<SortedList>(tokens);
  index.runs_before = arena.take<int>(tokens + 1);
  index.run_starts = arena.take<int>(tokens + 1);
  index.blocks_before = arena.take<int64_t>(tokens + 1);
  index.blocks = arena.take<SortedBlock>(blocks);
  return arena.bytes();
}

TKERN_FN size_t spare_bound(const AttentionLimits& limits, int64_t value_dim) {
  TaskQueue queue{};
  const size_t queue_bytes =
      lay_out_queue(nullptr, limits.blocks > 0 ? limits.query_tokens : limits.sequences, limits.heads, queue);
  const bool latent = max_of(limits.head_dim, value_dim) > kWidestPrefill;
  if (queue_bytes == SIZE_MAX || (limits.query_tokens <= 1 && !latent)) return queue_bytes;
  Arena arena;
  MaskDigest digest{};
  lay_out_digest(arena, limits.heads, limits.query_tokens + limits.sequences * MaskDigest::kBlockTokens,
                 ceil_div(limits.keys, 64), digest);
  const int64_t padded = latent ? kLatentKeyDim : round_up(max_of(limits.head_dim, value_dim), 128);
  arena.take<int64_t>(limits.sequences + 2, 8);
  arena.take<uint16_t>(limits.sequences, limits.heads, round_up(limits.keys, 128) + 128, 2 * padded);
  arena.take<float>(limits.query_tokens, limits.heads, 2 * (value_dim + 1));
  return queue_bytes + min_of(arena.bytes(), kMostSpareBytes);
}

/// For limits within kMaxSpan. SIZE_MAX if it overflows.
TKERN_FN size_t parts_bound(const AttentionLimits& limits, int64_t value_dim) {
  const int64_t tokens =
      limits.blocks > 0 ? limits.query_tokens : min_of(limits.query_tokens, limits.sequences * kRoomQueries);
  const int64_t splits = min_of(ceil_div(limits.keys, kShortSplitKeys), kMostSplits);
  const int64_t token_parts =
      splits <= 1 ? 0 : min_of(limits.heads * splits, max_of(limits.heads * kFewestSplits, kPartsPerToken));
  if (!product_fits(tokens, token_parts)) return SIZE_MAX;
  Parts parts{};
  uint32_t* counter = nullptr;
  return lay_out_parts(nullptr, tokens * token_parts, value_dim, parts, counter);
}

/// With key_indices, a token's KV heads go one at a time if a copy of all their keys would be larger.
inline constexpr int64_t kMostTokenCopyBytes = int64_t{64} << 20;

/// What key_indices adds: a round of one token, and of more as far as they fit kMostSpareBytes. selection.h
/// lays a round out.
TKERN_FN size_t selection_bound(const AttentionLimits& limits, int64_t value_dim) {
  if (limits.key_indices == 0) return 0;
  if (limits.key_indices > INT32_MAX || max_of(limits.head_dim, value_dim) > kMaxKeys >> 4) return SIZE_MAX;
  const int64_t keys = round_up(limits.key_indices, kTileKeys);
  const int64_t head_bytes =
      keys * (round_up(limits.head_dim, kGroupSize) + round_up(value_dim, kGroupSize)) * 4;
  const int64_t most_bytes = max_of(head_bytes, kMostTokenCopyBytes);
  Arena token;
  token.take<Byte>(product_fits(limits.heads, head_bytes) ? min_of(limits.heads * head_bytes, most_bytes)
                                                          : most_bytes);
  token.take<float>(limits.heads + 1, keys);
  token.take<uint32_t>(limits.heads + 1024);  // the queue, the count, and alignment
  token.take<Byte>(parts_bound({1, 1, keys, limits.heads}, value_dim));
  Arena all;
  all.take<Byte>(limits.query_tokens, token.bytes());
  return max_of(token.bytes(), min_of(all.bytes(), kMostSpareBytes));
}

TKERN_FN size_t scratch_bound(const AttentionLimits& limits) {
  for (const int64_t limit : {limits.sequences, limits.query_tokens, limits.keys, limits.heads,
                              limits.head_dim, limits.value_dim, limits.blocks, limits.key_indices}) {
    if (limit < 0 || limit > kMaxSpan) return SIZE_MAX;
  }
  const int64_t value_dim = limits.value_dim != 0 ? limits.value_dim : limits.head_dim;
  BlockIndex index{};
  const size_t parts = parts_bound(limits, value_dim);
  const size_t lists =
      max_of(lay_out_lists(nullptr, limits.query_tokens, limits.blocks, index), kLeastHalfBytes);
  const size_t spare = spare_bound(limits, value_dim), selection = selection_bound(limits, value_dim);
  if (max_of(max_of(parts, lists), max_of(spare, selection)) >= SIZE_MAX / 8) return SIZE_MAX;
  return (limits.blocks > 0 ? 2 * max_of(parts, lists) : max_of(parts, 2 * lists)) + spare + selection;
}

}  // namespace tkern::detail::gpu
