// The layer against its own steps, which the cases hold to float64. tests/engine compares it with
// transformers.
#include "layers/backend_layers.h"
#include "support/backend_recurrent.h"
#include "support/errors.h"
#include "support/rows.h"
#include "support/state_batch.h"

namespace tkern::test {
namespace {

constexpr int64_t kHidden = 24, kInner = 40, kKeyHeads = 2, kHeads = 4, kKeyDim = 8, kValueDim = 16;
constexpr int64_t kKeys = kKeyHeads * kKeyDim, kValues = kHeads * kValueDim, kChannels = 2 * kKeys + kValues;

struct DeltaNet {
  explicit DeltaNet(Format element = Format::f32) : format(element) {
    weights = {draw({kHidden}),
               {draw({kChannels, kHidden})},
               {draw({kValues, kHidden}), draw({kValues})},
               {draw({kHeads, kHidden})},
               {draw({kHeads, kHidden})},
               draw({kChannels, 4}),
               draw({kChannels}),
               draw({kHeads}),
               draw({kHeads}),
               draw({kValueDim}),
               {draw({kHidden, kValues})},
               draw({kHidden}),
               {{draw({2 * kInner, kHidden})}, {}, {draw({kHidden, kInner})}}};
  }

  Array draw(const Shape& shape) { return kept.emplace_back(format, random.normal(shape, 0.3)); }

  [[nodiscard]] Status call() const {
    return backend::delta_net_layer(
        x, weights, {conv, recurrent}, sequences.batch(), y,
        {sequences.tokens, kHidden, kInner, kKeyHeads, kHeads, kKeyDim, kValueDim}, options);
  }

  [[nodiscard]] Array project(const Array& input, const Projection& projection) const {
    const Array result(format, Shape{sequences.tokens, projection.weight.extents[0]});
    EXPECT_OK(backend::linear(input, projection.weight, result, {projection.bias}));
    return result;
  }

  void run_steps() const {
    const auto heads = [&](const Array& rows, int64_t first, int64_t count, int64_t dim) {
      return rows.slice(1, first, count * dim)
          .reshaped({sequences.tokens, count, dim}, {rows.width(), dim, 1});
    };
    const Array normed(format, x.shape()), mixed(format, Shape{sequences.tokens, kChannels});
    ASSERT_OK(backend::rms_norm(x, weights.attention_norm, normed, options.norm));
    ASSERT_OK(backend::causal_conv(project(normed, weights.qkv), weights.conv, conv, sequences.batch(), mixed,
                                   {weights.conv_bias, true}));
    const Array gate = project(normed, weights.gate), out(format, Shape{sequences.tokens, kHeads, kValueDim});
    ASSERT_OK(backend::linear_attention(
        heads(mixed, 0, kKeyHeads, kKeyDim), heads(mixed, kKeys, kKeyHeads, kKeyDim),
        heads(mixed, 2 * kKeys, kHeads, kValueDim), recurrent, sequences.batch(), out,
        {project(normed, weights.decay),
         project(normed, weights.beta),
         {},
         true,
         options.tiled_heads,
         true,
         weights.log_rate,
         weights.decay_bias}));
    ASSERT_OK(
        backend::gated_rms_norm(out, gate.reshaped(out.shape()), weights.head_norm, out, {options.norm.eps}));
    ASSERT_OK(backend::add(x, project(out.reshaped(gate.shape()), weights.output), y));
    ASSERT_OK(backend::rms_norm(y, weights.mlp_norm, normed, options.norm));
    ASSERT_OK(backend::gated_mlp(normed, weights.mlp, normed, {options.gate}));
    ASSERT_OK(backend::add(y, normed, y));
  }

  Format format;
  Random random{1};
  std::vector<Array> kept;
  Sequences sequences{random, {40, 1, 0, 3}, 2};
  Array x = draw({sequences.tokens, kHidden}), y{format, x.shape()};
  Array conv = draw({sequences.pool, 3, kChannels}).transposed(1, 2);
  Array recurrent{Format::f32, random.normal({sequences.pool, kHeads, kKeyDim, kValueDim})};
  DeltaNetWeights weights;
  DeltaNetOptions options{{1e-3F, 1.0F}, {Activation::gelu_tanh}, true};
};

TEST(DeltaNetLayer, HasTheBitsOfItsStepsAlsoInPlace) {
  for (const Format format : kFloatFormats) {
    DeltaNet layer(format);
    const DeltaNet steps(format);
    if (format == Format::f16) layer.y = layer.x;
    steps.run_steps();
    const Snapshot before;
    ASSERT_OK(layer.call());
    EXPECT_TRUE(before.unchanged({layer.y, in_memory_order(layer.conv), layer.recurrent}));
    EXPECT_TRUE(same_bits(layer.y, steps.y));
    EXPECT_TRUE(same_bits(in_memory_order(layer.conv), in_memory_order(steps.conv)));
    EXPECT_TRUE(same_bits(layer.recurrent, steps.recurrent));
  }
}

TEST(DeltaNetLayer, BadArgumentsAreNamedBeforeAnyStateChanges) {
  expect_errors<DeltaNet>({
      SPOIL("states.recurrent: must have rank 4", c.recurrent = c.recurrent.at(0, 0)),
      SPOIL("states.conv: its 95 channels", c.conv = c.conv.slice(1, 0, 95)),
      SPOIL("state: keeps 2 inputs of each channel", c.conv = c.conv.slice(2, 0, 2)),
      SPOIL("state: must be f32", c.recurrent.format = Format::f16),
      SPOIL("qkv: must have shape [96, 24]", c.weights.qkv = c.weights.gate),
      SPOIL("conv: must have shape [96, 24]", c.weights.conv = c.weights.beta.weight),
      SPOIL("log_rate: must have rank 1", c.weights.log_rate = {}),
      SPOIL("head_norm: must have shape [16]", c.weights.head_norm = c.weights.mlp_norm),
      SPOIL("down: must have shape", c.weights.mlp.down = c.weights.gate),
      SPOIL("named twice", c.sequences.slots.fill(1)),
      SPOIL("y: overlaps qkv", c.y = c.kept[3].slice(0, 0, 44)),
      SPOIL("states.recurrent: overlaps x", c.x = c.recurrent.reshaped(c.x.shape())),
  });
  const DeltaNet layer;
  backend::settings().scratch_bytes = 100;
  EXPECT_TRUE(Snapshot().rejected(layer.call(), "scratch: has 100 bytes", StatusCode::scratch_too_small));
}

}  // namespace
}  // namespace tkern::test
