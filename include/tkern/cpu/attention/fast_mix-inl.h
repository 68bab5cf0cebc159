// The narrow kernel's second product for Precision::fast: bytes of weights against the codes of V, with four
// keys of one channel in each lane.

/// One group of a tile of V as [quad][channel]. A vector's first 128 bits have four channels in a row, and
/// any second those 16 further.
struct ValueQuads {
  HWY_ALIGN int32_t codes[kTileKeys / 4][kGroupSize];
};

/// Interleaves the codes at `offset` of the four keys of one quad.
template <Format F>
HWY_INLINE void store_value_quads(const Byte* const* rows, int64_t offset, int32_t* to) {
  const hn::Repartition<uint8_t, GroupInts> d;
  const hn::Repartition<int16_t, GroupInts> shorts;
  const hn::RebindToUnsigned<GroupInts> words;
  HWY_ALIGN static constexpr uint32_t kShifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
  HWY_UNROLL(2)
  for (int64_t half = 0; half < 8 / kGroupLanes; ++half) {
    hn::Vec<decltype(d)> keys[4];
    HWY_UNROLL(4)
    for (int64_t k = 0; k < 4; ++k) {
      const Byte* codes = rows[k * kGroupLanes] + offset;
      if constexpr (Codec<F>::kSigned) {
        keys[k] = in_register(hn::LoadU(d, codes + 16 * half));
      } else {
        const auto both = hn::BitCast(words, hn::LoadDup128(d, codes));
        keys[k] = hn::And(hn::BitCast(d, hn::Shr(both, hn::Load(words, kShifts + 4 * half))), hn::Set(d, 15));
      }
    }
    const auto store_eight = [&](hn::Vec<decltype(d)> front, hn::Vec<decltype(d)> back) TKERN_VECTOR_LAMBDA {
      const auto a = hn::BitCast(shorts, front), b = hn::BitCast(shorts, back);
      hn::Store(hn::BitCast(GroupInts(), hn::InterleaveLower(shorts, a, b)), GroupInts(), to);
      hn::Store(hn::BitCast(GroupInts(), hn::InterleaveUpper(shorts, a, b)), GroupInts(), to + kGroupLanes);
      to += int64_t{2} * kGroupLanes;
    };
    store_eight(hn::InterleaveLower(d, keys[0], keys[1]), hn::InterleaveLower(d, keys[2], keys[3]));
    store_eight(hn::InterleaveUpper(d, keys[0], keys[1]), hn::InterleaveUpper(d, keys[2], keys[3]));
  }
}

inline constexpr int kValueVectors = kGroupSize / kGroupLanes;

template <Format F>
HWY_INLINE void add_value_products(const ValueQuads& values, int64_t quads, const int32_t* weights,
                                   QuadSums<GroupInts> (&sums)[kValueVectors]) {
  constexpr int kRun = Codec<F>::kSigned ? kQuadRun : kGroupLanes;
  const GroupInts ints;
  const int32_t* codes = values.codes[0];
  const int32_t* const end = weights + quads;
  do {
    HWY_UNROLL(8)
    for (int i = 0; i < kRun; ++i, ++weights) {
      const auto four = splat_quad(ints, weights);
      HWY_UNROLL(8)
      for (int v = 0; v < kValueVectors; ++v, codes += kGroupLanes) {
        const auto some = hn::Load(ints, codes);
        sums[v].template add<kRun>(i, Codec<F>::kSigned ? four : some, Codec<F>::kSigned ? some : four);
      }
    }
  } while (weights != end);
}

/// out = out * rescale + weights . values, for one group of one row.
template <Format F, class D>
HWY_INLINE void mix_group(D d, const ValueQuads& values, int64_t quads, const FastWeights& weights,
                          bool by_sign, float rescale, float* out) {
  const hn::RebindToSigned<D> ints;
  QuadSums<hn::RebindToSigned<D>> sums[kValueVectors];
  HWY_UNROLL(8)
  for (auto& sum : sums) sum = {hn::Zero(ints), hn::Zero(ints)};
  if (by_sign) {
    add_value_products<F>(values, quads, weights.negated, sums);
    HWY_UNROLL(8)
    for (auto& sum : sums) sum.total = hn::Neg(sum.total);
  }
  add_value_products<F>(values, quads, weights.quads, sums);
  const float unit = weights.unit, bias = Codec<F>::kSigned ? 0.0F : weights.bias_sum;
  const auto add = [&](auto sum, float* to) TKERN_VECTOR_LAMBDA {
    const auto kept = hn::MulAdd(hn::LoadU(d, to), hn::Set(d, rescale), hn::Set(d, bias));
    hn::StoreU(hn::MulAdd(hn::ConvertTo(d, sum), hn::Set(d, unit), kept), d, to);
  };
  HWY_UNROLL(4)
  for (int64_t v = 0; v < kValueVectors; v += 2) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      add(sums[v].total, out + 4 * v);
      add(sums[v + 1].total, out + 4 * v + 4);
    } else {
      add(hn::ConcatLowerLower(ints, sums[v + 1].total, sums[v].total), out + 4 * v);
      add(hn::ConcatUpperUpper(ints, sums[v + 1].total, sums[v].total), out + 4 * v + 16);
    }
  }
}

template <int N>
using Count = std::integral_constant<int, N>;

/// Each 128-bit block has 16 channels of one key. Gives each lane one channel of all four.
template <class D>
HWY_INLINE hn::Vec<D> interleave_key_blocks(D d, hn::Vec<D> blocks) {
  HWY_ALIGN static constexpr int32_t kWords[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const auto bytes = hn::Dup128VecFromValues(d, 0x0C080400, 0x0D090501, 0x0E0A0602, 0x0F0B0703);
  return hn::TableLookupBytes(hn::TableLookupLanes(blocks, hn::SetTableIndices(d, kWords)), bytes);
}

/// mix_group for all rows at once, where two vectors hold a quad's whole group and so need not be stored.
template <Format F, int Rows, class D>
HWY_INLINE void mix_group_in_registers(D d, const Byte* const* key_rows, int64_t offset, int64_t keys,
                                       const FastWeights* rows, bool by_sign, const float* rescales,
                                       float* out, int64_t out_stride, PrefetchPass& ahead) {
  const hn::RebindToSigned<D> ints;
  QuadSums<hn::RebindToSigned<D>> sums[size_t{Rows}][2];
  const auto for_sums = [&](const auto& body) TKERN_VECTOR_LAMBDA {
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) body(r, 0, sums[r][0]), body(r, 1, sums[r][1]);
  };
  for_sums([&](int64_t, int64_t, auto& sum) TKERN_VECTOR_LAMBDA { sum = {hn::Zero(ints), hn::Zero(ints)}; });
  for (bool negated = by_sign;; negated = false) {
    for (int64_t j = 0, quad = 0; j < keys; j += kBlockKeys) {
      ahead.burst();
      HWY_UNROLL(2)
      for (int64_t l = 0; l < kGroupLanes; ++l, ++quad) {
        const auto sixteen = [&](int64_t first) TKERN_VECTOR_LAMBDA {
          return interleave_key_blocks(ints,
                                       load_key_blocks(ints, key_rows + j + l, kGroupLanes, offset + first));
        };
        const auto first = sixteen(0), nibble = hn::Set(ints, 0x0F0F0F0F);
        const hn::Vec<decltype(ints)> codes[] = {
            Codec<F>::kSigned ? first : hn::And(first, nibble),
            Codec<F>::kSigned ? sixteen(16) : hn::And(hn::ShiftRight<4>(first), nibble)};
        for_sums([&](int64_t r, int64_t v, auto& sum) TKERN_VECTOR_LAMBDA {
          const auto four = splat_quad(ints, (negated ? rows[r].negated : rows[r].quads) + quad);
          Codec<F>::kSigned ? sum.add_alone(four, codes[v]) : sum.add_alone(codes[v], four);
        });
      }
    }
    if (!negated) break;
    for_sums([&](int64_t, int64_t, auto& sum) TKERN_VECTOR_LAMBDA { sum.total = hn::Neg(sum.total); });
  }
  for_sums([&](int64_t r, int64_t v, auto& sum) TKERN_VECTOR_LAMBDA {
    float* const to = out + r * out_stride + v * kLanes;
    const auto bias = hn::Set(d, Codec<F>::kSigned ? 0.0F : rows[r].bias_sum);
    const auto kept = hn::MulAdd(hn::LoadU(d, to), hn::Set(d, rescales[r]), bias);
    hn::StoreU(hn::MulAdd(hn::ConvertTo(d, sum.total), hn::Set(d, rows[r].unit), kept), d, to);
  });
}

template <Format F>
HWY_NOINLINE void mix_fast_rows(const TileRows& tile, int64_t count, const MixTarget& target,
                                Prefetcher& prefetcher) {
  const int64_t groups = ceil_div(tile.dim, kGroupSize), keys = round_up(tile.count, kBlockKeys);
  constexpr bool kInRegisters = kKeyLanes == 16;
  const int64_t blocks = keys / kBlockKeys;
  PrefetchPass ahead(prefetcher, ceil_div(groups, kUnitGroups) * (blocks + count) +
                                     groups * (kInRegisters ? blocks : blocks + count));
  const Byte* const* const key_rows = tile.rows;
  FastHeaders headers;
  FastWeights rows[kNarrowRows];
  ValueQuads values;
  for (int64_t g = 0; g < groups; ++g) {
    if (g % kUnitGroups == 0) {
      gather_fast_headers<F>(key_rows, keys, g, min_of(groups - g, kUnitGroups), headers, ahead);
      for (int64_t r = 0; r < count; ++r) {
        ahead.burst();
        choose_unit<F>(headers.magnitudes, keys, target.weights + r * kTileKeys, rows[r]);
      }
    }
    const int64_t offset = g * group_bytes(F) + Codec<F>::kHeaderBytes;
    for (int64_t j = 0, quad = 0; !kInRegisters && j < keys; j += kBlockKeys, quad += kGroupLanes) {
      ahead.burst();
      HWY_UNROLL(4)
      for (int64_t l = 0; l < kGroupLanes; ++l)
        store_value_quads<F>(key_rows + j + l, offset, values.codes[quad + l]);
    }
    const float *scales = headers.scales[g % kUnitGroups], *biases = headers.biases[g % kUnitGroups];
    const bool by_sign = kUnsignedWeights<F> && headers.has_negative_scale;
    if constexpr (kUnsignedWeights<F>) {
      if (by_sign) round_by_sign<F>(scales, keys, rows, count);
    }
    for (int64_t r = 0; !by_sign && r < count; ++r)
      round_weights<F>(scales, biases, keys, rows[r], rows[r].quads);
    float* const out = target.out + g * kGroupSize;
    if constexpr (kInRegisters) {
      const auto mix = [&](auto some) TKERN_VECTOR_LAMBDA {
        if (count != some) return;
        mix_group_in_registers<F, decltype(some)::value>(KeyFloats(), key_rows, offset, keys, rows, by_sign,
                                                         target.rescales, out, groups * kGroupSize, ahead);
      };
      mix(Count<1>{}), mix(Count<2>{}), mix(Count<3>{}), mix(Count<kNarrowRows>{});
    } else {
      for (int64_t r = 0; r < count; ++r) {
        ahead.burst();
        mix_group<F>(GroupFloats(), values, keys / 4, rows[r], by_sign, target.rescales[r],
                     out + r * groups * kGroupSize);
      }
    }
  }
}

template <FormatSet Set>
void mix_fast_tile([[maybe_unused]] const TileRows& tile, [[maybe_unused]] int rows,
                   [[maybe_unused]] const MixTarget& target, [[maybe_unused]] Prefetcher& prefetcher) {
  if constexpr (Set != 0) {
    with_format<Set>(tile.format, [&](auto format) {
      mix_fast_rows<decltype(format)::value>(tile, rows, target, prefetcher);
    });
  }
}
