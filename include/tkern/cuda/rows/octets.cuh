// What the row kernels share: eight elements as one load, and rows by number.
//
// The thread that an element goes to depends only on the width, so alignment and strides never change bits.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/divisor.h"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

inline constexpr int64_t kBytesAhead = 4 << 20;  // what a GPU reads during one load's latency

/// Eight elements as they lie in memory. Loading one does not wait for it, so several can be in flight.
template <Format T>
struct Octet {
  static constexpr int kUnit = static_cast<int>(stride_unit(T));
  uint4 chunks[kUnit / 2];

  __device__ __forceinline__ void unpack(float (&values)[kOctet]) const {
    if constexpr (T == Format::f32)
      memcpy(values, chunks, sizeof(chunks));
    else
      unpack_octet<T>(chunks[0], values);
  }

  TKERN_DEVICE_FN Octet pack(const float (&values)[kOctet]) {
    Octet octet;
    if constexpr (T == Format::f32)
      memcpy(octet.chunks, values, sizeof(octet.chunks));
    else
      octet.chunks[0] = pack_octet<T>(values);
    return octet;
  }
};

/// Up to eight 2-byte units, and zeros after them.
[[maybe_unused]] __device__ __noinline__ static uint4 gather_chunk(const Byte* address, int units) {
  if (units >= 8 && is_aligned(address, 16)) return *reinterpret_cast<const uint4*>(address);
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < units) words[i / 2] |= uint32_t{reinterpret_cast<const uint16_t*>(address)[i]} << (i % 2 * 16);
  }
  return {words[0], words[1], words[2], words[3]};
}

[[maybe_unused]] __device__ __noinline__ static void scatter_chunk(Byte* address, int units, uint4 chunk) {
  if (units >= 8 && is_aligned(address, 16)) {
    *reinterpret_cast<uint4*>(address) = chunk;
    return;
  }
  const uint32_t words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < units)
      reinterpret_cast<uint16_t*>(address)[i] = static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16));
  }
}

/// Elements `first` on of a row, with zeros from `end` on. `Whole` promises aligned rows of whole octets.
template <Format T, bool Whole>
TKERN_DEVICE_FN Octet<T> load_packed(const Byte* row, int first, int end) {
  constexpr int kUnit = Octet<T>::kUnit;
  const Byte* address = row + int64_t{first} * kUnit;
  Octet<T> octet{};
  if (first >= end) return octet;
#pragma unroll
  for (int i = 0; i < kUnit / 2; ++i) {
    if constexpr (Whole)
      octet.chunks[i] = reinterpret_cast<const uint4*>(address)[i];
    else
      octet.chunks[i] = gather_chunk(address + 16 * i, min(end - first, kOctet) * kUnit / 2 - 8 * i);
  }
  return octet;
}

template <Format T, bool Whole>
TKERN_DEVICE_FN void store_packed(Byte* row, int first, int end, const Octet<T>& octet) {
  constexpr int kUnit = Octet<T>::kUnit;
  Byte* address = row + int64_t{first} * kUnit;
  if (first >= end) return;
#pragma unroll
  for (int i = 0; i < kUnit / 2; ++i) {
    if constexpr (Whole)
      reinterpret_cast<uint4*>(address)[i] = octet.chunks[i];
    else
      scatter_chunk(address + 16 * i, min(end - first, kOctet) * kUnit / 2 - 8 * i, octet.chunks[i]);
  }
}

/// As load_packed, for a row whose float format is known only at run time.
template <bool Whole>
TKERN_DEVICE_FN void load_floats(const Byte* row, Format format, int first, int end,
                                 float (&values)[kOctet]) {
  if (format == Format::f32) return load_packed<Format::f32, Whole>(row, first, end).unpack(values);
  const uint4 packed = load_packed<Format::f16, Whole>(row, first, end).chunks[0];
  if (format == Format::f16)
    unpack_octet<Format::f16>(packed, values);
  else
    unpack_octet<Format::bf16>(packed, values);
}

/// Whether every present tensor has aligned rows of whole octets.
template <class... Tensors>
TKERN_FN bool are_whole(const Tensors&... tensors) {
  const auto whole = [](const Tensor& tensor) {
    const int64_t strides = tensor.strides[0] | tensor.strides[1] | tensor.strides[2];
    return tensor.width() % kOctet == 0 && strides % 16 == 0 && is_aligned(tensor.data, 16);
  };
  return (whole(tensors) && ...);
}

/// Calls `body(FormatIs<format>{}, std::bool_constant<whole>{})`.
template <FormatSet Set, class Body>
TKERN_FN Status with_layout(Format format, bool whole, const Body& body) {
  return with_format<Set>(format, [&](auto constant) {
    return whole ? body(constant, std::true_type{}) : body(constant, std::false_type{});
  });
}

/// Threads and columns are counted in 32 bits.
inline constexpr int64_t kMaxWidth = (int64_t{1} << 31) - (int64_t{1} << 16);

TKERN_FN Status check_countable(int64_t items, int64_t width) {
  if (items <= kMaxWidth && width <= kMaxWidth) return {};
  return {StatusCode::unsupported, "a CUDA row kernel takes under 2^31 rows and columns, and 2^34 elements"};
}

struct RowIndex {
  int i0, i1, i2;

  /// Unsigned indices halve the multiplications.
  [[nodiscard]] __device__ __forceinline__ Byte* in(const Tensor& tensor) const {
    return tensor.row(static_cast<uint32_t>(i0), static_cast<uint32_t>(i1), static_cast<uint32_t>(i2));
  }
};

/// Numbers a tensor's rows in row-major order.
struct RowNumbers {
  Divisor axis1, axis2;
  uint32_t count;

  [[nodiscard]] __device__ __forceinline__ RowIndex at(uint32_t number) const {
    const int i2 = axis2.split(number);
    const int i1 = axis1.split(number);
    return {static_cast<int>(number), i1, i2};
  }
};

TKERN_FN RowNumbers row_numbers(const Tensor& tensor) {
  return {divisor_of(tensor.extents[1]), divisor_of(tensor.extents[2]), static_cast<uint32_t>(tensor.rows())};
}

}  // namespace tkern::detail::gpu
