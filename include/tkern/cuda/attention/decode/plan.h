// What the decode kernels are told: how a call is divided into tasks, and where their scratch lies. Plain
// C++.
//
// A task is up to 8 or 16 rows (query token, head in the group) of one KV head over one split of the keys.
// The splits follow from a sequence's own shape, and merge in order. In a small call the grid follows from
// the host's shapes, and its blocks step through however many tasks the tables on the device turn out to
// hold. In a large one a first kernel counts the tasks, resident blocks draw them, and the last of each
// head's merges.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/block_index.h"
#include "tkern/cuda/attention/bounds.h"
#include "tkern/cuda/attention/parts.h"
#include "tkern/cuda/device/divisor.h"

namespace tkern::detail::gpu {

inline constexpr int kTaskRows = 8;   // the columns of one mma
inline constexpr int kTileKeys = 16;  // its rows
inline constexpr int kTaskWarps = 4;
inline constexpr int kWidestInOneWarp = 256;      // channels whose sums fit a warp's registers
inline constexpr int kWidestOnTensorCores = 768;  // whose tiles fit every GPU's shared memory
inline constexpr int kWideTaskRows = 16;          // for the heads between those, and for drafts
inline constexpr int kWarpChannels = 128;         // of which a warp has so many
inline constexpr int kRoundKeys = kTaskWarps * kTileKeys;
// Short splits give one sequence enough blocks; long ones hide a block's start and keep partial results
// small.
inline constexpr int kShortSplitKeys = 128;  // for up to 256 channels in all KV heads
inline constexpr int kSplitKeys = 256;
inline constexpr int kFillingChannels = 8192;  // KV heads times head size times splits that keep a GPU busy
inline constexpr int64_t kGridBlocks = 4096;   // beyond which a grid sized from bounds may be mostly idle
inline constexpr int kFewTasks = 4;  // of a head, whose idle blocks cost less than drawing the others

enum class DecodeKernel {
  none,
  plain,         ///< f32 arithmetic.
  tensor_cores,  ///< A warp has all the channels of its tiles.
  wide           ///< The warps share the channels.
};

/// How tiles reach a warp on tensor cores. All ways give the same bits.
enum class TileLoop {
  any,
  pooled,    ///< Each tile is one aligned run of a pool.
  scattered  ///< Each row is, in q's format, as with pages of one key.
};

/// In scratch, for a large call.
struct TaskQueue {
  uint32_t*
      starts;  ///< [sequence + 1]: the tasks of one KV head before each sequence. Null for a small call.
  uint32_t* finished;  ///< [sequence, kv head]: tasks whose parts are stored.
  uint32_t* drawn;
};

struct DecodePlan {
  DecodeKernel kernel;
  TileLoop loop;
  int dim;        ///< The channels of a warp, on tensor cores.
  int task_rows;  ///< kTaskRows or kWideTaskRows.
  Divisor by_group, by_kv_heads, by_task_lanes, by_max_splits, by_page_size;
  Divisor by_filling_splits;  ///< Splits stay short until a sequence has this many.
  int group, kv_heads;
  int decode_queries;  ///< Longer sequences are not split.
  int usual_queries;   ///< Of a sequence that is split, for sizing grids.
  int min_split_keys;
  int task_lanes;  ///< Blocks for each sequence and KV head.
  int multiprocessors;
  int64_t guessed_keys;  ///< The longest sequence that a block may guess from stale tables; 0 for no guesses.
  bool values_in_keys;   ///< The wide kernel then takes V from the tiles of K.
  bool leaves_prefill;   ///< The prefill kernel takes the longer sequences.
  bool reads_tables;     ///< Finding a task reads device memory.
  bool reads_once;       ///< Whether a usual sequence has one task for each tile.
  /// The prefill kernel runs just before, and writes nothing that is read here. Blocks start as its own end.
  bool beside_prefill;
  Parts parts;
  TaskQueue queue;
  BlockIndex index;
  AttentionCall call;
};

/// The kernels that come before any attention: they index block lists, weigh pages and count tasks.
struct DecodeSetup {
  const DecodePlan& plan;
};

/// The kernel that merges the sequences that were split, unless the queue has.
struct DecodeMerge {
  const DecodePlan& plan;
};

/// The kernels on tensor cores for queries in `T`, which are compiled apart from the rest.
template <Format T>
struct DecodeTasks {
  const DecodePlan& plan;
};

}  // namespace tkern::detail::gpu
