// Reading K and V rows of any format into vectors. spec/page_formats.h defines the layouts.

/// Channels that are read as one: a group, or a vector.
template <Format F>
inline constexpr int kUnit = group_bytes(F) != 0 ? int{kGroupSize} : kLanes;

/// Unrolls a loop over the vectors of a unit. With four lanes that would be eight copies, for little gain.
inline constexpr int kUnitUnroll = kLanes > 4 ? 4 : 1;

HWY_INLINE Vec splat_f16(const Byte* from) {
  return widen<Format::f16>(hn::Set(Halves(), read_as<uint16_t>(from)));
}

HWY_INLINE hn::Vec<Ints> load_bytes(const Byte* from) {
  return hn::PromoteTo(Ints(), hn::LoadU(Bytes(), from));
}

/// As f16 bits, an fp8 is its value / 256, subnormals included.
template <class D>
HWY_INLINE hn::Vec<D> fp8_as_f16(D d, const Byte* from) {
  const auto extended =
      hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<int8_t, D>(), as<int8_t>(from)));
  const auto shifted = hn::BitCast(d, hn::ShiftLeft<7>(extended));
  // The top bit of the exponent now repeats the sign. Only NaN's seven ones carry into it, so this sets it
  // for NaN alone.
  return hn::Xor(shifted, hn::And(hn::Add(shifted, hn::Set(d, 0x80)), hn::Set(d, 0x4000)));
}

/// Completes decoded fp8, or a sum of products with it. Other formats need nothing.
template <Format F>
HWY_INLINE Vec with_fp8_factor(Vec value, float fp8_scale) {
  return F == Format::fp8_e4m3 ? hn::Mul(value, splat(256.0F * fp8_scale)) : value;
}

/// The codes of a group's channels from `c` on.
HWY_INLINE hn::Vec<Ints> unpack_codes(SignedBytes /*packing*/, const Byte* codes, int c) {
  return hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<int8_t, Floats>(), as<int8_t>(codes + c)));
}

HWY_INLINE hn::Vec<Ints> unpack_codes(Nibbles /*packing*/, const Byte* codes, int c) {
  const auto both = load_bytes(codes + c % 16);
  return c < 16 ? hn::And(both, hn::Set(Ints(), 15)) : hn::ShiftRight<4>(both);
}

HWY_INLINE hn::Vec<Ints> unpack_codes(Pairs /*packing*/, const Byte* codes, int c) {
  if constexpr (kLanes <= 8) {
    const auto shifted =
        c < 8 ? load_bytes(codes + c) : hn::ShiftRightSame(load_bytes(codes + c % 8), c / 8 * 2);
    return c >= 24 ? shifted : hn::And(shifted, hn::Set(Ints(), 3));
  } else {
    const auto packed = read_as<uint64_t>(codes) >> (c / 8 * 2);
    const uint64_t both[2] = {packed, packed >> 2};
    return hn::And(load_bytes(reinterpret_cast<const Byte*>(both)), hn::Set(Ints(), 3));
  }
}

HWY_INLINE hn::Vec<Ints> unpack_codes(PairsAndThirds /*packing*/, const Byte* codes, int c) {
  // Moves each channel's third bit to bit 2.
  const auto word = hn::BitCast(Words(), splat(read_as<float>(codes + 8)));
  const auto third = c == 0 ? hn::Shr(hn::ShiftLeft<2>(word), hn::Iota(Words(), 0))
                            : hn::Shr(word, hn::Iota(Words(), c - 2));
  return hn::OrAnd(unpack_codes(Pairs{}, codes, c), hn::BitCast(Ints(), third), hn::Set(Ints(), 4));
}

template <Format F>
HWY_INLINE hn::Vec<Ints> load_codes(const Byte* group, int c) {
  return unpack_codes(PackingOf<F>{}, group + Codec<F>::kHeaderBytes, c);
}

/// The vector of channels from `c` on, a multiple of kLanes, counted from the start of a unit. In
/// unrolled code the calls for one group share its scale, and if `Channels` are read in all, pairs of fp8
/// vectors share their unpacking. fp8 still needs with_fp8_factor.
template <Format F, int Channels = kLanes>
HWY_INLINE Vec decode(const Byte* unit, int c) {
  if constexpr (contains(kFloatFormats, F)) {
    return load<F>(unit, c);
  } else if constexpr (F == Format::fp8_e4m3 && Channels % (2 * kLanes) == 0 && kUnitUnroll > 1) {
    const auto pair = fp8_as_f16(hn::Twice<Halves>(), unit + (c - c % (2 * kLanes)));
    return widen<Format::f16>(c % (2 * kLanes) == 0 ? hn::LowerHalf(Halves(), pair)
                                                    : hn::UpperHalf(Halves(), pair));
  } else if constexpr (F == Format::fp8_e4m3) {
    return widen<Format::f16>(fp8_as_f16(Halves(), unit + c));
  } else {
    const Vec code = hn::ConvertTo(Floats(), load_codes<F>(unit, c));
    if constexpr (is_affine(F)) return hn::MulAdd(code, splat_f16(unit), splat_f16(unit + 2));
    constexpr float kZero = Codec<F>::kZeroCode;
    return hn::Mul(kZero != 0.0F ? hn::Sub(code, splat(kZero)) : code, splat_f16(unit));
  }
}

/// Channels of a row of `dim` that can be read as whole units. A grouped row is padded, so it has no tail.
template <Format F>
HWY_INLINE int64_t whole_channels(int64_t dim) {
  return group_bytes(F) != 0 ? round_up(dim, kGroupSize) : dim / kLanes * kLanes;
}

/// The last `count` channels of an ungrouped row, then zeros.
template <Format F>
HWY_INLINE Vec decode_tail(const Byte* tail, int64_t count) {
  if constexpr (F == Format::fp8_e4m3) {
    Byte padded[kLanes] = {};
    memcpy(padded, tail, static_cast<size_t>(count));
    return decode<F>(padded, 0);
  } else if constexpr (F == Format::f32) {
    return hn::LoadN(Floats(), as<float>(tail), static_cast<size_t>(count));
  } else {
    return widen<F>(hn::LoadN(Halves(), as<uint16_t>(tail), static_cast<size_t>(count)));
  }
}

/// Decodes `count` rows to f32 rows `stride` apart, each of which has room for `dim` rounded up to 32.
template <Format F>
HWY_NOINLINE void decode_rows_as(const Byte* const* rows, int count, int64_t dim, float fp8_scale, float* to,
                                 int64_t stride) {
  const int64_t whole = whole_channels<F>(dim);
  for (int j = 0; j < count; ++j, to += stride) {
    const Byte* unit = rows[j];
    HWY_UNROLL(2)
    for (int64_t i = 0; i < whole; i += kUnit<F>, unit += row_bytes(F, kUnit<F>)) {
      Vec values[kUnit<F> / kLanes];  // all read before any is stored, so that the scale is read once
      HWY_UNROLL(8)
      for (int c = 0; c < kUnit<F> / kLanes; ++c)
        values[c] = with_fp8_factor<F>(decode<F>(unit, c * kLanes), fp8_scale);
      HWY_UNROLL(8)
      for (int c = 0; c < kUnit<F> / kLanes; ++c) store(values[c], to + i + int64_t{c} * kLanes);
    }
    if constexpr (group_bytes(F) == 0) {
      if (whole < dim) store(with_fp8_factor<F>(decode_tail<F>(unit, dim - whole), fp8_scale), to + whole);
    }
  }
}

template <FormatSet Set>
void decode_rows(Format format, const Byte* const* rows, int count, int64_t dim, float fp8_scale, float* to,
                 int64_t stride) {
  with_format<Set>(format, [&](auto tag) {
    decode_rows_as<decltype(tag)::value>(rows, count, dim, fp8_scale, to, stride);
  });
}
