#include "reference/encodings.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace reference {
namespace {

constexpr int kGroup = 32;

int smallest_exponent(const FloatLayout& layout) { return 2 - (1 << (layout.exponent_bits - 1)); }

int exponent_of(const FloatLayout& layout, double value) {
  return std::max(std::ilogb(value), smallest_exponent(layout));
}

const FloatLayout& layout_of(Encoding encoding) {
  if (encoding == Encoding::f32) return kF32;
  if (encoding == Encoding::f16) return kF16;
  return encoding == Encoding::bf16 ? kBf16 : kFp8;
}

template <class T>
T load(const uint8_t* bytes, int64_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T, class Value>
void store(uint8_t* bytes, int64_t index, Value value) {
  const auto converted = static_cast<T>(value);
  std::memcpy(bytes + index * int64_t{sizeof(T)}, &converted, sizeof(T));
}

/// Bits of a code in a grouped encoding, else 0.
int code_bits(Encoding encoding) {
  if (encoding == Encoding::q8_0) return 8;
  if (encoding == Encoding::q4_0 || encoding == Encoding::q4_1) return 4;
  if (encoding == Encoding::affine3) return 3;
  return encoding == Encoding::affine2 ? 2 : 0;
}

bool has_bias(Encoding encoding) { return encoding != Encoding::q8_0 && encoding != Encoding::q4_0; }
int header_bytes(Encoding encoding) { return has_bias(encoding) ? 4 : 2; }
int bytes_of_group(Encoding encoding) { return header_bytes(encoding) + kGroup * code_bits(encoding) / 8; }

/// Where one bit of a channel's code lies, counted in bits from the group's first code byte.
int bit_position(int bits, int channel, int bit) {
  if (bits == 8) return channel * 8 + bit;
  if (bits == 4) return channel % 16 * 8 + channel / 16 * 4 + bit;
  return bit < 2 ? channel % 8 * 8 + channel / 8 * 2 + bit : 64 + channel;
}

/// The arithmetic is f32, because the formats define it so. For finite values whose scale f16 can hold.
void encode_group(Encoding encoding, const float* x, uint8_t* group) {
  const int bits = code_bits(encoding);
  const auto top = static_cast<float>((1 << bits) - 1);
  const float peak =
      *std::max_element(x, x + kGroup, [](float a, float b) { return std::abs(a) < std::abs(b); });
  const float bias = has_bias(encoding) ? *std::min_element(x, x + kGroup) : 0.0F;
  float scale = (*std::max_element(x, x + kGroup) - bias) / top;
  if (encoding == Encoding::q8_0) scale = std::abs(peak) / 127;
  if (encoding == Encoding::q4_0) scale = (peak == 0 ? 0.0F : peak) / -8;  // zeros of either sign
  const float inverse = scale != 0 ? 1 / scale : 0;

  std::fill_n(group, bytes_of_group(encoding), 0);
  store<uint16_t>(group, 0, encode_float(kF16, scale));
  if (has_bias(encoding)) store<uint16_t>(group, 1, encode_float(kF16, bias));
  uint8_t* codes = group + header_bytes(encoding);
  for (int channel = 0; channel < kGroup; ++channel) {
    const volatile float scaled = (x[channel] - bias) * inverse;  // volatile: not fused with the addition
    const float offset = encoding == Encoding::q4_0 ? 8.5F : 0.5F;
    const int code = static_cast<int>(bits == 8 ? std::round(scaled) : std::min(scaled + offset, top));
    for (int bit = 0; bit < bits; ++bit) {
      const int at = bit_position(bits, channel, bit);
      codes[at / 8] = static_cast<uint8_t>(codes[at / 8] | ((code >> bit) & 1) << at % 8);
    }
  }
}

void decode_group(Encoding encoding, const uint8_t* group, int64_t channels, double* values) {
  const int bits = code_bits(encoding);
  const double scale = decode_float(kF16, load<uint16_t>(group));
  const double bias = has_bias(encoding) ? decode_float(kF16, load<uint16_t>(group, 1)) : 0;
  const uint8_t* codes = group + header_bytes(encoding);
  for (int channel = 0; channel < channels; ++channel) {
    int code = 0;
    for (int bit = 0; bit < bits; ++bit) {
      const int at = bit_position(bits, channel, bit);
      code |= ((codes[at / 8] >> at % 8) & 1) << bit;
    }
    if (encoding == Encoding::q8_0 && code >= 128) code -= 256;
    if (encoding == Encoding::q4_0) code -= 8;
    values[channel] = has_bias(encoding) ? scale * code + bias : scale * code;
  }
}

}  // namespace

double decode_float(const FloatLayout& layout, uint32_t bits) {
  const uint32_t one = 1U << layout.fraction_bits;
  const uint32_t top_exponent = (1U << layout.exponent_bits) - 1;
  const uint32_t fraction = bits & (one - 1);
  const uint32_t exponent = (bits >> layout.fraction_bits) & top_exponent;
  const double sign = (bits >> (layout.exponent_bits + layout.fraction_bits)) != 0 ? -1 : 1;
  if (exponent == top_exponent && layout.has_infinity) return fraction == 0 ? sign * HUGE_VAL : std::nan("");
  if (exponent == top_exponent && fraction == one - 1) return std::nan("");
  const int lowest = smallest_exponent(layout) - layout.fraction_bits;
  if (exponent == 0) return sign * std::ldexp(fraction, lowest);
  return sign * std::ldexp(one + fraction, lowest + static_cast<int>(exponent) - 1);
}

uint32_t encode_float(const FloatLayout& layout, double value) {
  const uint32_t ones = (1U << (layout.exponent_bits + layout.fraction_bits)) - 1;
  const uint32_t sign = std::signbit(value) ? ones + 1 : 0;
  if (std::isnan(value)) return sign | ones;
  const uint32_t largest =
      layout.has_infinity ? ones >> layout.fraction_bits << layout.fraction_bits : ones - 1;
  const double magnitude = std::min(std::abs(value), 1e100);
  // Codes count up through the subnormals and then through each power of two.
  const int exponent = exponent_of(layout, magnitude);
  const double code = std::ldexp(exponent - smallest_exponent(layout), layout.fraction_bits) +
                      std::nearbyint(std::ldexp(magnitude, layout.fraction_bits - exponent));
  return sign | static_cast<uint32_t>(std::min<double>(code, largest));
}

double rounded(Encoding encoding, double value) {
  return decode_float(layout_of(encoding), encode_float(layout_of(encoding), value));
}

double ulp(Encoding encoding, double value) {
  const FloatLayout& layout = layout_of(encoding);
  return std::ldexp(1.0, exponent_of(layout, value) - layout.fraction_bits);
}

int64_t encoded_bytes(Encoding encoding, int64_t width) {
  if (code_bits(encoding) != 0) return (width + kGroup - 1) / kGroup * bytes_of_group(encoding);
  if (encoding == Encoding::i64) return 8 * width;
  if (encoding == Encoding::f32 || encoding == Encoding::i32) return 4 * width;
  return encoding == Encoding::f16 || encoding == Encoding::bf16 ? 2 * width : width;
}

void encode_row(Encoding encoding, const double* values, int64_t width, uint8_t* bytes) {
  if (code_bits(encoding) != 0) {
    for (int64_t first = 0; first < width; first += kGroup, bytes += bytes_of_group(encoding)) {
      const double padding = has_bias(encoding) ? values[width - 1] : 0;
      float x[kGroup];
      for (int i = 0; i < kGroup; ++i)
        x[i] = static_cast<float>(first + i < width ? values[first + i] : padding);
      encode_group(encoding, x, bytes);
    }
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    if (encoding == Encoding::f32) store<float>(bytes, i, values[i]);
    if (encoding == Encoding::f16) store<uint16_t>(bytes, i, encode_float(kF16, values[i]));
    if (encoding == Encoding::bf16) store<uint16_t>(bytes, i, encode_float(kBf16, values[i]));
    if (encoding == Encoding::fp8_e4m3) store<uint8_t>(bytes, i, encode_float(kFp8, values[i]));
    if (encoding == Encoding::boolean) store<uint8_t>(bytes, i, values[i]);
    if (encoding == Encoding::i32) store<int32_t>(bytes, i, values[i]);
    if (encoding == Encoding::i64) store<int64_t>(bytes, i, values[i]);
  }
}

void decode_row(Encoding encoding, const uint8_t* bytes, int64_t width, double* values) {
  if (code_bits(encoding) != 0) {
    for (int64_t first = 0; first < width; first += kGroup, bytes += bytes_of_group(encoding)) {
      decode_group(encoding, bytes, std::min<int64_t>(width - first, kGroup), values + first);
    }
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    if (encoding == Encoding::f32) values[i] = load<float>(bytes, i);
    if (encoding == Encoding::f16) values[i] = decode_float(kF16, load<uint16_t>(bytes, i));
    if (encoding == Encoding::bf16) values[i] = decode_float(kBf16, load<uint16_t>(bytes, i));
    if (encoding == Encoding::fp8_e4m3) values[i] = decode_float(kFp8, bytes[i]);
    if (encoding == Encoding::boolean) values[i] = bytes[i];
    if (encoding == Encoding::i32) values[i] = load<int32_t>(bytes, i);
    if (encoding == Encoding::i64) values[i] = static_cast<double>(load<int64_t>(bytes, i));
  }
}

}  // namespace reference
