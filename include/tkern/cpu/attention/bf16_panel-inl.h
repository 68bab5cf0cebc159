// The wide kernel's products for bf16 queries on bf16 K and V, where the CPU multiplies pairs of them. Only
// the weights are rounded. A pair of K or q has two channels that lie a vector apart, and a pair of V or of
// weights has two keys in a row. Pairs are kept in arrays of floats.

#if HWY_NATIVE_DOT_BF16

inline constexpr int kPairHeight = 8;

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_bf16_queries(const float* panel, int64_t padded, float scale,
                                                     float* packed) {
  const Vec inverse = splat(1.0F / mantissa_of(scale));
  for (int64_t at = 0; at < padded / 2 * kPanelRows; at += kLanes) {
    constexpr int64_t kApart = int64_t{kLanes} * kPanelRows;
    const float* from = panel + at + at / kApart * kApart;
    store(bf16_pairs(hn::Mul(load(from), inverse), hn::Mul(load(from + kApart), inverse)), packed + at);
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_bf16_keys(float* tile, int64_t keys, int64_t dim) {
  for (int64_t j = 0; j < round_up(keys, kPairHeight); ++j, tile += tile_stride(dim)) {
    clear_padding(tile, j < keys ? dim : 0, padded_dim(dim));
    for (int64_t i = 0; i < padded_dim(dim); i += int64_t{2} * kLanes)
      store(upper_halves(load(tile + i), load(tile + i + kLanes)), tile + i / 2);
  }
}

/// Row i gets the pairs of the keys from 2i on.
HWY_MAYBE_UNUSED HWY_NOINLINE void pack_bf16_values(float* tile, int64_t keys, int64_t dim) {
  const int64_t stride = tile_stride(dim);
  for (int64_t j = 0; j < keys; j += 2) {
    float* const to = tile + j / 2 * stride;
    for (int64_t i = 0; i < dim; i += kLanes)
      store(upper_halves(load(tile + j * stride + i), load(tile + (j + 1) * stride + i)), to + i);
    clear_padding(to, dim, padded_dim(dim));
  }
}

/// Calls `take(offset, v, sum)` with each vector of the sums over i < depth of the products of
/// pairs[h * height_stride + i * depth_stride] with row i of the panel.
template <class Take>
HWY_INLINE void for_pair_sums(const float* pairs, int64_t height_stride, int64_t depth_stride,
                              const float* panel, int64_t depth, const Take& take) {
  Vec sums[kPairHeight][kPanelVectors];
  for_panel_vectors<kPairHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA { sums[h][v] = zeros(); });
  const float* const end = panel + depth * kPanelRows;
  do {
    const Vec rows[] = {load(panel), load(panel + kLanes)};
    for_panel_vectors<kPairHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
      sums[h][v] = add_bf16_products(splat(pairs[h * height_stride]), rows[v], sums[h][v]);
    });
    pairs += depth_stride;
  } while ((panel += kPanelRows) != end);
  for_panel_vectors<kPairHeight>(
      [&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA { take(h * kPanelRows + v * kLanes, v, sums[h][v]); });
}

HWY_MAYBE_UNUSED HWY_NOINLINE void score_bf16_panel(const float* tile, int64_t keys, int64_t dim,
                                                    const float* packed, float scale, float* scores,
                                                    Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim), depth = round_up(dim, int64_t{2} * kLanes) / 2;
  const Vec factor = splat(mantissa_of(scale));
  PrefetchPass ahead(prefetcher, ceil_div(keys, kPairHeight));
  for (int64_t j = 0; j < keys; j += kPairHeight) {
    ahead.burst();
    float* const out = scores + j * kPanelRows;
    for (int64_t i = 0; i < depth; i += kScoreChannels / 2) {
      for_pair_sums(
          tile + j * stride + i, stride, 1, packed + i * kPanelRows, min_of(depth - i, kScoreChannels / 2),
          [&](int64_t at, int64_t /*v*/, Vec sum) TKERN_VECTOR_LAMBDA {
            store(i == 0 ? hn::Mul(sum, factor) : hn::MulAdd(sum, factor, load(out + at)), out + at);
          });
    }
  }
}

/// After an odd number of keys comes a weight of 0.
HWY_MAYBE_UNUSED HWY_NOINLINE void mix_bf16_panel(const float* tile, int64_t keys, int64_t dim,
                                                  const float* weights, const float* rescales, float* outputs,
                                                  Prefetcher& prefetcher) {
  const int64_t depth = ceil_div(keys, 2);
  HWY_ALIGN float rounded[kTileKeys / 2 * kPanelRows];
  for (int64_t i = 0; i < depth; ++i) {
    const float* from = weights + 2 * i * kPanelRows;
    HWY_UNROLL(2)
    for (int v = 0; v < kPanelRows; v += kLanes)
      store(weight_pairs(load(from + v), load(from + kPanelRows + v)), rounded + i * kPanelRows + v);
  }
  PrefetchPass ahead(prefetcher, ceil_div(dim, kPairHeight));
  for (int64_t i = 0; i < dim; i += kPairHeight) {
    ahead.burst();
    float* const out = outputs + i * kPanelRows;
    for_pair_sums(tile + i, 1, tile_stride(dim), rounded, depth,
                  [&](int64_t at, int64_t v, Vec sum) TKERN_VECTOR_LAMBDA {
                    store(hn::MulAdd(load(out + at), load(rescales + v * kLanes), sum), out + at);
                  });
  }
}

#if TKERN_AMX
#include "tkern/cpu/attention/amx_packing-inl.h"
#endif

#endif

/// Changes the wide kernel's products in `dots` to those on bf16, if this target has them. AMX beats bytes
/// too, and takes K and V in every format.
template <FormatSet Keys, FormatSet Values>
void use_bf16_products(Target, Formats<Keys, Values>, [[maybe_unused]] bool fast,
                       [[maybe_unused]] DotProducts& dots) {
#if HWY_NATIVE_DOT_BF16
#if TKERN_AMX
  if (uses_amx()) {
    dots.wide_formats = kKvFormats;
    dots.panel = {pack_amx_queries,
                  {pack_amx_keys, copy_amx_keys},
                  {pack_amx_values, copy_amx_values},
                  nullptr,
                  nullptr,
                  true};
    return;
  }
#endif
  if (fast || !contains(Keys | Values, Format::bf16)) return;
  dots.wide_formats = set_of(Format::bf16);
  dots.panel = {pack_bf16_queries,
                {pack_bf16_keys, nullptr},
                {pack_bf16_values, nullptr},
                score_bf16_panel,
                mix_bf16_panel,
                false};
#endif
}
