// What every CPU operation owes the program around it: no allocation, no shared state, and no change to the
// floating-point environment.
#include <cfenv>
#include <thread>

#include "cpu/host.h"
#include "support/test.h"
#include "tkern/tkern.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

// Sanitizers bring their own malloc. Elsewhere, glibc lets a program wrap its own, which `new` calls too.
#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TKERN_SANITIZED
#endif
#endif
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !defined(TKERN_SANITIZED)
// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void* malloc(size_t bytes) noexcept { return ++allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept { return ++allocations, __libc_calloc(count, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return ++allocations, __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)
#endif

namespace tkern::test {
namespace {

/// Says it has four threads, and runs their tasks in turn.
constexpr Executor kInTurn{[](void*, int count, Executor::Task task, void* argument) {
                             for (int i = 0; i < count; ++i) task(argument, i);
                           },
                           nullptr, 4, [](void*) { return int64_t{0}; }};

/// One call of every operation, each reading what the one before wrote. It allocates only when constructed.
class Chain {
 public:
  static constexpr int64_t kTokens = 80, kHeads = 4, kDim = 64, kKeys = 1200;

  explicit Chain(uint64_t seed) : random_(seed) {
    std::vector<int64_t> last(kTokens);
    for (size_t i = 0; i < last.size(); ++i) last[i] = kKeys - kTokens + static_cast<int64_t>(i);
    slots_ = indices(last);
    mask_.slice(0, 100, 30).fill(-kInf);
  }

  Status run(Trace* trace = nullptr) const {
    TKERN_TRY(run_rows());
    TKERN_TRY(run_attention(trace));
    return run_page_steps(trace);
  }

  [[nodiscard]] const Array& result() const { return mixed_; }

 private:
  // Plain views, since cutting an Array allocates.
  Status run_rows() const {
    const AnyView x = x_, y = y_, gain = gain_, cos = cos_, sin = sin_;
    const AnyView by_head = y.transposed(0, 1);
    TKERN_TRY(rms_norm(x, gain, y, {}, kInTurn));
    TKERN_TRY(add_rms_norm(x, y, gain, AnyView{}, y, {}, kInTurn));
    TKERN_TRY(gated_rms_norm(y, x, gain, y, {}, kInTurn));
    TKERN_TRY(add_layer_norm(x, y, gain, {}, {}, y, {}, kInTurn));
    TKERN_TRY(activate(y, y, Activation::gelu_tanh, kInTurn));
    TKERN_TRY(swiglu(y, x, y, kInTurn));
    TKERN_TRY(softmax(y, y, {}, kInTurn));
    TKERN_TRY(add(x, y, y, kInTurn));
    TKERN_TRY(hadamard(y, y, kInTurn));
    TKERN_TRY(rope_table(RopeConfig{}, {}, cos, sin, kInTurn));
    TKERN_TRY(rope(by_head, cos, sin, {}, by_head, {}, kInTurn));
    return linear(y, AnyView(weight_), AnyView(q_), {}, kInTurn);
  }

  Status run_attention(Trace* trace) const {
    const AnyView q = q_, k = k_, v = v_, out = out_, one_head = AnyView(y_).slice(1, 0, 1);
    TKERN_TRY(write_kv(one_head, one_head, k, v, slots_, {}, kInTurn));
    TKERN_TRY(prepare_attention(q, one_head, one_head, cos_, sin_, {}, q, k, v, slots_, {}, kInTurn));
    TKERN_TRY(convert(k, AnyView(k_copy_), {}, kInTurn));
    AttentionOptions options;
    options.log_sum_exp = log_sum_exp_;
    options.trace = trace;
    options.mask = mask_;
    const int64_t page = 0, query_starts[] = {0, kTokens};
    TKERN_TRY(paged_attention(q, AnyView(k_copy_), v,
                              {view(&page, 1, 1), view(&kKeys, 1), view(query_starts, 2)}, out, scratch_,
                              options, kInTurn));
    const KvBlock<void> blocks[] = {{k.data, v.data, 5000, kKeys, kKeys, k.format, v.format},
                                    {k.data, v.data, 0, kKeys, kKeys, k.format, v.format}};
    const BlockList<void> list{blocks, 2, 9000};
    TKERN_TRY(block_attention(out.slice(0, 0, 1), &list, 1, 1, out.slice(0, 0, 1), scratch_, {}, kInTurn));
    const AttentionPart parts[] = {{out, log_sum_exp_}, {q, log_sum_exp_}};
    return merge_attention(parts, 2, out, {}, kInTurn);
  }

  Status run_page_steps(Trace* trace) const {
    const ConstAnyView key_page = view(k_.data, k_.format, 1, 40, kDim);
    const ConstAnyView value_page = view(v_.data, v_.format, 1, 40, kDim);
    return decode_step(AnyView(out_), {&key_page, 1}, {&value_page, 1}, logits_, logits_, mixed_,
                       {{}, {}, {}, trace}, kInTurn);
  }

  Random random_;
  Array x_{Format::bf16, random_.normal({kTokens, kHeads, kDim})};
  Array y_{Format::bf16, x_.shape()}, q_{Format::bf16, x_.shape()};
  Array gain_{Format::f32, random_.normal({kDim})};
  Array weight_{Format::f16, random_.normal({kDim, kDim}, 0.1)};
  Array cos_{Format::f32, Shape{kTokens, kDim / 2}}, sin_{Format::f32, cos_.shape()};
  Array k_{Format::q8_0, random_.normal({1, 1, kKeys, kDim})}, k_copy_{Format::q4_1, k_.shape()};
  Array v_{Format::f16, random_.normal(k_.shape())};
  Array slots_;
  Array mask_{Format::f32, Values({kKeys}, 0)};
  Array out_{Format::f32, x_.shape()}, mixed_{Format::f32, x_.shape()};
  Array log_sum_exp_{Format::f32, Shape{kTokens, kHeads}}, logits_{Format::f32, Shape{kTokens, kHeads, 40}};
  HostScratch scratch_{
      attention_scratch_bytes({1, kTokens, 2 * kKeys, kHeads, kDim, kDim, 2}, kInTurn.threads)};
};

TEST(HostManners, NoOperationAllocates) {
  const int64_t at_start = allocations;
  const Chain chain(1);
  const int64_t before = allocations;
  if (before == at_start) GTEST_SKIP() << "allocations cannot be counted in this build";
  const Status status = chain.run();
  EXPECT_EQ(allocations - before, 0);
  EXPECT_OK(status);
}

TEST(HostManners, ConcurrentCallsDoNotInterfereAndMayShareATrace) {
  constexpr uint64_t kCallers = 4;
  constexpr uint64_t kRounds = 5;
  std::vector<Chain> chains;
  std::vector<Array> alone;
  Trace serial;
  for (uint64_t seed = 0; seed < kCallers; ++seed) {
    ASSERT_OK(chains.emplace_back(seed).run(&serial));
    alone.push_back(chains.back().result().copy());
    ASSERT_TRUE(near(alone.back(), Values(alone.back().shape(), 0), 10));
  }
  Trace shared;
  std::vector<std::thread> callers;
  callers.reserve(kCallers);
  for (size_t i = 0; i < kCallers; ++i) {
    callers.emplace_back([&, i] {
      for (uint64_t round = 0; round < kRounds; ++round) {
        EXPECT_OK(chains[i].run(&shared));
        EXPECT_TRUE(same_bits(chains[i].result(), alone[i]));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_GT(serial.payload_bytes, 0U);
  EXPECT_EQ(shared.payload_bytes, kRounds * serial.payload_bytes);
  EXPECT_EQ(shared.pages_visited, kRounds * serial.pages_visited);
}

TEST(HostManners, RoundingModeAndSubnormalsAreLeftAlone) {
  const Chain chain(1);
  ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
  const Status status = chain.run();
  const volatile float one = 1;
  const volatile float subnormal = 0x1p-140F;
  const volatile float sum = one + subnormal;
  const volatile float product = one * subnormal;
  std::fesetround(FE_TONEAREST);
  EXPECT_OK(status);
  EXPECT_GT(sum, 1);
  EXPECT_EQ(detail::bit_cast<uint32_t>(float{product}), 512U);
}

TEST(HostManners, ExceptionFlagsStayAsTheyWere) {
  const Chain chain(1);
  for (const int before : {0, FE_DIVBYZERO}) {
    std::feclearexcept(FE_ALL_EXCEPT);
    std::feraiseexcept(before);
    const Status status = chain.run();
    EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), before);
    EXPECT_OK(status);
  }
}

TEST(HostManners, TheCallersModesChangeNoBit) {
  const Chain usual(1), upward(1);
  ASSERT_OK(usual.run());
  ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
  const Status status = upward.run();
  std::fesetround(FE_TONEAREST);
  EXPECT_OK(status);
  EXPECT_TRUE(same_bits(upward.result(), usual.result()));
}

TEST(HostManners, TheWorkersModesChangeNoBit) {
  const auto each_in_its_own_mode = [](void*, int count, Executor::Task task, void* argument) {
    for (int i = 0; i < count; ++i) {
      const int mode = i % 2 == 0 ? FE_DOWNWARD : FE_UPWARD;
      std::fesetround(mode);
      task(argument, i);
      const volatile float one = 1, tiny = 0x1p-40F;
      EXPECT_EQ(one + tiny > 1, mode == FE_UPWARD);
    }
    std::fesetround(FE_TONEAREST);
  };
  Random random(1);
  const Array x(Format::f32, random.normal({256, 1024})), gain(Format::f32, random.normal({1024}));
  const Array alone(Format::f32, x.shape()), shared(Format::f32, x.shape());
  ASSERT_OK(rms_norm(AnyView(x), AnyView(gain), AnyView(alone)));
  ASSERT_OK(rms_norm(AnyView(x), AnyView(gain), AnyView(shared), {}, {each_in_its_own_mode, nullptr, 4}));
  EXPECT_TRUE(same_bits(shared, alone));
}

TEST(HostManners, OnlyLongCallsWakeOtherThreads) {
  int regions = 0;
  const auto count_region = [](void* counter, int count, Executor::Task task, void* argument) {
    ++*static_cast<int*>(counter);
    kInTurn.run(nullptr, count, task, argument);
  };
  const Executor counting{count_region, &regions, 4};
  const Array x = filled(Format::f32, {64, 4096}, 1), kv = filled(Format::f16, {1, 2, 4096, 64}, 1);
  const Array gain = filled(Format::f32, {4096}, 1), q = filled(Format::f32, {1, 8, 1, 64}, 1);
  const HostScratch scratch(attention_scratch_bytes({1, 1, 4096, 8, 64}, 4));
  for (const int64_t part : {8, 1}) {
    const AnyView rows = x.slice(0, 0, 64 / part), keys = kv.slice(2, 0, 4096 / part), query = q;
    regions = 0;
    ASSERT_OK(rms_norm(rows, AnyView(gain), rows, {}, counting));
    EXPECT_EQ(regions > 0, part == 1);
    regions = 0;
    ASSERT_OK(attention(query, keys, keys, query, scratch, {}, counting));
    EXPECT_EQ(regions > 0, part == 1);
  }
}

}  // namespace
}  // namespace tkern::test
