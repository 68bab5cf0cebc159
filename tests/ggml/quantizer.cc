// q8_0, q4_0 and q4_1 against ggml's own quantizer and decoder.
#include <ggml.h>

#include <algorithm>
#include <cmath>

#include "support/test.h"
#include "tkern/kv_cache.h"

namespace tkern::test {
namespace {

constexpr std::pair<Format, ggml_type> kTypes[] = {
    {Format::q8_0, GGML_TYPE_Q8_0}, {Format::q4_0, GGML_TYPE_Q4_0}, {Format::q4_1, GGML_TYPE_Q4_1}};
constexpr int64_t kGroups = 8000;
constexpr int64_t kCount = kGroups * 32;

/// Groups of every size whose scale is finite; on a coarse grid, roundings tie and magnitudes repeat.
Array varied_groups(double grid) {
  Random random(1);
  Values values = random.normal({kGroups, 32});
  for (int64_t group = 0; group < kGroups; ++group) {
    const double size = std::ldexp(1.0, static_cast<int>(random.integer(-40, 12)));
    const double offset = random.pick({0, 0, 5, -5});
    double* x = &values(group, 0);
    for (int i = 0; i < 32; ++i) x[i] = (std::round(x[i] * grid) / grid + offset) * size;
    if (random.chance(0.02)) std::fill_n(x, 32, random.pick({0.0, -0.0, x[0]}));
  }
  return {Format::f32, values};
}

Array quantized_by_ggml(const Array& values, Format format, ggml_type type) {
  const Array stored(format, values.shape());
  ggml_get_type_traits(type)->from_float_ref(static_cast<const float*>(values.data), stored.data, kCount);
  return stored;
}

TEST(Ggml, QuantizerWritesTheSameBytes) {
  for (const double grid : {0x1p30, 1.0, 4.0, 64.0}) {
    const Array values = varied_groups(grid);
    for (const auto& [format, type] : kTypes) {
      const Array ours(format, values.shape());
      ASSERT_OK(convert(ConstAnyView(values), AnyView(ours)));
      EXPECT_TRUE(same_bits(ours, quantized_by_ggml(values, format, type))) << "on a grid of 1 / " << grid;
    }
  }
}

TEST(Ggml, DecoderReadsTheSameValues) {
  const Array values = varied_groups(0x1p30);
  for (const auto& [format, type] : kTypes) {
    const Array stored = quantized_by_ggml(values, format, type);
    const Array ours(Format::f32, values.shape());
    const Array theirs(Format::f32, values.shape());
    ASSERT_OK(convert(ConstAnyView(stored), AnyView(ours)));
    ggml_get_type_traits(type)->to_float(stored.data, static_cast<float*>(theirs.data), kCount);
    EXPECT_TRUE(near(ours, theirs.values(), 0));
  }
}

}  // namespace
}  // namespace tkern::test
