// Prefill attention with mma.sync, for sm_80 and later.
//
// A block keeps one tile each of q, K and V in shared memory. V arrives while the warps multiply by K, and
// the next K while they multiply by V. Each warp owns some rows from their scores to their output.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/bias.cuh"
#include "tkern/cuda/attention/prefill/load.cuh"
#include "tkern/cuda/attention/prefill/scheduler.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <class Tiles>
struct PortableShared {
  uint16_t queries[Tiles::kRows * Tiles::kDim];
  uint16_t keys[Tiles::kKeys * Tiles::kDim];
  uint16_t values[Tiles::kKeys * Tiles::kDim];
  KeySpan seen[Tiles::kRows];  ///< By row, to spare the main loop registers.
  TaskRecord<Tiles::kRows> task;
  SequenceWindow window;
};

/// One warp's share of a task.
template <Format F, class Tiles>
class PortableWarp {
 public:
  __device__ __forceinline__ PortableWarp(const Problem& problem, PortableShared<Tiles>& shared)
      : problem_(problem), shared_(shared), task_(shared.task) {}

  __device__ __forceinline__ void run() {
    start();
    for (int key = task_.tiles.begin; key < task_.tiles.end; key += kKeys) {
      await_tile();
      load_tile(problem_.call.v, key, shared_.values);
      const bool needed = keeps_any(key);
      if (needed) score();
      await_tile();
      if (key + kKeys < task_.tiles.end) load_tile(problem_.call.k, key + kKeys, shared_.keys);
      if (needed) weigh(key), mix();
    }
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) store_slab<F>(problem_, task_, first_row(s), softmax_[s], output_[s]);
  }

 private:
  static constexpr int kDim = Tiles::kDim;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kSlabs = Tiles::kSlabs;

  TKERN_DEVICE_FN int first_row(int slab) { return (warp_index() * kSlabs + slab) * kSlabRows; }

  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int s = 0; s < kSlabs; ++s) {
      load_queries<F, Tiles>(problem_, task_, first_row(s) / kSlabRows, shared_address(shared_.queries));
    }
    load_tile(problem_.call.k, task_.tiles.begin, shared_.keys);
    if (const auto row = static_cast<int>(threadIdx.x); row < Tiles::kRows) {
      shared_.seen[row] = shared_.task.seen_by_row(problem_, row);
    }
#pragma unroll
    for (auto& slab : output_) clear(slab);
  }

  __device__ __forceinline__ void load_tile(const KvStore& store, int first_key, const uint16_t* tile) const {
    static_assert(kKeys == Tiles::kWarps * kSlabRows);
    const KeySpan live = task_.live;
    if (!rarely(!problem_.copies_slabs | (first_key < live.begin) | (first_key + kKeys > live.end))) {
      copy_keys<Tiles>(problem_, store.pool, task_, first_key, warp_index(), shared_address(tile));
    } else {
      load_keys<F, Tiles>(problem_, store, task_, first_key, warp_index(), shared_address(tile));
    }
    commit_copies();
  }

  /// Afterwards the tile that was loading is complete, and no warp still reads the other.
  TKERN_DEVICE_FN void await_tile() {
    await_copies<0>();
    __syncthreads();
  }

  /// Whether the mask leaves this warp anything to do with the tile.
  __device__ __forceinline__ bool keeps_any(int first_key) {
    if (!rarely(problem_.call.mask.present())) return true;
    kept_ = 0;
#pragma unroll 1
    for (int i = 0; i < 2 * kSlabs; ++i) {
      const int row = first_row(0) + slab_row(i);
      kept_ |= uint64_t{read_kept_keys<kKeys>(problem_, task_, row, shared_.seen[row], first_key)}
               << (i * kKeys / 4);
    }
    return __any_sync(kWholeWarp, kept_ != 0);
  }

  __device__ __forceinline__ void score() {
    const int lane = lane_index();
    const uint32_t queries =
        shared_address(shared_.queries) + chunk_offset<Tiles::kRows>(first_row(0) + lane % 16, lane / 16);
    const uint32_t keys =
        shared_address(shared_.keys) + chunk_offset<kKeys>(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (auto& slab : scores_) clear(slab);
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      uint32_t q[kSlabs][4];
#pragma unroll
      for (int s = 0; s < kSlabs; ++s) {
        load_matrices(q[s], step_along_row<Tiles::kRows>(queries, step) + s * kSlabRows * kPanelRowBytes);
      }
#pragma unroll
      for (int b = 0; b < kKeys / 8; b += 2) {
        uint32_t k[4];
        load_matrices(k, step_along_row<kKeys>(keys, step) + b * 8 * kPanelRowBytes);
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          mma<F>(scores_[s][b], q[s], k[0], k[1]);
          mma<F>(scores_[s][b + 1], q[s], k[2], k[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void weigh(int first_key) {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
      rewrite_scores(problem_, scores_[s], [&] {
        const KeptKeys kept[2] = {static_cast<KeptKeys>(kept_ >> (2 * s * kKeys / 4)),
                                  static_cast<KeptKeys>(kept_ >> ((2 * s + 1) * kKeys / 4))};
        add_bias_terms(
            problem_.call,
            BiasSteps{[&] { apply_mask(problem_, task_, first_row(s), first_key, kept, scores_[s]); },
                      [&] { apply_alibi(problem_, task_, first_row(s), first_key, scores_[s]); }, [] {}});
      });
      const KeySpan seen[2] = {shared_.seen[first_row(s) + slab_row(0)],
                               shared_.seen[first_row(s) + slab_row(1)]};
      hide_unseen(seen, first_key, scores_[s]);
      softmax_[s].absorb(problem_.rule.log2_unit, scores_[s]).apply(output_[s]);
    }
  }

  __device__ __forceinline__ void mix() {
    const uint32_t values =
        shared_address(shared_.values) + chunk_offset<kKeys>(lane_index() % 16, lane_index() / 16);
    uint32_t weights[kSlabs][kKeys / 16][4];
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) round_to_operands<F>(scores_[s], weights[s]);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int b = 0; b < kDim / 8; b += 2) {
        uint32_t v[4];
        load_matrices_transposed(v, step_along_row<kKeys>(values, b / 2) + step * 16 * kPanelRowBytes);
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          mma<F>(output_[s][b], weights[s][step], v[0], v[1]);
          mma<F>(output_[s][b + 1], weights[s][step], v[2], v[3]);
        }
      }
    }
  }

  const Problem& problem_;
  PortableShared<Tiles>& shared_;
  const Task& task_;
  float scores_[kSlabs][kKeys / 8][4];
  float output_[kSlabs][kDim / 8][4];
  Softmax softmax_[kSlabs];
  uint64_t kept_ = 0;  ///< The KeptKeys of this thread's rows, end to end.
  static_assert(2 * kSlabs * kKeys / 4 <= 64);
};

template <Format F, class Tiles>
static __global__ void __launch_bounds__(Tiles::kWarps* kWarpSize, Tiles::kResidentBlocks)
    portable_kernel(const __grid_constant__ Problem problem) {
  auto& shared = block_memory<PortableShared<Tiles>>();
  Scheduler<Tiles> scheduler(problem, shared.window);
  if (warp_index() != 0) await_earlier_kernels();
  while (true) {
    if (warp_index() == 0) scheduler.next(shared.task);
    __syncthreads();
    if (shared.task.rows == 0) return;
    PortableWarp<F, Tiles>(problem, shared).run();
    __syncthreads();
  }
}

template <Format F, class Tiles>
TKERN_FN Status launch_portable_tiles(const PrefillPlan& plan, cudaStream_t stream) {
  constexpr auto kKernel = portable_kernel<F, Tiles>;
  LaunchShape shape{0, Tiles::kWarps * kWarpSize, sizeof(PortableShared<Tiles>)};
  bool waits = false;
  TKERN_TRY(prepare_kernel<kKernel>(waits));
  int resident = 0;
  TKERN_TRY(status_of(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kKernel, shape.threads,
                                                                    sizeof(PortableShared<Tiles>)),
                      "size a grid"));
  Problem problem = make_problem<Tiles>(plan);
  TKERN_TRY(plan_grid(max_of(resident, 1), plan, stream, problem, shape.blocks));
  return launch<kKernel>(shape, stream, problem);
}

template <Format F, int Dim>
TKERN_FN Status launch_portable(const PrefillPlan& plan, cudaStream_t stream) {
  return plan.slabs == 1 ? launch_portable_tiles<F, PortableTiles<Dim, 1>>(plan, stream)
                         : launch_portable_tiles<F, PortableTiles<Dim, kMostSlabs<Dim>>>(plan, stream);
}

}  // namespace tkern::detail::gpu::prefill
