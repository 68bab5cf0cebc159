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

/// A whole warp calls it. `group` is null in lanes that have nothing to store. Groups are 2-byte aligned.
TKERN_DEVICE_FN void encode_group(Format format, const float (&values)[kOctet], Byte* group) {
  const GroupRange range = range_of_group(values);
  const GroupScale scale = group_scale(format, range.low, range.high, range.peak);
  const int quarter = lane_index() % 4;
  uint64_t codes = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    codes |= uint64_t{static_cast<uint8_t>(code_of(format, values[i], scale))} << 8 * i;

  const bool nibbles = format == Format::q4_0 || format == Format::q4_1;
  uint64_t packed = nibbles ? codes << quarter / 2 * 4 : (codes & 0x0303030303030303U) << 2 * quarter;
  packed |= __shfl_xor_sync(kWholeWarp, packed, 2);
  const uint64_t all_quarters = packed | __shfl_xor_sync(kWholeWarp, packed, 1);
  if (group == nullptr) return;

  if (quarter == 0) write_as(reinterpret_cast<f16*>(group), to_f16(scale.scale));
  if (quarter == 1 && is_affine(format)) write_as(reinterpret_cast<f16*>(group) + 1, to_f16(scale.bias));
  auto* units = reinterpret_cast<uint16_t*>(group + group_header_bytes(format));
  if (format == Format::q8_0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) units[4 * quarter + i] = static_cast<uint16_t>(codes >> 16 * i);
  } else if (nibbles) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      units[quarter % 2 * 4 + quarter / 2 * 2 + i] =
          static_cast<uint16_t>(packed >> 16 * (quarter / 2 * 2 + i));
  } else {
    units[quarter] = static_cast<uint16_t>(all_quarters >> 16 * quarter);
    // The multiplication gathers one bit of each byte into the highest byte.
    const uint64_t third_bits = (codes >> 2 & 0x0101010101010101U) * 0x0102040810204080U >> 56;
    if (format == Format::affine3)
      reinterpret_cast<Byte*>(units)[8 + quarter] = static_cast<Byte>(third_bits);
  }
}

/// Channels `first` on of a row of `dim`, whose values past `dim` are the format's padding. A whole warp
/// calls it; `row` is null in lanes that have nothing to store. `grouped` says whether any lane's format is.
TKERN_DEVICE_FN void encode_octet(Byte* row, Format format, bool grouped, int first, int dim, float fp8_scale,
                                  const float (&values)[kOctet]) {
  if (grouped) {
    const bool stores = row != nullptr && group_bytes(format) != 0 && first / kGroupSize * kGroupSize < dim;
    encode_group(format, values, stores ? row + first / kGroupSize * group_bytes(format) : nullptr);
  }
  if (row == nullptr) return;
  if (stride_unit(format) == 2 && first + kOctet <= dim && is_aligned(row, 16)) {
    *reinterpret_cast<uint4*>(row + 2 * first) =
        format == Format::f16 ? pack_octet<Format::f16>(values) : pack_octet<Format::bf16>(values);
    return;
  }
  if (format == Format::f32)
    store_packed<Format::f32, false>(row, first, dim, Octet<Format::f32>::pack(values));
  if (format == Format::f16)
    store_packed<Format::f16, false>(row, first, dim, Octet<Format::f16>::pack(values));
  if (format == Format::bf16)
    store_packed<Format::bf16, false>(row, first, dim, Octet<Format::bf16>::pack(values));
  if (format != Format::fp8_e4m3) return;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (first + i < dim) row[first + i] = to_fp8(values[i] / fp8_scale);
  }
}

}  // namespace tkern::detail::gpu
