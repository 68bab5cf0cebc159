// The order of tasks, worked out on the device from lengths that the host may not know.
//
// Tasks are numbered section by section. A section is up to 32 neighboring sequences, or some heads of one
// long sequence, whose K and V fit in L2 together. Within it the last rows come first: under a causal mask
// they are the longest tasks, and the short ones then fill the gaps. Blocks stay resident and draw numbers.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// Blocks draw a task ahead, so when they draw their second none has yet shown how busy it is.
inline constexpr uint32_t kDealtRounds = 2;

/// What the tables say of a sequence. Its keys start at `first_entry` of the ragged keys or of the page ids.
struct alignas(16) SequenceShape {
  int first_token, queries, keys, first_entry;
};

/// In shared memory: the sequences from the current section's first on, one for each lane.
using SequenceWindow = SequenceShape[kWarpSize];

/// One warp calls it, with all its lanes.
template <class Tiles>
class Scheduler {
 public:
  __device__ __forceinline__ Scheduler(const Problem& problem, SequenceWindow& window)
      : problem_(problem), window_(window) {}

  /// Writes the block's next task. The first call stands for await_earlier_kernels: it works out its task
  /// while the kernel before this one drains, and checks afterwards that the tables did not change.
  __device__ __forceinline__ void next(TaskRecord<Tiles::kRows>& task) {
    bool guessing = rounds_ == 0 && can_guess();
    if (!guessing) await_earlier_kernels();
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
    const int number = draw_number();
    const auto kv_heads = static_cast<int>(problem_.call.kv_heads());
    for (bool moved = rounds_ == 1; first_sequence_ < problem_.call.sequences; moved = true) {
      if (moved) window_[lane_index()] = read_own_shape();
      const Section section = find_section();
      if (number - first_number_ < section.total_tiles * kv_heads) {
        return describe(locate(section, number - first_number_), task);
      }
      first_number_ += section.total_tiles * kv_heads;
      first_sequence_ += section.sequences;
      __syncwarp();
    }
    if (lane_index() == 0) task.rows = 0;
  }

  /// A guess reads each entry of the tables once and follows none, so that any values are safe.
  [[nodiscard]] __device__ __forceinline__ bool can_guess() const {
    return problem_.call.sequences <= kWarpSize && !problem_.call.positions.present();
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

  struct Section {
    int sequences, keys, total_tiles;
    int own_tiles;  ///< Row tiles of this lane's sequence.
  };

  struct Place {
    int lane, kv_head, row_tile;
  };

  /// Without a counter, numbers are dealt to the blocks back and forth, which evens out a sorted list.
  __device__ __forceinline__ int draw_number() {
    const uint32_t round = rounds_++;
    if (round < kDealtRounds || problem_.counter == nullptr) {
      return static_cast<int>(round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x));
    }
    const uint32_t drawn = lane_index() == 0 ? atomicAdd(problem_.counter, 1U) : 0;
    return static_cast<int>(kDealtRounds * gridDim.x + __shfl_sync(kWholeWarp, drawn, 0));
  }

  __device__ __forceinline__ SequenceShape read_own_shape() const {
    const AttentionCall& call = problem_.call;
    const int s = first_sequence_ + lane_index();
    if (s >= call.sequences) return {};
    const Sequence sequence = sequence_at(call, s);
    const int64_t first_entry =
        call.page_starts.present() ? index_at(call.page_starts, s) : sequence.first_slot;
    return {static_cast<int>(sequence.first_token), static_cast<int>(sequence.queries),
            static_cast<int>(sequence.keys), static_cast<int>(first_entry)};
  }

  __device__ __forceinline__ Sequence sequence_of(int lane) const {
    const AttentionCall& call = problem_.call;
    const SequenceShape shape = window_[lane];
    const int s = first_sequence_ + lane;
    const int64_t id_bytes = call.pages.format == Format::i32 ? 4 : 8;
    return {call.addressing == Addressing::dense ? s : 0,
            shape.first_token,
            shape.queries,
            shape.keys,
            shape.first_entry,
            call.pages.row(0, 0, s) + shape.first_entry * id_bytes};
  }

  __device__ __forceinline__ Section find_section() const {
    const SequenceShape own = window_[lane_index()];
    const bool ours = own.queries > problem_.decode_queries;
    int tiles = ours ? problem_.task_rows.quotient(own.queries * problem_.group.value - 1) + 1 : 0;
    int keys = ours ? min(own.keys, problem_.section_keys) : 0;
    int keys_so_far = keys;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, keys_so_far, distance);
      if (lane_index() >= distance) keys_so_far += before;
    }
    const bool joins = keys_so_far == keys || keys_so_far * problem_.call.kv_heads() <= problem_.section_keys;
    if (!joins) tiles = keys = 0;
    return {__popc(__ballot_sync(kWholeWarp, joins)), total(keys), total(tiles), tiles};
  }

  __device__ __forceinline__ Place locate(const Section& section, int index) const {
    int first_head = 0;
    auto heads = static_cast<int>(problem_.call.kv_heads());
    if (int64_t{section.keys} * heads > problem_.section_keys) {
      const int together = max(problem_.section_keys / section.keys, 1);
      first_head = index / (section.total_tiles * together) * together;
      heads = min(together, heads - first_head);
      index -= first_head * section.total_tiles;
    }
    const int rank = index / heads;

    // Find the last row tile that has more than `rank` tiles at or after it, then whose it is.
    const auto tiles_from = [&](int row_tile) { return total(max(section.own_tiles - row_tile, 0)); };
    int row_tile = 0;
#pragma unroll 1
    for (int bit = 1 << (31 - __clz(highest(section.own_tiles) | 1)); bit > 0; bit >>= 1) {
      if (tiles_from(row_tile + bit) > rank) row_tile += bit;
    }
    const uint32_t owners = __ballot_sync(kWholeWarp, section.own_tiles > row_tile);
    const int owners_so_far = __popc(owners << (31 - lane_index()));
    const int lane = __popc(__ballot_sync(kWholeWarp, owners_so_far <= rank - tiles_from(row_tile + 1)));
    return {lane % kWarpSize, first_head + index - rank * heads, row_tile};
  }

  __device__ __forceinline__ void describe(const Place& place, TaskRecord<Tiles::kRows>& task) const {
    const AttentionCall& call = problem_.call;
    __syncwarp();
    const Sequence sequence = sequence_of(place.lane);
    const auto seen_by = [&](int query) {
      const KeyRange range =
          visible_keys(call.visibility, query_position(call, sequence, query), sequence.keys);
      return KeySpan{static_cast<int>(range.begin), static_cast<int>(range.end)};
    };
    const auto queries = static_cast<int>(sequence.queries);
    const int first_row = place.row_tile * problem_.task_rows.value;
    const int rows = min(queries * problem_.group.value - first_row, problem_.task_rows.value);
    const int first_query = problem_.group.quotient(first_row);
    const int count = min(problem_.group.quotient(first_row + rows - 1) - first_query + 1, Tiles::kRows);
    KeySpan seen{INT32_MAX, 0};
#pragma unroll 1
    for (int i = lane_index(); i < count; i += kWarpSize) {
      const KeySpan span = task.spans[i] = seen_by(first_query + i);
      if (span.begin < span.end) seen = {min(seen.begin, span.begin), max(seen.end, span.end)};
    }
    const int end = highest(seen.end);
    const int begin = min(-highest(-seen.begin), end);
    const KeySpan outermost = call.positions.present() ? KeySpan{0, static_cast<int>(sequence.keys)}
                                                       : seen_by(lane_index() == 0 ? 0 : queries - 1);
    const KeySpan live{outermost.begin, highest(outermost.end)};
    const KeySpan tiles{begin / Tiles::kKeys * Tiles::kKeys, max(end, 1)};
    if (lane_index() == 0) {
      static_cast<Task&>(task) = {sequence, place.kv_head, first_row, first_query, rows, tiles, live};
    }
  }

#if __CUDA_ARCH__ >= 800
  TKERN_DEVICE_FN int total(int value) { return __reduce_add_sync(kWholeWarp, value); }
  TKERN_DEVICE_FN int highest(int value) { return __reduce_max_sync(kWholeWarp, value); }
#else  // `launch` refuses these targets
  TKERN_DEVICE_FN int total(int value) { return value; }
  TKERN_DEVICE_FN int highest(int value) { return value; }
#endif

  const Problem& problem_;
  SequenceWindow& window_;
  uint32_t rounds_ = 0;
  int first_sequence_ = 0;  ///< Of the section that held the last task.
  int first_number_ = 0;
};

template <class Counter>
static __global__ void reset_counter(Counter* counter) {
  await_earlier_kernels();
  *counter = 0;
}

/// Chooses the grid and how its blocks get their tasks. The fixed order saves a launch, but is even only when
/// all tasks form one sorted list.
TKERN_FN Status plan_grid(int blocks_per_multiprocessor, const PrefillPlan& plan, cudaStream_t stream,
                          Problem& problem, int64_t& blocks) {
  const AttentionCall& call = problem.call;
  const bool dense = call.addressing == Addressing::dense;
  const int64_t row_tiles = ceil_div(call.q.extents[2] * call.group(), problem.task_rows.value);
  const int64_t most_tasks =
      (dense ? row_tiles * call.sequences : row_tiles + call.sequences - 1) * call.kv_heads();
  blocks = min_of(most_tasks, plan.multiprocessors * blocks_per_multiprocessor);
  const bool sorted = dense && !call.kv_lens.present() && !call.positions.present() && !call.mask.present() &&
                      call.sequences <= kWarpSize && call.k.pool.rows() <= problem.section_keys;
  if (most_tasks <= kDealtRounds * blocks || sorted) return {};
  problem.counter = plan.counter;
  return launch<reset_counter<uint32_t>>({1, 1}, stream, problem.counter);
}

}  // namespace tkern::detail::gpu::prefill
