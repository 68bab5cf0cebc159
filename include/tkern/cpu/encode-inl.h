// Writing f32 rows in any K or V format. It gives the bytes that spec/page_formats.h defines.

template <Format F>
HWY_INLINE GroupScale scale_of_group(const float* values) {
  Vec low = load(values);
  Vec high = low;
  Mask is_nan = hn::IsNaN(low);
  HWY_UNROLL(8)
  for (int64_t i = kLanes; i < kGroupSize; i += kLanes) {
    const Vec value = load(values + i);
    low = hn::Min(low, value);
    high = hn::Max(high, value);
    is_nan = hn::Or(is_nan, hn::IsNaN(value));
  }
  if (!hn::AllFalse(Floats(), is_nan)) return group_scale<F>(0.0F, 0.0F, __builtin_nanf(""));
  float lowest = hn::ReduceMin(Floats(), low);
  const float highest = max_of_lanes(high);
  const auto first_of_magnitude = [values](float magnitude) {
    const float* value = values;
    while (fabsf(*value) != magnitude) ++value;
    return *value;
  };
  // Between equals of opposite sign, the first counts.
  float peak = highest > -lowest ? highest : lowest;
  if (highest == -lowest) peak = highest == 0.0F ? 0.0F : first_of_magnitude(highest);
  if (is_affine(F) && lowest == 0.0F) lowest = first_of_magnitude(0.0F);
  return group_scale<F>(lowest, highest, peak);
}

/// A group's codes with a byte each, eight to a word.
using LooseCodes = uint64_t[4];
inline constexpr uint64_t kEachByte = 0x0101010101010101;

HWY_INLINE void pack_codes(SignedBytes /*packing*/, const LooseCodes& codes, Byte* to) {
  memcpy(to, codes, sizeof(codes));
}

HWY_INLINE void pack_codes(Nibbles /*packing*/, const LooseCodes& codes, Byte* to) {
  write_as(to, codes[0] | codes[2] << 4);
  write_as(to + 8, codes[1] | codes[3] << 4);
}

HWY_INLINE void pack_codes(Pairs /*packing*/, const LooseCodes& codes, Byte* to) {
  uint64_t pairs = 0;
  for (int i = 0; i < 4; ++i) pairs |= (codes[i] & 3 * kEachByte) << (2 * i);
  write_as(to, pairs);
}

HWY_INLINE void pack_codes(PairsAndThirds /*packing*/, const LooseCodes& codes, Byte* to) {
  pack_codes(Pairs{}, codes, to);
  // The product gathers bit 0 of each byte in the top byte.
  for (int i = 0; i < 4; ++i)
    to[8 + i] = static_cast<Byte>((codes[i] >> 2 & kEachByte) * 0x0102040810204080 >> 56);
}

template <Format F>
HWY_NOINLINE void encode_group(const float* values, Byte* group) {
  using C = Codec<F>;
  const GroupScale scale = scale_of_group<F>(values);
  Byte codes[kGroupSize];
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kGroupSize; i += kLanes) {
    const Vec scaled = hn::Mul(hn::Sub(load(values + i), splat(scale.bias)), splat(scale.inverse));
    // Clamping before the addition also keeps the compiler from fusing it with the multiplication.
    const Vec clamped =
        hn::Min(hn::Max(scaled, splat(C::kLowestCode - C::kZeroCode)), splat(C::kHighestCode - C::kZeroCode));
    const Vec half =
        C::kSigned ? hn::CopySignToAbs(splat(0x1.fffffep-2F), clamped) : splat(C::kZeroCode + 0.5F);
    const auto code =
        hn::ConvertInRangeTo(Ints(), hn::IfThenZeroElse(hn::IsNaN(scaled), hn::Add(clamped, half)));
    hn::StoreU(hn::TruncateTo(Bytes(), hn::BitCast(Words(), code)), Bytes(), codes + i);
  }
  write_as(group, to_f16(scale.scale));
  if constexpr (is_affine(F)) write_as(group + 2, to_f16(scale.bias));
  LooseCodes loose;
  memcpy(loose, codes, sizeof(loose));
  pack_codes(PackingOf<F>{}, loose, group + C::kHeaderBytes);
}

/// As to_fp8.
HWY_INLINE hn::Vec<Bytes> encode_fp8(Vec value) {
  const Ints ints;
  const Vec magnitude = hn::Min(hn::Abs(value), splat(kLargestFp8));
  const auto bits = hn::BitCast(ints, magnitude);
  const auto odd = hn::And(hn::ShiftRight<20>(bits), hn::Set(ints, 1));
  const auto normal = hn::ShiftRight<20>(hn::Add(hn::Sub(bits, hn::Set(ints, 0x3C000000 - 0x7FFFF)), odd));
  const auto tiny = hn::Sub(hn::BitCast(ints, hn::Add(magnitude, splat(0x1p14F))), hn::Set(ints, 0x46800000));
  auto code = hn::IfThenElse(hn::RebindMask(ints, hn::Lt(magnitude, splat(0x1p-6F))), tiny, normal);
  code = hn::IfThenElse(hn::RebindMask(ints, hn::IsNaN(value)), hn::Set(ints, 0x7F), code);
  const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(ints, value)), hn::Set(ints, 0x80));
  return hn::TruncateTo(Bytes(), hn::BitCast(Words(), hn::Or(code, sign)));
}

template <Format F>
HWY_NOINLINE void encode_row_as(const float* values, int64_t dim, float fp8_scale, Byte* row) {
  const auto encode_unit = [fp8_scale](const float* from, Byte* to) HWY_ATTR {
    if constexpr (group_bytes(F) != 0) {
      encode_group<F>(from, to);
    } else if constexpr (F == Format::fp8_e4m3) {
      hn::StoreU(encode_fp8(hn::Div(load(from), splat(fp8_scale))), Bytes(), to);
    } else {
      store<F>(load(from), to, 0);
    }
    static_cast<void>(fp8_scale);
  };
  constexpr int64_t kUnitBytes = row_bytes(F, kUnit<F>);
  int64_t left = dim;
  for (; left >= kUnit<F>; left -= kUnit<F>, values += kUnit<F>, row += kUnitBytes) encode_unit(values, row);
  if (left == 0) return;
  float padded[kUnit<F>];
  for (int i = 0; i < kUnit<F>; ++i)
    padded[i] = i < left ? values[i] : (is_affine(F) ? values[left - 1] : 0.0F);
  Byte encoded[static_cast<size_t>(kUnitBytes)];
  encode_unit(padded, encoded);
  memcpy(row, encoded, static_cast<size_t>(row_bytes(F, left)));
}

/// Reads exactly `dim` values and writes exactly row_bytes(format, dim) bytes.
template <FormatSet Set>
void encode_row(const float* values, int64_t dim, Format format, float fp8_scale, Byte* row) {
  with_format<Set>(format,
                   [&](auto tag) { encode_row_as<decltype(tag)::value>(values, dim, fp8_scale, row); });
}
