// The order of tasks, worked out on the device from lengths that the host may not know.
//
// Tasks are numbered section by section. A section is up to 32 neighboring sequences, or some heads of one
// long sequence, whose K and V fit in L2 together. Within it the last rows come first: under a causal mask
// they are the longest tasks, and the short ones then fill the gaps. Blocks stay resident and draw numbers.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/digest.cuh"
#include "tkern/cuda/attention/prefill/staging.cuh"

namespace tkern::detail::gpu::prefill {

/// Blocks draw a task ahead, so when they draw their second none has yet shown how busy it is.
inline constexpr uint32_t kDealtRounds = 2;

/// What the tables say of a sequence. Its keys start at `first_entry` of the ragged keys or of the page ids.
struct alignas(16) SequenceShape {
  int first_token, queries, keys, first_entry;
};

/// In shared memory: the sequences among which the last task lay, one for each lane.
using SequenceWindow = SequenceShape[kWarpSize];

TKERN_DEVICE_FN SequenceShape shape_of(const AttentionCall& call, int s, const Sequence& sequence) {
  const int64_t first_entry =
      call.page_starts.present() ? index_at(call.page_starts, s) : sequence.first_slot;
  return {static_cast<int>(sequence.first_token), static_cast<int>(sequence.queries),
          static_cast<int>(sequence.keys), static_cast<int>(first_entry)};
}

TKERN_DEVICE_FN Sequence sequence_of(const AttentionCall& call, int s, const SequenceShape& shape) {
  const int64_t id_bytes = call.pages.format == Format::i32 ? 4 : 8;
  return {call.addressing == Addressing::dense ? s : 0,
          shape.first_token,
          shape.queries,
          shape.keys,
          shape.first_entry,
          call.pages.row(0, 0, s) + shape.first_entry * id_bytes};
}

/// For a whole warp. Without a counter, numbers are dealt to the blocks back and forth, which evens out a
/// sorted list.
TKERN_DEVICE_FN int draw_number(const Problem& problem, uint32_t round) {
  if (round < kDealtRounds || !problem.draws) {
    return static_cast<int>(round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x));
  }
  const uint32_t drawn = lane_index() == 0 ? atomicAdd(problem.counter, 1U) : 0;
  return static_cast<int>(kDealtRounds * gridDim.x + __shfl_sync(kWholeWarp, drawn, 0));
}

/// For a whole warp. The splits share evenly the tiles from the first query's begin to the last one's end.
/// The outer ones also have whatever queries at other positions see beyond those.
template <int Keys>
TKERN_DEVICE_FN KeySpan share_of(const KeySpan& outer, int split, int splits) {
  if (splits == 1) return {0, INT32_MAX};
  const int first = outer.begin / Keys, tiles = ceil_div(outer.end, Keys) - first;
  const int bound = (first + quotient(tiles * (split + lane_index() % 2), splits)) * Keys;
  const KeySpan share{uniform(bound), __shfl_sync(kWholeWarp, bound, 1)};
  return {split > 0 ? share.begin : 0, split + 1 < splits ? share.end : INT32_MAX};
}

/// One warp calls it, with all its lanes.
template <class Tiles>
class Scheduler {
 public:
  __device__ __forceinline__ Scheduler(const Problem& problem, SequenceWindow& window)
      : problem_(problem), window_(window) {}

  /// Writes the block's next task. The first call stands for await_inputs: it works out its task
  /// while the kernel before this one drains, and checks afterwards that the tables did not change.
  __device__ __forceinline__ void next(TaskRecord<Tiles::kRows>& task) {
    bool guessing = rounds_ == 0 && can_guess();
    if (!guessing) await_inputs(problem_);
    while (true) {
      find_task(task);
      __syncwarp();
      if (!guessing) break;
      guessing = false;
      await_earlier_kernels();
      if (uniform(confirm_guess()) != 0) break;
    }
  }

 private:
  __device__ __forceinline__ void find_task(TaskRecord<Tiles::kRows>& task) {
    const auto kv_heads = static_cast<int>(problem_.call.kv_heads());
    bool moved = rounds_ == 0;
    int number = draw_number(problem_, rounds_++);
    while (first_sequence_ < count_sequences(problem_) && !rarely(is_empty_round(problem_))) {
      if (moved) window_[lane_index()] = read_own_shape();
      const SequenceShape own = window_[lane_index()];
      const int own_splits =
          own.queries > problem_.decode_queries ? splits_of(problem_, own.queries, own.keys) : 0;
      const int own_tiles = row_tiles(own.queries) * own_splits;
      const int tasks = warp_total(own_tiles) * kv_heads;
      moved = number - first_number_ >= tasks;
      if (moved) {
        first_number_ += tasks, first_sequence_ += kWarpSize;
      } else if (describe(locate(own_tiles, own.keys, number - first_number_), own_splits, task)) {
        return;
      } else {
        number = draw_number(problem_, rounds_++);
      }
      __syncwarp();
    }
    if (lane_index() == 0) task.rows = 0;
  }

  [[nodiscard]] __device__ __forceinline__ int row_tiles(int queries) const {
    return problem_.task_rows.quotient(queries * problem_.group.value - 1) + 1;
  }

  /// A guess reads each entry of the tables once and follows none, so that any values are safe.
  [[nodiscard]] __device__ __forceinline__ bool can_guess() const {
    const AttentionCall& call = problem_.call;
    return call.sequences <= kWarpSize && !has_own_positions(problem_) && !call.mask.present() &&
           problem_.staging.tiles == nullptr && !problem_.beside_decode;
  }

  /// Whether the tables still hold what the guess saw. If not, the scheduler starts over.
  __device__ __forceinline__ bool confirm_guess() {
    const SequenceShape now = read_own_shape();
    const SequenceShape then = window_[lane_index()];
    const int changes = (now.first_token ^ then.first_token) | (now.queries ^ then.queries) |
                        (now.keys ^ then.keys) | (now.first_entry ^ then.first_entry);
    if (__all_sync(kWholeWarp, (changes | first_sequence_) == 0)) return true;
    rounds_ = 0, first_sequence_ = 0, first_number_ = 0;
    return false;
  }

  struct Place {
    int lane, kv_head;
    int tile;  ///< Of its row tiles times its splits.
  };

  __device__ __forceinline__ SequenceShape read_own_shape() const {
    const int s = first_sequence_ + lane_index();
    return s < count_sequences(problem_) ? shape_of(problem_.call, s, find_sequence(problem_, s))
                                         : SequenceShape{};
  }

  /// Task `index` of the window, each of whose lanes has `own_tiles` tasks for each KV head.
  __device__ __forceinline__ Place locate(int own_tiles, int own_keys, int index) const {
    auto heads = static_cast<int>(problem_.call.kv_heads());
    // A section is the sequences whose keys start within the same run of section_keys, over all heads.
    own_keys = own_tiles > 0 ? min(own_keys, problem_.section_keys) : 0;
    const int section = static_cast<int>(static_cast<float>(warp_running_total(own_keys) - own_keys) *
                                         problem_.sections_per_key);
    const int holder = __popc(__ballot_sync(kWholeWarp, warp_running_total(own_tiles) * heads <= index));
    const int wanted = __shfl_sync(kWholeWarp, section, holder);
    index -= warp_total(section < wanted ? own_tiles : 0) * heads;
    if (section != wanted) own_tiles = own_keys = 0;
    const int keys = warp_total(own_keys), tiles = warp_total(own_tiles);

    int first_head = 0;
    if (int64_t{keys} * heads > problem_.section_keys) {
      const int together = max(quotient(problem_.section_keys, keys), 1);
      first_head = quotient(index, tiles * together) * together;
      heads = min(together, heads - first_head);
      index -= first_head * tiles;
    }
    const int rank = quotient(index, heads);

    // Find the last row tile that has more than `rank` tiles at or after it, then whose it is.
    const auto tiles_from = [&](int row_tile) { return warp_total(max(own_tiles - row_tile, 0)); };
    int row_tile = 0;
#pragma unroll 1
    for (int bit = 1 << (31 - __clz(warp_highest(own_tiles) | 1)); bit > 0; bit >>= 1) {
      if (tiles_from(row_tile + bit) > rank) row_tile += bit;
    }
    const uint32_t owners = __ballot_sync(kWholeWarp, own_tiles > row_tile);
    const int owners_so_far = __popc(owners << (31 - lane_index()));
    const int lane = __popc(__ballot_sync(kWholeWarp, owners_so_far <= rank - tiles_from(row_tile + 1)));
    return {lane % kWarpSize, first_head + index - rank * heads, row_tile};
  }

  /// Returns false for a task of another round.
  __device__ __forceinline__ bool describe(const Place& place, int own_splits,
                                           TaskRecord<Tiles::kRows>& task) const {
    const int s = first_sequence_ + place.lane;
    const StagedHead staged = staged_head(problem_, s, place.kv_head);
    if (staged.round != problem_.round) return false;
    __syncwarp();
    const Sequence sequence = sequence_of(problem_.call, s, window_[place.lane]);
    const auto queries = static_cast<int>(sequence.queries);
    const int splits = max(__shfl_sync(kWholeWarp, own_splits, place.lane), 1);
    const int split = splits == 1 ? 0 : quotient(place.tile, row_tiles(queries));
    const int first_row = (place.tile - split * row_tiles(queries)) * problem_.task_rows.value;
    const int rows = min(queries * problem_.group.value - first_row, problem_.task_rows.value);
    const int first_query = problem_.group.quotient(first_row);
    const int count =
        clamp_to(problem_.group.quotient(first_row + rows - 1) - first_query + 1, 1, Tiles::kRows);
    if (lane_index() == 0)
      static_cast<Task&>(task) = {sequence,  s,           place.kv_head, split, splits, staged.first,
                                  first_row, first_query, rows,          {},    {}};
    // Two lanes of the first pass take the sequence's first and last query. A block's first task waits for
    // every instruction here to be fetched, so there is one copy of them.
    KeySpan outer{}, share{}, seen{INT32_MAX, 0};
#pragma unroll 1
    for (int first = -2; first < count; first += kWarpSize) {
      const int i = min(first + lane_index(), count - 1);
      const KeySpan whole = seen_by(problem_, sequence, i < 0 ? (i + 2) * (queries - 1) : first_query + i);
      if (first < 0) {
        outer = {warp_lowest(i < 0 ? whole.begin : INT32_MAX), warp_highest(i < 0 ? whole.end : 0)};
        share = share_of<Tiles::kKeys>(outer, split, splits);
      }
      const KeySpan span{max(whole.begin, share.begin), min(whole.end, share.end)};
      if (i >= 0 && first + lane_index() < count) task.spans[i] = span;
      if (i >= 0 && span.begin < span.end) seen = {min(seen.begin, span.begin), max(seen.end, span.end)};
    }
    seen.end = warp_highest(seen.end), seen.begin = min(warp_lowest(seen.begin), seen.end);
    if (lane_index() == 0) {
      const int first_live = has_own_positions(problem_) ? 0 : outer.begin / Tiles::kKeys;
      const int begin = (seen.end > 0 ? seen.begin / Tiles::kKeys : first_live) * Tiles::kKeys;
      task.first_staged -= first_live;
      task.tiles = {begin, max(seen.end, begin + 1)};
      task.live = has_own_positions(problem_) ? seen : outer;
    }
    if (Tiles::kBiased && rarely(problem_.call.mask.present())) {
      __syncwarp();
      classify_tiles<Tiles::kKeys>(problem_, seen.end > 0, task);
    }
    return true;
  }

  const Problem& problem_;
  SequenceWindow& window_;
  uint32_t rounds_ = 0;
  int first_sequence_ = 0;  ///< Of the window.
  int first_number_ = 0;
};

template <class Counter>
static __global__ void reset_counter(Counter* counter) {
  await_earlier_kernels();
  *counter = 0;
}

/// Chooses the grid and how its blocks get their tasks. The fixed order saves a launch, but is even only when
/// all tasks form one sorted list.
TKERN_FN Status plan_grid(int blocks_per_multiprocessor, cudaStream_t stream, Problem& problem,
                          int64_t& blocks) {
  const AttentionCall& call = problem.call;
  const bool dense = call.addressing == Addressing::dense;
  const int64_t sequences = min_of(call.sequences, token_count(call) / (problem.decode_queries + 1));
  const int64_t row_tiles = ceil_div(call.q.extents[2] * call.group(), problem.task_rows.value);
  const int64_t most_tasks = (dense ? row_tiles * sequences : row_tiles + sequences - 1) * call.kv_heads() *
                             problem.parts.max_splits;
  // Beside decode, the last multiprocessors to fall idle would only start in order to find nothing.
  const int multiprocessors =
      problem.beside_decode ? ceil_div(problem.multiprocessors, 2) : problem.multiprocessors;
  blocks = min_of(most_tasks, multiprocessors * blocks_per_multiprocessor);
  const bool sorted = dense && !call.kv_lens.present() && !call.positions.present() && !call.mask.present() &&
                      call.sequences <= kWarpSize && call.k.pool.rows() <= problem.section_keys;
  const bool staged = problem.staging.tiles != nullptr;  // that kernel resets the counter
  // Unless its sequences are split into tasks that are much alike, a small step of MLA has one for each block
  // at most.
  const bool small_step = problem.is_step && problem.values_in_keys &&
                          row_tiles * (dense ? sequences : 1) * call.kv_heads() <= blocks;
  problem.draws = problem.staging.rounds > 1 ||
                  !(most_tasks <= kDealtRounds * blocks || sorted || small_step || problem.beside_decode);
  if (!problem.draws || staged) return {};
  return launch<reset_counter<uint32_t>>({1, 1}, stream, problem.counter);
}

}  // namespace tkern::detail::gpu::prefill
