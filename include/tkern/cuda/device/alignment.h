// Which rows a thread can move 16 bytes at a time. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/spec/tensor.h"

namespace tkern::detail::gpu {

/// Channels that a thread handles at once: 16 bytes of f16 or bf16.
inline constexpr int kOctet = 8;

TKERN_SHARED_FN constexpr bool is_float(Format format) { return format <= Format::bf16; }

TKERN_SHARED_FN bool is_aligned(const void* address, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

TKERN_FN bool has_aligned_rows(const Tensor& tensor) {
  return is_aligned(tensor.data, 16) && (tensor.strides[0] | tensor.strides[1] | tensor.strides[2]) % 16 == 0;
}

}  // namespace tkern::detail::gpu
