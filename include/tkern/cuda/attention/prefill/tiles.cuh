// Tile sizes, and how a tile lies in shared memory and in registers. Both prefill kernels use these layouts.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/plan.h"
#include "tkern/cuda/device/alignment.h"
#include "tkern/cuda/device/numbers.cuh"
#include "tkern/cuda/device/ptx.cuh"

namespace tkern::detail::gpu::prefill {

/// K and V bytes that the blocks work on together: what stays in L2 beside the streams of q and out.
inline constexpr int64_t kSectionBytes = 16 << 20;

/// A row's reference score moves only when a score passes it by this much in base 2, so that most tiles need
/// no rescaling. Weights then reach 256, which f16 holds.
inline constexpr float kPeakSlack = 8.0F;

/// The rows that a warp loads, and that one matrix instruction gives it.
inline constexpr int kSlabRows = 16;

/// The slabs that a warp of the portable kernel can own while its output takes at most 128 registers.
template <int Dim>
inline constexpr int kMostSlabs = Dim == 256 ? 1 : 2;

/// Fits the 99 KB of shared memory that the smallest sm_8x card gives a block.
template <int Dim, int Slabs>
struct PortableTiles {
  static constexpr int kDim = Dim;
  static constexpr int kWarps = 4;
  static constexpr int kSlabs = Slabs;  // for each warp
  static constexpr int kRows = kWarps * kSlabs * kSlabRows;
  static constexpr int kKeys = 64;
  static constexpr int kResidentBlocks = 2;  // one multiplies while the other exponentiates
};

/// Fits 227 KB of shared memory and 65,536 registers.
template <int Dim>
struct HopperTiles {
  static constexpr int kDim = Dim;
  static constexpr int kConsumers = Dim == 64 ? 3 : 2;  // warpgroups; at 64, softmax needs the third to hide
  static constexpr int kRows = kConsumers * 64;
  static constexpr int kKeys = Dim == 256 ? 80 : 128;
  static constexpr int kStages = Dim == 64 ? 3 : 2;        // of K and of V; more gained nothing
  static constexpr bool kQueriesInRegisters = Dim == 128;  // the others have none to spare
  static constexpr int kQueryStages = Dim == 256 || kQueriesInRegisters ? 1 : 2;
  static constexpr int kTaskStages = Dim == 64 ? 3 : 2;
  static constexpr int kConsumerRegisters = kConsumers == 3 ? 160 : 232;
  static constexpr int kProducerRegisters = kConsumers == 3 ? 32 : 40;
};

/// The same value, which must be equal in all lanes. The compiler then keeps it in a uniform register.
TKERN_DEVICE_FN int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

/// A condition whose code should lie outside the hot path, which then fits the instruction cache.
TKERN_DEVICE_FN bool rarely(bool condition) { return __builtin_expect(static_cast<int>(condition), 0) != 0; }

/// The block's dynamic shared memory, aligned as the swizzle needs.
template <class Layout>
TKERN_DEVICE_FN Layout& block_memory() {
  extern __shared__ __align__(1024) Byte prefill_memory[];
  return *reinterpret_cast<Layout*>(prefill_memory);
}

/// In shared memory a tile is cut into panels of 64 channels, whose rows are eight chunks of 16 bytes.
inline constexpr int kPanelChannels = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kChunkChannels = 8;

/// Where a chunk lies in a tile of `Rows` rows. This is the 128-byte swizzle of TMA and wgmma; it also keeps
/// ldmatrix free of bank conflicts.
template <int Rows>
TKERN_DEVICE_FN uint32_t chunk_offset(int row, int chunk) {
  return static_cast<uint32_t>((chunk / 8 * Rows + row) * kPanelRowBytes + ((chunk ^ row) & 7) * 16);
}

/// From an address in a row's first 16 channels to the same place `step` times 16 channels further.
template <int Rows>
TKERN_DEVICE_FN uint32_t step_along_row(uint32_t address, int step) {
  return (address ^ static_cast<uint32_t>(step % 4 * 32)) +
         static_cast<uint32_t>(step / 4 * Rows * kPanelRowBytes);
}

// In registers a slab is float[columns / 8][4]. Element [b][i] is in row slab_row(i / 2) and in column
// 8 * b + slab_column() + i % 2. The four lanes that share a row are a quad.
TKERN_DEVICE_FN int slab_row(int half) { return lane_index() / 4 + 8 * half; }
TKERN_DEVICE_FN int slab_column() { return lane_index() % 4 * 2; }

/// Calls `body(element, half, column)` for this thread's part of a slab, with columns from slab_column().
template <int Blocks, class Body>
TKERN_DEVICE_FN void for_each_element(float (&slab)[Blocks][4], const Body& body) {
#pragma unroll
  for (int b = 0; b < Blocks; ++b) {
#pragma unroll
    for (int i = 0; i < 4; ++i) body(slab[b][i], i / 2, 8 * b + i % 2);
  }
}

template <int Blocks>
TKERN_DEVICE_FN void clear(float (&slab)[Blocks][4]) {
  for_each_element(slab, [](float& x, int, int) { x = 0.0F; });
}

/// Rounds a slab into the left operands of the next product, one for each 16 columns.
template <Format F, int Blocks>
TKERN_DEVICE_FN void round_to_operands(const float (&slab)[Blocks][4], uint32_t (&operands)[Blocks / 2][4]) {
#pragma unroll
  for (int b = 0; b < Blocks; ++b) {
    operands[b / 2][b % 2 * 2] = pack_pair<F>(slab[b][0], slab[b][1]);
    operands[b / 2][b % 2 * 2 + 1] = pack_pair<F>(slab[b][2], slab[b][3]);
  }
}

}  // namespace tkern::detail::gpu::prefill
