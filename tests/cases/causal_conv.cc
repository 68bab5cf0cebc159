#include "reference/recurrent.h"
#include "support/backend_recurrent.h"
#include "support/errors.h"
#include "support/rows.h"
#include "support/state_batch.h"

namespace tkern::test {
namespace {

struct Conv {
  Conv(uint64_t seed, Format format, int64_t channels, int64_t width, int64_t past,
       const std::vector<int64_t>& lengths, int64_t snapshots = 0)
      : random(seed), sequences(random, lengths, snapshots) {
    const auto layout = [&] { return seed % 2 == 0 ? Layout{} : random.layout(); };
    x = Array(format, random.normal({sequences.tokens, channels}), layout());
    out = Array(format, x.shape(), layout());
    weight = Array(random.pick(kFloatFormats), random.normal({channels, width}), layout());
    state = stored(format, random.normal({sequences.pool, channels, past}), random.chance(0.5), layout());
    if (random.chance(0.5)) bias = Array(random.pick(kFloatFormats), random.normal({channels}));
    options.silu = random.chance(0.5);
  }
  Conv() : Conv(1, Format::f32, 5, 4, 3, {6, 1}) {}

  [[nodiscard]] Status call() const {
    return backend::causal_conv(x, weight, state, sequences.batch(), out,
                                {bias, options.silu, options.dilation});
  }

  void expect_accurate() const {
    const Values inputs = x.values(), taps = weight.values(), offsets = bias.values();
    Values want(x.shape()), magnitude(x.shape());
    const Values states = sequences.replay(state.values(), {}, [&](int64_t token, Values& each) {
      reference::causal_conv(inputs, taps, offsets, options.dilation, token, each, want, magnitude);
    });
    const Snapshot before;
    ASSERT_OK(call());
    EXPECT_TRUE(accurate(out, options.silu ? reference::silu(want) : want, 6, magnitude));
    EXPECT_TRUE(near(state, states, 0));
    EXPECT_TRUE(before.unchanged({out, in_memory_order(state)}));
  }

  Random random;
  Sequences sequences;
  Array x, weight, bias, state, out;
  ConvOptions options;
};

TEST(CausalConv, RandomCallsMatchTheReference) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const auto width = random.pick<int64_t>({1, 2, 3, 4, 4, 4, 7}),
               dilation = random.pick<int64_t>({1, 1, 1, 3});
    Conv conv(seed, random.pick(kFloatFormats), random.pick<int64_t>({1, 7, 8, 40, 67, 200}), width,
              (width - 1) * dilation + random.pick<int64_t>({0, 0, 1, 5}), random_lengths(random),
              random.pick<int64_t>({0, 0, 2}));
    conv.options.dilation = dilation;
    conv.expect_accurate();
  }
}

TEST(CausalConv, ManyChannelsAndTheLongestPastMatchTheReference) {
  Conv(2, Format::bf16, 6144, 4, 3, {9, 1}).expect_accurate();
  Conv(8, Format::f16, 4500, 4, 3, {17}).expect_accurate();
  Conv(3, Format::f32, 40, 128, 1024, {20}).expect_accurate();
}

TEST(CausalConv, ALargeBatchWithTapsInItsOwnFormatMatchesTheReference) {
  std::vector<int64_t> lengths(1100);
  for (size_t s = 0; s < lengths.size(); ++s) lengths[s] = static_cast<int64_t>(s % 97 == 5 ? s % 50 : s % 3);
  for (const Format format : kFloatFormats) {
    Conv conv(2, format, 8, 4, 3, lengths);
    conv.weight = Array(format, conv.weight.values());
    conv.expect_accurate();
  }
}

TEST(CausalConv, BitsDoNotDependOnHowASequenceIsCut) {
  for (const Format format : kFloatFormats) {
    const Conv whole(4, format, 72, 4, 3, {40});
    Conv cut(4, format, 72, 4, 3, {40});
    ASSERT_OK(whole.call());
    cut.sequences.starts = {};
    for (int64_t t = 0; t < 40; ++t) {
      cut.x = whole.x.slice(0, t, 1), cut.out = Array(format, cut.x.shape());
      ASSERT_OK(cut.call());
      EXPECT_TRUE(same_bits(cut.out, whole.out.slice(0, t, 1)));
    }
    EXPECT_TRUE(near(cut.state, whole.state.values(), 0));
  }
}

TEST(CausalConv, NanReachesOnlyTheTapsThatSeeIt) {
  const Conv conv(6, Format::f16, 16, 3, 4, {12, 12});
  conv.x.at(0, 4).fill(kNan), conv.x.at(0, 11).fill(kNan);
  conv.expect_accurate();
}

TEST(CausalConv, SlotsFarApartInALargePoolAreToldApart) {
  Conv conv(7, Format::f16, 1, 2, 1, {1, 1, 1});
  conv.state = Array(Format::f16, Shape{1100000, 1, 1});
  conv.sequences.slots = indices({1099999, 5, 5 + (1 << 19)});
  EXPECT_OK(conv.call());
  conv.sequences.slots = indices({1099999, 5, 1099999});
  EXPECT_REJECTED("slot 1099999, which is then named twice", conv.call());
}

TEST(CausalConv, BadArgumentsAreNamed) {
  expect_errors<Conv>({
      SPOIL("weight: must have shape [5, 4]", c.weight = c.weight.slice(0, 0, 4)),
      SPOIL("weight: the width must be 1 to 128, not 0", c.weight = c.weight.slice(1, 0, 0)),
      SPOIL("bias: must have shape [5]", c.bias = c.weight.at(0, 0)),
      SPOIL("dilation: must be 1 to 1024, not 0", c.options.dilation = 0),
      SPOIL("state: keeps 3 inputs of each channel, but the taps reach 6 back", c.options.dilation = 2),
      SPOIL("state: may keep 1024 inputs", c.state = Array(Format::f32, Shape{3, 5, 1025})),
      SPOIL("state: must have shape [3, 5, 3]", c.state = c.state.slice(1, 0, 4)),
      SPOIL("state: must be f32, not f16", c.state.format = Format::f16),
      SPOIL("out: overlaps x", c.out = c.x),
      SPOIL("slots: sequence 1 names slot 3, but state has 3", c.sequences.slots = indices({0, 3})),
      SPOIL("named twice", c.sequences.slots = indices({2, 2})),
  });
}

}  // namespace
}  // namespace tkern::test
