// Every storage format, written from its description and not from the library's code.
#pragma once

#include <cstdint>

namespace reference {

enum class Encoding { f32, f16, bf16, q8_0, q4_0, q4_1, affine3, affine2, fp8_e4m3, boolean, i32, i64 };

/// A binary floating-point format with subnormals.
struct FloatLayout {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity;  ///< If not, only the code of all ones is NaN, and rounding saturates.
};

inline constexpr FloatLayout kF32{8, 23, true};
inline constexpr FloatLayout kF16{5, 10, true};
inline constexpr FloatLayout kBf16{8, 7, true};
inline constexpr FloatLayout kFp8{4, 3, false};

double decode_float(const FloatLayout& layout, uint32_t bits);
/// Rounds to nearest even.
uint32_t encode_float(const FloatLayout& layout, double value);

/// The nearest value of f32, f16, bf16 or fp8.
double rounded(Encoding encoding, double value);
/// The spacing of f32, f16, bf16 or fp8 at `value`.
double ulp(Encoding encoding, double value);

int64_t encoded_bytes(Encoding encoding, int64_t width);
void encode_row(Encoding encoding, const double* values, int64_t width, uint8_t* bytes);
void decode_row(Encoding encoding, const uint8_t* bytes, int64_t width, double* values);

}  // namespace reference
