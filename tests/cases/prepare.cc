#include "support/backend_attention.h"
#include "support/rows.h"

namespace tkern::test {
namespace {

/// A random call on slices of one fused projection, whose q heads each have an output gate behind them.
struct Preparation {
  Array q, k, v, cos, sin, positions, slots, q_weight, k_weight, scales;
  PrepareOptions options;
  Shape pool_shape;

  Preparation(Random& random, int64_t tokens, int64_t dim) {
    const int64_t kv_heads = random.integer(1, 3), heads = kv_heads * random.integer(1, 3);
    const Array fused(random.pick(kFloatFormats), random.normal({tokens, 2 * (heads + kv_heads), dim}));
    q = fused.reshaped({tokens, heads, dim}, {fused.strides[0], 2 * dim, 1});
    k = fused.slice(1, 2 * heads, kv_heads);
    v = fused.slice(1, 2 * heads + kv_heads, kv_heads);
    pool_shape = {tokens / 4 + 1, kv_heads, 5, dim};
    std::vector<int64_t> places(static_cast<size_t>(tokens));
    for (int64_t& slot : places) slot = random.integer(-1, pool_shape[0] * 5 - 1);  // some twice
    slots = indices(places);
    scales = Array(Format::f32, random.uniform({kv_heads}, 0.01, 0.1));
    if (random.chance(0.6)) q_weight = Array(random.pick(kFloatFormats), random.normal({dim}));
    if (random.chance(0.6)) k_weight = Array(random.pick(kFloatFormats), random.normal({dim}));
    options = {q_weight, k_weight,           {1e-5F, random.pick({0.0F, 1.0F})},
               {},       random.chance(0.4), {scales, scales}};
    if (random.chance(0.8)) add_rope(random, tokens, static_cast<int32_t>(dim / random.pick({2, 4})));
  }

  void add_rope(Random& random, int64_t tokens, int32_t pairs) {
    cos = Array(random.pick({Format::f32, q.format}), random.uniform({9, pairs}, -1, 1));
    sin = Array(cos.format, random.uniform(cos.shape(), -1, 1));
    Values rows({2, tokens});
    for (double& row : rows.data) row = static_cast<double>(random.integer(0, 8));
    positions = Array(Format::i64, rows);
    options.rope = {
        random.pick({RopePairing::halves, RopePairing::neighbors}), {pairs - 3, 3}, random.chance(0.5)};
    if (random.chance(0.3)) return;
    positions = positions.at(0, 0);
    options.rope = {options.rope.pairing};
  }

  /// The steps as separate calls on a copy.
  [[nodiscard]] Array separately(const Array& heads, const Array& weight) const {
    Array x = heads.copy();
    const Array by_head = x.transposed(0, 1);
    if (weight.present()) {
      EXPECT_OK(backend::rms_norm(x, weight, x, options.norm));
    }
    if (cos.present()) {
      EXPECT_OK(backend::rope(by_head, cos, sin, positions, by_head, options.rope));
    }
    if (options.hadamard) {
      EXPECT_OK(backend::hadamard(x, x));
    }
    return x;
  }

  [[nodiscard]] Status fused(const Array& q_out, const detail::Pages& k_pages,
                             const detail::Pages& v_pages) const {
    return backend::prepare_attention(q, k, v, cos, sin, positions, q_out, k_pages, v_pages, slots, options);
  }
};

TEST(PrepareAttention, HasTheBitsOfTheSeparateCallsInEveryCacheFormat) {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t dim = random.pick({16, 59, 64, 80, 128, 576});
    const Preparation call(random, dim == 576 ? 3 : random.pick({1, 7, 7, 70}), dim);
    const Array k_pool(kKvFormats[seed % std::size(kKvFormats)], call.pool_shape),
        v_pool(random.pick(kKvFormats), call.pool_shape);
    const Array want_k = k_pool.copy(), want_v = v_pool.copy(),
                want_q = call.separately(call.q, call.q_weight);
    ASSERT_OK(backend::write_kv(call.separately(call.k, call.k_weight), call.v, want_k, want_v, call.slots,
                                {call.options.fp8_scales}));

    const Array q_out = random.chance(0.5) ? call.q : Array(call.q.format, call.q.shape(), random.layout());
    const Snapshot before;
    ASSERT_OK(call.fused(q_out, k_pool, v_pool));
    EXPECT_TRUE(before.unchanged({q_out, k_pool, v_pool}));
    EXPECT_TRUE(same_bits(q_out, want_q));
    EXPECT_TRUE(same_bits(k_pool, want_k));
    EXPECT_TRUE(same_bits(v_pool, want_v));
  }
}

TEST(PrepareAttention, WritesListedPagesOfMixedFormatsAndKeysWithoutValues) {
  Random random(1);
  Preparation call(random, 20, 64);
  call.v = {};
  call.options.hadamard = false;
  std::vector<Array> got, want;
  std::vector<Page> got_pages, want_pages;
  for (int64_t page = 0; page < call.pool_shape[0]; ++page) {
    got.emplace_back(kKvFormats[page], Shape{call.pool_shape[1], 5, 64});
    want.push_back(got.back().copy());
    got_pages.push_back({got.back().data, got.back().format});
    want_pages.push_back({want.back().data, want.back().format});
  }
  const auto list = [&](const std::vector<Page>& pages) {
    return PageList{pages.data(), call.pool_shape[0], call.pool_shape[1], 5, 64};
  };
  ASSERT_OK(
      backend::write_kv(call.separately(call.k, call.k_weight), {}, list(want_pages), AnyView{}, call.slots));
  ASSERT_OK(call.fused(call.q, list(got_pages), AnyView{}));
  for (size_t page = 0; page < got.size(); ++page) EXPECT_TRUE(same_bits(got[page], want[page])) << page;
}

TEST(PrepareAttention, RejectsBadArguments) {
  Random random(2);
  Preparation good(random, 4, 16);
  good.add_rope(random, 4, 8);
  const Array k_pool(good.q.format, good.pool_shape), v_pool(good.q.format, good.pool_shape);
  const Array q_out(good.q.format, good.q.shape());
  EXPECT_REJECTED("q_out: must have shape", good.fused(q_out.slice(0, 0, 3), k_pool, v_pool));
  EXPECT_REJECTED("v_pages: overlaps k_pages", good.fused(q_out, k_pool, k_pool));

  Preparation bad = good;
  bad.k = good.q.slice(1, 0, good.k.extents[1]);
  EXPECT_REJECTED("q_out: overlaps k", bad.fused(good.q, k_pool, v_pool));
  bad = good, bad.k = Array(good.q.format == Format::f32 ? Format::f16 : Format::f32, good.k.shape());
  EXPECT_REJECTED("k: must be", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.v = Array(good.q.format == Format::f32 ? Format::f16 : Format::f32, good.v.shape());
  EXPECT_REJECTED("v: must be", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.q = good.q.slice(2, 0, 8);
  EXPECT_REJECTED("q: must have shape", bad.fused(bad.q, k_pool, v_pool));
  bad = good, bad.slots = indices({0, 1, 2, 10});
  EXPECT_REJECTED("slots: holds 10", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.positions = indices({0, 1, 2, 9}), bad.options.rope = {};
  EXPECT_REJECTED("positions: holds 9", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.v = {}, bad.options.hadamard = true;
  EXPECT_REJECTED("hadamard: needs v", bad.fused(q_out, k_pool, AnyView{}));
  bad = good, bad.sin = {};
  EXPECT_REJECTED("sin", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.options.k_norm_weight = k_pool.reshaped({15});
  EXPECT_REJECTED("k_norm_weight: must have shape [16]", bad.fused(q_out, k_pool, v_pool));
  bad = good, bad.options.q_norm_weight = k_pool.reshaped({16});
  EXPECT_REJECTED("k_pages: overlaps q_norm_weight", bad.fused(q_out, k_pool, v_pool));
}

}  // namespace
}  // namespace tkern::test
