// Gathers rows of q, K or V from wherever they lie into a tile in shared memory. A warp loads a slab at a
// time; the copies are asynchronous, and the caller commits and awaits them.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/convert.cuh"
#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

TKERN_DEVICE_FN void store_chunk(uint32_t address, uint4 chunk) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(chunk.x), "r"(chunk.y),
               "r"(chunk.z), "r"(chunk.w)
               : "memory");
}

/// Lanes i and i + 16 hold the address of row i. Eight lanes copy each line of 128 bytes.
template <int Rows, int Dim, bool Padded>
TKERN_DEVICE_FN void copy_slab(uint32_t slab, const Byte* own_row, int dim) {
  const int chunk = lane_index() % 8;
#pragma unroll
  for (int step = 0; step < kSlabRows / 4; ++step) {
    const int row = 4 * step + lane_index() / 8;
    const uintptr_t source = __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own_row), row);
#pragma unroll
    for (int panel = 0; panel < Dim / kPanelChannels; ++panel) {
      const int channel = panel * kPanelChannels + chunk * kChunkChannels;
      copy_async(slab + chunk_offset<Rows>(row, chunk) + panel * Rows * kPanelRowBytes,
                 reinterpret_cast<const Byte*>(source) + 2 * channel,
                 !Padded || (source != 0 && channel < dim));
    }
  }
}

template <Format F, int Rows, int Dim, class Fp8Scale>
TKERN_DEVICE_FN void load_slab(uint32_t slab, const RowSource& row, int dim, const Fp8Scale& fp8_scale) {
  const bool copyable = row.format == F && is_aligned(row.data, 16) && dim % kChunkChannels == 0;
  if (__all_sync(kWholeWarp, copyable && row.data != nullptr && dim == Dim)) {
    copy_slab<Rows, Dim, false>(slab, row.data, dim);
  } else if (__all_sync(kWholeWarp, copyable || row.data == nullptr)) {
    copy_slab<Rows, Dim, true>(slab, row.data, dim);
  } else {
    const float scale = fp8_scale();
#pragma unroll 1
    for (int group = lane_index() / kSlabRows; group < Dim / kGroupSize; group += kWarpSize / kSlabRows) {
      convert_group<F>(row, group, dim, scale, [&](int chunk, uint4 values) {
        store_chunk(slab + chunk_offset<Rows>(lane_index() % kSlabRows, 4 * group + chunk), values);
      });
    }
    __syncwarp();
  }
}

/// Loads slab `slab` of the task's queries. Rows past its last are zeros.
template <Format F, class Tiles>
TKERN_DEVICE_FN void load_queries(const Problem& problem, const Task& task, int slab, uint32_t tile) {
  const int row = slab * kSlabRows + lane_index() % kSlabRows;
  const QueryRow query = query_row(problem, task, row);
  const Byte* data =
      row < task.rows ? problem.call.q.row(task.sequence.batch, query.head, query.token) : nullptr;
  load_slab<F, Tiles::kRows, Tiles::kDim>(tile + slab * kSlabRows * kPanelRowBytes, {data, F},
                                          static_cast<int>(problem.call.head_dim()), [] { return 1.0F; });
}

/// place_of without a division.
TKERN_DEVICE_FN KeyPlace place_of_key(const Problem& problem, const Sequence& sequence, int key) {
  if (problem.call.addressing != Addressing::paged) return {sequence.batch, sequence.first_slot + key};
  const int entry = problem.page_size.quotient(key);
  return {index_at(sequence.pages, problem.call.pages.format, entry), key - entry * problem.page_size.value};
}

/// Loads slab `slab` of the tile of K or V that starts at `first_key`. Keys that are not live become zeros,
/// since a weight of 0 does not cancel a NaN.
template <Format F, class Tiles>
TKERN_DEVICE_FN void load_keys(const Problem& problem, const KvStore& store, const Task& task, int first_key,
                               int slab, uint32_t tile) {
  const int key = first_key + slab * kSlabRows + lane_index() % kSlabRows;
  RowSource row{nullptr, F};
  if (key >= task.live.begin && key < task.live.end) {
    const KeyPlace place = place_of_key(problem, task.sequence, key);
    const KvRows rows = rows_at(store, place.page, task.kv_head, place.slot);
    row = {rows.data, rows.format};
  }
  load_slab<F, Tiles::kKeys, Tiles::kDim>(tile + slab * kSlabRows * kPanelRowBytes, row,
                                          static_cast<int>(store.dim()),
                                          [&] { return fp8_scale_at(store.fp8_scales, task.kv_head); });
}

/// As load_keys, with less work for a live slab of a problem that copies_slabs.
template <class Tiles>
TKERN_DEVICE_FN void copy_keys(const Problem& problem, const Tensor& pool, const Task& task, int first_key,
                               int slab, uint32_t tile) {
  const KeyPlace place = place_of_key(problem, task.sequence, first_key + slab * kSlabRows);
  const int row = lane_index() / 8;
  const int chunk = lane_index() % 8;
  const Byte* source = pool.row(place.page, task.kv_head, place.slot + row) + 16 * chunk;
#pragma unroll
  for (int step = 0; step < kSlabRows / 4; ++step, source += 4 * pool.strides[2]) {
    const uint32_t target =
        tile + slab * kSlabRows * kPanelRowBytes + chunk_offset<Tiles::kKeys>(4 * step + row, chunk);
#pragma unroll
    for (int panel = 0; panel < Tiles::kDim / kPanelChannels; ++panel) {
      copy_async(target + panel * Tiles::kKeys * kPanelRowBytes, source + panel * kPanelRowBytes);
    }
  }
}

}  // namespace tkern::detail::gpu::prefill
