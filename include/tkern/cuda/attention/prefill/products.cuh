// A warp's two matrix products with mma.sync, from tiles in shared memory into its slabs.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/tiles.cuh"

namespace tkern::detail::gpu::prefill {

/// This lane's addresses for load_matrices, in the first step of a product.
template <int Rows>
TKERN_DEVICE_FN uint32_t left_operand(uint32_t tile, int first_row) {
  return tile + chunk_offset<Rows>(first_row + lane_index() % 16, lane_index() / 16);
}

template <int Keys>
TKERN_DEVICE_FN uint32_t right_operand(uint32_t tile) {
  return tile + chunk_offset<Keys>(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
}

/// In f16 or bf16.
template <Format F, class Tiles>
struct Products {
  static constexpr int kDim = Tiles::kDim, kKeys = Tiles::kKeys, kSlabs = Tiles::kSlabs;

  TKERN_DEVICE_FN void score(uint32_t query_tile, int first_row, uint32_t key_tile,
                             float (&scores)[kSlabs][kKeys / 8][4]) {
    const uint32_t queries = left_operand<Tiles::kRows>(query_tile, first_row),
                   keys = right_operand<kKeys>(key_tile);
#pragma unroll
    for (auto& slab : scores) clear(slab);
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      uint32_t q[kSlabs][4];
#pragma unroll
      for (int s = 0; s < kSlabs; ++s) {
        load_matrices(q[s], step_along_row<Tiles::kRows>(queries, step) + s * kSlabRows * kPanelRowBytes);
      }
#pragma unroll
      for (int b = 0; b < kKeys / 8; b += 2) {
        uint32_t k[4];
        load_matrices(k, step_along_row<kKeys>(keys, step) + b * 8 * kPanelRowBytes);
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          mma<F>(scores[s][b], q[s], k[0], k[1]);
          mma<F>(scores[s][b + 1], q[s], k[2], k[3]);
        }
      }
    }
  }

  TKERN_DEVICE_FN void mix(const float (&scores)[kSlabs][kKeys / 8][4], const Byte* value_tile,
                           float (&output)[kSlabs][kDim / 8][4]) {
    const uint32_t values = left_operand<kKeys>(shared_address(value_tile), 0);
    uint32_t weights[kSlabs][kKeys / 16][4];
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) round_to_operands<F>(scores[s], weights[s]);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int b = 0; b < kDim / 8; b += 2) {
        uint32_t v[4];
        load_matrices_transposed(v, step_along_row<kKeys>(values, b / 2) + step * 16 * kPanelRowBytes);
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          mma<F>(output[s][b], weights[s][step], v[0], v[1]);
          mma<F>(output[s][b + 1], weights[s][step], v[2], v[3]);
        }
      }
    }
  }
};

/// f32 values, each as the sum of two of the 11-bit numbers that the tensor cores multiply.
template <int Count>
struct SplitOperand {
  uint32_t high[Count], low[Count];

  __device__ __forceinline__ void set(int i, float value) {
    constexpr uint32_t kHalfStep = 0x1000, kKeptBits = 0xFFFFE000U;
    // About half a step more, rounded so that it cannot overflow. Adding to the bits would turn a NaN into 0.
    high[i] = __float_as_uint(__fmul_rz(value, 1.0F + 0x1.6p-12F)) & kKeptBits;
    low[i] = __float_as_uint(value - __uint_as_float(high[i])) + kHalfStep;
  }
};

/// In f32, as three products of halves. The tensor cores round their sums toward zero, so they only add up a
/// few steps, the small terms first, and the long sums are taken outside them.
template <class Tiles>
struct Products<Format::f32, Tiles> {
  static constexpr int kDim = Tiles::kDim, kKeys = Tiles::kKeys;
  static constexpr int kSteps = 2;

  TKERN_DEVICE_FN void add_product(float (&sums)[4], const SplitOperand<4> (&a)[kSteps],
                                   const SplitOperand<2> (&b)[kSteps]) {
    float part[4] = {};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      mma_tf32(part, a[i].low, b[i].high[0], b[i].high[1]);
      mma_tf32(part, a[i].high, b[i].low[0], b[i].low[1]);
    }
#pragma unroll
    for (int i = 0; i < kSteps; ++i) mma_tf32(part, a[i].high, b[i].high[0], b[i].high[1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += part[i];
  }

  TKERN_DEVICE_FN void score(uint32_t query_tile, int first_row, uint32_t key_tile,
                             float (&scores)[1][kKeys / 8][4]) {
    const uint32_t queries = left_operand<Tiles::kRows>(query_tile, first_row),
                   keys = right_operand<kKeys>(key_tile);
    clear(scores[0]);
#pragma unroll 1
    for (int step = 0; step < kDim / 8; step += kSteps) {
      SplitOperand<4> q[kSteps];
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) {
        if (i % 4 == 0) load_matrices(words, step_along_row<Tiles::kRows>(queries, step + i / 4));
        q[i / 4].set(i % 4, __uint_as_float(words[i % 4]));
      }
#pragma unroll
      for (int b = 0; b < kKeys / 8; b += 2) {
        SplitOperand<2> k[2][kSteps];
#pragma unroll
        for (int i = 0; i < 4 * kSteps; ++i) {
          if (i % 4 == 0)
            load_matrices(words, step_along_row<kKeys>(keys, step + i / 4) + b * 8 * kPanelRowBytes);
          k[i / 2 % 2][i / 4].set(i % 2, __uint_as_float(words[i % 4]));
        }
        add_product(scores[0][b], q, k[0]);
        add_product(scores[0][b + 1], q, k[1]);
      }
    }
  }

  /// A lane's terms of a step are the two keys whose weights it already holds.
  TKERN_DEVICE_FN void mix(const float (&scores)[1][kKeys / 8][4], const Byte* value_tile,
                           float (&output)[1][kDim / 8][4]) {
#pragma unroll
    for (int step = 0; step < kKeys / 8; step += kSteps) {
      SplitOperand<4> weights[kSteps];
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i)
        weights[i / 4].set(i % 4, scores[0][step + i / 4][i % 2 * 2 + i / 2 % 2]);
#pragma unroll
      for (int b = 0; b < kDim / 8; ++b) {
        SplitOperand<2> v[kSteps];
#pragma unroll
        for (int i = 0; i < 2 * kSteps; ++i) {
          const uint32_t chunk = chunk_offset<kKeys>(slab_column() + i % 2, lane_index() / 16);
          const Byte* value = value_tile + step_along_row<kKeys>(chunk + lane_index() / 4 % 4 * 4, b) +
                              (step + i / 2) * 8 * kPanelRowBytes;
          v[i / 2].set(i % 2, *reinterpret_cast<const float*>(value));
        }
        add_product(output[0][b], weights, v);
      }
    }
  }
};

}  // namespace tkern::detail::gpu::prefill
