// Bringing a tile of K or V into shared memory, by the fastest way that its place and format allow.
// Every way gives the same tile, with zeros for the keys outside the task.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/tile.cuh"
#include "tkern/cuda/device/ptx.cuh"

namespace tkern::detail::gpu {

/// The channels of K or V that a tile holds. Only heads wider than a tile have more than one panel.
struct Panel {
  bool values;
  int first, channels;
};

template <int Dim>
TKERN_DEVICE_FN Panel panel_of(const AttentionCall& call, bool values, int first) {
  const int dim = static_cast<int>(values ? call.value_dim() : call.head_dim());
  return {values, first, clamp_to(dim - first, 0, Dim)};
}

TKERN_DEVICE_FN KeyRun find_panel(const DecodePlan& plan, const Task& task, const Panel& panel, int key) {
  KeyRun run = find_key(plan, task.sequence, panel.values, task.kv_head, key);
  if (run.data != nullptr) run.data += row_bytes(run.format, panel.first);
  return run;
}

/// Bytes from row to row of a compressed tile. fp8 rows are padded with zeros.
template <int Dim>
TKERN_DEVICE_FN int code_pitch(Format format, int channels) {
  return format == Format::fp8_e4m3 ? Dim + kCodeRowGap
                                    : (channels + 31) / 32 * static_cast<int>(group_bytes(format));
}

enum class Fetch : uint32_t {
  chunks,    ///< 16-bit or fp8 rows of whole, aligned chunks.
  flat,      ///< 16 grouped rows that lie end to end.
  words,     ///< Grouped rows aligned to 4 bytes.
  scattered  ///< Anything else, such as a tile across pages.
};

struct TileSource {
  const Byte* data;
  int stride;
  uint32_t packed;  ///< One word, so that it takes one shuffle.

  [[nodiscard]] __device__ __forceinline__ Format format() const {
    return static_cast<Format>(packed & 0xFFU);
  }
  [[nodiscard]] __device__ __forceinline__ Fetch way() const {
    return static_cast<Fetch>(packed >> 8 & 0xFFU);
  }
  [[nodiscard]] __device__ __forceinline__ int row_bytes() const { return static_cast<int>(packed >> 16); }

  [[nodiscard]] __device__ __forceinline__ TileSource from_lane(int lane) const {
    return {reinterpret_cast<const Byte*>(__shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(data), lane)),
            __shfl_sync(kWholeWarp, stride, lane), __shfl_sync(kWholeWarp, packed, lane)};
  }
};

TKERN_DEVICE_FN TileSource find_tile(const DecodePlan& plan, const Task& task, const Panel& panel,
                                     int first_key) {
  // The task may not look at the pages before its first key.
  KeyRun run = find_panel(plan, task, panel, max(first_key, task.begin));
  const int early_keys = max(task.begin - first_key, 0);
  run.data -= early_keys * run.stride, run.keys += early_keys;
  const int64_t bytes = row_bytes(run.format, panel.channels);
  const int keys = min(task.end - first_key, kTileKeys);
  const uintptr_t address_bits =
      reinterpret_cast<uintptr_t>(run.data) | static_cast<uintptr_t>(run.stride | bytes);
  Fetch way = Fetch::scattered;
  if (run.keys >= keys && run.stride == static_cast<int>(run.stride) && run.format != Format::f32) {
    const bool whole = first_key >= task.begin && keys == kTileKeys;
    if (group_bytes(run.format) == 0)
      way = address_bits % 16 == 0 ? Fetch::chunks : way;
    else if (whole && run.stride == bytes && is_aligned(run.data, 16))
      way = Fetch::flat;
    else if (address_bits % 4 == 0)
      way = Fetch::words;
  }
  return {run.data, static_cast<int>(run.stride),
          static_cast<uint32_t>(run.format) | static_cast<uint32_t>(way) << 8 |
              static_cast<uint32_t>(bytes) << 16};
}

template <int Dim>
TKERN_DEVICE_FN void fetch_chunks(const TileSource& source, uint32_t wanted_rows, uint32_t tile) {
  using Layout = TileLayout<Dim>;
  constexpr int kRowStep = kWarpSize / Layout::kChunks;
  const int chunk = lane_index() % Layout::kChunks, row = lane_index() / Layout::kChunks;
  const bool fp8 = source.format() == Format::fp8_e4m3;
  if (fp8 && chunk * 16 >= Dim) return;
  const uint32_t wanted = chunk * 16 < source.row_bytes() ? wanted_rows >> row : 0;
  const Byte* address = source.data + int64_t{source.stride} * row + chunk * 16;
#pragma unroll
  for (int step = 0; step < kTileKeys; step += kRowStep) {
    const int offset = fp8 ? (row + step) * code_pitch<Dim>(Format::fp8_e4m3, Dim) + chunk * 16
                           : Layout::offset(row + step, chunk);
    copy_async(tile + offset, address + int64_t{source.stride} * step, (wanted >> step & 1) != 0);
  }
}

template <int Dim>
TKERN_DEVICE_FN void fetch_flat(const TileSource& source, uint32_t tile) {
  const int offset = lane_index() * 16;
#pragma unroll
  for (int first = 0; first < row_bytes(Format::q8_0, Dim) * kTileKeys; first += kWarpSize * 16) {
    if (first + offset < source.row_bytes() * kTileKeys)
      copy_async(tile + first + offset, source.data + offset + first);
  }
}

TKERN_DEVICE_FN void fetch_words(const TileSource& source, uint32_t wanted_rows, uint32_t tile) {
  const int row = lane_index() / 2;
  const Byte* address = source.data + int64_t{source.stride} * row;
#pragma unroll 1
  for (int offset = lane_index() % 2 * 4; offset < source.row_bytes(); offset += 8) {
    copy_async<4>(tile + row * source.row_bytes() + offset, address + offset, (wanted_rows >> row & 1) != 0);
  }
}

/// Lane 2 * i has the address of row i, or null for zeros. Eight lanes copy each row.
TKERN_DEVICE_FN void fetch_scattered_words(const Byte* own_row, int bytes, int pitch, uint32_t tile) {
  const Byte* rows[kTileKeys / 4];
#pragma unroll
  for (int i = 0; i < kTileKeys / 4; ++i) {
    rows[i] = reinterpret_cast<const Byte*>(
        __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own_row), 8 * i + lane_index() / 8 * 2));
  }
#pragma unroll 1
  for (int offset = lane_index() % 8 * 4; offset < pitch; offset += 32) {
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; ++i)
      copy_async<4>(tile + (4 * i + lane_index() / 8) * pitch + offset, rows[i] + offset,
                    rows[i] != nullptr && offset < bytes);
  }
}

/// Two lanes find each row for themselves. They copy it if it is in format T and aligned, or if all rows are
/// in one compressed format; else they decode it. Returns the tile's format.
template <Format T, int Dim>
TKERN_DEVICE_FN Format fetch_scattered(const DecodePlan& plan, const Task& task, const Panel& panel,
                                       int first_key, uint32_t wanted_rows, Byte* tile) {
  const KvStore& store = panel.values ? plan.call.v : plan.call.k;
  const int row = lane_index() / 2;
  const KeyRun run = find_panel(plan, task, panel, clamp_to(first_key + row, task.begin, task.end - 1));
  const bool wanted = (wanted_rows >> row & 1) != 0 && run.data != nullptr;
  const int lowest = warp_lowest(wanted ? static_cast<int>(run.format) : INT32_MAX),
            highest = warp_highest(wanted ? static_cast<int>(run.format) : 0);
  if (const auto format = static_cast<Format>(highest); lowest == highest && !is_float(format)) {
    const int pitch = code_pitch<Dim>(format, panel.channels);
    const int bytes = wanted ? static_cast<int>(row_bytes(format, panel.channels)) : 0;
    if (__all_sync(kWholeWarp, pitch % 4 == 0 && (!wanted || (bytes % 4 == 0 && is_aligned(run.data, 4))))) {
      fetch_scattered_words(wanted ? run.data : nullptr, warp_highest(bytes), pitch, shared_address(tile));
      return format;
    }
#pragma unroll 8
    for (int i = lane_index() % 2; i < pitch; i += 2) tile[row * pitch + i] = i < bytes ? run.data[i] : 0;
    return format;
  }
  const int dim = wanted ? panel.channels : 0;
  const float fp8_scale = fp8_scale_at(store.fp8_scales, task.kv_head);
#pragma unroll 1
  for (int chunk = lane_index() % 2; chunk < TileLayout<Dim>::kChunks; chunk += 2) {
    Byte* target = tile + TileLayout<Dim>::offset(row, chunk);
    const int first = chunk * kOctet;
    if (first >= dim || (run.format == T && first + kOctet <= dim && is_aligned(run.data, 16))) {
      copy_async(shared_address(target), run.data + chunk * 16, first < dim);
      continue;
    }
#pragma unroll 1
    for (int i = 0; i < kOctet; ++i) {
      store_float(target, T, i,
                  first + i < dim ? value_at(run.data, run.format, first + i, fp8_scale) : 0.0F);
    }
  }
  return T;
}

/// Starts a warp's copy of the 16 keys from `first_key` on. Returns the format in which they will arrive.
template <Format T, int Dim>
TKERN_DEVICE_FN Format fetch_tile(const DecodePlan& plan, const Task& task, const Panel& panel, int first_key,
                                  const TileSource& source, Byte* tile) {
  if (source.way() == Fetch::flat) {
    fetch_flat<Dim>(source, shared_address(tile));
    return source.format();
  }
  const uint32_t wanted_rows =
      (1U << min(task.end - first_key, kTileKeys)) - (1U << max(task.begin - first_key, 0));
  if (source.way() == Fetch::chunks) {
    fetch_chunks<Dim>(source, wanted_rows, shared_address(tile));
  } else if (source.way() == Fetch::words) {
    fetch_words(source, wanted_rows, shared_address(tile));
  } else {
    return fetch_scattered<T, Dim>(plan, task, panel, first_key, wanted_rows, tile);
  }
  return source.format();
}

}  // namespace tkern::detail::gpu
