// Prefill attention with mma.sync, for sm_80 and later.
//
// A block keeps one tile each of q, K and V in shared memory. V arrives while the warps multiply by K, and
// the next K while they multiply by V. Each warp owns some rows from their scores to their output.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/load.cuh"
#include "tkern/cuda/attention/prefill/logits.cuh"
#include "tkern/cuda/attention/prefill/products.cuh"
#include "tkern/cuda/attention/prefill/scheduler.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <class Tiles>
struct PortableShared {
  Byte queries[Tiles::kRows * Tiles::kPanels * kPanelRowBytes];
  Byte keys[Tiles::kKeys * Tiles::kPanels * kPanelRowBytes];
  Byte values[Tiles::kKeys * Tiles::kPanels * kPanelRowBytes];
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
    for (int key = task_.tiles.begin; key < task_.tiles.end;) {
      await_tile();
      load_tile(true, key);
      Products<F, Tiles>::score(shared_address(shared_.queries), first_row(0), shared_address(shared_.keys),
                                scores_);
      await_tile();
      const int next_key = task_.template key_after<Tiles>(problem_, key);
      if (next_key < task_.tiles.end) load_tile(false, next_key);
      weigh(key);
      Products<F, Tiles>::mix(scores_, shared_.values, output_);
      key = next_key;
    }
    [[maybe_unused]] const float unit = problem_.rule.unit;  // CUDA 12.0 overlooks its use
#pragma unroll
    for (int s = 0; s < kSlabs; ++s)
      store_slab<F>(problem_, task_, first_row(s), softmax_[s].totals({unit, unit}), output_[s]);
  }

 private:
  static constexpr int kDim = Tiles::kDim;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kSlabs = Tiles::kSlabs;
  static constexpr int kPanels = Tiles::kPanels;

  TKERN_DEVICE_FN int first_row(int slab) { return (warp_index() * kSlabs + slab) * kSlabRows; }

  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int s = 0; s < kSlabs; ++s) {
      load_queries<F, Tiles::kRows, kPanels>(problem_, task_, first_row(s) / kSlabRows,
                                             shared_address(shared_.queries));
    }
    load_tile(false, task_.tiles.begin);
    if (const auto row = static_cast<int>(threadIdx.x); row < Tiles::kRows) {
      shared_.seen[row] = shared_.task.seen_by_row(problem_, row);
    }
#pragma unroll
    for (auto& slab : output_) clear(slab);
  }

  __device__ __forceinline__ void load_tile(bool values, int first_key) const {
    static_assert(kKeys == Tiles::kWarps * kSlabRows);
    const KvStore& store = values ? problem_.call.v : problem_.call.k;
    const uint32_t tile = shared_address(values ? shared_.values : shared_.keys);
    const KeySpan live = task_.live;
    if (!rarely(!problem_.copies_slabs | (first_key < live.begin) | (first_key + kKeys > live.end))) {
      copy_keys<Tiles>(problem_, store.pool, task_, first_key, warp_index(), tile);
    } else if (const Byte* staged = staged_tile<kKeys>(problem_, task_, first_key, values)) {
#pragma unroll
      for (int first = 0; first < kKeys * kPanels * kPanelRowBytes; first += 16 * Tiles::kWarps * kWarpSize)
        copy_async(tile + first + 16 * threadIdx.x, staged + first + 16 * threadIdx.x);
    } else {
      load_keys<F, kKeys>(problem_, values, task_, first_key, warp_index(), {tile}, kPanels);
    }
    commit_copies();
  }

  /// Afterwards the tile that was loading is complete, and no warp still reads the other.
  TKERN_DEVICE_FN void await_tile() {
    await_copies<0>();
    __syncthreads();
  }

  __device__ __forceinline__ void weigh(int first_key) {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
      const KeySpan seen[2] = {shared_.seen[first_row(s) + slab_row(0)],
                               shared_.seen[first_row(s) + slab_row(1)]};
      if (rarely(problem_.rule.rewrites | problem_.biased)) {
        const TileMask mask = DigestRows(problem_, task_, first_row(s))
                                  .read(problem_.digest, first_key / kKeys,
                                        task_.template mask_work<Tiles>(problem_, first_key));
        to_logits<true>(problem_, task_, first_row(s), first_key, seen, mask, scores_[s]);
      } else {
        hide_unseen(seen, first_key, scores_[s]);
      }
      softmax_[s].absorb({problem_.rule.log2_unit, problem_.rule.log2_unit}, scores_[s]).apply(output_[s]);
    }
  }

  const Problem& problem_;
  PortableShared<Tiles>& shared_;
  const TaskRecord<Tiles::kRows>& task_;
  float scores_[kSlabs][kKeys / 8][4];
  float output_[kSlabs][kDim / 8][4];
  Softmax<> softmax_[kSlabs];
};

template <Format F, class Tiles>
static __global__ void __launch_bounds__(Tiles::kWarps* kWarpSize, Tiles::kResidentBlocks)
    portable_kernel(const __grid_constant__ Problem problem) {
  auto& shared = block_memory<PortableShared<Tiles>>();
  if (is_all_decode(problem)) return keep_stream_order();
  Scheduler<Tiles> scheduler(problem, shared.window);
  if (warp_index() != 0) await_inputs(problem);
  while (true) {
    if (warp_index() == 0) scheduler.next(shared.task);
    __syncthreads();
    if (shared.task.rows == 0) return keep_stream_order();
    PortableWarp<F, Tiles>(problem, shared).run();
    __syncthreads();
  }
}

template <Format F, class Tiles>
TKERN_FN Status launch_portable_tiles(const PrefillPlan& plan, int round, cudaStream_t stream) {
  constexpr auto kKernel = portable_kernel<F, Tiles>;
  LaunchShape shape{0, Tiles::kWarps * kWarpSize, sizeof(PortableShared<Tiles>)};
  int resident = 0;
  TKERN_TRY(count_resident_blocks<kKernel>(shape, resident));
  Problem problem = make_problem(plan, Tiles::kRows, round);
  TKERN_TRY(plan_grid(resident, stream, problem, shape.blocks));
  return launch<kKernel>(shape, stream, problem);
}

template <Format F, int Dim>
TKERN_FN Status launch_portable(const PrefillPlan& plan, int round, cudaStream_t stream) {
  return plan.slabs == 1
             ? launch_portable_tiles<F, PortableTiles<F, Dim, 1>>(plan, round, stream)
             : launch_portable_tiles<F, PortableTiles<F, Dim, kMostSlabs<F, Dim>>>(plan, round, stream);
}

}  // namespace tkern::detail::gpu::prefill
