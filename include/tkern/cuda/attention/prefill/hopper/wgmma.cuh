// The tiles of attention as operands of a warpgroup's products.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/ptx.cuh"

namespace tkern::detail::gpu::prefill {

/// An operand in shared memory, laid out by chunk_offset.
class Descriptor {
 public:
  /// `panel_bytes` matters only to an operand whose rows are the terms of the sum, as V's are.
  __device__ __forceinline__ Descriptor(uint32_t address, uint32_t panel_bytes)
      : low_((address & 0x3FFFFU) >> 4 | panel_bytes >> 4 << 16) {}

  /// The instruction's 64 bits, for the operand `bytes` further on.
  [[nodiscard]] __device__ __forceinline__ uint64_t at(int bytes) const {
    constexpr uint64_t kEightRowsApart = uint64_t{8 * kPanelRowBytes >> 4} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | kEightRowsApart | (low_ + static_cast<uint32_t>(bytes >> 4));
  }

 private:
  uint32_t low_;
};

/// Where step `step` of a product starts in a tile whose `rows` rows each hold all the terms of a sum.
TKERN_DEVICE_FN constexpr int step_offset(int step, int rows) {
  return step / 4 * rows * kPanelRowBytes + step % 4 * 32;
}

/// output = weights * values, plus output if `add`. `tile` is the first of the panels of V that it takes.
template <Format F, int Keys, int Steps, int Blocks>
TKERN_DEVICE_FN void mix_values(float (&output)[Blocks][4], const uint32_t (&weights)[Steps][4],
                                uint32_t tile, bool add) {
  constexpr bool kTransposed = F == Format::fp8_e4m3;
  constexpr int kColumns = min_of(8 * Blocks, 128);
  constexpr int kPanelBytes = Keys * kPanelRowBytes;
  const Descriptor values(tile, kTransposed ? 0 : kPanelBytes);
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
#pragma unroll
    for (int column = 0; column < 8 * Blocks; column += kColumns) {
      const int offset =
          kTransposed ? 32 * step : column / kPanelChannels * kPanelBytes + step * 16 * kPanelRowBytes;
      multiply<F, kColumns, kTransposed ? 0 : 1>(output + column / 8, weights[step], values.at(offset),
                                                 step > 0 || add);
    }
  }
}

}  // namespace tkern::detail::gpu::prefill
