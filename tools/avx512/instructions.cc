// The AVX-512 intrinsics that LLVM cannot express in other terms, one lane at a time. compile_for_avx2.py
// compiles this file too, so that its calling convention is that of its callers.
#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace {

template <class T, int Lanes>
using Vector __attribute__((vector_size(Lanes * sizeof(T)))) = T;

using Floats = Vector<float, 16>;
using Shorts = Vector<int16_t, 32>;
using Ints = Vector<int32_t, 16>;
using Longs = Vector<int64_t, 8>;

template <class Result, class Lane>
Result each_lane(const Lane& lane) {
  Result result{};
  constexpr int kLanes = sizeof(result) / sizeof(result[0]);
#pragma clang loop vectorize(disable) unroll(disable)
  for (int i = 0; i < kLanes; ++i) result[i] = lane(i);
  return result;
}

/// Only the forms that the kernels use are emulated: every lane, and the current rounding mode.
void require_plain(int mask, int all, int rounding = _MM_FROUND_CUR_DIRECTION) {
  if (mask != all || rounding != _MM_FROUND_CUR_DIRECTION) std::abort();
}

/// The bits of vfpclassps's operand that a value matches.
int classes_of(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const bool negative = bits != magnitude;
  if (magnitude > 0x7F800000) return (bits & 0x400000) != 0 ? 1 : 128;
  if (magnitude == 0x7F800000) return negative ? 16 : 8;
  if (magnitude == 0) return negative ? 4 : 2;
  return (magnitude < 0x800000 ? 32 : 0) | (negative ? 64 : 0);
}

template <class Bits>
Bits ternary_logic(Bits a, Bits b, Bits c, int table) {
  Bits result{};
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

}  // namespace

extern "C" {

uint16_t fpclass_ps_512(Floats a, int classes) {
  uint16_t mask = 0;
  for (int i = 0; i < 16; ++i) {
    const float value = a[i];
    if (classes_of(__builtin_bit_cast(uint32_t, value)) & classes) mask |= 1 << i;
  }
  return mask;
}

Floats max_ps_512(Floats a, Floats b, int /*exceptions*/) { return a > b ? a : b; }
Floats min_ps_512(Floats a, Floats b, int /*exceptions*/) { return a < b ? a : b; }

Ints pternlog_d_512(Ints a, Ints b, Ints c, int table) { return ternary_logic(a, b, c, table); }
Longs pternlog_q_512(Longs a, Longs b, Longs c, int table) { return ternary_logic(a, b, c, table); }

Shorts vpermi2var_hi_512(Shorts a, Shorts index, Shorts b) {
  return each_lane<Shorts>([&](int i) { return (index[i] & 32 ? b : a)[index[i] & 31]; });
}

Ints vpermi2var_d_512(Ints a, Ints index, Ints b) {
  return each_lane<Ints>([&](int i) { return (index[i] & 16 ? b : a)[index[i] & 15]; });
}

Longs permvar_di_512(Longs a, Longs index) {
  return each_lane<Longs>([&](int i) { return a[index[i] & 7]; });
}

Shorts packssdw_512(Ints a, Ints b) {
  return each_lane<Shorts>(
      [&](int i) { return std::clamp(+(i & 4 ? b : a)[i / 8 * 4 + i % 4], -32768, 32767); });
}

Ints pmaddw_d_512(Shorts a, Shorts b) {
  return each_lane<Ints>([&](int i) { return int64_t{a[2 * i]} * b[2 * i] + a[2 * i + 1] * b[2 * i + 1]; });
}

Vector<int16_t, 16> mask_vcvtps2ph_512(Floats a, int rounding, Vector<int16_t, 16> /*kept*/, uint16_t mask) {
  require_plain(mask, 0xFFFF, (rounding & 3) | _MM_FROUND_CUR_DIRECTION);
  return each_lane<Vector<int16_t, 16>>([&](int i) { return _cvtss_sh(a[i], _MM_FROUND_TO_NEAREST_INT); });
}

Vector<float, 8> mask_cvtpd2ps_512(Vector<double, 8> a, Vector<float, 8> /*kept*/, uint8_t mask,
                                   int rounding) {
  require_plain(mask, 0xFF, rounding);
  return __builtin_convertvector(a, Vector<float, 8>);
}

Ints mask_cvtps2dq_512(Floats a, Ints /*kept*/, uint16_t mask, int rounding) {
  require_plain(mask, 0xFFFF, rounding);
  return each_lane<Ints>([&](int i) { return _mm_cvtss_si32(_mm_set_ss(a[i])); });
}

Ints mask_cvttps2dq_512(Floats a, Ints /*kept*/, uint16_t mask, int rounding) {
  require_plain(mask, 0xFFFF, rounding);
  return each_lane<Ints>([&](int i) { return _mm_cvttss_si32(_mm_set_ss(a[i])); });
}
}
