// What only a GPU can get wrong: grid limits, its row kernels' shapes, and what it has to refuse.
#include <cmath>
#include <numeric>
#include <vector>

#include "cuda/blas.h"
#include "cuda/mirror.h"
#include "support/backend_rows.h"
#include "support/scenario.h"
#include "support/test.h"
#include "tkern/cuda/linear.cuh"
#include "tkern/cuda/tkern.cuh"

namespace tkern::test {
namespace {

TEST(Cuda, ServesMoreOneKeySequencesThanAGridAxisHolds) {
  constexpr int64_t kSequences = 65536;
  Random random(1);
  for (const Format format : {Format::f32, Format::bf16}) {
    const Array q(format, random.normal({kSequences, 1, 1, 8})),
        v(format, random.normal({kSequences, 1, 1, 8}));
    const Array dense(format, q.shape()), paged(format, q.shape());
    ASSERT_OK(backend::attention(q, q, v, dense));
    EXPECT_TRUE(same_bits(dense, v));
    std::vector<int64_t> ids(kSequences);
    std::iota(ids.begin(), ids.end(), 0);
    const Array pages = indices(ids).reshaped({kSequences, 1}),
                lengths = filled(Format::i32, {kSequences}, 1);
    ASSERT_OK(backend::paged_attention(q.at(1, 0), q, v, {pages, lengths}, paged.at(1, 0)));
    EXPECT_TRUE(same_bits(paged, v));
  }
}

TEST(Cuda, NormAndSoftmaxServeRowsThatFillOrExceedTheRegisters) {
  for (const int64_t width : {16384, 16392, 50001}) {
    Random random(2);
    const Array x(Format::bf16, random.normal({3, width})), weight = filled(Format::f32, {width}, 1);
    const Array normed(Format::bf16, x.shape()), weights = x.copy();
    ASSERT_OK(backend::rms_norm(x, weight, normed, {0}));
    ASSERT_OK(backend::softmax(weights, weights));
    Values want_normed = x.values(), want_weights = x.values();
    for (int64_t first = 0; first < 3 * width; first += width) {
      double squares = 0, sum = 0;
      for (int64_t i = first; i < first + width; ++i) {
        squares += want_normed[i] * want_normed[i];
        sum += want_weights[i] = std::exp(want_weights[i]);
      }
      for (int64_t i = first; i < first + width; ++i) {
        want_normed[i] /= std::sqrt(squares / static_cast<double>(width));
        want_weights[i] /= sum;
      }
    }
    EXPECT_TRUE(within_ulps(normed, want_normed, 1)) << width;
    EXPECT_TRUE(within_ulps(weights, want_weights, 1)) << width;
  }
}

TEST(Cuda, OfManyTokensWithOneSlotTheLastStays) {
  constexpr int64_t kTokens = 9000, kHeads = 5, kDim = 136, kPages = 600;
  Random random(6);
  std::vector<int64_t> slots = random.permutation(kPages * 16), last(kPages * 16, -1);
  slots.resize(kTokens);
  for (size_t token = 0; token < slots.size(); ++token) {
    if (token % 7 == 6)
      slots[token] = random.pick<int64_t>({-1, slots[token - 1], slots[token / 2], slots[5]});
    if (slots[token] >= 0) last[static_cast<size_t>(slots[token])] = static_cast<int64_t>(token);
  }
  for (const Format format : {Format::bf16, Format::f32}) {
    const Array k(format, random.normal({kTokens, kHeads, kDim}));
    const Array pool = filled(format, {kPages, kHeads, 16, kDim}, 0);
    ASSERT_OK(backend::write_kv(k, {}, pool, AnyView{}, indices(slots)));
    for (int64_t slot = 0; slot < kPages * 16; ++slot) {
      const int64_t token = last[static_cast<size_t>(slot)];
      ASSERT_TRUE(same_bits(pool.at(0, slot / 16).at(1, slot % 16),
                            token < 0 ? filled(format, {kHeads, kDim}, 0) : k.at(0, token)))
          << "slot " << slot;
    }
  }
}

TEST(Cuda, ThePassBeforeAttentionHasTheSameBitsInRegistersAndInSharedMemory) {
  Random random(7);
  for (const Format stored : kKvFormats) {
    const Format format = random.pick({Format::f16, Format::bf16});
    const int64_t tokens = stored == Format::bf16 || stored == Format::q4_1 ? 800 : 5;
    const int64_t dim = random.pick<int64_t>({48, 80, 128, 256}), pairs = random.pick<int64_t>({8, dim / 2});
    const Array qkv(format, random.normal({tokens, 11, dim})), weights(Format::f32, random.normal({2, dim}));
    const Array cos(Format::f32, random.normal({tokens, pairs})),
        sin(Format::f32, random.normal(cos.shape()));
    const Array misaligned = Array(format, Shape{tokens, 11, dim + 1}).slice(2, 1, dim);
    misaligned.assign(qkv.values());
    const Array slots = indices(random.permutation(tokens)), scales = array(Format::f32, {3}, {0.5, 0.01, 3});
    for (const RopePairing pairing : {RopePairing::halves, RopePairing::neighbors}) {
      PrepareOptions options{weights.at(0, 0), weights.at(0, 1)};
      options.rope.pairing = pairing, options.fp8_scales = {scales, scales};
      const auto prepare = [&](const Array& rows) {
        const Array q(format, Shape{tokens, 5, dim}), pools(stored, Shape{2 * tokens / 5, 3, 5, dim});
        EXPECT_OK(backend::prepare_attention(rows.slice(1, 0, 5), rows.slice(1, 5, 3), rows.slice(1, 8, 3),
                                             cos, sin, {}, q, pools.slice(0, 0, tokens / 5),
                                             pools.slice(0, tokens / 5, tokens / 5), slots, options));
        return std::vector<Array>{q, pools};
      };
      const std::vector<Array> fast = prepare(qkv), general = prepare(misaligned);
      EXPECT_TRUE(same_bits(fast[0], general[0])) << format_name(stored);
      EXPECT_TRUE(same_bits(fast[1], general[1])) << format_name(stored);
    }
  }
}

TEST(Cuda, ZeroRowsSucceed) {
  const Array none(Format::f16, Shape{0, 2, 1, 8}), weight = filled(Format::f16, {8}, 1);
  EXPECT_OK(backend::rms_norm(none, weight, none));
  EXPECT_OK(backend::softmax(none, none));
  EXPECT_OK(backend::swiglu(none, none, none));
  EXPECT_OK(backend::hadamard(none, none));
  EXPECT_OK(backend::attention(none, none, none, none));
}

TEST(Cuda, RefusesWhatItCannotDo) {
  const Array x = filled(Format::f32, {1, 1, 1, 8}, 1), out(Format::f32, x.shape()),
              log_sum_exp = filled(Format::f32, {1, 1, 1}, 0);
  Trace trace;
  AttentionOptions options;
  options.trace = &trace;
  EXPECT_TRUE(
      Snapshot().rejected(backend::attention(x, x, x, out, options), "trace", StatusCode::unsupported));
  const std::vector<AttentionPart> parts(129, {x, log_sum_exp});
  EXPECT_TRUE(Snapshot().rejected(backend::merge_attention(parts.data(), 129, out), "128 parts",
                                  StatusCode::unsupported));
  EXPECT_REJECTED("blas: is null",
                  cuda::linear(x.at(0, 0), x.at(0, 0).at(0, 0), out.at(0, 0).slice(2, 0, 1), {}, nullptr));
  ASSERT_OK(backend::merge_attention(parts.data(), 128, out));
  EXPECT_TRUE(same_bits(out, x));
}

TEST(Cuda, LinearTakesStridedLeadingAxesAndABias) {
  Random random(4);
  const Array weight(Format::f16, random.normal({5, 24})), bias(Format::f32, random.normal({5}));
  const Array all(Format::f16, random.normal({2, 3, 4, 24}));
  for (const Array& x : {all, all.slice(2, 1, 2), all.slice(2, 0, 1), all.transposed(0, 2)}) {
    const Array y(Format::f32, Shape{x.extents[0], x.extents[1], x.extents[2], 5});
    Mirror m;
    ASSERT_OK(m.finish(cuda::linear(m(x), m(weight), m(y), {m(bias)}, test_blas())));
    const Values xs = x.values(), weights = weight.values();
    Values want = y.values();
    for (int64_t i = 0; i < x.rows() * 5; ++i) {
      want[i] = bias.values()[i % 5];
      for (int64_t j = 0; j < 24; ++j) want[i] += xs[i / 5 * 24 + j] * weights[i % 5 * 24 + j];
    }
    EXPECT_TRUE(near(y, want, 1e-5));
  }
  const Array other = filled(Format::bf16, {24}, 1);
  EXPECT_TRUE(Snapshot().rejected(cuda::linear(other, weight, bias, {}, test_blas()), "weight",
                                  StatusCode::unsupported));
}

}  // namespace
}  // namespace tkern::test
