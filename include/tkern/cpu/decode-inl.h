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
HWY_INLINE Vec decode_fp8(const Byte* from) {
  const hn::Rebind<int16_t, Floats> shorts;
  const auto extended = hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<int8_t, Floats>(), as<int8_t>(from)));
  const auto shifted = hn::BitCast(Halves(), hn::ShiftLeft<7>(extended));
  // The top bit of the exponent now repeats the sign. Only NaN's seven ones carry into it, so this sets it
  // for NaN alone.
  const auto top = hn::And(hn::Add(shifted, hn::Set(Halves(), 0x80)), hn::Set(Halves(), 0x4000));
  return widen<Format::f16>(hn::Xor(shifted, top));
}

/// The 2-bit codes of the channels from `c` on.
HWY_INLINE hn::Vec<Ints> low_two_bits(const Byte* codes, int c) {
  if constexpr (kLanes <= 8) {
    return hn::And(hn::ShiftRightSame(load_bytes(codes + c % 8), c / 8 * 2), hn::Set(Ints(), 3));
  } else {
    const auto packed = read_as<uint64_t>(codes) >> (c / 8 * 2);
    const uint64_t both[2] = {packed, packed >> 2};
    return hn::And(load_bytes(reinterpret_cast<const Byte*>(both)), hn::Set(Ints(), 3));
  }
}

/// The vector of channels from `channel` on, a multiple of kLanes counted from `start`, where a unit starts.
/// In unrolled code the calls for one group share its scale. `fp8_factor` is 256 times the fp8 scale.
template <Format F>
HWY_INLINE Vec decode(const Byte* start, int channel, Vec fp8_factor) {
  if constexpr (contains(kFloatFormats, F)) {
    return load<F>(start, channel);
  } else if constexpr (F == Format::fp8_e4m3) {
    return hn::Mul(decode_fp8(start + channel), fp8_factor);
  } else {
    const Byte* group = start + channel / kGroupSize * group_bytes(F);
    const Byte* codes = group + group_header_bytes(F);
    const int c = channel % int{kGroupSize};
    hn::Vec<Ints> n;
    if constexpr (F == Format::q8_0) {
      n = hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<int8_t, Floats>(), as<int8_t>(codes + c)));
    } else if constexpr (F == Format::q4_0 || F == Format::q4_1) {
      n = load_bytes(codes + c % 16);
      n = c < 16 ? hn::And(n, hn::Set(Ints(), 15)) : hn::ShiftRight<4>(n);
      if constexpr (F == Format::q4_0) n = hn::Sub(n, hn::Set(Ints(), 8));
    } else {
      n = low_two_bits(codes, c);
      if constexpr (F == Format::affine3) {
        const auto bit = hn::Shl(hn::Set(Ints(), 1), hn::Iota(Ints(), c));
        const auto third = hn::TestBit(hn::Set(Ints(), read_as<int32_t>(codes + 8)), bit);
        n = hn::Or(n, hn::IfThenElseZero(third, hn::Set(Ints(), 4)));
      }
    }
    const Vec code = hn::ConvertTo(Floats(), n);
    if constexpr (is_affine(F)) {
      return hn::MulAdd(code, splat_f16(group), splat_f16(group + 2));
    } else {
      return hn::Mul(code, splat_f16(group));
    }
  }
}

/// Channels of a row of `dim` that can be read as whole units. A grouped row is padded, so it has no tail.
template <Format F>
HWY_INLINE int64_t whole_channels(int64_t dim) {
  return group_bytes(F) != 0 ? round_up(dim, kGroupSize) : dim / kLanes * kLanes;
}

/// The last `count` channels of an ungrouped row, then zeros.
template <Format F>
HWY_INLINE Vec decode_tail(const Byte* tail, int64_t count, Vec fp8_factor) {
  if constexpr (F == Format::fp8_e4m3) {
    Byte padded[kLanes] = {};
    memcpy(padded, tail, static_cast<size_t>(count));
    return decode<F>(padded, 0, fp8_factor);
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
  const Vec factor = splat(256.0F * fp8_scale);
  const int64_t whole = whole_channels<F>(dim);
  for (int j = 0; j < count; ++j, to += stride) {
    const Byte* unit = rows[j];
    HWY_UNROLL(2)
    for (int64_t i = 0; i < whole; i += kUnit<F>, unit += row_bytes(F, kUnit<F>)) {
      Vec values[kUnit<F> / kLanes];  // all read before any is stored, so that the scale is read once
      HWY_UNROLL(8)
      for (int c = 0; c < kUnit<F> / kLanes; ++c) values[c] = decode<F>(unit, c * kLanes, factor);
      HWY_UNROLL(8)
      for (int c = 0; c < kUnit<F> / kLanes; ++c) store(values[c], to + i + int64_t{c} * kLanes);
    }
    if constexpr (group_bytes(F) == 0) {
      if (whole < dim) store(decode_tail<F>(unit, dim - whole, factor), to + whole);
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
