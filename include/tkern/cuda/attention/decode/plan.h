// What the decode kernels are told: how a call is divided into tasks, and where their scratch lies. Plain
// C++.
//
// A task is up to 8 or 16 rows (query token, head in the group) of one KV head over one split of the keys.
// The splits follow from a sequence's own shape, and merge in order. The grid follows from the host's shapes;
// its blocks step through however many tasks the tables on the device turn out to hold.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/divisor.h"
#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

inline constexpr int kTaskRows = 8;   // the columns of one mma
inline constexpr int kTileKeys = 16;  // its rows
inline constexpr int kTaskWarps = 4;
inline constexpr int kWidestInOneWarp = 256;      // channels whose sums fit a warp's registers
inline constexpr int kWidestOnTensorCores = 768;  // whose tiles fit every GPU's shared memory
inline constexpr int kWideTaskRows = 16;          // for the heads between those
inline constexpr int kWarpChannels = 128;         // of which a warp has so many
inline constexpr int kRoundKeys = kTaskWarps * kTileKeys;
// Short splits give one sequence enough blocks; long ones hide a block's start and keep partial results
// small.
inline constexpr int kShortSplitKeys = 128;  // for up to 256 channels in all KV heads
inline constexpr int kSplitKeys = 256, kLongSplitKeys = 512;
inline constexpr int kFillingChannels = 8192;  // KV heads times head size times splits that keep a GPU busy
inline constexpr int kFewestSplits = 8, kMostSplits = 64;  // of a long sequence
inline constexpr int kPartsPerToken = 1024;                // heads times splits that fill a GPU
inline constexpr int64_t kGridBlocks = 4096;  // beyond which a grid sized from bounds only adds idle blocks
inline constexpr int64_t kMaxKeys = int64_t{1} << 30;  // keys are counted in 32 bits

enum class DecodeKernel {
  none,
  plain,         ///< f32 arithmetic.
  tensor_cores,  ///< A warp has all the channels of its tiles.
  wide           ///< The warps share the channels.
};

/// A block and the number of keys at earlier positions.
struct SortedBlock {
  KvBlock<void> block;
  int64_t first_key;
};

/// A token's blocks that are not empty, by position. A count of -1 says that they did not fit in scratch.
struct SortedList {
  const SortedBlock* blocks;
  int count, keys;
};

/// A running softmax: the largest score, and the sum of e^(score - peak).
struct alignas(8) Tally {
  float peak, sum;
};

struct DecodePlan {
  DecodeKernel kernel;
  int dim;      ///< The channels of a warp, on tensor cores.
  bool pooled;  ///< Whether tiles come by the short loop for regular pools.
  Divisor by_group, by_kv_heads, by_task_lanes, by_max_splits, by_page_size;
  Divisor by_filling_splits;  ///< Splits stay short until a sequence has this many.
  int group, kv_heads;
  int decode_queries;  ///< Longer sequences are not split.
  int min_split_keys, max_splits;
  int task_lanes;        ///< Blocks for each sequence and KV head.
  int query_lanes;       ///< Blocks of the merge for each sequence and head.
  int64_t guessed_keys;  ///< The longest sequence that a block may guess from stale tables; 0 for no guesses.
  bool values_in_keys;   ///< The wide kernel then takes V from the tiles of K.
  bool leaves_prefill;   ///< The prefill kernel takes the longer sequences.
  bool reads_tables;     ///< Finding a task reads device memory.
  bool parts_by_token;   ///< Else each sequence has room for decode_queries tokens.
  float* part_values;    ///< [token, head, split, value_dim], not yet divided by the sum.
  Tally* part_tallies;   ///< [token, head, split].
  SortedList* lists;     ///< [token], for block lists.
  SortedBlock* blocks;
  int64_t block_capacity;
  AttentionCall call;
};

}  // namespace tkern::detail::gpu
