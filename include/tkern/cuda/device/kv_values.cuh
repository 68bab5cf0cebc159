// Reading rows of any format and alignment as f32.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/alignment.h"
#include "tkern/cuda/device/numbers.cuh"
#include "tkern/spec/kv_store.h"
#include "tkern/spec/page_formats.h"

namespace tkern::detail::gpu {

static_assert(kKvFormats == (kFloatFormats | kGroupedFormats | set_of(Format::fp8_e4m3)),
              "the CUDA kernels tell floats, groups and fp8_e4m3 apart at run time, and know no other kind");

/// with_format for device code.
template <FormatSet Set, class Body>
TKERN_DEVICE_FN decltype(auto) with_device_format([[maybe_unused]] Format format, const Body& body) {
  constexpr FormatSet kRest = Set & (Set - 1);
  if constexpr (kRest != 0) {
    if (format != kFirstOf<Set>) return with_device_format<kRest>(format, body);
  }
  return body(FormatIs<kFirstOf<Set>>{});
}

/// Calls `body(packing)` with the tag of a grouped format's packing. Formats that share one share the code.
template <FormatSet Set = kGroupedFormats, class Body>
TKERN_DEVICE_FN void with_packing([[maybe_unused]] Format format, const Body& body) {
  using Packing = PackingOf<kFirstOf<Set>>;
  constexpr FormatSet kRest = Set & ~kPackedAs<Packing>;
  if constexpr (kRest != 0) {
    if (contains(kRest, format)) return with_packing<kRest>(format, body);
  }
  body(Packing{});
}

TKERN_DEVICE_FN uint32_t fp8_pair_to_f16(uint16_t pair) {
#if __CUDA_ARCH__ >= 890
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
#else
  const uint32_t spread = __byte_perm(pair, 0, 0x1404);
  const uint32_t magnitudes = (spread & 0x7F007F00U) >> 1;
  const uint32_t nans = ((magnitudes + 0x00800080U) & 0x40004000U);
  const auto scaled = bit_cast<__half2>(magnitudes | nans | (spread & 0x80008000U));
  return bit_cast<uint32_t>(__hmul2(scaled, __float2half2_rn(256.0F)));
#endif
}

/// The two fp8 values in the low half of `bytes`, times `factor`, in f16 or bf16.
template <Format F>
TKERN_DEVICE_FN uint32_t fp8_pair(uint32_t bytes, float factor) {
  const float2 pair = unpack_pair<Format::f16>(fp8_pair_to_f16(static_cast<uint16_t>(bytes)));
  return pack_pair<F>(pair.x * factor, pair.y * factor);
}

/// An entry of a page table may be anything where no query sees a key of it.
TKERN_DEVICE_FN bool is_page_of(const KvStore& store, int64_t page) {
  return static_cast<uint64_t>(page) < static_cast<uint64_t>(store.pages());
}

/// Out of line, since it is long and only slow paths need it.
[[maybe_unused]] __device__ __noinline__ static float value_at(const Byte* row, Format format, int channel,
                                                               float fp8_scale) {
  if (is_float(format)) return load_float(row, format, channel);
  return with_device_format<kCompressedFormats>(
      format, [&](auto stored) { return decoded_at<decltype(stored)::value>(row, channel, fp8_scale); });
}

template <Format F>
TKERN_DEVICE_FN void unpack_octet(const uint4& packed, float (&values)[kOctet]) {
  const uint32_t pairs[] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = unpack_pair<F>(pairs[i]);
    values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
  }
}

template <Format F>
TKERN_DEVICE_FN uint4 pack_octet(const float (&values)[kOctet]) {
  return {pack_pair<F>(values[0], values[1]), pack_pair<F>(values[2], values[3]),
          pack_pair<F>(values[4], values[5]), pack_pair<F>(values[6], values[7])};
}

/// Eight values from a multiple of 16 bytes.
TKERN_DEVICE_FN void load_aligned_octet(const Byte* address, Format format, float (&values)[kOctet]) {
  if (format == Format::f32) {
    const float4 low = reinterpret_cast<const float4*>(address)[0];
    const float4 high = reinterpret_cast<const float4*>(address)[1];
    values[0] = low.x, values[1] = low.y, values[2] = low.z, values[3] = low.w;
    values[4] = high.x, values[5] = high.y, values[6] = high.z, values[7] = high.w;
    return;
  }
  const uint4 packed = *reinterpret_cast<const uint4*>(address);
  if (format == Format::f16)
    unpack_octet<Format::f16>(packed, values);
  else
    unpack_octet<Format::bf16>(packed, values);
}

/// The channels from `first`, a multiple of 8, with zeros from `dim` on.
TKERN_DEVICE_FN void load_octet(const Byte* row, Format format, int first, int dim, float fp8_scale,
                                float (&values)[kOctet]) {
  if (is_float(format) && first + kOctet <= dim && is_aligned(row, 16)) {
    return load_aligned_octet(row + first * stride_unit(format), format, values);
  }
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    values[i] = first + i < dim ? value_at(row, format, first + i, fp8_scale) : 0.0F;
}

/// q . k by one thread.
TKERN_DEVICE_FN float dot_rows(const Byte* q, Format q_format, const Byte* k, Format k_format, int dim,
                               float fp8_scale) {
  float total = 0.0F;
  for (int first = 0; first < dim; first += kOctet) {
    float query[kOctet], key[kOctet];
    load_octet(q, q_format, first, dim, 1.0F, query);
    load_octet(k, k_format, first, dim, fp8_scale, key);
    float sum = 0.0F;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) sum = fmaf(query[i], key[i], sum);
    total += sum;
  }
  return total;
}

}  // namespace tkern::detail::gpu
