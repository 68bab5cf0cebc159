// Plan and run, and the typed forms of the attention functions, which the shared cases cannot reach.
#include <functional>
#include <thread>

#include "cpu/host.h"
#include "support/backend_attention.h"
#include "support/test.h"
#include "tkern/attention.h"

namespace tkern::test {
namespace {

constexpr int kThreads = 4;

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<size_t>(count));
  for (int thread = 0; thread < count; ++thread) threads.emplace_back(body, thread);
  for (std::thread& thread : threads) thread.join();
}

void run_at_once(const AttentionPlan& plan, int threads) {
  on_threads(threads, [&](int thread) { run_attention(plan, thread, threads); });
  on_threads(threads, [&](int thread) { finish_attention(plan, thread, threads); });
}

void run_backwards(const AttentionPlan& plan, int threads) {
  for (int thread = threads - 1; thread >= 0; --thread) run_attention(plan, thread, threads);
  for (int thread = threads - 1; thread >= 0; --thread) finish_attention(plan, thread, threads);
}

/// One sequence that is long enough to be split, as a block and as every other kind of KV.
struct Planned : ::testing::Test {
  static constexpr int64_t kKeys = 6000;
  Random random{1};
  Array q{Format::f32, random.normal({3, 4, 16})};
  Array k{Format::f16, random.normal({2, kKeys, 16})};
  Array v{Format::bf16, random.normal({2, kKeys, 16})};
  Array out{Format::f32, q.shape()};
  HostScratch scratch{tkern::attention_scratch_bytes({1, 3, kKeys, 4, 16, 16, 1}, kThreads)};
  AttentionOptions causal{true};
  AttentionPlan plan;

  static Array batched(const Array& tokens) { return tokens.transposed(0, 1).with_axis(0); }

  Status plan_dense(int threads = kThreads) {
    return plan_attention(batched(q), AnyView(k.with_axis(0)), AnyView(v.with_axis(0)), batched(out), scratch,
                          causal, threads, plan);
  }

  /// Also clears `out` for the next run.
  AssertionResult has_the_bits_of_one_step() {
    const Array want(Format::f32, q.shape());
    EXPECT_OK(backend::attention(batched(q), k.with_axis(0), v.with_axis(0), batched(want), causal));
    AssertionResult verdict = same_bits(out, want);
    out.fill(kNan);
    return verdict;
  }
};

TEST_F(Planned, RunsOnAnyNumberOfThreadsInAnyOrder) {
  ASSERT_OK(plan_dense());
  EXPECT_TRUE(plan.needs_finish());
  for (const int threads : {1, 2, kThreads, 9}) {
    run_at_once(plan, threads);
    EXPECT_TRUE(has_the_bits_of_one_step()) << threads << " threads at once";
    run_backwards(plan, threads);
    EXPECT_TRUE(has_the_bits_of_one_step()) << threads << " threads in turn";
  }
}

TEST_F(Planned, RunsAgainOnNewValuesAndAsACopy) {
  ASSERT_OK(plan_dense());
  run_at_once(plan, kThreads);
  q.assign(random.normal(q.shape()));
  k.assign(random.normal(k.shape()));
  const AttentionPlan copy = plan;
  plan = {};
  run_at_once(copy, kThreads);
  EXPECT_TRUE(has_the_bits_of_one_step());
}

TEST_F(Planned, ForOneThreadNeedsNoFinish) {
  ASSERT_OK(plan_dense(1));
  EXPECT_FALSE(plan.needs_finish());
  run_attention(plan, 0, 1);
  EXPECT_TRUE(has_the_bits_of_one_step());
}

TEST_F(Planned, ServesRaggedPagedAndTypedBlockKv) {
  const Array query_starts = indices({0, 3});
  const Array key_starts = indices({0, kKeys});
  ASSERT_OK(plan_ragged_attention(q, AnyView(k.transposed(0, 1)), AnyView(v.transposed(0, 1)),
                                  {query_starts, key_starts}, out, scratch, causal, kThreads, plan));
  run_at_once(plan, kThreads);
  EXPECT_TRUE(has_the_bits_of_one_step());

  const auto* keys = static_cast<const f16*>(k.data);
  const auto* values = static_cast<const bf16*>(v.data);
  const int32_t page = 0;
  ASSERT_OK(plan_paged_attention(q, view(keys, 1, 2, kKeys, 16), view(values, 1, 2, kKeys, 16),
                                 {view(&page, 1, 1), view(&kKeys, 1), query_starts}, out, scratch, {},
                                 kThreads, plan));
  run_at_once(plan, kThreads);
  EXPECT_TRUE(has_the_bits_of_one_step());

  KvBlock<f16, bf16> block{keys, values, 0, kKeys, kKeys};
  const BlockList<f16, bf16> lists[] = {
      {&block, 1, kKeys - 3}, {&block, 1, kKeys - 2}, {&block, 1, kKeys - 1}};
  ASSERT_OK(plan_block_attention(q, lists, 3, 2, out, scratch, {}, kThreads, plan));
  run_at_once(plan, kThreads);
  EXPECT_TRUE(has_the_bits_of_one_step());
  block.k_format = Format::q8_0;
  EXPECT_REJECTED("k of block 0: must be f16", block_attention(q, lists, 3, 2, out, scratch));
}

TEST_F(Planned, ThatFailedDoesNothing) {
  ASSERT_OK(plan_dense());
  EXPECT_REJECTED("threads: must be positive", plan_dense(0));
  const Snapshot before;
  run_backwards(plan, kThreads);
  run_backwards(AttentionPlan{}, kThreads);
  EXPECT_TRUE(before.unchanged());
}

TEST_F(Planned, ScratchMustBeRealAndApartFromTheArguments) {
  const auto attend = [&](Scratch memory) {
    return attention(batched(q), AnyView(k.with_axis(0)), AnyView(v.with_axis(0)), batched(out), memory);
  };
  EXPECT_REJECTED("scratch: data is null", attend({nullptr, 1 << 20}));
  EXPECT_REJECTED("scratch: overlaps k", attend({k.data, 100'000}));
  EXPECT_REJECTED("scratch: overlaps out", attend({out.data, 4}));
  EXPECT_TRUE(Snapshot().rejected(attend({}), "scratch: has 0 bytes", StatusCode::scratch_too_small));
}

TEST(AttentionChecks, AnEmptyCallDoesNotWalkItsBatch) {
  const auto nothing = view(static_cast<float*>(nullptr), int64_t{1} << 50, 1, 0, 8);
  EXPECT_OK(attention(nothing, nothing, nothing, nothing, {}));
}

TEST(AttentionScratch, LimitsThatOverflowGiveTheLargestSize) {
  EXPECT_EQ(attention_scratch_bytes({INT64_MAX, 1, 1, 1, 64}), SIZE_MAX);
  EXPECT_EQ(attention_scratch_bytes({1, 1, 1, 1, INT64_MAX}), SIZE_MAX);
  EXPECT_EQ(attention_scratch_bytes({1, 1, 1, 1, 64, 64, INT64_MAX}), SIZE_MAX);
  EXPECT_LT(attention_scratch_bytes({1, 1, INT64_MAX, 1, 64}, 64), size_t{1} << 30);
}

}  // namespace
}  // namespace tkern::test
