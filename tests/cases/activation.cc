#include "support/rows.h"

namespace tkern::test {
namespace {

constexpr Activation kActivations[] = {
    Activation::silu,    Activation::gelu_erf,     Activation::gelu_tanh,  Activation::relu,
    Activation::sigmoid, Activation::clamped_silu, Activation::quick_gelu, Activation::relu_squared};

Values gated_reference(const Values& gate, const Values& up, const GateOptions& options) {
  using reference::multiply;
  switch (options.activation) {
    case Activation::silu:
      return multiply(reference::silu(gate), up);
    case Activation::gelu_erf:
      return multiply(reference::gelu_erf(gate), up);
    case Activation::gelu_tanh:
      return multiply(reference::gelu_tanh(gate), up);
    case Activation::relu:
      return multiply(reference::relu(gate), up);
    case Activation::sigmoid:
      return multiply(reference::sigmoid(gate), up);
    case Activation::quick_gelu:
      return multiply(reference::quick_gelu(gate), up);
    case Activation::relu_squared:
      return multiply(multiply(reference::relu(gate), reference::relu(gate)), up);
    default:
      return reference::clamped_gate(gate, up, options.alpha, options.limit);
  }
}

TEST(GatedActivation, AgreesWithFloat64InEveryFormatWidthAndLayout) {
  Random random(1);
  for (const Activation activation : kActivations) {
    for (const Format format : kFloatFormats) {
      for (const int64_t width : {1, 7, 33, 769, 4100}) {
        const GateOptions options{activation, 1.5F, 3.0F};
        const Array gate(format, random.normal(random_rows(random, width), 2), random.layout());
        const Array up(format, random.normal(gate.shape(), 2), random.layout());
        const Array y(format, gate.shape(), random.layout());
        SCOPED_TRACE(describe(y) + ", activation " + std::to_string(static_cast<int>(activation)));
        ASSERT_OK(backend::gated_activation(gate, up, y, options));
        // In f32, an exponent's own rounding shows in the tail, so errors count against gate * up too.
        const Values want = gated_reference(gate.values(), up.values(), options);
        const Values product = reference::absolute(reference::multiply(gate.values(), up.values()));
        EXPECT_TRUE(accurate(
            y, want, 5, format == Format::f32 ? reference::add(product, reference::absolute(want)) : want));
        const Array& in_place = random.chance(0.5) ? gate : up;
        ASSERT_OK(backend::gated_activation(gate, up, in_place, options));
        EXPECT_TRUE(same_bits(in_place, y));
      }
    }
  }
}

TEST(GatedActivation, EverySixteenBitGateIsWithinOneUnitInTheLastPlace) {
  std::vector<uint8_t> patterns;
  for (int bits = 0; bits < 1 << 16; ++bits) {
    patterns.insert(patterns.end(), {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8)});
  }
  for (const Format format : {Format::f16, Format::bf16}) {
    const Array gate(format, Shape{1 << 16}), y(format, gate.shape()), up = filled(format, gate.shape(), 1);
    gate.assign_bytes(patterns);
    const Values gates = gate.values(), ups = up.values();
    for (const Activation activation : kActivations) {
      ASSERT_OK(backend::gated_activation(gate, up, y, {activation}));
      EXPECT_TRUE(within_ulps(y, gated_reference(gates, ups, {activation}), 1))
          << format_name(format) << ", activation " << static_cast<int>(activation);
    }
  }
}

TEST(GatedActivation, VeryNegativeGatesGiveZeroAndNanStays) {
  for (const Activation activation : kActivations) {
    for (const Format format : kFloatFormats) {
      const Array gate = array(format, {5}, {-180, -1000, -kInf, kNan, 1});
      ASSERT_OK(backend::gated_activation(gate, array(format, {5}, {1, 1, 1, 1, kNan}), gate, {activation}));
      EXPECT_TRUE(near(gate, {0, 0, 0, kNan, kNan}, 1e-70)) << static_cast<int>(activation);
    }
  }
}

TEST(GatedActivation, HalvesAndInterleavedPairsHaveTheBitsOfTwoTensors) {
  Random random(2);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : {1, 33, 4133}) {
      const Array fused(format, random.normal({3, 2 * width}, 4), random.layout());
      const Array gate = fused.slice(1, 0, width), up = fused.slice(1, width, width);
      const Array want(format, gate.shape()), y(format, gate.shape(), random.layout());
      const Values gates = gate.values(), ups = up.values();
      Values pairs(fused.shape());
      for (int64_t i = 0; i < gates.size(); ++i) pairs[2 * i] = gates[i], pairs[2 * i + 1] = ups[i];

      GateOptions options{Activation::clamped_silu};
      ASSERT_OK(backend::gated_activation(gate, up, want, options));
      options.interleaved = true;
      ASSERT_OK(backend::fused_gated_activation(Array(format, pairs, random.layout()), y, options));
      EXPECT_TRUE(same_bits(y, want)) << describe(y);

      ASSERT_OK(backend::gated_activation(gate, up, want));
      ASSERT_OK(backend::swiglu(gate, up, y));
      EXPECT_TRUE(same_bits(y, want)) << describe(y);
      ASSERT_OK(backend::swiglu(fused, gate));
      EXPECT_TRUE(same_bits(gate, want)) << describe(y);
    }
  }
}

TEST(GatedActivation, RejectsBadArguments) {
  const Array fused = filled(Format::f32, {2, 8}, 1), gate = fused.slice(1, 0, 4), up = fused.slice(1, 4, 4);
  const Array y(Format::f32, gate.shape());
  const GateOptions interleaved{Activation::silu, 1.0F, 1.0F, true};
  EXPECT_REJECTED("up: must have shape [2, 4]", backend::swiglu(gate, fused, y));
  EXPECT_REJECTED("up: must be f32", backend::swiglu(gate, Array(Format::bf16, y.shape()), y));
  EXPECT_REJECTED("y: overlaps gate", backend::swiglu(gate, up, fused.slice(1, 2, 4)));
  EXPECT_REJECTED("gate_up: the width must be even", backend::swiglu(fused.slice(1, 0, 7), y));
  EXPECT_REJECTED("y: must have shape [2, 4]", backend::swiglu(fused, fused));
  EXPECT_REJECTED("y: overlaps gate_up", backend::fused_gated_activation(fused, gate, interleaved));
  EXPECT_REJECTED("interleaved", backend::gated_activation(gate, up, y, interleaved));
  EXPECT_REJECTED("alpha", backend::gated_activation(gate, up, y, {Activation::clamped_silu, 0.0F}));
  EXPECT_REJECTED("limit", backend::gated_activation(gate, up, y, {Activation::clamped_silu, 1.0F, -1.0F}));
  EXPECT_REJECTED("activation", backend::gated_activation(gate, up, y, {static_cast<Activation>(8)}));
}

TEST(Activate, HasTheBitsOfAGateOverOnes) {
  Random random(3);
  for (const Activation activation : kActivations) {
    if (activation == Activation::clamped_silu) continue;
    for (const Format format : kFloatFormats) {
      for (const int64_t width : {1, 33, 64, 4100}) {
        Values values = random.normal(random_rows(random, width), 4);
        for (const double edge : {-95.0, -kInf, kInf}) values[random.integer(0, values.size() - 1)] = edge;
        const Array x(format, values, random.layout()), y(format, x.shape(), random.layout()),
            want(format, x.shape());
        SCOPED_TRACE(describe(y) + ", activation " + std::to_string(static_cast<int>(activation)));
        ASSERT_OK(backend::gated_activation(x, filled(format, x.shape(), 1), want, {activation}));
        ASSERT_OK(backend::activate(x, y, activation));
        ASSERT_OK(backend::activate(x, x, activation));
        for (const Array& got : {x, y}) EXPECT_TRUE(same_bits(got, want));
      }
    }
  }
}

TEST(Activate, RejectsBadArguments) {
  const Array wide = filled(Format::f32, {2, 8}, 1), x = wide.slice(1, 0, 4), y(Format::f32, x.shape());
  EXPECT_REJECTED("y: must have shape [2, 8]", backend::activate(wide, y, Activation::silu));
  EXPECT_REJECTED("y: overlaps x", backend::activate(x, wide.slice(1, 2, 4), Activation::silu));
  EXPECT_REJECTED("clamped_silu needs a gate", backend::activate(x, y, Activation::clamped_silu));
  EXPECT_REJECTED("activation", backend::activate(x, y, static_cast<Activation>(8)));
}

}  // namespace
}  // namespace tkern::test
