#include "support/backend_attention.h"
#include "support/errors.h"
#include "support/test.h"

namespace tkern::test {
namespace {

struct Append {
  int64_t pages = 5, page_size = 4;
  Array table = array(Format::i32, {2, 3}, {-1, 4, 1, 2, -1, 99});
  Array kv_lens = indices({7, 0});
  Array slots = filled(Format::i32, {2, 3}, 0, Layout{2}), positions = filled(Format::i64, {2, 3}, 0);
  Array new_lens = indices({0, 0}, Format::i64);

  [[nodiscard]] Status call() const {
    return backend::append_slots(pages, page_size, table, kv_lens, slots, positions, new_lens);
  }
};

TEST(AppendSlots, CrossesPagesAndReadsNoOtherEntry) {
  const Append append;
  const Snapshot before;
  ASSERT_OK(append.call());
  EXPECT_TRUE(near(append.slots, {19, 4, 5, 8, 9, 10}, 0));
  EXPECT_TRUE(near(append.positions, {7, 8, 9, 0, 1, 2}, 0));
  EXPECT_TRUE(near(append.new_lens, {10, 3}, 0));
  EXPECT_TRUE(before.unchanged({append.slots, append.positions, append.new_lens}));
}

TEST(AppendSlots, ADenseCacheAdvancesItsLengthsInPlace) {
  const Array lengths = indices({5, 300}), slots = filled(Format::i64, {2, 700}, 0);
  ASSERT_OK(backend::append_slots(2, 1000, {}, lengths, slots, {}, lengths));
  Values want({2, 700});
  for (int64_t t = 0; t < 700; ++t)
    want(0, t) = static_cast<double>(5 + t), want(1, t) = static_cast<double>(1300 + t);
  EXPECT_TRUE(near(slots, want, 0));
  EXPECT_TRUE(near(lengths, {705, 1000}, 0));
}

TEST(AppendSlots, BadArgumentsAreNamed) {
  expect_errors<Append>({
      SPOIL("page_size: must be positive", c.page_size = 0),
      SPOIL("pages: -1 of 4 slots", c.pages = -1),
      SPOIL("slots: must be i64", c.pages = int64_t{1} << 30),
      SPOIL("block table: must have shape [2, 3]", c.table = c.table.slice(0, 0, 1)),
      SPOIL("each needs one of the 1 pages", c.table = {}, c.pages = 1),
      SPOIL("positions: must have shape [2, 3]", c.positions = c.positions.slice(1, 0, 2)),
      SPOIL("positions: overlaps slots", c.positions = c.slots),
      SPOIL("slots: overlaps block table", c.slots = c.table),
      SPOIL("sequence 0 and 3 new ones do not fit in its 12 slots", c.kv_lens = indices({10, 0})),
      SPOIL("sequence 1 has the negative length", c.kv_lens = indices({7, -1})),
      SPOIL("sequence 1 names page -1 at entry 1", c.kv_lens = indices({7, 2})),
      SPOIL("sequence 0 names page 4 at entry 1", c.pages = 4),
  });
}

}  // namespace
}  // namespace tkern::test
