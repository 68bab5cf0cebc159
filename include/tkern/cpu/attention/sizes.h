// The tile and split sizes of CPU attention. Results depend on the tiles and the split grid, and on no other.
#pragma once

#include <cstdint>

#include "tkern/core/format.h"
#include "tkern/core/scalar.h"

namespace tkern::detail::cpu {

/// Tiles are multiples of every target's lanes and microkernel heights. The wide kernel's hides what a tile
/// costs besides its two products. The narrow kernel's is half that, which reads shuffled pages faster.
inline constexpr int kTileKeys = 96;
inline constexpr int kNarrowTileKeys = kTileKeys / 2;

/// The narrow kernel on bytes takes keys in blocks of at most this many: four vectors of eight weights.
inline constexpr int kFastKeyBlock = 32;

/// The wide kernel adds up a dot product in parts of this many channels. In one chain of additions, its error
/// would grow with the head size.
inline constexpr int64_t kScoreChannels = 128;

/// The wide kernel has query rows in its lanes, in panels of two vectors.
inline constexpr int kPanelVectors = 2;
inline constexpr int kMaxPanelRows = 16 * kPanelVectors;

/// On AMX a whole panel costs what this many rows do in the exact narrow kernel.
inline constexpr int64_t kLeastAmxRows = 16;

/// A wide task's queries and outputs stay in L2 while the keys stream by.
inline constexpr int64_t kWideTaskBytes = int64_t{256} * 1024;
inline constexpr int64_t kMaxTaskRows = 256;

/// The narrow kernel has channels in its lanes, and shares each K or V vector between this many rows.
inline constexpr int kNarrowRows = 4;
inline constexpr int64_t kNarrowTaskRows = 64;

/// Where the heads of a page or a token lie close together, a narrow task takes a tile of each in turn, so
/// that memory is read in long runs.
inline constexpr int kMaxTaskHeads = 8;
inline constexpr int64_t kCloseHeadBytes = int64_t{16} * 1024;

/// Keys are summed in f32 within a split and in double across splits. Short splits give threads something
/// to share when there are few query rows; long ones cost less when there are many.
inline constexpr int64_t kShortSplitKeys = int64_t{4} * kTileKeys;
inline constexpr int64_t kLongSplitKeys = int64_t{32} * kTileKeys;

/// Scratch has room for this many key_indices of a query, even where its limits name none.
inline constexpr int64_t kUsualKeyIndices = 4096;

/// The split that holds `key`. The first 128 have `unit` keys, and then the size doubles every 64 splits.
TKERN_FN int64_t split_of(int64_t key, int64_t unit) {
  const int64_t units = key / unit;
  const int doublings = units < 128 ? 0 : 57 - __builtin_clzll(static_cast<uint64_t>(units));
  return int64_t{64} * doublings + (units >> doublings);
}

TKERN_FN int64_t split_start(int64_t split, int64_t unit) {
  const int64_t doublings = split < 128 ? 0 : split / 64 - 1;
  return ((split - 64 * doublings) << doublings) * unit;
}

/// Floats in a working row: whole groups, and so whole vectors.
TKERN_FN constexpr int64_t padded_dim(int64_t dim) { return round_up(dim, kGroupSize); }

/// Floats between decoded rows. The extra cache line keeps a column of them out of one cache set.
TKERN_FN constexpr int64_t tile_stride(int64_t dim) { return padded_dim(dim) + 16; }

}  // namespace tkern::detail::cpu
