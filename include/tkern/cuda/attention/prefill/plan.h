// What the prefill kernels are told. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/block_index.h"
#include "tkern/cuda/attention/bounds.h"
#include "tkern/cuda/attention/parts.h"

namespace tkern::detail::gpu {

inline constexpr int kWidestPrefill = 256;
/// The head sizes of the latent kernel, which are MLA's.
inline constexpr int kLatentKeyDim = 576, kLatentValueDim = 512;
/// The rows that the portable kernel's blocks on one multiprocessor take when each warp has two slabs.
inline constexpr int kPortableFillingRows = 256;

/// A split of so many keys hides its start and its parts, however many rows share it.
inline constexpr int kEnoughSplitKeys = 4096;

enum class PrefillKernel {
  none,
  portable,  ///< mma.sync, from sm_80 on.
  hopper,    ///< wgmma and TMA.
  latent     ///< The same for wide heads, whose output two warpgroups share.
};

/// The keys in a tile, which each kernel's shared memory decides.
TKERN_SHARED_FN constexpr int tile_keys_of(PrefillKernel kernel, int key_dim) {
  if (kernel != PrefillKernel::hopper) return 64;
  return key_dim == 256 ? 80 : 128;
}

/// A sequence with too few rows to keep the GPU's memory busy is split over its keys.
struct SplitRule {
  int tile_rows;      ///< Nominal, so that the splits do not depend on how q is loaded.
  int filling_tasks;  ///< That a sequence aims for.
  int keys_per_row;   ///< Of a split, at least, so that its parts are small beside its K and V.
  int reach;          ///< No query sees more keys.
};

/// What one pass over a mask finds out. A plane is a batch entry and head that has a mask of its own.
struct MaskDigest {
  static constexpr int kBlockTokens = 16;
  static constexpr uint32_t kKeeps = 1, kHides = 2, kWeighs = 4;

  uint32_t* kept;  ///< [plane, tile, token, lane of a quad]: KeptKeys. Null if there is no digest.
  uint8_t* flags;  ///< [plane, tile, block of tokens]: whether some entry is not -inf; is; is not 0 either.
  int batches, heads, tokens, blocks, tiles;
  int* header;  ///< In the caller's mask_cache: the tile size and shape for which the rest is current. Or
                ///< null.
};

/// Tiles of K and V that a first kernel lays out as in shared memory, where gathering or decoding them for
/// each tile of rows would cost more. When they do not all fit, the kernels run in several rounds.
struct Staging {
  Byte* tiles;  ///< Null if there is none.
  int64_t*
      starts;    ///< [sequence + 1]: the tiles of one KV head before each sequence. Then the round's stride.
  int capacity;  ///< In pairs of tiles.
  int least_rows;  ///< Of a sequence that is staged.
  int rounds;
  int key_bytes, value_bytes;  ///< Of a tile.
};

struct PrefillPlan {
  PrefillKernel kernel;
  int key_dim, value_dim;  ///< Padded with zeros to what the kernel was compiled for.
  int slabs;               ///< Of each warp of the portable kernel.
  int decode_queries;      ///< Sequences with no more queries than this are left alone.
  int multiprocessors;
  bool biased;          ///< Whether there is a mask, a tree or ALiBi.
  bool in_bytes;        ///< Whether the products are in fp8.
  bool values_in_keys;  ///< The latent kernel then takes V from the tiles of K.
  /// The batch looks like a decode step, so that there is most likely nothing to do. The kernel then follows
  /// the decode kernel directly, and starts without waiting for it to end.
  bool beside_decode;
  /// A few queries of each sequence, such as drafts or MLA's, which each see all the keys up to some last
  /// one.
  bool is_step;
  bool rehearses;  ///< Whether each block starts with a task that only fetches its instructions.
  SplitRule split_rule;
  Parts parts;
  BlockIndex index;
  MaskDigest digest;
  Staging staging;
  uint32_t* counter;  ///< Scratch, to hand out tasks.
  AttentionCall call;
};

/// The kernel that merges the sequences that were split.
struct PrefillMerge {
  const PrefillPlan& plan;
};

/// One round of `Kernel` for queries in `F`. Each is compiled apart from the rest.
template <Format F, PrefillKernel Kernel, bool Biased = true>
struct PrefillTasks {
  const PrefillPlan& plan;
  int round;
};

/// Of numbers that are not negative, which takes the GPU fewer instructions.
TKERN_SHARED_FN int quotient(int a, int b) {
  return static_cast<int>(static_cast<uint32_t>(a) / static_cast<uint32_t>(b));
}

/// From the sequence's own shape alone, as long as the scratch is within its limits.
TKERN_SHARED_FN int count_splits(const SplitRule& rule, const Parts& parts, int queries, int keys, int group,
                                 int kv_heads) {
  const int span = min_of(keys, rule.reach);
  const int64_t rows = int64_t{queries} * group;
  if (parts.max_splits == 1 || span < 2 * kLongSplitKeys || rows == 0 ||
      rows * kv_heads >= int64_t{rule.filling_tasks} * rule.tile_rows)
    return 1;
  const int tasks = quotient(static_cast<int>(rows) + rule.tile_rows - 1, rule.tile_rows) * kv_heads;
  const int split_keys =
      clamp_to(static_cast<int>(rows) * rule.keys_per_row, kLongSplitKeys, kEnoughSplitKeys);
  int room = min_of(span / kLongSplitKeys, parts.max_splits);
  if (queries > parts.room_queries) room = quotient(room * parts.room_queries, queries);
  return max_of(
      min_of(min_of(quotient(rule.filling_tasks + tasks - 1, tasks), quotient(span, split_keys)), room), 1);
}

}  // namespace tkern::detail::gpu
