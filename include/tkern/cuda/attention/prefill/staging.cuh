// Lays out tiles of K and V in scratch once, for all the tasks that read them.
//
// The tiles of each sequence and KV head follow each other in one long row, and round r holds `capacity` of
// them from r * stride on. A head's tasks run in the round in whose stride it starts.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/bytes.cuh"
#include "tkern/cuda/device/scan.cuh"

namespace tkern::detail::gpu::prefill {

inline constexpr int kStagingThreads = 256;  // one for each row of a tile of K and of V
inline constexpr int kNotStaged = 1 << 30;

template <int Threads>
static __global__ void __launch_bounds__(Threads)
    count_staged_tiles(const __grid_constant__ Problem problem) {
  __shared__ int longest;
  const Staging& staging = problem.staging;
  const int keys = tile_keys_of(problem.kernel, problem.key_dim);
  if (threadIdx.x == 0) longest = 0;
  __syncthreads();
  await_earlier_kernels();
  const int sequences = count_sequences(problem);
  write_starts(staging.starts, sequences, [&](int s) {
    const Sequence sequence = find_sequence(problem, s);
    if (sequence.queries <= problem.decode_queries ||
        sequence.queries * problem.group.value < staging.least_rows)
      return 0;
    const KeySpan live = live_keys(problem, sequence);
    const int tiles = live.begin < live.end ? ceil_div(live.end, keys) - live.begin / keys : 0;
    atomicMax(&longest, tiles);
    return tiles;
  });
  if (threadIdx.x != 0) return;
  // Rounds overlap, so that a head that starts late in one still ends within it.
  const bool fits = staging.starts[sequences] * problem.call.kv_heads() <= staging.capacity;
  staging.starts[problem.call.sequences + 1] =
      fits ? staging.capacity : max(staging.capacity - longest + 1, ceil_div(staging.capacity, 2));
}

/// Where a head's tiles are staged.
struct StagedHead {
  int round;
  int first;  ///< Of its first live tile within the round, or kNotStaged.
};

TKERN_DEVICE_FN int64_t round_stride(const Problem& problem) {
  return problem.staging.starts[problem.call.sequences + 1];
}

TKERN_DEVICE_FN StagedHead staged_head(const Problem& problem, int s, int kv_head) {
  const Staging& staging = problem.staging;
  if (staging.tiles == nullptr) return {0, kNotStaged};
  const int64_t tiles = staging.starts[s + 1] - staging.starts[s], stride = round_stride(problem);
  if (tiles == 0) return {0, kNotStaged};
  int64_t first = staging.starts[s] * problem.call.kv_heads() + kv_head * tiles;
  int round = 0;
  for (; first >= stride && round + 1 < staging.rounds; first -= stride) ++round;
  return {round, static_cast<int>(min_of(first, kNotStaged))};
}

TKERN_DEVICE_FN bool is_empty_round(const Problem& problem) {
  return problem.round > 0 && problem.round * round_stride(problem) >=
                                  problem.staging.starts[count_sequences(problem)] * problem.call.kv_heads();
}

TKERN_DEVICE_FN Byte* staged_slot(const Staging& staging, int slot, bool values) {
  return staging.tiles + int64_t{slot} * (staging.key_bytes + staging.value_bytes) +
         (values ? staging.key_bytes : 0);
}

/// Null if the task's tile at `key` is not staged, or was staged with keys that may not be live.
template <int Keys>
TKERN_DEVICE_FN const Byte* staged_tile(const Problem& problem, const Task& task, int key, bool values) {
  const int slot = task.first_staged + key / Keys;
  const bool clean = !has_own_positions(problem) || (key >= task.live.begin && key + Keys <= task.live.end);
  return slot < problem.staging.capacity && clean ? staged_slot(problem.staging, slot, values) : nullptr;
}

/// Rows that need no conversion go chunk by chunk, four at a time.
TKERN_DEVICE_FN void copy_halves(const RowSource* rows, int keys, int chunks, int dim, Byte* tile) {
  constexpr int kBatch = 4, kRowsAtOnce = kStagingThreads / 8;
  const auto own_row = static_cast<int>(threadIdx.x) / 8;
  for (int chunk = lane_index() % 8; chunk < chunks; chunk += 8) {
    uint4 pieces[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Byte* row = own_row + i * kRowsAtOnce < keys ? rows[own_row + i * kRowsAtOnce].data : nullptr;
      pieces[i] = row != nullptr && chunk * kChunkChannels < dim ? reinterpret_cast<const uint4*>(row)[chunk]
                                                                 : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kBatch && own_row + i * kRowsAtOnce < keys; ++i)
      *reinterpret_cast<uint4*>(tile + chunk_offset(keys, own_row + i * kRowsAtOnce, chunk)) = pieces[i];
  }
}

/// A thread converts a group of channels at a time.
template <Format F>
TKERN_DEVICE_FN void convert_halves(const RowSource* rows, int keys, int chunks, int dim, float fp8_scale,
                                    Byte* tile) {
  for (int row = static_cast<int>(threadIdx.x) / 2; row < keys; row += kStagingThreads / 2) {
#pragma unroll 1
    for (int group = lane_index() % 2; 4 * group < chunks; group += 2) {
      convert_group<F>(rows[row], group, dim, fp8_scale, [&](int chunk, uint4 halves) {
        *reinterpret_cast<uint4*>(tile + chunk_offset(keys, row, 4 * group + chunk)) = halves;
      });
    }
  }
}

/// For a whole block: stages the tiles of K and V at `first_key`.
template <Format F>
TKERN_DEVICE_FN void stage_slot(const Problem& problem, const Task& task, int first_key, int keys, int slot) {
  constexpr int kMostKeys = kStagingThreads / 2;
  __shared__ RowSource sources[2][kMostKeys];
  const int own_side = static_cast<int>(threadIdx.x) / kMostKeys,
            own_key = static_cast<int>(threadIdx.x) % kMostKeys;
  const RowSource own =
      own_key < keys ? source_of_key(problem, own_side != 0, task, first_key + own_key) : RowSource{};
  sources[own_side][own_key] = own;
  const bool whole_chunks = (problem.call.head_dim() | problem.call.value_dim()) % kChunkChannels == 0;
  const bool copies =
      __syncthreads_and(own.data == nullptr || (own.format == F && is_aligned(own.data, 16) && whole_chunks));
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const KvStore& store = side != 0 ? problem.call.v : problem.call.k;
    const auto dim = static_cast<int>(store.dim());
    const int chunks =
        quotient(side != 0 ? problem.staging.value_bytes : problem.staging.key_bytes, 16 * keys);
    Byte* tile = staged_slot(problem.staging, slot, side != 0);
    if (problem.in_bytes) {
      lay_out_bytes<kByteTileItems / kStagingThreads>([&](int key) { return sources[side][key].data; },
                                                      side != 0, dim, static_cast<int>(threadIdx.x),
                                                      kStagingThreads, tile);
    } else if (copies) {
      copy_halves(sources[side], keys, chunks, dim, tile);
    } else {
      convert_halves<F>(sources[side], keys, chunks, dim, fp8_scale_at(store.fp8_scales, task.kv_head), tile);
    }
  }
  __syncthreads();
}

inline constexpr int kResidentStagers = 4;

/// It also resets the counter of the kernel that follows.
template <Format F>
static __global__ void __launch_bounds__(kStagingThreads, kResidentStagers)
    stage_tiles(const __grid_constant__ Problem problem) {
  const Staging& staging = problem.staging;
  const int keys = tile_keys_of(problem.kernel, problem.key_dim);
  const int64_t kv_heads = problem.call.kv_heads();
  await_earlier_kernels();
  const int sequences = count_sequences(problem);
  if (blockIdx.x == 0 && threadIdx.x == 0) *problem.counter = 0;
  const int64_t first = problem.round * round_stride(problem);
  const auto slots =
      static_cast<int>(clamp_to(staging.starts[sequences] * kv_heads - first, 0, staging.capacity));
  for (auto slot = static_cast<int>(blockIdx.x); slot < slots; slot += static_cast<int>(gridDim.x)) {
    Task task{};
    task.s = find_start(staging.starts, sequences, (first + slot) / kv_heads);
    const int64_t before = staging.starts[task.s];
    task.kv_head =
        static_cast<int>((first + slot - before * kv_heads) / (staging.starts[task.s + 1] - before));
    const StagedHead head = staged_head(problem, task.s, task.kv_head);
    if (head.round != problem.round) continue;
    task.sequence = find_sequence(problem, task.s);
    task.live = live_keys(problem, task.sequence);
    stage_slot<F>(problem, task, (task.live.begin / keys + slot - head.first) * keys, keys, slot);
  }
}

template <Format F>
TKERN_FN Status launch_staging(const Problem& problem, cudaStream_t stream) {
  constexpr int kCountingThreads = 256;
  if (problem.round == 0)
    TKERN_TRY(launch<count_staged_tiles<kCountingThreads>>({1, kCountingThreads}, stream, problem));
  const int64_t blocks = min_of(problem.staging.capacity, kResidentStagers * problem.multiprocessors);
  return launch<stage_tiles<F>>({blocks, kStagingThreads}, stream, problem);
}

}  // namespace tkern::detail::gpu::prefill
