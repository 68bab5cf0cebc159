// Tile sizes, and how a tile lies in shared memory and in registers. Both prefill kernels use these layouts.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/plan.h"
#include "tkern/cuda/device/alignment.h"
#include "tkern/cuda/device/numbers.cuh"
#include "tkern/cuda/device/ptx.cuh"
#include "tkern/cuda/device/wgmma.cuh"

namespace tkern::detail::gpu::prefill {

/// K and V bytes that the blocks work on together: what stays in L2 beside the streams of q and out.
inline constexpr int64_t kSectionBytes = 16 << 20;

/// A row's reference score moves only when a score passes it by this much in base 2, so that most tiles need
/// no rescaling. Weights then reach 256, which f16 holds.
inline constexpr float kPeakSlack = 8.0F;

/// The rows that a warp loads, and that one matrix instruction gives it.
inline constexpr int kSlabRows = 16;

/// The slabs that a warp of the portable kernel can own while its output takes at most 128 registers.
template <Format F, int Dim>
inline constexpr int kMostSlabs = Dim == 256 || F == Format::f32 ? 1 : 2;

/// Fits the 99 KB of shared memory that the smallest sm_8x card gives a block, but for f32 at 256.
template <Format F, int Dim, int Slabs>
struct PortableTiles {
  static constexpr int kDim = Dim;
  static constexpr int kPanels = Dim / (F == Format::f32 ? 32 : 64);
  static constexpr int kWarps = 4;
  static constexpr int kSlabs = Slabs;  // for each warp
  static constexpr int kRows = kWarps * kSlabs * kSlabRows;
  static constexpr int kKeys = tile_keys_of(PrefillKernel::portable, Dim);
  static constexpr bool kBiased = true;
  static constexpr int kResidentBlocks = 2;  // one multiplies while the other exponentiates
};

/// What the producer of a Hopper kernel loads. A row of q, K or V takes whole panels of 128 bytes.
template <int KeyDim, int ValueDim, bool Biased, bool InBytes>
struct HopperRows {
  static constexpr int kKeyDim = KeyDim, kValueDim = ValueDim;
  static constexpr bool kBiased = Biased;
  static constexpr bool kInBytes = InBytes;  // K and V are then in fp8, and V is transposed
  static constexpr int kQueryPanels = ceil_div(KeyDim, 64);
  static constexpr int kKeyPanels = InBytes ? 1 : kQueryPanels;
  static constexpr int kValuePanels = InBytes ? 1 : ceil_div(ValueDim, 64);
};

/// Fits 227 KB of shared memory and 65,536 registers.
template <int KeyDim, int ValueDim, bool Biased, bool InBytes = false>
struct HopperTiles : HopperRows<KeyDim, ValueDim, Biased, InBytes> {
  /// Warpgroups. At 64 the softmax needs a third to hide behind, which leaves no registers for a bias.
  static constexpr int kConsumers = KeyDim == 64 && !Biased ? 3 : 2;
  static constexpr int kScorers = kConsumers;  // those that read q and K
  static constexpr int kRows = kConsumers * 64;
  static constexpr int kKeys = tile_keys_of(PrefillKernel::hopper, KeyDim);
  static constexpr int kStages = KeyDim == 64 || InBytes ? 3 : 2;  // of K and of V; more gain nothing
  static constexpr int kSparePanels = 0;
  static constexpr bool kValuesInKeys = false, kOfStep = false;
  static constexpr bool kQueriesInRegisters =
      kConsumers == 2 && KeyDim <= (Biased ? 96 : 128);  // the others have none to spare
  static constexpr int kQueryStages = KeyDim <= 128 ? 2 : 1;
  static constexpr int kTaskStages = KeyDim <= 192 ? 4 : 2;  // short tasks must be found well ahead
  static constexpr int kConsumerRegisters = kConsumers == 3 ? 160 : 232;
  static constexpr int kProducerRegisters = kConsumers == 3 ? 32 : 40;
};

/// The panels of V that the latent kernel's first warpgroup mixes.
inline constexpr int kLeadPanels = 2;

/// Most of q lies in the first warpgroup's registers. Where V lies inside K, shared memory then holds two
/// tiles, and a third but for its kLeadPanels. Otherwise it holds one of K, one of V, and the weights.
template <bool ValuesInKeys, bool OfStep = false>
struct LatentTiles : HopperRows<kLatentKeyDim, kLatentValueDim, !OfStep, false> {
  static constexpr bool kOfStep = OfStep;  // see PrefillPlan::is_step
  static constexpr int kConsumers = 2, kScorers = 1;
  static constexpr int kRows = 64;
  static constexpr int kKeys = tile_keys_of(PrefillKernel::latent, kLatentKeyDim);
  static constexpr int kQueryPanels = 3;  // in shared memory
  static constexpr int kStages = ValuesInKeys ? 2 : 1;
  static constexpr int kSparePanels = ValuesInKeys ? kLatentKeyDim / 64 - kLeadPanels : 1;
  static constexpr bool kValuesInKeys = ValuesInKeys;
  static constexpr int kQueryStages = 1, kTaskStages = 2;
  static constexpr int kConsumerRegisters = 232, kFollowerRegisters = 224, kProducerRegisters = 48;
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

/// An address in a tile whose panels from kLeadPanels on may lie `gap` bytes further than they would.
struct TileAddress {
  uint32_t start;
  uint32_t gap = 0;

  [[nodiscard]] __device__ __forceinline__ uint32_t for_panel(int panel) const {
    return panel < kLeadPanels ? start : start + gap;
  }

  __device__ __forceinline__ TileAddress operator+(int bytes) const { return {start + bytes, gap}; }
};

/// Where a chunk lies in a tile of so many rows. This is the 128-byte swizzle of TMA and wgmma; it also keeps
/// ldmatrix free of bank conflicts.
TKERN_DEVICE_FN uint32_t chunk_offset(int rows, int row, int chunk) {
  return static_cast<uint32_t>((chunk / 8 * rows + row) * kPanelRowBytes + ((chunk ^ row) & 7) * 16);
}

template <int Rows>
TKERN_DEVICE_FN uint32_t chunk_offset(int row, int chunk) {
  return chunk_offset(Rows, row, chunk);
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
