// The order of tasks, worked out on the device from lengths that the host may not know.
//
// Tasks are numbered section by section. A section is up to 32 neighboring sequences, or some heads of one
// long sequence, whose K and V fit in L2 together. Within it the last rows come first: under a causal mask
// they are the longest tasks, and the short ones then fill the gaps. Blocks stay resident and draw numbers.
#pragma once

#include <cstdint>

#include "tkern/cuda/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// One warp calls it, with all its lanes.
template <class Tiles>
class Scheduler {
 public:
  /// The block's next task, which lane 0 writes.
  __device__ __forceinline__ void next(const Problem& problem, Task& task) {
    const AttentionCall& call = problem.call;
    const int number = draw_number(problem);
    const auto kv_heads = static_cast<int>(call.kv_heads());
    while (first_sequence_ < call.sequences) {
      const Section section = read_section(problem);
      if (number - first_number_ < section.total_tiles * kv_heads) {
        return describe(problem, locate(problem, section, number - first_number_), task);
      }
      first_number_ += section.total_tiles * kv_heads;
      first_sequence_ += section.sequences;
    }
    if (lane_index() == 0) task.rows = 0;
  }

 private:
  struct Section {
    int sequences, keys, total_tiles;
    int own_tiles;  ///< Row tiles of this lane's sequence.
  };

  struct Place {
    int sequence, kv_head, row_tile;
  };

  /// Without a counter, numbers are dealt to the blocks back and forth, which evens out a sorted list.
  __device__ __forceinline__ int draw_number(const Problem& problem) {
    const uint32_t round = rounds_++;
    if (round == 0 || problem.counter == nullptr) {
      return static_cast<int>(round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x));
    }
    const uint32_t drawn = lane_index() == 0 ? atomicAdd(problem.counter, 1U) : 0;
    return static_cast<int>(gridDim.x + __shfl_sync(kWholeWarp, drawn, 0));
  }

  __device__ __forceinline__ Section read_section(const Problem& problem) const {
    const int lane = lane_index();
    int tiles = 0;
    int keys = 0;
    if (first_sequence_ + lane < problem.call.sequences) {
      const Sequence sequence = sequence_at(problem.call, first_sequence_ + lane);
      if (sequence.queries > problem.decode_queries) {
        tiles = (static_cast<int>(sequence.queries) * problem.group + Tiles::kRows - 1) / Tiles::kRows;
        keys = min(static_cast<int>(sequence.keys), problem.section_keys);
      }
    }
    int keys_so_far = keys;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, keys_so_far, distance);
      if (lane >= distance) keys_so_far += before;
    }
    const bool joins = keys_so_far == keys || keys_so_far * problem.call.kv_heads() <= problem.section_keys;
    if (!joins) tiles = keys = 0;
    return {__popc(__ballot_sync(kWholeWarp, joins)), total(keys), total(tiles), tiles};
  }

  __device__ __forceinline__ Place locate(const Problem& problem, const Section& section, int index) const {
    const auto kv_heads = static_cast<int>(problem.call.kv_heads());
    const int heads_together = clamp_to(problem.section_keys / max(section.keys, 1), 1, kv_heads);
    const int first_head = index / (section.total_tiles * heads_together) * heads_together;
    const int heads = min(heads_together, kv_heads - first_head);
    index -= first_head * section.total_tiles;
    const int rank = index / heads;

    // Find the last row tile that has more than `rank` tiles at or after it, then whose it is.
    const auto tiles_from = [&](int row_tile) { return total(max(section.own_tiles - row_tile, 0)); };
    int row_tile = 0;
    for (int bit = 1 << (31 - __clz(section.total_tiles)); bit != 0; bit /= 2) {
      if (tiles_from(row_tile + bit) > rank) row_tile += bit;
    }
    const uint32_t owners = __ballot_sync(kWholeWarp, section.own_tiles > row_tile);
    const int owners_so_far = __popc(owners << (31 - lane_index()));
    const int skipped = __popc(__ballot_sync(kWholeWarp, owners_so_far <= rank - tiles_from(row_tile + 1)));
    return {first_sequence_ + skipped, first_head + index - rank * heads, row_tile};
  }

  TKERN_DEVICE_FN void describe(const Problem& problem, const Place& place, Task& task) {
    const AttentionCall& call = problem.call;
    const Sequence sequence = sequence_at(call, place.sequence);
    const auto queries = static_cast<int>(sequence.queries);
    const int first_row = place.row_tile * Tiles::kRows;
    const int rows = min(queries * problem.group - first_row, Tiles::kRows);
    KeySpan seen{INT32_MAX, 0};
    for (int query = first_row / problem.group + lane_index();
         query * int64_t{problem.group} < first_row + rows; query += kWarpSize) {
      const KeySpan span = keys_seen_by(call, sequence, query);
      if (span.begin < span.end) seen = {min(seen.begin, span.begin), max(seen.end, span.end)};
    }
    const int end = highest(seen.end);
    const int begin = min(-highest(-seen.begin), end);
    const KeySpan outermost = call.positions.present()
                                  ? KeySpan{0, static_cast<int>(sequence.keys)}
                                  : keys_seen_by(call, sequence, lane_index() == 0 ? 0 : queries - 1);
    const KeySpan live{outermost.begin, highest(outermost.end)};
    const KeySpan tiles{begin / Tiles::kKeys * Tiles::kKeys, max(end, 1)};
    if (lane_index() == 0) task = {sequence, place.kv_head, first_row, rows, tiles, live};
  }

#if __CUDA_ARCH__ >= 800
  TKERN_DEVICE_FN int total(int value) { return __reduce_add_sync(kWholeWarp, value); }
  TKERN_DEVICE_FN int highest(int value) { return __reduce_max_sync(kWholeWarp, value); }
#else  // `launch` refuses these targets
  TKERN_DEVICE_FN int total(int value) { return value; }
  TKERN_DEVICE_FN int highest(int value) { return value; }
#endif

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
template <class Tiles>
TKERN_FN Status plan_grid(int blocks_per_multiprocessor, Byte* scratch, cudaStream_t stream, Problem& problem,
                          int64_t& blocks) {
  const AttentionCall& call = problem.call;
  int device = 0;
  int multiprocessors = 0;
  TKERN_TRY(status_of(cudaGetDevice(&device), "find a device"));
  TKERN_TRY(status_of(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
                      "read the device's limits"));
  const bool dense = call.addressing == Addressing::dense;
  const int64_t row_tiles = ceil_div(call.q.extents[2] * call.group(), Tiles::kRows);
  const int64_t most_tasks =
      (dense ? row_tiles * call.sequences : row_tiles + call.sequences - 1) * call.kv_heads();
  blocks = min_of(most_tasks, multiprocessors * blocks_per_multiprocessor);
  const bool sorted = dense && !call.kv_lens.present() && !call.mask.present() &&
                      call.sequences <= kWarpSize && call.k.pool.rows() <= problem.section_keys;
  if (blocks == most_tasks || sorted) return {};
  problem.counter = reinterpret_cast<uint32_t*>(scratch);
  return launch<reset_counter<uint32_t>>({1, 1}, stream, problem.counter);
}

}  // namespace tkern::detail::gpu::prefill
