// What holds for every row operation alike: where the rows lie and how many there are never changes their
// bits.
#include <functional>

#include "support/rows.h"

namespace tkern::test {
namespace {

struct RowOperation {
  const char* name;
  std::function<Status(const Array& a, const Array& b, const Array& y)> run;
};

/// Each takes two inputs of [rows, width], and is the same function on every row.
std::vector<RowOperation> row_operations(int64_t width) {
  Random random(7);
  const Array weight(Format::f32, random.normal({width}));
  const Array table(Format::f32, random.uniform({1, width / 2}, -1, 1));
  const auto rope = [table](RopePairing pairing) {
    return [table, pairing](auto& a, auto&, auto& y) {
      return backend::rope(a.with_axis(1), table, table, {}, y.with_axis(1), {pairing});
    };
  };
  return {
      {"rms_norm", [weight](auto& a, auto&, auto& y) { return backend::rms_norm(a, weight, y); }},
      {"add_rms_norm",
       [weight](auto& a, auto& b, auto& y) { return backend::add_rms_norm(a, b, weight, {}, y); }},
      {"add_rms_norm's sum",
       [weight](auto& a, auto& b, auto& y) {
         return backend::add_rms_norm(a, b, weight, y, Array(y.format, y.shape()));
       }},
      {"gated_rms_norm",
       [weight](auto& a, auto& b, auto& y) { return backend::gated_rms_norm(a, b, weight, y); }},
      {"add_layer_norm",
       [weight](auto& a, auto& b, auto& y) { return backend::add_layer_norm(a, b, weight, weight, {}, y); }},
      {"activate", [](auto& a, auto&, auto& y) { return backend::activate(a, y, Activation::gelu_erf); }},
      {"add", [](auto& a, auto& b, auto& y) { return backend::add(a, b, y); }},
      {"swiglu", [](auto& a, auto& b, auto& y) { return backend::swiglu(a, b, y); }},
      {"softmax",
       [](auto& a, auto& b, auto& y) {
         return backend::softmax(a, y, {0.5F, b});
       }},
      {"rope in halves", rope(RopePairing::halves)},
      {"rope in neighbors", rope(RopePairing::neighbors)},
      {"hadamard", [](auto& a, auto&, auto& y) { return backend::hadamard(a, y); }}};
}

TEST(RowOperations, HugeAndNegativeStridesGiveTheCompactBits) {
  Random random(1);
  const Array a(Format::f16, random.normal({5, 72})), b(Format::f16, random.normal({5, 72}));
  for (const int64_t stride : {int64_t{1} << 30, int64_t{-75}}) {
    const Layout layout{0, 0, false, {stride, 1}};
    const Array far_a = a.copy(layout), far_b = b.copy(layout), y = a.copy(layout), want = a.copy();
    for (const RowOperation& operation : row_operations(72)) {
      ASSERT_OK(operation.run(a, b, want));
      ASSERT_OK(operation.run(far_a, far_b, y));
      EXPECT_TRUE(same_bits(y, want)) << operation.name << ", stride " << stride;
    }
  }
}

TEST(RowOperations, ARowHasTheSameBitsAloneAndAmongManyOnAnyThreads) {
  Random random(2);
  const Array a(Format::f32, random.normal({211, 328})), b(Format::f32, random.normal(a.shape()));
  for (const RowOperation& operation : row_operations(328)) {
    const Array want(a.format, a.shape());
    for (const int64_t row : {0, 105, 210}) {
      ASSERT_OK(operation.run(a.slice(0, row, 1), b.slice(0, row, 1), want.slice(0, row, 1)));
    }
    Array previous;
    for (const int threads : {1, 2, 7}) {
      backend::settings().threads = threads;
      const Array y(a.format, a.shape());
      ASSERT_OK(operation.run(a, b, y));
      for (const int64_t row : {0, 105, 210})
        EXPECT_TRUE(same_bits(y.at(0, row), want.at(0, row))) << operation.name;
      if (previous.present()) {
        EXPECT_TRUE(same_bits(y, previous)) << operation.name;
      }
      previous = y;
    }
  }
}

TEST(RowOperations, OutputsLargerThanTheCachesHaveTheSameBits) {
  Random random(3);
  for (const Format format : {Format::f32, Format::bf16}) {
    const int64_t rows = (16 << 20) / row_bytes(format, 1024) + 1;
    const Array a(format, random.normal({1, 1024})), b(format, random.normal({1, 1024})),
        want(format, a.shape());
    const Array y(format, Shape{rows, 1024}, {0, 16 / row_bytes(format, 1)});
    for (const RowOperation& operation : row_operations(1024)) {
      ASSERT_OK(operation.run(a, b, want));
      ASSERT_OK(operation.run(a.reshaped(y.shape(), {0, 1}), b.reshaped(y.shape(), {0, 1}), y));
      for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
        EXPECT_TRUE(same_bits(y.slice(0, row, 1), want)) << operation.name << ", " << format_name(format);
      }
    }
  }
}

TEST(RowOperations, EmptyInputSucceeds) {
  for (const Shape& shape : {Shape{0, 8}, Shape{3, 0}}) {
    const Array empty(Format::f32, shape);
    for (const RowOperation& operation : row_operations(shape[1])) {
      EXPECT_OK(operation.run(empty, empty, empty)) << operation.name;
    }
  }
}

}  // namespace
}  // namespace tkern::test
