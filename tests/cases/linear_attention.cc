#include <algorithm>
#include <cmath>

#include "reference/recurrent.h"
#include "support/backend_recurrent.h"
#include "support/errors.h"
#include "support/rows.h"
#include "support/state_batch.h"

namespace tkern::test {
namespace {

struct Heads {
  int64_t keys, values, key_dim, value_dim;
};

double largest_error(const Values& got, const Values& want) {
  double largest = 0;
  for (int64_t i = 0; i < want.size(); ++i)
    largest = std::fmax(largest, std::abs((got.present() ? got[i] : 0) - want[i]));
  return largest;
}

double rounding_of(Format format) {
  return format == Format::f32 ? 0x1p-24 : (format == Format::f16 ? 0x1p-11 : 0x1p-8);
}

/// The gated delta rule as Qwen3.5 has it, until a case changes it.
struct Problem {
  Problem(uint64_t seed, Format element, Heads sizes, const std::vector<int64_t>& lengths,
          int64_t snapshots = 0)
      : random(seed), format(element), heads(sizes), sequences(random, lengths, snapshots) {
    const int64_t tokens = sequences.tokens;
    q = Array(format, random.normal({tokens, heads.keys, heads.key_dim}), random.layout());
    k = Array(format, random.normal(q.shape()), random.layout());
    v = Array(format, random.normal({tokens, heads.values, heads.value_dim}), random.layout());
    out = Array(format, v.shape(), random.layout());
    decay = Array(Format::f32, random.uniform({tokens, heads.values}, -0.2, 0));
    beta = Array(format, random.uniform(decay.shape(), 0, 1), Layout{3});
    state = states(sequences.pool);
    options.normalize_qk = true;
  }
  Problem() : Problem(1, Format::f32, {2, 4, 8, 6}, {40, 0, 1}, 2) {}

  Array states(int64_t count, bool transposed = false) {
    return stored(Format::f32, random.normal({count, heads.values, heads.key_dim, heads.value_dim}),
                  transposed, random.layout());
  }
  void decay_channels(double lowest) {
    decay = Array(random.pick(kFloatFormats),
                  random.uniform({v.extents[0], heads.values, heads.key_dim}, lowest, 0));
  }

  [[nodiscard]] Status call() const {
    LinearAttentionOptions all = options;
    all.decay = decay, all.beta = beta, all.log_rate = log_rate, all.decay_bias = decay_bias;
    all.initial_state = initial_state;
    return backend::linear_attention(q, k, v, state, sequences.batch(), out, all);
  }

  [[nodiscard]] reference::Recurrence recurrence() const {
    reference::Recurrence in{q.values(), k.values(), v.values(), decay.values(), beta.values()};
    in.scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(heads.key_dim));
    in.normalize_qk = options.normalize_qk, in.tiled_heads = options.tiled_heads;
    if (options.sigmoid_beta) in.beta = reference::sigmoid(in.beta);
    const Values rate = log_rate.values(), bias = decay_bias.values();
    for (int64_t i = 0; rate.present() && i < in.decay.size(); ++i) {
      const double x = in.decay[i] + (bias.present() ? bias[i % heads.values] : 0);
      in.decay[i] = -std::exp(rate[i % heads.values]) * std::log1p(std::exp(x));
    }
    if (decay.rank == 2) in.decay.shape.push_back(1);
    return in;
  }

  /// By the contract's rule. Tensor cores round the state and the chunk's operands to the format of q.
  void expect_accurate() const {
    const reference::Recurrence in = recurrence();
    Values exact(v.shape()), plain(v.shape());
    const auto replay = [&](bool single, Values& outputs) {
      return sequences.replay(state.values(), initial_state.values(), [&](int64_t token, Values& each) {
        reference::linear_attention(in, token, 1, single, each, outputs);
      });
    };
    const Values exact_states = replay(false, exact), plain_states = replay(true, plain);
    const Snapshot before;
    ASSERT_OK(call());
    const double inner = 4 * rounding_of(backend::is_device() ? format : Format::f32);
    EXPECT_TRUE(near(out, exact, 2 * largest_error(plain, exact) + inner * largest_error({}, exact),
                     rounding_of(format)));
    EXPECT_TRUE(
        near(state, exact_states,
             2 * largest_error(plain_states, exact_states) + inner * largest_error({}, exact_states)));
    EXPECT_TRUE(before.unchanged({out, in_memory_order(state)}));
  }

  Random random;
  Format format;
  Heads heads;
  Sequences sequences;
  Array q, k, v, out, state, decay, beta, log_rate, decay_bias, initial_state;
  LinearAttentionOptions options;
};

Problem random_problem(uint64_t seed) {
  Random random(seed);
  const int64_t key_heads = random.integer(1, 2);
  const Heads heads{key_heads, key_heads * random.integer(1, 2),
                    random.pick<int64_t>({1, 7, 16, 40, 64, 128, 136}),
                    random.pick<int64_t>({1, 5, 16, 40, 67, 128})};
  Problem p(seed, random.pick(kFloatFormats), heads, random_lengths(random),
            random.pick<int64_t>({0, 0, 1, 3}));
  const bool transposed = random.chance(0.5) && heads.key_dim > 1 && heads.value_dim > 1;
  p.state = p.states(p.sequences.pool, transposed);
  if (random.chance(0.3)) p.initial_state = p.states(p.sequences.slots.width(), transposed);
  if (random.chance(0.3)) p.options.scale = 0.7F;
  p.options.tiled_heads = random.chance(0.5);
  if (random.chance(0.3)) {
    p.beta = {}, p.options.normalize_qk = random.chance(0.5);
  } else {
    p.options.sigmoid_beta = random.chance(0.3);
  }
  const int64_t kind = random.integer(0, 4);
  if (kind == 0) p.decay = {};
  if (kind == 1 || kind == 2) p.decay_channels(-0.5);
  if (kind == 3) p.log_rate = Array(p.format, random.uniform({heads.values}, -4, 1));
  if (kind == 3 && random.chance(0.7)) p.decay_bias = Array(Format::f32, random.normal({heads.values}));
  return p;
}

TEST(LinearAttention, RandomCallsMatchTheReference) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    random_problem(seed).expect_accurate();
  }
}

TEST(LinearAttention, TheLargestHeadsMatchTheReference) {
  for (const Heads heads : {Heads{1, 1, 256, 64}, Heads{1, 1, 1024, 8}, Heads{1, 1, 8, 1024}})
    Problem(2, Format::bf16, heads, {70, 1}).expect_accurate();
}

TEST(LinearAttention, CompactHeadsOfTheUsualSizesMatchTheReference) {
  for (const int64_t dim : {64, 128}) {
    for (const bool transposed : {false, true}) {
      Problem p(3, transposed ? Format::f16 : Format::bf16, {1, 2, dim, 128}, {200, 1});
      for (Array* array : {&p.q, &p.k, &p.v}) *array = Array(p.format, array->values());
      p.out = Array(p.format, p.v.shape());
      p.state = stored(Format::f32, p.state.values(), transposed);
      if (transposed) p.decay_channels(-0.5);
      p.expect_accurate();
    }
  }
}

TEST(LinearAttention, ManyPromptsMayLieAmongDecodeTokens) {
  std::vector<int64_t> lengths(70, 1);
  for (size_t s = 2; s < lengths.size(); s += 6) lengths[s] = s % 4 == 0 ? 33 : 64;
  Problem(4, Format::bf16, {2, 256, 2, 1}, lengths).expect_accurate();
}

TEST(LinearAttention, AnyDecayIsSafe) {
  for (const Format format : {Format::f32, Format::bf16}) {
    for (const bool per_channel : {false, true}) {
      Problem p(3, format, {1, 2, 32, 24}, {150, 1, 1});
      if (per_channel) p.decay_channels(0);
      Values decay = p.decay.values();
      for (double& value : decay.data)
        value = p.random.chance(0.7) ? -0.01 : p.random.pick({0.0, 0.1, -20.0, -90.0, -1e4, -1e30, -kInf});
      p.decay = Array(Format::f32, decay);
      p.expect_accurate();
    }
  }
}

TEST(LinearAttention, OneKeyRepeatedWithoutDecayRecallsTheLastValue) {
  for (const Format format : {Format::f32, Format::bf16}) {
    Problem p(4, format, {1, 1, 64, 16}, {200});
    p.q = p.k = p.k.at(0, 0).with_axis(0, 200);
    p.decay = {}, p.beta.fill(1), p.options.scale = 1.0F;
    p.expect_accurate();
    EXPECT_TRUE(near(p.out, p.v.values(), format == Format::f32 ? 1e-5 : 0.05));
  }
}

TEST(LinearAttention, AHundredThousandTokensStayAccurate) {
  Problem p(5, Format::f32, {1, 1, 8, 4}, {100000});
  p.decay = {};
  p.expect_accurate();
  p.beta = {}, p.decay = filled(Format::f32, {100000, 1}, -1e-5);
  p.expect_accurate();
}

TEST(LinearAttention, BitsDoNotDependOnThreadsBatchOrSlot) {
  for (const Format format : {Format::f32, Format::bf16}) {
    for (const bool transposed : {false, true}) {
      Problem all(6, format, {1, 2, 64, 128}, {3, 77, 1, 140});
      all.state = all.states(all.sequences.pool, transposed);
      const Values states = all.state.values(), starts = all.sequences.starts.values();
      backend::settings().threads = 1;
      ASSERT_OK(all.call());
      for (int64_t s = 0; s < 4; ++s) {
        const auto first = static_cast<int64_t>(starts[s]),
                   count = static_cast<int64_t>(starts[s + 1]) - first;
        const auto slot = static_cast<int64_t>(all.sequences.slots.values()[s]);
        Problem one = all;
        for (Array* array : {&one.q, &one.k, &one.v, &one.decay, &one.beta})
          *array = array->slice(0, first, count);
        one.out = Array(format, one.v.shape());
        one.state = stored(Format::f32, states, transposed).slice(0, slot, 1);
        one.sequences.starts = count == 1 ? Array() : indices({0, count}), one.sequences.slots = {};
        backend::settings().threads = 7;
        ASSERT_OK(one.call());
        EXPECT_TRUE(same_bits(one.out, all.out.slice(0, first, count)));
        EXPECT_TRUE(near(one.state, all.state.slice(0, slot, 1).values(), 0));
      }
    }
  }
}

TEST(LinearAttention, OutMayBeV) {
  Problem p(7, Format::f16, {2, 2, 32, 72}, {100, 1});
  const Values states = p.state.values();
  ASSERT_OK(p.call());
  const Array apart = p.out;
  p.state.assign(states), p.out = p.v;
  ASSERT_OK(p.call());
  EXPECT_TRUE(same_bits(p.out, apart));
}

TEST(LinearAttention, NanReachesOnlyLaterTokensOfItsHead) {
  Problem p(8, Format::f32, {2, 2, 16, 16}, {40, 9});
  p.k.at(0, 21).at(0, 1).fill(kNan), p.v.at(0, 43).at(0, 0).slice(0, 3, 1).fill(kNan);
  p.q.at(0, 5).at(0, 0).fill(kNan);
  p.expect_accurate();
}

TEST(LinearAttention, EmptyCallsSucceed) {
  for (const std::vector<int64_t>& lengths : {std::vector<int64_t>{}, {0, 0}})
    Problem(9, Format::f32, {2, 2, 8, 8}, lengths).expect_accurate();
  Problem p;
  p.sequences.slots = indices({0, -1, 1}), p.sequences.snapshot_slots = {};
  EXPECT_OK(p.call());
}

TEST(LinearAttention, BadArgumentsAreNamed) {
  expect_errors<Problem>({
      SPOIL("k: must have shape [41, 2, 8]", c.k = c.k.slice(2, 0, 7)),
      SPOIL("v: must have shape [41, 4, 6]", c.v = c.v.slice(0, 0, 40)),
      SPOIL("v: must be f32, not f16", c.v.format = Format::f16),
      SPOIL("v: its 3 heads are no multiple of the 2", c.v = c.v.slice(1, 0, 3)),
      SPOIL("k: the head size must be 1 to 1024, not 1025",
            c.q = c.k = Array(Format::f32, Shape{41, 2, 1025})),
      SPOIL("out: must have shape [41, 4, 6]", c.out = c.out.slice(1, 0, 2)),
      SPOIL("out: overlaps q", c.v = c.v.slice(1, 0, 2), c.out = c.q.slice(2, 0, 6), c.decay = c.beta = {},
            c.state = c.state.slice(1, 0, 2)),
      SPOIL("state: must be f32", c.state.format = Format::bf16),
      SPOIL("state: must have shape [10, 4, 8, 6], not [10, 4, 6, 8]", c.state = c.state.transposed(2, 3)),
      SPOIL("state: its strides make rows overlap", c.state.strides[0] = 0),
      SPOIL("state: overlaps initial_state", c.initial_state = c.state.slice(0, 0, 3)),
      SPOIL("initial_state: must have shape [3, 4, 8, 6]", c.initial_state = c.states(2)),
      SPOIL("initial_state: the last axis must be contiguous", c.initial_state = c.states(3, true)),
      SPOIL("decay: must have shape [41, 4]", c.decay = c.decay.slice(1, 0, 2)),
      SPOIL("decay: must have shape [41, 4, 8]", c.decay = c.v),
      SPOIL("beta: must have shape [41, 4]", c.beta = c.beta.slice(0, 0, 1)),
      SPOIL("sigmoid_beta: needs beta", c.beta = {}, c.options.sigmoid_beta = true),
      SPOIL("log_rate: needs a decay for each head", c.decay_channels(-1), c.log_rate = c.beta.at(0, 0)),
      SPOIL("decay_bias: needs log_rate", c.decay_bias = c.beta.at(0, 0)),
      SPOIL("scale: must be finite", c.options.scale = static_cast<float>(kNan)),
      SPOIL("query_starts: must run from 0 to the 41 tokens", c.sequences.starts = indices({0, 30, 30, 40})),
      SPOIL("query_starts: decreases", c.sequences.starts = indices({0, 30, 20, 41})),
      SPOIL("slots: must have shape [3]", c.sequences.slots = indices({0, 1})),
      SPOIL("has 10 slots for 41 sequences", c.sequences.starts = c.sequences.slots = {}),
      SPOIL("slots: sequence 0 names slot 10, but state has 10", c.sequences.slots = indices({10, 1, 2})),
      SPOIL("slots: sequence 0 names slot -1", c.sequences.slots = indices({-1, 1, 2})),
      SPOIL("slots: sequence 2 names slot 4, which is then named twice",
            c.sequences.slots = indices({4, 1, 4}), c.sequences.snapshot_slots = {}),
      SPOIL("snapshot_slots: sequence 0 names slot 0, which is then named twice", c.sequences.slots = {},
            c.sequences.snapshot_slots.fill(0)),
      SPOIL("snapshot_slots: sequence 0 names slot -2", c.sequences.snapshot_slots.fill(-2)),
  });
  const Problem p;
  backend::settings().scratch_bytes = 100;
  EXPECT_TRUE(Snapshot().rejected(p.call(), "scratch: has 100 bytes", StatusCode::scratch_too_small));
}

}  // namespace
}  // namespace tkern::test
