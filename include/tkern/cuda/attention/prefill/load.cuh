// Gathers rows of q, K or V from wherever they lie into a tile in shared memory. A warp loads a slab at a
// time; the copies are asynchronous, and the caller commits and awaits them.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/convert.cuh"
#include "tkern/cuda/attention/prefill/sequences.cuh"

namespace tkern::detail::gpu::prefill {

TKERN_DEVICE_FN void store_chunk(uint32_t address, uint4 chunk) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(chunk.x), "r"(chunk.y),
               "r"(chunk.z), "r"(chunk.w)
               : "memory");
}

/// Lanes i and i + 16 hold the address of row i. Eight lanes copy each line of 128 bytes. `dim` counts halves
/// of words.
template <int Rows>
TKERN_DEVICE_FN void copy_slab(TileAddress slab, int panels, const Byte* own_row, int dim) {
  const int chunk = lane_index() % 8;
#pragma unroll
  for (int step = 0; step < kSlabRows / 4; ++step) {
    const int row = 4 * step + lane_index() / 8;
    const uintptr_t source = __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own_row), row);
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      const int channel = panel * kPanelChannels + chunk * kChunkChannels;
      copy_async(slab.for_panel(panel) + chunk_offset<Rows>(row, chunk) + panel * Rows * kPanelRowBytes,
                 reinterpret_cast<const Byte*>(source) + 2 * channel, source != 0 && channel < dim);
    }
  }
}

TKERN_DEVICE_FN uint4 load_chunk(uint32_t address) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

/// Aligned fp8 rows arrive in the tile itself, all at once, and each thread then widens the groups that it
/// copied.
template <Format F, int Rows>
TKERN_DEVICE_FN void widen_slab(TileAddress slab, int panels, const Byte* row, int dim, float scale) {
  const auto chunk_at = [&](int panel, int chunk) {
    return slab.for_panel(panel) +
           chunk_offset<Rows>(lane_index() % kSlabRows, 8 * panel + lane_index() / kSlabRows * 4 + chunk);
  };
#pragma unroll 1
  for (int piece = 0; piece < 2 * panels; ++piece) {
    const int channel = piece / 2 * kPanelChannels + lane_index() / kSlabRows * 32 + piece % 2 * 16;
    copy_async(chunk_at(piece / 2, piece % 2), row + channel, row != nullptr && channel < dim);
  }
  commit_copies();
  await_copies<0>();
#pragma unroll 1
  for (int panel = 0; panel < panels; ++panel) {
    const uint4 low = load_chunk(chunk_at(panel, 0)), high = load_chunk(chunk_at(panel, 1));
    widen_fp8<F>({low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, scale,
                 [&](int chunk, uint4 halves) { store_chunk(chunk_at(panel, chunk), halves); });
  }
}

template <int Rows>
TKERN_DEVICE_FN void decode_slab_to_f32(uint32_t slab, int panels, const RowSource& row, int dim,
                                        float fp8_scale) {
#pragma unroll 1
  for (int octet = lane_index() / kSlabRows; octet < 4 * panels; octet += kWarpSize / kSlabRows) {
    float values[kOctet];
    load_octet(row.data, row.format, kOctet * octet, row.data != nullptr ? dim : 0, fp8_scale, values);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      store_chunk(slab + chunk_offset<Rows>(lane_index() % kSlabRows, 2 * octet + i),
                  read_as<uint4>(values + 4 * i));
  }
}

template <Format F, int Rows, bool OfQueries, class Fp8Scale>
TKERN_DEVICE_FN void load_slab(TileAddress slab, int panels, const RowSource& row, int dim,
                               const Fp8Scale& fp8_scale) {
  const int halves = F == Format::f32 ? 2 * dim : dim;
  const auto all_are = [&](Format format, bool whole_chunks) {
    return __all_sync(kWholeWarp, row.data == nullptr ||
                                      (row.format == format && is_aligned(row.data, 16) && whole_chunks));
  };
  if (all_are(F, halves % kChunkChannels == 0)) return copy_slab<Rows>(slab, panels, row.data, halves);
  const float scale = fp8_scale();
  if constexpr (F == Format::f32) {
    decode_slab_to_f32<Rows>(slab.start, panels, row, dim, scale);
  } else if (!OfQueries && all_are(Format::fp8_e4m3, dim % 16 == 0)) {
    widen_slab<F, Rows>(slab, panels, row.data, dim, scale);
  } else {
#pragma unroll 1
    for (int group = lane_index() / kSlabRows; group < 2 * panels; group += kWarpSize / kSlabRows) {
      convert_group<F>(row, group, dim, scale, [&](int chunk, uint4 values) {
        store_chunk(
            slab.for_panel(group / 2) + chunk_offset<Rows>(lane_index() % kSlabRows, 4 * group + chunk),
            values);
      });
    }
  }
  __syncwarp();
}

/// Loads slab `slab` of the task's queries. Rows past its last are zeros.
template <Format F, int Rows, int Panels>
TKERN_DEVICE_FN void load_queries(const Problem& problem, const Task& task, int slab, uint32_t tile) {
  const int row = slab * kSlabRows + lane_index() % kSlabRows;
  const QueryRow query = query_row(problem, task, row);
  const Byte* data =
      row < task.rows ? problem.call.q.row(task.sequence.batch, query.head, query.token) : nullptr;
  load_slab<F, Rows, true>({tile + slab * kSlabRows * kPanelRowBytes}, Panels, {data, F},
                           static_cast<int>(problem.call.head_dim()), [] { return 1.0F; });
}

/// place_of without a division.
TKERN_DEVICE_FN KeyPlace place_of_key(const Problem& problem, const Sequence& sequence, int key) {
  if (problem.call.addressing != Addressing::paged) return {sequence.batch, sequence.first_slot + key};
  const int entry = problem.page_size.quotient(key);
  return {index_at(sequence.pages, problem.call.pages.format, entry), key - entry * problem.page_size.value};
}

/// Keys that are not live or whose page is freed have no row. They become zeros, since a weight of 0 does not
/// cancel a NaN.
TKERN_DEVICE_FN RowSource source_of_key(const Problem& problem, bool values, const Task& task, int key) {
  if (key < task.live.begin || key >= task.live.end) return {nullptr, Format::f32};
  const KvStore& store = values ? problem.call.v : problem.call.k;
  if (has_lists(problem)) {
    const KeyRun run = find_in_list(list_of(problem, task.sequence), values, store.dim(), task.kv_head, key);
    return {run.data, run.format};
  }
  const KeyPlace place = place_of_key(problem, task.sequence, key);
  if (!is_page_of(store, place.page)) return {nullptr, Format::f32};
  const KvRows rows = rows_at(store, place.page, task.kv_head, place.slot);
  return {rows.data, rows.format};
}

/// Loads slab `slab` of the tile of K or V that starts at `first_key`.
template <Format F, int Keys>
TKERN_DEVICE_FN void load_keys(const Problem& problem, bool values, const Task& task, int first_key, int slab,
                               TileAddress tile, int panels) {
  const KvStore& store = values ? problem.call.v : problem.call.k;
  const int key = first_key + slab * kSlabRows + lane_index() % kSlabRows;
  load_slab<F, Keys, false>(tile + slab * kSlabRows * kPanelRowBytes, panels,
                            source_of_key(problem, values, task, key), static_cast<int>(store.dim()),
                            [&] { return fp8_scale_at(store.fp8_scales, task.kv_head); });
}

/// As load_keys, with less work for a live slab of a problem that copies_slabs.
template <class Tiles>
TKERN_DEVICE_FN void copy_keys(const Problem& problem, const Tensor& pool, const Task& task, int first_key,
                               int slab, uint32_t tile) {
  const KeyPlace place = place_of_key(problem, task.sequence, first_key + slab * kSlabRows);
  const int row = lane_index() / 8;
  const int chunk = lane_index() % 8;
  const Byte* source = pool.row(max_of(place.page, 0), task.kv_head, place.slot + row) + 16 * chunk;
#pragma unroll
  for (int step = 0; step < kSlabRows / 4; ++step, source += 4 * pool.strides[2]) {
    const uint32_t target =
        tile + slab * kSlabRows * kPanelRowBytes + chunk_offset<Tiles::kKeys>(4 * step + row, chunk);
#pragma unroll
    for (int panel = 0; panel < Tiles::kPanels; ++panel) {
      copy_async(target + panel * Tiles::kKeys * kPanelRowBytes, source + panel * kPanelRowBytes,
                 place.page >= 0);
    }
  }
}

}  // namespace tkern::detail::gpu::prefill
