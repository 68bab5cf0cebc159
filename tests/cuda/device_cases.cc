// What only a GPU can get wrong: grid limits, graphs, its kernels' tile shapes, and what it has to refuse.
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

TEST(Cuda, ZeroRowsSucceed) {
  const Array none(Format::f16, Shape{0, 2, 1, 8}), weight = filled(Format::f16, {8}, 1);
  EXPECT_OK(backend::rms_norm(none, weight, none));
  EXPECT_OK(backend::softmax(none, none));
  EXPECT_OK(backend::swiglu(none, none, none));
  EXPECT_OK(backend::hadamard(none, none));
  EXPECT_OK(backend::attention(none, none, none, none));
}

TEST(Cuda, DecodeHasTheSameBitsOnEachWayOfLoadingATile) {
  for (const int64_t dim : {64, 96, 128, 256}) {
    for (const Format stored : kKvFormats) {
      const Format format = dim % 128 == 0 ? Format::bf16 : Format::f16;
      const Scenario scenario = make_scenario({{{1, 1100}, {3, 277}}, 6, 2, dim}, {format, stored, stored});
      const Results dense = run(scenario);
      EXPECT_TRUE(accurate(scenario, dense)) << describe(scenario);
      for (const Placement placement :
           {Placement{Route::listed, 16}, Placement{Route::paged, 5, 1}, Placement{Route::ragged}}) {
        EXPECT_TRUE(same_bits(run(scenario, placement), dense)) << describe(scenario) << describe(placement);
      }
    }
  }
}

TEST(Cuda, ABlockCanStepThroughManyTasksOfALongSequenceInALargeBatch) {
  Sizes sizes{{{1, 20000}, {7, 3000}}, 4, 2, 64};
  sizes.lengths.resize(300, {1, 2});
  const Scenario scenario = make_scenario(sizes, {Format::f16, Format::f16, Format::f16});
  const Results paged = run(scenario, {Route::csr});
  EXPECT_TRUE(accurate(scenario, paged));
  EXPECT_TRUE(same_bits(paged, run(scenario)));
}

TEST(Cuda, AReplayedGraphFollowsItsTablesAndEqualsADirectCall) {
  constexpr int64_t kTokens = 80, kPages = 200, kPageSize = 16;
  Random random(3);
  const auto tensor = [&](const Shape& shape) { return Array(Format::bf16, random.normal(shape)); };
  const Array q = tensor({kTokens, 4, 64}), weight = tensor({64});
  const Array k = tensor({3 * kPages, 2, kPageSize, 64}), v = tensor(k.shape());
  const Array normed(Format::bf16, q.shape()), replayed(Format::bf16, q.shape()),
      direct(Format::bf16, q.shape());
  const Array pages = indices(random.permutation(3 * kPages)).reshaped({3, kPages});
  const Array lengths = indices({1, 1, kTokens}), starts = indices({0, 1, 2, kTokens});

  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes({3, kTokens, kPages * kPageSize, 4, 64}));
  const PageTable table = m(PageTable{pages, lengths, starts});
  const AnyView twins[] = {m(q), m(weight), m(normed), m(k), m(v), m(replayed), m(direct)};
  const auto step = [&](const AnyView& out) {
    TKERN_TRY(cuda::rms_norm(twins[0], twins[1], twins[2], {}, test_stream()));
    return cuda::paged_attention(twins[2], twins[3], twins[4], table, out, scratch, {}, test_stream());
  };
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  require(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
  EXPECT_OK(step(twins[5]));
  require(cudaStreamEndCapture(test_stream(), &graph));
  require(cudaGraphInstantiate(&replay, graph));

  const std::vector<std::vector<double>> steps = {
      {3200, 17, 100, 0, 1, 2}, {500, 0, 3000, 0, 76, 76}, {129, 2049, 40, 0, 40, 41}};
  for (const std::vector<double>& tables : steps) {
    lengths.assign(Values({3}, {tables[0], tables[1], tables[2]}));
    starts.assign(Values({4}, {tables[3], tables[4], tables[5], kTokens}));
    m.refresh();
    require(cudaGraphLaunch(replay, test_stream()));
    ASSERT_OK(m.finish(step(twins[6])));
    EXPECT_TRUE(same_bits(replayed, direct));
    ASSERT_OK(backend::paged_attention(normed, k, v, {pages, lengths, starts}, direct));
    EXPECT_TRUE(same_bits(replayed, direct)) << "with scratch for exactly these lengths";
  }
  require(cudaGraphExecDestroy(replay));
  require(cudaGraphDestroy(graph));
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
