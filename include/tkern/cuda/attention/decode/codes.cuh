// The compressed formats as operands of the tensor cores. Their codes are exact in f16 and bf16, so they go
// in as they are, straight from the rows' bytes, and the scales are applied to the few numbers on the other
// side.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/cuda/attention/decode/tile.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

/// A packing as a plane of fields of `Bits` that fill bytes, and perhaps a plane of one more bit for each
/// code.
template <int Bits, bool HighBits = false>
struct Planes {
  static constexpr int kBits = Bits;
  static constexpr bool kHighBits = HighBits;
  /// Whether 16 channels that follow each other have their codes in 16 bytes that do.
  static constexpr bool kPairable = Bits >= 4 && !HighBits;
};

template <class Packing>
struct PlanesOf;

// clang-format off
template <> struct PlanesOf<SignedBytes> : Planes<8> {};
template <> struct PlanesOf<Nibbles> : Planes<4> {};
template <> struct PlanesOf<PairsAndThirds> : Planes<2, true> {};
template <> struct PlanesOf<Pairs> : Planes<2> {};
// clang-format on

/// fp8's bytes lie as those of a group of signed bytes, with no header.
struct Fp8Group : Planes<8> {
  static constexpr int64_t kHeaderBytes = 0;
  static constexpr bool kSigned = false;
  static constexpr int kZeroCode = 0, kHighestCode = 0;
};

template <Format F>
struct GroupOf : PlanesOf<PackingOf<F>>, Codec<F> {};
template <>
struct GroupOf<Format::fp8_e4m3> : Fp8Group {};

/// The formats whose values CodeGroup can load in pairs.
template <FormatSet Set = kCompressedFormats>
inline constexpr FormatSet kPairableFormats =
    (GroupOf<kFirstOf<Set>>::kPairable ? set_of(kFirstOf<Set>) : 0) | kPairableFormats<Set&(Set - 1)>;
template <>
inline constexpr FormatSet kPairableFormats<0> = 0;

template <Format T>
TKERN_DEVICE_FN uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  using Pair = std::conditional_t<T == Format::f16, __half2, __nv_bfloat162>;
  return bit_cast<uint32_t>(__hfma2(bit_cast<Pair>(a), bit_cast<Pair>(b), bit_cast<Pair>(c)));
}

/// Twice a number that is 0, or exact and normal in T. Unlike pack_pair, it is folded into a constant.
template <Format T>
TKERN_DEVICE_FN uint32_t constant_pair(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if (T == Format::bf16 || value == 0.0F) return (bits >> 16) * 0x10001U;
  return ((bits >> 16 & 0x8000U) | ((bits & 0x7FFFFFFFU) - 0x38000000U) >> 13) * 0x10001U;
}

/// (bits & mask) ^ base, as the one instruction that it can be.
TKERN_DEVICE_FN uint32_t set_into(uint32_t bits, uint32_t mask, uint32_t base) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(base));
  return result;
}

/// A group of 32 channels of a tile's 16 rows, as two slices of 16 channels. With `Paired`, rows r and r + 8
/// of an operand of values are a slice's channels 2r and 2r + 1, which one load serves.
///
/// A code becomes a number where it lies in its byte, with no shift. In f16 it is set into the mantissa of
/// 1024. In bf16 a byte is read as so many times the smallest subnormal. One multiply-add does the rest.
template <Format T, Format F, bool Paired>
struct CodeGroup {
  static constexpr bool kFp8 = F == Format::fp8_e4m3;
  static constexpr int kBytes = static_cast<int>(row_bytes(F, kGroupSize));
  using Group = GroupOf<F>;
  static constexpr int kBits = Group::kBits;
  static_assert(kBytes <= Codec<Format::q8_0>::kGroupBytes, "tiles and their copies are sized for q8_0");
  /// An operand is its code over this, since no bf16 is large enough to bring the smallest subnormal to 1.
  static constexpr float kDivisor = T == Format::bf16 && !kFp8 ? 64.0F : 1.0F;
  /// What makes a stored code signed. A signed byte has its sign bit flipped first.
  static constexpr float kZero = Group::kSigned ? 128 : Group::kZeroCode;
  /// Weights are rounded together with their scales, and small codes keep that error small.
  static constexpr float kValueZero =
      is_affine(F) && T == Format::bf16 ? (Group::kHighestCode + 1.0F) / 2 : kZero;

  const Byte* start;
  const Tile& tile;

  __device__ __forceinline__ CodeGroup(const Tile& rows, int group)
      : start(rows.data + group * kBytes), tile(rows) {}

  template <class Word>
  [[nodiscard]] __device__ __forceinline__ uint32_t read(int key, int offset) const {
    return *reinterpret_cast<const Word*>(start + key * tile.pitch + offset);
  }

  /// The scale and the bias of key l / 4 + 8 * half.
  [[nodiscard]] __device__ __forceinline__ float2 header(int half) const {
    if constexpr (kFp8) return {tile.fp8_scale, 0.0F};
    const int key = lane_index() / 4 + 8 * half;
    return unpack_pair<Format::f16>(is_affine(F) ? read<uint32_t>(key, 0) : read<uint16_t>(key, 0));
  }

  /// Where the codes of channels 8 * eighth on lie.
  TKERN_DEVICE_FN constexpr int codes_of(int eighth) {
    return static_cast<int>(Group::kHeaderBytes) + eighth % (kBits / 2) * 8;
  }

  /// The third bits of the channels 8 * i + first, each at bit 2 of byte i.
  [[nodiscard]] __device__ __forceinline__ uint32_t third_bits(int key, int first) const {
    if constexpr (!Group::kHighBits) return 0;
    static_assert(!Group::kHighBits || (kBits == 2 && Group::kHeaderBytes == 4),
                  "one aligned word holds them");
    const uint32_t word = read<uint32_t>(key, 12);
    return __funnelshift_r(word, word, first - 2);
  }

  /// The codes of `eighth` in bytes 0 and 2, less `zero`, over kDivisor.
  TKERN_DEVICE_FN uint32_t code_pair(uint32_t bytes, uint32_t low_thirds, uint32_t high_thirds, int eighth,
                                     float zero) {
    int shift = eighth / (kBits / 2) * kBits;
    uint32_t base = (T == Format::f16 ? 0x64006400U : 0) | (Group::kSigned ? 0x00800080U : 0);
    if constexpr (Group::kHighBits) {
      base = set_into(__byte_perm(low_thirds, high_thirds, 0x0400 + 0x0101 * eighth), 0x00040004U, base);
      bytes >>= shift, shift = 0;
    }
    const uint32_t raw = set_into(bytes, ((1U << kBits) - 1) * 0x10001U << shift, base);
    const float step = 1.0F / static_cast<float>(1 << shift);
    if constexpr (T == Format::f16)
      return fma_pairs<T>(raw, constant_pair<T>(step), constant_pair<T>(-1024.0F * step - zero));
    else
      return fma_pairs<T>(raw, constant_pair<T>(0x1p127F * step), constant_pair<T>(-zero / kDivisor));
  }

  /// The mma operand of 16 keys by the 16 channels of `slice`.
  __device__ __forceinline__ void keys(int slice, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = lane_index() / 4 + i % 2 * 8, eighth = 2 * slice + i / 2, first = lane_index() % 4 * 2;
      const uint32_t codes = read<uint16_t>(key, codes_of(eighth) + first);
      if constexpr (kFp8) {
        operand[i] =
            T == Format::f16 ? fp8_pair_to_f16(static_cast<uint16_t>(codes)) : fp8_pair<T>(codes, 1.0F);
      } else {
        operand[i] = code_pair(__byte_perm(codes, 0, 0x4140), third_bits(key, first),
                               third_bits(key, first + 1), eighth, kZero);
      }
    }
  }

  /// This lane's byte of operand row `half` for `key` and the next, in bytes 0 and 2, or for fp8 0 and 1.
  [[nodiscard]] __device__ __forceinline__ uint32_t value_bytes(int key, int slice, int half) const {
    constexpr uint32_t kSelector = kFp8 ? 0x2240 : 0x2420;
    if constexpr (Paired) {
      const int offset = codes_of(2 * slice) + lane_index() / 4 * 2;
      return __byte_perm(read<uint16_t>(key, offset), read<uint16_t>(key + 1, offset),
                         kSelector + half * (kFp8 ? 0x11 : 0x101));
    } else {
      const int offset = codes_of(2 * slice + half) + lane_index() / 4;
      return __byte_perm(read<uint8_t>(key, offset), read<uint8_t>(key + 1, offset), kSelector);
    }
  }

  /// The mma operands of each slice's 16 channels by 16 keys. In f16, whose range is too narrow for weights
  /// times scales, they hold the values instead of their codes.
  __device__ __forceinline__ void values(uint32_t (&operands)[2][4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = lane_index() % 4 * 2 + i / 2 * 8;
      const uint32_t first = value_bytes(key, 0, i % 2);
      operands[0][i] = value_pair(first, key, i % 2);
      // Codes narrower than a byte share theirs with the other slice.
      operands[1][i] = value_pair(kBits < 8 ? first : value_bytes(key, 1, i % 2), key, 2 + i % 2);
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t value_pair(uint32_t bytes, int key, int eighth) const {
    if constexpr (kFp8) {
      return fp8_pair<T>(bytes, T == Format::f16 ? tile.fp8_scale : 1.0F);
    } else {
      const uint32_t codes = code_pair(bytes, third_bits(key, lane_index() / 4),
                                       third_bits(key + 1, lane_index() / 4), eighth, kValueZero);
      const auto headers = [&](int offset) {
        return read<uint16_t>(key, offset) + read<uint16_t>(key + 1, offset) * 0x10000U;
      };
      return T == Format::f16 ? fma_pairs<T>(codes, headers(0), is_affine(F) ? headers(2) : 0) : codes;
    }
  }
};

}  // namespace tkern::detail::gpu
