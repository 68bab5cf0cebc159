// The narrow kernel's first product for Precision::fast: bytes of q against the codes of K.
//
// Keys are transposed into the lanes, four channels to a lane. So a group's products add up as integers, its
// scale is applied once for a vector of keys, and nothing is summed across lanes.

HWY_MAYBE_UNUSED HWY_NOINLINE void round_fast_query(const float* query, int64_t padded, FastQueryGroup* to) {
  const hn::Full128<float> d;
  const hn::Full128<int32_t> ints;
  for (const float* end = query + padded; query != end; query += kGroupSize, ++to) {
    // bytes[run][b] has byte b of the run's four quads.
    hn::Vec<decltype(d)> bytes[2][4];
    auto span = hn::Set(d, kLeastSpan);
    for (int64_t run = 0; run < 2; ++run) {
      auto* b = bytes[run];
      hn::LoadInterleaved4(d, query + 16 * run, b[0], b[1], b[2], b[3]);
      for (int64_t half = 0; half < 2; ++half) {
        const auto low = b[2 * half], high = b[2 * half + 1];
        const auto magnitudes = kShortSums ? hn::SumOfLanes(d, hn::Add(hn::Abs(low), hn::Abs(high)))
                                           : max_or_nan_of_lanes(max_or_nan(hn::Abs(low), hn::Abs(high)));
        span = max_or_nan(span, query_span(hn::SumOfLanes(d, hn::Add(low, high)), magnitudes));
      }
    }
    int32_t quads[8];
    QuadSums<decltype(ints)> sums{hn::Zero(ints), hn::Zero(ints)};
    for (int64_t run = 0; run < 2; ++run) {
      const auto rounded = round_to_quads<true>(bytes[run], hn::Div(hn::Set(d, kQuerySteps), span));
      hn::StoreU(rounded, ints, quads + 4 * run);
      sums.add_alone(hn::Set(ints, 0x01010101), rounded);
    }
    for (int i = 0; i < 8; ++i) hn::StoreU(hn::Set(GroupInts(), quads[i]), GroupInts(), to->quads[i]);
    const float unit = hn::GetLane(span) / kQuerySteps;
    const float sum = static_cast<float>(hn::ReduceSum(ints, sums.total)) * unit;
    hn::StoreU(hn::Set(GroupFloats(), unit), GroupFloats(), to->unit);
    hn::StoreU(hn::Set(GroupFloats(), sum), GroupFloats(), to->sum);
    hn::StoreU(hn::Set(GroupFloats(), -8.0F * sum), GroupFloats(), to->nibble_offset);
    hn::StoreU(hn::Set(GroupFloats(), kFirstIsUnsigned ? -128.0F * sum : 0.0F), GroupFloats(),
               to->byte_offset);
  }
}

/// Of a number of FastQueryGroup.
template <class D>
HWY_INLINE hn::Vec<D> load_repeated(D d, const hn::TFromD<D>* from) {
  return hn::MaxLanes(d) > 8 ? hn::Set(d, *from) : hn::LoadU(d, from);
}

/// 128-bit block b holds the 16 bytes that start `offset` bytes into keys[b * step].
template <class D>
HWY_INLINE hn::Vec<D> load_key_blocks(D d, const Byte* const* keys, int64_t step, int64_t offset) {
  const hn::Repartition<uint8_t, D> bytes;
  const auto block = [&](int64_t b) TKERN_VECTOR_LAMBDA {
    return hn::LoadU(hn::Full128<uint8_t>(), keys[b * step] + offset);
  };
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::BitCast(d, block(0));
  } else if constexpr (hn::MaxLanes(D()) == 8) {
    return hn::BitCast(d, hn::Combine(bytes, block(1), block(0)));
  } else {
    const auto two = hn::InsertBlock<1>(hn::ResizeBitCast(bytes, block(0)), block(1));
    return hn::BitCast(d, hn::InsertBlock<3>(hn::InsertBlock<2>(two, block(2)), block(3)));
  }
}

/// quads[i] holds, in lane k, bytes 4i to 4i + 3 of the 16 that start `offset` bytes into key k.
template <class D>
HWY_INLINE void transpose_quads(D d, const Byte* const* keys, int64_t offset, hn::Vec<D>* quads) {
  const hn::Repartition<int64_t, D> longs;
  hn::Vec<D> rows[4];
  HWY_UNROLL(4)
  for (int k = 0; k < 4; ++k) rows[k] = load_key_blocks(d, keys + k, 4, offset);
  const auto low01 = hn::BitCast(longs, hn::InterleaveLower(d, rows[0], rows[1]));
  const auto low23 = hn::BitCast(longs, hn::InterleaveLower(d, rows[2], rows[3]));
  const auto high01 = hn::BitCast(longs, hn::InterleaveUpper(d, rows[0], rows[1]));
  const auto high23 = hn::BitCast(longs, hn::InterleaveUpper(d, rows[2], rows[3]));
  quads[0] = hn::BitCast(d, hn::InterleaveLower(longs, low01, low23));
  quads[1] = hn::BitCast(d, hn::InterleaveUpper(longs, low01, low23));
  quads[2] = hn::BitCast(d, hn::InterleaveLower(longs, high01, high23));
  quads[3] = hn::BitCast(d, hn::InterleaveUpper(longs, high01, high23));
}

struct KeyHeaders {
  KeyVec scales, biases;  ///< The biases mean nothing unless the format has them.
};

/// `eight(k)` has 16 bits for each of the keys from k on.
template <class D, class Eight>
HWY_INLINE hn::Vec<D> join_eights(D d, const Eight& eight) {
  if constexpr (hn::MaxLanes(D()) <= 8) {
    return hn::ResizeBitCast(d, eight(0));
  } else {
    return hn::BitCast(d, hn::Combine(hn::Repartition<uint64_t, D>(), eight(8), eight(0)));
  }
}

/// Of a vector of keys' groups at `offset`. Every group has 16 bytes to read.
HWY_INLINE KeyHeaders load_headers(const Byte* const* keys, int64_t offset) {
  const hn::Full128<uint16_t> d;
  const hn::Full128<uint32_t> words;
  const hn::Full128<uint64_t> longs;
  const auto two_keys = [&](int k) TKERN_VECTOR_LAMBDA {
    const auto header = [&](int key) TKERN_VECTOR_LAMBDA {
      return hn::BitCast(d, hn::LoadU(hn::Full128<uint8_t>(), keys[key] + offset));
    };
    return hn::BitCast(words, hn::InterleaveLower(d, header(k), header(k + 1)));
  };
  const auto four_keys = [&](int k) TKERN_VECTOR_LAMBDA {
    return hn::BitCast(longs, hn::InterleaveLower(words, two_keys(k), two_keys(k + 2)));
  };
  const auto widened = [&](const auto& interleave) TKERN_VECTOR_LAMBDA {
    const auto eight = [&](int k) TKERN_VECTOR_LAMBDA {
      return interleave(four_keys(k), four_keys(min_of(k + 4, kKeyLanes - 4)));
    };
    return hn::PromoteTo(KeyFloats(), join_eights(hn::Rebind<hwy::float16_t, KeyFloats>(), eight));
  };
  return {widened([&](auto a, auto b) TKERN_VECTOR_LAMBDA { return hn::InterleaveLower(longs, a, b); }),
          widened([&](auto a, auto b) TKERN_VECTOR_LAMBDA { return hn::InterleaveUpper(longs, a, b); })};
}

/// Adds each row's products with the codes of a vector of keys' group at `offset`. Signed codes are raised by
/// 128 where they must be unsigned.
template <Format F, size_t Rows>
HWY_INLINE void add_group_products(const Byte* const* keys, int64_t offset, const FastQueryGroup* queries,
                                   int64_t groups, QuadSums<KeyInts> (&sums)[Rows]) {
  const KeyInts d;
  KeyQuads quads[4];
  HWY_UNROLL(8)
  for (int i = 0; i < 8; ++i) {
    if (i == 0 || (i == 4 && Codec<F>::kSigned))
      transpose_quads(d, keys, offset + Codec<F>::kHeaderBytes + int64_t{4} * i, quads);
    KeyQuads codes = quads[i % 4];
    if constexpr (!Codec<F>::kSigned) {
      codes = hn::And(i < 4 ? codes : hn::ShiftRight<4>(codes), hn::Set(d, 0x0F0F0F0F));
    } else if constexpr (kFirstIsUnsigned) {
      codes = hn::Xor(codes, hn::Set(d, static_cast<int32_t>(0x80808080U)));
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < int64_t{Rows}; ++r) {
      sums[r].template add<Codec<F>::kSigned ? kQuadRun : 8>(i, codes,
                                                             load_repeated(d, queries[r * groups].quads[i]));
    }
  }
}

template <Format F, size_t Rows>
HWY_NOINLINE void score_fast_rows(const TileRows& tile, const FastQueryGroup* queries, float* scores,
                                  Prefetcher& prefetcher) {
  static_assert(Codec<F>::kSigned || is_affine(F) || Codec<F>::kZeroCode == 8);
  const KeyFloats d;
  constexpr int64_t kBurstGroups = kKeyLanes == 16 ? 1 : 2;
  const int64_t groups = ceil_div(tile.dim, kGroupSize), count = tile.count;
  PrefetchPass ahead(prefetcher, ceil_div(count, kKeyLanes) * ceil_div(groups, kBurstGroups));
  for (int64_t j = 0; j < count; j += kKeyLanes) {
    const Byte* keys[kKeyLanes];
    HWY_UNROLL(16)
    for (int k = 0; k < kKeyLanes; ++k) keys[k] = tile.rows[j + k];
    KeyVec totals[Rows];
    HWY_UNROLL(4)
    for (KeyVec& total : totals) total = hn::Zero(d);
    int64_t offset = 0;
    for (const FastQueryGroup* group = queries; group != queries + groups;
         ++group, offset += group_bytes(F)) {
      if (offset % (kBurstGroups * group_bytes(F)) == 0) ahead.burst();
      const KeyHeaders headers = load_headers(keys, offset);
      QuadSums<KeyInts> sums[Rows];
      HWY_UNROLL(4)
      for (auto& sum : sums) sum = {hn::Zero(KeyInts()), hn::Zero(KeyInts())};
      add_group_products<F>(keys, offset, group, groups, sums);
      HWY_UNROLL(4)
      for (int64_t r = 0; r < int64_t{Rows}; ++r) {
        const FastQueryGroup& query = group[r * groups];
        const KeyVec sum = hn::ConvertTo(d, sums[r].total), unit = load_repeated(d, query.unit);
        if constexpr (is_affine(F)) {
          totals[r] = hn::MulAdd(hn::Mul(sum, unit), headers.scales,
                                 hn::MulAdd(headers.biases, load_repeated(d, query.sum), totals[r]));
        } else {
          const KeyVec lowered =
              load_repeated(d, Codec<F>::kSigned ? query.byte_offset : query.nibble_offset);
          totals[r] = hn::MulAdd(hn::MulAdd(sum, unit, lowered), headers.scales, totals[r]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < int64_t{Rows}; ++r) hn::StoreU(totals[r], d, scores + r * kTileKeys + j);
  }
}

template <FormatSet Set>
void score_fast_tile([[maybe_unused]] const TileRows& tile, [[maybe_unused]] int rows,
                     [[maybe_unused]] const FastQueryGroup* queries, [[maybe_unused]] float* scores,
                     [[maybe_unused]] Prefetcher& prefetcher) {
  if constexpr (Set != 0) {
    with_format<Set>(tile.format, [&](auto format) {
      constexpr Format kFormat = decltype(format)::value;
      constexpr decltype(&score_fast_rows<kFormat, 1>) kByRows[kNarrowRows] = {
          score_fast_rows<kFormat, 1>, score_fast_rows<kFormat, 2>, score_fast_rows<kFormat, 3>,
          score_fast_rows<kFormat, 4>};
      kByRows[rows - 1](tile, queries, scores, prefetcher);
    });
  }
}
