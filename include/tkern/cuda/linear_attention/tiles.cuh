// A chunk's tiles in shared memory: filling them, and multiplying by them on the tensor cores.
#pragma once

#include "tkern/cuda/device/ptx.cuh"
#include "tkern/cuda/device/wgmma.cuh"
#include "tkern/cuda/linear_attention/route.h"
#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

/// A warp starts to copy a head's channels from `first` on, with zeros past its end.
template <int Width>
TKERN_DEVICE_FN void fetch_tile(ChunkTile<Width>& tile, const Tensor& tensor, int64_t token, int head,
                                int first, bool whole) {
  constexpr int kStep = ChunkTile<Width>::kBlockColumns;
  const int row = lane_index() / 8, column = lane_index() % 8 * kOctet;
  const int left = static_cast<int>(tensor.width()) - first - column;
  const Byte* source = tensor.row(0, token + row, head) + 2 * (first + column);
  const auto for_each_octet = [&](int down, const auto& copy) {
#pragma unroll
    for (int c = 0; c < Width; c += kStep)
      copy(tile.octet(row + down % 8, column) + down / 8 * 8 * Width + 8 * c, source + 2 * c, left - c);
    source += 4 * tensor.strides[1];
  };
  if (whole) {
#pragma unroll
    for (int down = 0; down < kChunkTokens; down += 4)
      for_each_octet(down, [](uint16_t* to, const Byte* from, int units) {
        copy_async(shared_address(to), from, units > 0);
      });
    return;
  }
#pragma unroll 1
  for (int down = 0; down < kChunkTokens; down += 4)
    for_each_octet(down, [](uint16_t* to, const Byte* from, int units) {
      *reinterpret_cast<uint4*>(to) = gather_chunk(from, units);
    });
}

template <class Block>
TKERN_DEVICE_FN void fetch_block(Block& target, const Byte* source) {
  const uint32_t own = shared_address(&target) + 16 * lane_index();
  source += 16 * lane_index();
#pragma unroll
  for (int at = 0; at < static_cast<int>(sizeof(Block)); at += 16 * kWarpSize) {
    if (16 * lane_index() < static_cast<int>(sizeof(Block)) - at) copy_async(own + at, source + at);
  }
}

// A lane's address for the four 8 by 8 quarters of the 16 by 16 block at (row, column).

/// Left and right of the upper rows, then of the lower.
template <int Width>
TKERN_DEVICE_FN uint32_t quarters_across(const ChunkTile<Width>& tile, int row, int column) {
  const int lane = lane_index();
  return shared_address(tile.octet(lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8)) + 2 * row * Width;
}

/// Upper and lower of the left columns, then of the right.
template <int Width>
TKERN_DEVICE_FN uint32_t quarters_down(const ChunkTile<Width>& tile, int row, int column) {
  return shared_address(tile.octet(lane_index() % 16, column + lane_index() / 16 * 8)) + 2 * row * Width;
}

/// Columns of sums, as the left operands of another product.
template <Format F, int Steps>
TKERN_DEVICE_FN void as_operands(const float (*sums)[4], uint32_t (&a)[Steps][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i)
    a[i / 4][i % 4] = pack_pair<F>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}

/// Where wgmma finds the 16 terms of step `step`.
template <bool Transposed, int Width>
TKERN_DEVICE_FN uint64_t describe_tile(const ChunkTile<Width>& tile, int step) {
  constexpr int kBlockColumns = ChunkTile<Width>::kBlockColumns;
  constexpr int kDown = Width, kAcross = kBlockColumns;  // from block to block, in 16 bytes
  constexpr bool kSwizzled = kBlockColumns == 64;
  const int down = Transposed ? 0 : 16 * step, across = Transposed ? 16 * step : 0;
  const uint32_t start = (shared_address(&tile) & 0x3FFFFU) / 16 | (kSwizzled ? kAcross : kDown) << 16;
  constexpr uint64_t kUpperWord = kSwizzled ? 1 << 30 | kDown : kAcross;
  return kUpperWord << 32 |
         (start + down / 8 * kDown + across / kBlockColumns * kAcross + across % kBlockColumns / 8);
}

/// Starts sums = a @ tile, or with `Transposed` a @ tile^T, plus the sums if `add`. Tiles that lie end to end
/// count as one. With `Together`, four warps multiply at once and in the background, until finish_products.
template <Format F, bool Together, bool Transposed, int Columns, int Steps, int Width>
TKERN_DEVICE_FN void multiply_by_tile(float (*sums)[4], const uint32_t (&a)[Steps][4],
                                      const ChunkTile<Width>& tile, bool add) {
  if constexpr (Together) {
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      multiply<F, Columns, Transposed ? 0 : 1>(sums, a[step], describe_tile<Transposed>(tile, step),
                                               add || step > 0);
  } else {
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) sums[i / 4][i % 4] = add ? sums[i / 4][i % 4] : 0.0F;
#pragma unroll
    for (int i = 0; i < Steps * Columns / 16; ++i) {
      const int step = i / (Columns / 16), column = i % (Columns / 16) * 16;
      uint32_t b[4];
      Transposed ? load_matrices(b, quarters_across(tile, column, 16 * step))
                 : load_matrices_transposed(b, quarters_down(tile, 16 * step, column));
      mma<F>(sums[column / 8], a[step], b[0], b[1]);
      mma<F>(sums[column / 8 + 1], a[step], b[2], b[3]);
    }
  }
}

/// Runs `body`, which multiplies with these sums and operands, as a group.
template <bool Together, class Body, class... Registers>
TKERN_DEVICE_FN void start_products(const Body& body, Registers&... registers) {
  if constexpr (Together) (pin(registers), ...), begin_products();
  body();
  if constexpr (Together) commit_products();
}

/// Waits for all but the last `Pending` groups.
template <bool Together, int Pending, class Sums>
TKERN_DEVICE_FN void finish_products([[maybe_unused]] Sums& sums) {
  if constexpr (Together) await_products<Pending>(), pin(sums);
}

}  // namespace tkern::detail::gpu
