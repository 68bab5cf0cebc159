// Storing eight channels in any format. Four neighboring lanes make one group of a grouped format.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

/// What group_scale asks for. Of equal values the first stays, as on the CPU.
struct GroupRange {
  float low, high, peak;

  __device__ __forceinline__ void extend(const GroupRange& later) {
    low = min_of(low, later.low), high = max_of(high, later.high);
    if (fabsf(later.peak) > fabsf(peak) || isnan(later.peak)) peak = later.peak;
  }
};

TKERN_DEVICE_FN GroupRange range_of_group(const float (&values)[kOctet]) {
  GroupRange range{values[0], values[0], values[0] == 0.0F ? 0.0F : values[0]};
#pragma unroll
  for (int i = 1; i < kOctet; ++i) range.extend({values[i], values[i], values[i]});
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    GroupRange other{__shfl_xor_sync(kWholeWarp, range.low, bit),
                     __shfl_xor_sync(kWholeWarp, range.high, bit),
                     __shfl_xor_sync(kWholeWarp, range.peak, bit)};
    if ((lane_index() & bit) == 0)
      range.extend(other);
    else
      other.extend(range), range = other;
  }
  return range;
}

/// Stores a lane's eight codes, a byte each, with those of the three other lanes of its group. A whole warp
/// calls it; `units` is null in lanes that have nothing to store.
TKERN_DEVICE_FN void store_codes(SignedBytes /*packing*/, uint64_t codes, int quarter, uint16_t* units) {
  if (units == nullptr) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) units[4 * quarter + i] = static_cast<uint16_t>(codes >> 16 * i);
}

TKERN_DEVICE_FN void store_codes(Nibbles /*packing*/, uint64_t codes, int quarter, uint16_t* units) {
  uint64_t packed = codes << quarter / 2 * 4;
  packed |= __shfl_xor_sync(kWholeWarp, packed, 2);
  if (units == nullptr) return;
#pragma unroll
  for (int i = 0; i < 2; ++i)
    units[quarter % 2 * 4 + quarter / 2 * 2 + i] =
        static_cast<uint16_t>(packed >> 16 * (quarter / 2 * 2 + i));
}

TKERN_DEVICE_FN void store_codes(Pairs /*packing*/, uint64_t codes, int quarter, uint16_t* units) {
  uint64_t packed = (codes & 0x0303030303030303U) << 2 * quarter;
  packed |= __shfl_xor_sync(kWholeWarp, packed, 2);
  packed |= __shfl_xor_sync(kWholeWarp, packed, 1);
  if (units != nullptr) units[quarter] = static_cast<uint16_t>(packed >> 16 * quarter);
}

TKERN_DEVICE_FN void store_codes(PairsAndThirds /*packing*/, uint64_t codes, int quarter, uint16_t* units) {
  store_codes(Pairs{}, codes, quarter, units);
  // The multiplication gathers one bit of each byte into the highest byte.
  const uint64_t third_bits = (codes >> 2 & 0x0101010101010101U) * 0x0102040810204080U >> 56;
  if (units != nullptr) reinterpret_cast<Byte*>(units)[8 + quarter] = static_cast<Byte>(third_bits);
}

/// A whole warp calls it. `group` is null in lanes that have nothing to store. Groups are 2-byte aligned.
template <Format F>
TKERN_DEVICE_FN void encode_group(const float (&values)[kOctet], Byte* group) {
  const GroupRange range = range_of_group(values);
  const GroupScale scale = group_scale<F>(range.low, range.high, range.peak);
  const int quarter = lane_index() % 4;
  uint64_t codes = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    codes |= uint64_t{static_cast<uint8_t>(code_of<F>(values[i], scale))} << 8 * i;
  store_codes(PackingOf<F>{}, codes, quarter,
              group == nullptr ? nullptr : reinterpret_cast<uint16_t*>(group + Codec<F>::kHeaderBytes));
  if (group == nullptr) return;
  if (quarter == 0) write_as(reinterpret_cast<f16*>(group), to_f16(scale.scale));
  if (quarter == 1 && is_affine(F)) write_as(reinterpret_cast<f16*>(group) + 1, to_f16(scale.bias));
}

/// The bytes of to_fp8 for the values over `scale`.
TKERN_DEVICE_FN uint2 encode_fp8(const float (&values)[kOctet], float scale) {
  uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < kOctet; i += 2) {
    const float low = values[i] / scale, high = values[i + 1] / scale;
    uint16_t pair;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#else
    pair = static_cast<uint16_t>(to_fp8(low) | to_fp8(high) << 8);
#endif
    words[i / 4] |= uint32_t{pair} << i % 4 * 8;
  }
  return {words[0], words[1]};
}

/// The lanes of a warp may store different formats, and all take part in each group's encoding.
template <FormatSet Set>
TKERN_DEVICE_FN void encode_groups(Byte* row, Format format, int first, int dim,
                                   const float (&values)[kOctet]) {
  constexpr Format kFormat = kFirstOf<Set>;
  constexpr FormatSet kRest = Set & (Set - 1);
  const bool stores = row != nullptr && format == kFormat && first / kGroupSize * kGroupSize < dim;
  if (__any_sync(kWholeWarp, stores))
    encode_group<kFormat>(values, stores ? row + first / kGroupSize * Codec<kFormat>::kGroupBytes : nullptr);
  if constexpr (kRest != 0) encode_groups<kRest>(row, format, first, dim, values);
}

/// Channels `first` on of a row of `dim`, whose values past `dim` are the format's padding. A whole warp
/// calls it; `row` is null in lanes that have nothing to store.
TKERN_DEVICE_FN void encode_octet(Byte* row, Format format, int first, int dim, float fp8_scale,
                                  const float (&values)[kOctet]) {
  if (__any_sync(kWholeWarp, contains(kGroupedFormats, format)))
    encode_groups<kGroupedFormats>(row, format, first, dim, values);
  if (row == nullptr || first >= dim) return;
  const bool whole = first + kOctet <= dim && is_aligned(row, 16);
  if (format == Format::fp8_e4m3) {
    const uint2 bytes = encode_fp8(values, fp8_scale);
    if (whole) *reinterpret_cast<uint2*>(row + first) = bytes;
#pragma unroll
    for (int i = 0; i < kOctet && !whole; ++i) {
      if (first + i < dim) row[first + i] = static_cast<Byte>((i < 4 ? bytes.x : bytes.y) >> i % 4 * 8);
    }
  } else if (format == Format::f32) {
    store_packed<Format::f32, false>(row, first, dim, Octet<Format::f32>::pack(values));
  } else if (is_float(format)) {
    const uint4 chunk =
        format == Format::f16 ? pack_octet<Format::f16>(values) : pack_octet<Format::bf16>(values);
    if (whole)
      *reinterpret_cast<uint4*>(row + 2 * first) = chunk;
    else
      scatter_chunk(row + 2 * first, dim - first, chunk);
  }
}

}  // namespace tkern::detail::gpu
