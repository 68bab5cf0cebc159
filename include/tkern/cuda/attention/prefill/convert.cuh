// Rows that cannot be copied into a tile as they are: compressed, in another float format, or misaligned.
// One thread converts a group of 32 channels.
//
// No load is __ldg: this kernel starts while the one before may still write the cache, so it is not
// read-only.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/tiles.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu::prefill {

struct RowSource {
  const Byte* data;  ///< Null for a row of zeros.
  Format format;
};

TKERN_DEVICE_FN uint32_t load_halfword(const Byte* data) { return *reinterpret_cast<const uint16_t*>(data); }

/// `Count` words from an address that is aligned to 2 bytes. Reads nothing around them.
template <int Count>
TKERN_DEVICE_FN void load_words(const Byte* data, uint32_t (&words)[8]) {
  if (Count == 8 && is_aligned(data, 16)) {
    const uint4 low = reinterpret_cast<const uint4*>(data)[0], high = reinterpret_cast<const uint4*>(data)[1];
    words[0] = low.x, words[1] = low.y, words[2] = low.z, words[3] = low.w;
    words[4] = high.x, words[5] = high.y, words[6] = high.z, words[7] = high.w;
    return;
  }
  const bool shifted = !is_aligned(data, 4);
  const auto* inner = reinterpret_cast<const uint32_t*>(data + (shifted ? 2 : 0));
  const uint32_t tail = load_halfword(data + 4 * Count - 2);
  const uint32_t edge = load_halfword(shifted ? data : data + 4 * Count - 4);
  uint32_t previous = edge << 16;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const uint32_t word = i < Count - 1 ? inner[i] : (shifted ? tail : edge | tail << 16);
    words[i] = __funnelshift_rc(previous, word, shifted ? 16 : 32);
    previous = word;
  }
}

/// Gives each of a group's codes an unsigned byte, in channel order. Signed codes come out 128 higher.
TKERN_DEVICE_FN void load_codes(SignedBytes /*packing*/, const Byte* codes, uint32_t (&bytes)[8]) {
  load_words<8>(codes, bytes);
#pragma unroll
  for (uint32_t& word : bytes) word ^= 0x80808080U;
}

TKERN_DEVICE_FN void load_codes(Nibbles /*packing*/, const Byte* codes, uint32_t (&bytes)[8]) {
  load_words<4>(codes, bytes);
#pragma unroll
  for (int i = 7; i >= 0; --i) bytes[i] = (bytes[i % 4] >> (i / 4 * 4)) & 0x0F0F0F0FU;
}

TKERN_DEVICE_FN void load_codes(Pairs /*packing*/, const Byte* codes, uint32_t (&bytes)[8]) {
  load_words<2>(codes, bytes);
#pragma unroll
  for (int i = 7; i >= 0; --i) bytes[i] = (bytes[i % 2] >> (i / 2 * 2)) & 0x03030303U;
}

TKERN_DEVICE_FN void load_codes(PairsAndThirds /*packing*/, const Byte* codes, uint32_t (&bytes)[8]) {
  load_codes(Pairs{}, codes, bytes);
  const uint32_t third_bits = load_halfword(codes + 8) | load_halfword(codes + 10) << 16;
  // The product puts bit j of a nibble at bit 2 of byte j.
#pragma unroll
  for (int i = 0; i < 8; ++i) bytes[i] |= (((third_bits >> (4 * i)) & 15) * 0x00810204U) & 0x04040404U;
}

/// The byte that load_codes gives for a value of 0.
TKERN_DEVICE_FN float zero_byte(Format format) {
  return with_device_format<kGroupedFormats>(format, [](auto stored) -> float {
    using C = Codec<decltype(stored)::value>;
    return C::kSigned ? 128 : C::kZeroCode;
  });
}

template <Format F, class Store>
TKERN_DEVICE_FN void convert_codes(Format format, const Byte* group, const Store& store) {
  const float scale = unpack_pair<Format::f16>(load_halfword(group)).x;
  const float bias = is_affine(format) ? unpack_pair<Format::f16>(load_halfword(group + 2)).x : 0.0F;
  const Byte* codes = group + (is_affine(format) ? 4 : 2);
  uint32_t bytes[8];
  with_packing(format, [&](auto packing) { load_codes(packing, codes, bytes); });
  // A byte set into the mantissa of 2^23 is 2^23 + byte, with no conversion instruction.
  const float zero = 0x1p23F + zero_byte(format);
  const auto value = [&](int channel) {
    const uint32_t bits = __byte_perm(bytes[channel / 4], 0x4B000000U, 0x7440 + channel % 4);
    return fmaf(scale, __uint_as_float(bits) - zero, bias);
  };
  const auto pair = [&](int channel) { return pack_pair<F>(value(channel), value(channel + 1)); };
#pragma unroll
  for (int c = 0; c < 4; ++c) store(c, uint4{pair(8 * c), pair(8 * c + 2), pair(8 * c + 4), pair(8 * c + 6)});
}

template <Format F, class Store>
TKERN_DEVICE_FN void widen_fp8(const uint32_t (&bytes)[8], float scale, const Store& store) {
  const auto pair = [&](int channel) { return fp8_pair<F>(bytes[channel / 4] >> (channel % 4 * 8), scale); };
#pragma unroll
  for (int c = 0; c < 4; ++c) store(c, uint4{pair(8 * c), pair(8 * c + 2), pair(8 * c + 4), pair(8 * c + 6)});
}

/// Eight channels of a row of floats or fp8, from `first` on, with zeros from `dim` on.
template <Format F>
TKERN_DEVICE_FN uint4 convert_chunk(const RowSource& row, int first, int dim, float fp8_scale) {
  constexpr Format kOther = F == Format::f16 ? Format::bf16 : Format::f16;
  const auto whole = first + kChunkChannels <= dim && is_aligned(row.data, 16);
  if (whole && row.format == F) return *reinterpret_cast<const uint4*>(row.data + 2 * first);
  if (whole && row.format == kOther) {
    const uint4 words = *reinterpret_cast<const uint4*>(row.data + 2 * first);
    const auto pair = [](uint32_t word) {
      return pack_pair<F>(unpack_pair<kOther>(word).x, unpack_pair<kOther>(word).y);
    };
    return {pair(words.x), pair(words.y), pair(words.z), pair(words.w)};
  }
  if (whole && row.format == Format::f32) {
    const auto* values = reinterpret_cast<const float4*>(row.data + 4 * first);
    const float4 a = values[0];
    const float4 b = values[1];
    return {pack_pair<F>(a.x, a.y), pack_pair<F>(a.z, a.w), pack_pair<F>(b.x, b.y), pack_pair<F>(b.z, b.w)};
  }
  const auto value = [&](int channel) {
    if (channel >= dim) return 0.0F;
    if (row.format != Format::fp8_e4m3) return load_float(row.data, row.format, channel);
    return unpack_pair<Format::f16>(fp8_pair_to_f16(row.data[channel])).x * fp8_scale;
  };
  uint4 chunk{};
#pragma unroll 1
  for (int channel = first; channel < first + kChunkChannels; channel += 2) {
    chunk = {chunk.y, chunk.z, chunk.w, pack_pair<F>(value(channel), value(channel + 1))};
  }
  return chunk;
}

/// Calls `store(c, chunk)` for the four chunks of a group, rounded to F. Channels from `dim` on are zeros,
/// or in a grouped format its own finite padding.
template <Format F, class Store>
TKERN_DEVICE_FN void convert_group(const RowSource& row, int group, int dim, float fp8_scale,
                                   const Store& store) {
  constexpr auto kChannels = static_cast<int>(kGroupSize);
  const int first = group * kChannels;
  if (row.data == nullptr) dim = 0;
  if (first < dim && group_bytes(row.format) != 0) {
    convert_codes<F>(row.format, row.data + group * static_cast<int>(group_bytes(row.format)), store);
  } else if (first + kChannels <= dim && row.format == Format::fp8_e4m3 && is_aligned(row.data, 2)) {
    uint32_t bytes[8];
    load_words<8>(row.data + first, bytes);
    widen_fp8<F>(bytes, fp8_scale, store);
  } else {
#pragma unroll 1
    for (int c = 0; c < 4; ++c) store(c, convert_chunk<F>(row, first + c * kChunkChannels, dim, fp8_scale));
  }
}

}  // namespace tkern::detail::gpu::prefill
