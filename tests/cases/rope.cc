#include "reference/rope.h"

#include <utility>

#include "support/rows.h"

namespace tkern::test {
namespace {

constexpr int64_t kTableRows = 50;

struct TestTables {
  Array cos, sin;

  TestTables(Random& random, Format format, int64_t pairs) {
    const reference::RopeTables exact =
        reference::rope_tables(reference::plain_frequencies(2 * pairs, 100), random.permutation(kTableRows));
    cos = Array(format, exact.cos, random.layout());
    sin = Array(format, exact.sin, random.layout());
  }
};

Array random_table_rows(Random& random, const Shape& shape) {
  Values positions(shape);
  for (double& position : positions.data) position = static_cast<double>(random.integer(0, kTableRows - 1));
  return {random.pick({Format::i32, Format::i64}), positions, random.layout()};
}

/// [batch, head, token, dim], lying in that order or as [batch, token, head, dim].
Array random_heads(Random& random, Format format, const Shape& shape) {
  if (random.chance(0.5)) return {format, random.normal(shape), random.layout()};
  return Array(format, random.normal({shape[0], shape[2], shape[1], shape[3]}), random.layout())
      .transposed(1, 2);
}

/// positions is [axis, batch or 1, token].
AssertionResult is_rotation(const Array& y, const Array& x, const TestTables& tables, const Array& positions,
                            RopePairing pairing, const std::vector<int64_t>& axes = {}) {
  const reference::Rotated want =
      reference::rope(x.values(), {tables.cos.values(), tables.sin.values()}, positions.values(),
                      pairing == RopePairing::neighbors, axes);
  return accurate(y, want.values, 2, want.magnitudes);
}

TEST(Rope, AgreesWithFloat64InEitherPairingWholeOrPartial) {
  Random random(1);
  const std::pair<int64_t, int64_t> sizes[] = {{2, 1},   {7, 0},   {40, 20},  {59, 29},   {64, 32},
                                               {72, 36}, {111, 7}, {256, 32}, {1024, 512}};
  for (const Format format : kFloatFormats) {
    for (const RopePairing pairing : {RopePairing::halves, RopePairing::neighbors}) {
      for (const auto& [dim, pairs] : sizes) {
        const Shape shape = {2, 2, dim > 100 ? 5 : random.pick({1, 3, 37}), dim};
        const TestTables tables(random, random.chance(0.5) ? Format::f32 : format, pairs);
        const Array x = random_heads(random, format, shape), y = random_heads(random, format, shape);
        const Array positions = random_table_rows(random, {1, random.integer(1, 2), shape[2]});
        const Array given = positions.extents[1] == 1 ? positions.at(0, 0).at(0, 0) : positions.at(0, 0);
        ASSERT_OK(backend::rope(x, tables.cos, tables.sin, given, y, {pairing}));
        EXPECT_TRUE(is_rotation(y, x, tables, positions, pairing)) << describe(x) << ", pairs " << pairs;
        ASSERT_OK(backend::rope(x, tables.cos, tables.sin, given, x, {pairing}));
        EXPECT_TRUE(same_bits(x, y)) << describe(x);
      }
    }
  }
}

TEST(Rope, WithoutPositionsATokenTakesItsRowOfItsSequencesTable) {
  Random random(2);
  const TestTables tables(random, Format::f32, 8);
  const Array cos = tables.cos.copy().reshaped({2, 25, 8}), sin = tables.sin.copy().reshaped({2, 25, 8});
  const Array x = random_heads(random, Format::f32, {2, 3, 2, 16}), y(Format::f32, x.shape());
  ASSERT_OK(backend::rope(x, cos, sin, {}, y));
  EXPECT_TRUE(is_rotation(y, x, tables, array(Format::i32, {1, 2, 2}, {0, 1, 25, 26}), RopePairing::halves));
}

TEST(Rope, EachPairTakesItsPositionFromItsAxis) {
  Random random(3);
  const std::vector<int64_t> in_sections = {0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2};
  const std::vector<int64_t> interleaved = {0, 1, 2, 0, 1, 2, 0, 1, 0, 0, 0};
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::neighbors}) {
    for (const bool is_interleaved : {false, true}) {
      for (const int64_t batch : {1, 2}) {
        const TestTables tables(random, random.pick(kFloatFormats), 11);
        const Array x = random_heads(random, Format::f32, {2, 3, 5, 32}), y(Format::f32, x.shape());
        const Array positions = random_table_rows(random, {3, batch, 5});
        ASSERT_OK(backend::rope(x, tables.cos, tables.sin, batch == 1 ? positions.at(1, 0) : positions, y,
                                {pairing, {6, 3, 2}, is_interleaved}));
        EXPECT_TRUE(
            is_rotation(y, x, tables, positions, pairing, is_interleaved ? interleaved : in_sections));
      }
    }
  }
}

TEST(Rope, QAndKInOneCallHaveTheBitsOfTwoCalls) {
  Random random(4);
  for (const Format format : kFloatFormats) {
    const TestTables tables(random, Format::f32, 32);
    const Array fused = Array(format, random.normal({1, 70, 10, 64})).transposed(1, 2);
    const Array q = fused.slice(1, 0, 6), k = fused.slice(1, 6, 2);
    const Array want_q(format, q.shape()), want_k(format, k.shape()),
        positions = random_table_rows(random, {70});
    ASSERT_OK(backend::rope(q, tables.cos, tables.sin, positions, want_q));
    ASSERT_OK(backend::rope(k, tables.cos, tables.sin, positions, want_k));
    const Snapshot before;
    ASSERT_OK(backend::rope_qk(q, k, tables.cos, tables.sin, positions, q, k));
    EXPECT_TRUE(before.unchanged({q, k}));
    EXPECT_TRUE(same_bits(q, want_q));
    EXPECT_TRUE(same_bits(k, want_k));
  }
}

TEST(Rope, RejectsBadArguments) {
  const Array x = filled(Format::f32, {2, 2, 3, 8}, 1), y(Format::f32, x.shape()),
              k = x.slice(1, 0, 1).copy();
  const Array table = filled(Format::f32, {5, 4}, 1), positions = indices({0, 1, 4});
  const auto with = [&](const Array& rows, const RopeOptions& options = {}) {
    return backend::rope(x, table, table, rows, y, options);
  };
  const Array past = indices({0, 1, 5}), negative = indices({0, -1, 2}, Format::i64);
  EXPECT_REJECTED("positions: holds 5", with(past));
  EXPECT_REJECTED("positions: holds -1", with(negative));
  EXPECT_REJECTED("positions: must have 3 tokens", with(positions.slice(0, 0, 2)));
  EXPECT_REJECTED("positions: must have a batch of 1 or 2", with(positions.with_axis(0, 3)));
  EXPECT_REJECTED("positions: must be i32 or i64", with(table));
  EXPECT_REJECTED("positions: must have 2 axes",
                  with(positions.with_axis(0, 3), {RopePairing::halves, {2, 2}}));
  EXPECT_REJECTED("positions: is absent", with({}, {RopePairing::halves, {2, 2}}));
  EXPECT_REJECTED("sections: must add up to the 4 pairs", with(positions, {RopePairing::halves, {2, 1}}));
  EXPECT_REJECTED("sections: must not be negative", with(positions, {RopePairing::halves, {5, -1}}));
  EXPECT_REJECTED("pairing", with(positions, {static_cast<RopePairing>(2)}));
  const Array short_table = table.slice(0, 0, 2);
  EXPECT_REJECTED("cos: has 2 rows, too few", backend::rope(x, short_table, short_table, {}, y));
  EXPECT_REJECTED("sin: must have shape [5, 4]", backend::rope(x, table, short_table, {}, y));
  const Array three_tables = table.with_axis(0, 3);
  EXPECT_REJECTED("cos: must have a batch of 1 or 2", backend::rope(x, three_tables, three_tables, {}, y));
  EXPECT_REJECTED("cos: has 4 pairs", backend::rope(x.slice(3, 0, 7), table, table, {}, y.slice(3, 0, 7)));
  EXPECT_REJECTED("y: overlaps x", backend::rope(x, table, table, {}, x.transposed(0, 1)));
  EXPECT_REJECTED("y: overlaps cos", backend::rope(x, y.reshaped({5, 4}), table, {}, y));
  EXPECT_REJECTED("k: must have shape", backend::rope_qk(x, k.slice(2, 0, 2), table, table, {}, y, k));
  EXPECT_REJECTED("k_out: overlaps q_out", backend::rope_qk(x, k, table, table, {}, y, y.slice(1, 0, 1)));
}

}  // namespace
}  // namespace tkern::test
