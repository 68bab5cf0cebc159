// Operands of the fp8 tensor cores, which sum over 32 bytes that lie side by side.
//
// A thread's four bytes are the columns that it holds of two neighboring blocks of a slab. So that no thread
// needs another's, the terms of both products are permuted within each run of 16: byte 4 * j + i is term
// 2 * j + i % 2 + i / 2 * 8. The tile of V is transposed, with a row for each channel.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/load.cuh"

namespace tkern::detail::gpu::prefill {

inline constexpr int kByteTileRows = 128;  // keys and channels
inline constexpr int kByteTileItems = kByteTileRows * 8;
inline constexpr int kByteHeadroom = 6;  // weights down to 2^-15 of the peak's survive
inline constexpr float kLargestByte = 448.0F;

TKERN_DEVICE_FN uint32_t pack_bytes(float a, float b, float c, float d) {
  uint32_t word = 0;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
  return word;
}

/// Rounds a slab into the left operands of a product, one for each 32 columns.
template <int Blocks>
TKERN_DEVICE_FN void round_to_bytes(const float (&slab)[Blocks][4], uint32_t (&operands)[Blocks / 4][4]) {
#pragma unroll
  for (int i = 0; i < Blocks; ++i) {
    const int b = i / 2 * 2, half = i % 2;
    operands[i / 4][i % 4] = pack_bytes(slab[b][2 * half], slab[b][2 * half + 1], slab[b + 1][2 * half],
                                        slab[b + 1][2 * half + 1]);
  }
}

/// Rounds 16-bit operands so that each row's largest becomes kLargestByte. `steps` gets what 1 then stands
/// for.
template <Format F, int Steps>
TKERN_DEVICE_FN void round_rows_to_bytes(const uint32_t (&pairs)[Steps][4],
                                         uint32_t (&operands)[Steps / 2][4], float (&steps)[2]) {
  float slab[2 * Steps][4];
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i) {
    const float2 pair = unpack_pair<F>(pairs[i / 4][i % 4]);
    slab[i / 2][i % 2 * 2] = pair.x, slab[i / 2][i % 2 * 2 + 1] = pair.y;
  }
  float largest[2] = {0x1p-40F, 0x1p-40F};
  for_each_element(slab, [&](float x, int half, int) { largest[half] = fmaxf(largest[half], fabsf(x)); });
  steps[0] = warp_max<1, 4>(largest[0]) * (1.0F / kLargestByte);
  steps[1] = warp_max<1, 4>(largest[1]) * (1.0F / kLargestByte);
  const float factors[2] = {__fdividef(1.0F, steps[0]), __fdividef(1.0F, steps[1])};
  for_each_element(slab, [&](float& x, int half, int) { x *= factors[half]; });
  round_to_bytes(slab, operands);
}

template <class RowOf>
TKERN_DEVICE_FN uint4 read_key_bytes(const RowOf& row_of, int dim, int item) {
  const Byte* row = row_of(item / 8);
  return row != nullptr && item % 8 * 16 < dim ? reinterpret_cast<const uint4*>(row)[item % 8] : uint4{};
}

TKERN_DEVICE_FN void write_key_bytes(const uint4& x, int item, Byte* tile) {
  *reinterpret_cast<uint4*>(tile + chunk_offset<kByteTileRows>(item / 8, item % 8)) = {
      __byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x5410),
      __byte_perm(x.y, x.w, 0x7632)};
}

/// Four keys by four channels of V. Eight lanes fill a sector of each row that they write.
struct ValuePiece {
  int word, channel;

  __device__ __forceinline__ explicit ValuePiece(int item)
      : word(item / 256 * 8 + item % 8), channel(item / 8 % 32 * 4) {}
};

template <class RowOf>
TKERN_DEVICE_FN uint4 read_value_bytes(const RowOf& row_of, int dim, int item) {
  const ValuePiece piece(item);
  const auto read = [&](int offset) {
    const Byte* row = row_of(piece.word / 4 * 16 + piece.word % 4 * 2 + offset);
    return row != nullptr && piece.channel < dim ? *reinterpret_cast<const uint32_t*>(row + piece.channel)
                                                 : 0;
  };
  return {read(0), read(1), read(8), read(9)};
}

TKERN_DEVICE_FN void write_value_bytes(const uint4& keys, int item, Byte* tile) {
  const ValuePiece piece(item);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t column = 0x40 + 0x11 * i;
    *reinterpret_cast<uint32_t*>(tile + chunk_offset<kByteTileRows>(piece.channel + i, piece.word / 4) +
                                 piece.word % 4 * 4) =
        __byte_perm(__byte_perm(keys.x, keys.y, column), __byte_perm(keys.z, keys.w, column), 0x5410);
  }
}

/// Writes `Count` of the kByteTileItems pieces of a tile of K or V, `step` apart, with all their loads in
/// flight together. The tile lies in shared or in global memory. `row_of(key)` is the row of the tile's key,
/// or null.
template <int Count, class RowOf>
TKERN_DEVICE_FN void lay_out_bytes(const RowOf& row_of, bool values, int dim, int first, int step,
                                   Byte* tile) {
  uint4 pieces[Count];
  if (values) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pieces[i] = read_value_bytes(row_of, dim, first + i * step);
#pragma unroll
    for (int i = 0; i < Count; ++i) write_value_bytes(pieces[i], first + i * step, tile);
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) pieces[i] = read_key_bytes(row_of, dim, first + i * step);
#pragma unroll
    for (int i = 0; i < Count; ++i) write_key_bytes(pieces[i], first + i * step, tile);
  }
}

}  // namespace tkern::detail::gpu::prefill
