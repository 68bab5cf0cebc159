// A chunk's tiles in shared memory: filling them, and reading them as operands of the tensor cores.
#pragma once

#include "tkern/cuda/device/ptx.cuh"
#include "tkern/cuda/linear_attention/route.h"
#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

/// One of `Threads` that start to copy a head's channels from `first` on, with zeros past its end.
template <int Threads, int Width>
TKERN_DEVICE_FN void fetch_tile(ChunkTile<Width>& tile, const Tensor& tensor, int64_t token, int64_t head,
                                int first, bool whole, int thread) {
  constexpr int kOctets = Width / kOctet, kRowsAtOnce = Threads / kOctets;
  static_assert(Threads % kOctets == 0 && kChunkTokens % kRowsAtOnce == 0);
  const int column = thread % kOctets * kOctet, left = static_cast<int>(tensor.width()) - first - column;
  const Byte* source = tensor.row(0, token + thread / kOctets, head) + (left > 0 ? 2 * (first + column) : 0);
  uint16_t* target = &tile.rows[thread / kOctets][column];
#pragma unroll 4
  for (int row = 0; row < kChunkTokens; row += kRowsAtOnce) {
    if (whole) {
      copy_async(shared_address(target), source, left > 0);
    } else {
      *reinterpret_cast<uint4*>(target) = gather_chunk(source, left);
    }
    source += kRowsAtOnce * tensor.strides[1], target += kRowsAtOnce * ChunkTile<Width>::kRowBytes / 2;
  }
}

template <int Threads, class Block>
TKERN_DEVICE_FN void fetch_block(Block& target, const Byte* source, int thread) {
#pragma unroll 4
  for (int at = 16 * thread; at < static_cast<int>(sizeof(Block)); at += 16 * Threads)
    copy_async(shared_address(&target) + at, source + at);
}

// A lane's address for the four 8 by 8 quarters of the 16 by 16 block at (row, column).

/// Left and right of the upper rows, then of the lower.
template <int Width>
TKERN_DEVICE_FN uint32_t quarters_across(const ChunkTile<Width>& tile, int row, int column) {
  const int lane = lane_index();
  return shared_address(&tile.rows[row + lane % 8 + lane / 16 * 8][column + lane / 8 % 2 * 8]);
}

/// Upper and lower of the left columns, then of the right.
template <int Width>
TKERN_DEVICE_FN uint32_t quarters_down(const ChunkTile<Width>& tile, int row, int column) {
  return shared_address(&tile.rows[row + lane_index() % 16][column + lane_index() / 16 * 8]);
}

/// sums[m, n] += a[m, :] . tile[n, column:], for 16 channels and the tile's rows from `first_row` on.
template <Format F, int Width>
TKERN_DEVICE_FN void multiply_by_rows(float (&sums)[kChunkTokens / 8][4], const uint32_t (&a)[4],
                                      const ChunkTile<Width>& tile, int column, int first_row = 0) {
#pragma unroll
  for (int row = 0; row < kChunkTokens; row += 16) {
    if (row < first_row) continue;
    uint32_t b[4];
    load_matrices(b, quarters_across(tile, row, column));
    mma<F>(sums[row / 8], a, b[0], b[1]);
    mma<F>(sums[row / 8 + 1], a, b[2], b[3]);
  }
}

/// Sixteen columns of sums, as the left operand of another product.
template <Format F>
TKERN_DEVICE_FN void as_operand(const float (&left)[4], const float (&right)[4], uint32_t (&a)[4]) {
  a[0] = pack_pair<F>(left[0], left[1]), a[1] = pack_pair<F>(left[2], left[3]);
  a[2] = pack_pair<F>(right[0], right[1]), a[3] = pack_pair<F>(right[2], right[3]);
}

}  // namespace tkern::detail::gpu
