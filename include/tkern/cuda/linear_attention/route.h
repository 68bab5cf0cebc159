// Which tokens of a linear attention call go to the tensor cores, and their scratch. Plain C++.
//
// A sequence's whole chunks take two kernels. `prepare_chunks` does all that needs no state, for every chunk
// at once, and leaves a record for each. `scan_chunks` then carries the state through them. The remaining
// tokens, all of decode among them, go one at a time.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/divisor.h"
#include "tkern/spec/linear_attention.h"

namespace tkern::detail::gpu {

/// A warp has a lane for each token of a chunk.
inline constexpr int kChunkTokens = 32;

/// The key channels that the chunk kernels compute with, or 0 if a warp's registers or the shared memory of a
/// small GPU could not hold them.
TKERN_SHARED_FN constexpr int chunked_key_dim(int64_t key_dim, bool decay_per_channel) {
  if (key_dim <= 128) return key_dim <= 64 ? 64 : 128;
  return key_dim <= 256 && !decay_per_channel ? 256 : 0;
}

/// A chunk's 16-bit rows, as the tensor cores read them: in blocks of eight rows. A block has 64 columns,
/// with the 128-byte swizzle, or in a narrower tile 8.
template <int Width>
struct alignas(128) ChunkTile {
  static constexpr int kBlockColumns = Width >= 64 ? 64 : 8;
  uint16_t blocks[kChunkTokens / 8][static_cast<unsigned>(Width / kBlockColumns)][8][kBlockColumns];

  /// Eight elements, from a multiple of 8 on.
  [[nodiscard]] TKERN_MEMBER const uint16_t* octet(unsigned row, unsigned column) const {
    return &blocks[row / 8][column / kBlockColumns][row % 8][(column ^ 8 * row) % kBlockColumns];
  }

  [[nodiscard]] TKERN_MEMBER uint16_t* octet(unsigned row, unsigned column) {
    return &blocks[row / 8][column / kBlockColumns][row % 8][(column ^ 8 * row) % kBlockColumns];
  }
};

/// With S the state before the chunk, its tokens write u = solve^T @ (v - recall * k @ S) and give
/// out = read * q @ S + weights^T @ u. Then S = kept * S + (write * k)^T @ u.
struct ChunkRecord {
  ChunkTile<kChunkTokens> solve, weights;
  float recall[kChunkTokens], read[kChunkTokens], write[kChunkTokens], kept;
};

/// A decay for each channel is no factor of a whole token, so these follow the record and stand for k and q.
template <int KeyDim>
struct DecayedTiles {
  ChunkTile<KeyDim> keys, queries, writers;
  float kept[static_cast<unsigned>(KeyDim)];
};

template <int KeyDim>
TKERN_SHARED_FN constexpr int64_t record_bytes(bool decay_per_channel) {
  return static_cast<int64_t>(sizeof(ChunkRecord) + (decay_per_channel ? sizeof(DecayedTiles<KeyDim>) : 0));
}

/// Calls `body(std::integral_constant<int, key_dim>{})` for a result of chunked_key_dim other than 0.
template <class Body>
TKERN_FN auto with_key_dim(int key_dim, const Body& body) {
  if (key_dim == 64) return body(std::integral_constant<int, 64>{});
  return key_dim == 128 ? body(std::integral_constant<int, 128>{}) : body(std::integral_constant<int, 256>{});
}

/// Chunks do not overlap, so their first tokens divided by kChunkTokens differ, and number the records.
TKERN_FN Byte* take_records(Arena& arena, const LinearAttentionLimits& limits, int key_dim) {
  const int64_t bytes = with_key_dim(
      key_dim, [&](auto dim) { return record_bytes<decltype(dim)::value>(limits.decay_per_channel); });
  return arena.take<Byte>(limits.tokens / kChunkTokens, limits.value_heads, bytes);
}

TKERN_FN size_t linear_scratch_bound(const LinearAttentionLimits& limits) {
  if (!are_valid(limits)) return SIZE_MAX;
  size_t most = 0;
  for (const bool per_channel : {false, limits.decay_per_channel}) {
    const LinearAttentionLimits each{limits.tokens, limits.value_heads, 0, 0, per_channel};
    Arena arena;
    take_records(arena, each, chunked_key_dim(min_of(limits.key_dim, per_channel ? 128 : 256), per_channel));
    most = max_of(most, arena.bytes());
  }
  return limits.tokens < kChunkTokens ? 0 : most;
}

struct StateJob {
  LinearAttentionCall call;
  Byte* records;  ///< Null if no token goes in a chunk.
  bool whole;     ///< Every row of q, k, v and out is aligned, and of whole octets.
  Divisor by_heads, by_pieces;
  int turns;             ///< Of the sequences with chunks, a block of the scan takes one in so many.
  Divisor by_key_heads;  ///< With tiled heads their count, and else the value heads of each.

  [[nodiscard]] TKERN_MEMBER int key_head(int head) const {
    auto quotient = static_cast<uint32_t>(head);
    const int remainder = by_key_heads.split(quotient);
    return call.tiled_heads ? remainder : static_cast<int>(quotient);
  }

  [[nodiscard]] TKERN_MEMBER int64_t chunked_tokens(const StateSequence& sequence) const {
    if (records == nullptr || !call.tables.has_slot(sequence.slot)) return 0;
    return first_snapshot(call.tables, sequence) / kChunkTokens * kChunkTokens;
  }

  template <int KeyDim>
  [[nodiscard]] TKERN_MEMBER Byte* record(int64_t first_token, int64_t head) const {
    return records + (first_token / kChunkTokens * call.value_heads() + head) *
                         record_bytes<KeyDim>(call.decay_per_channel());
  }
};

}  // namespace tkern::detail::gpu
