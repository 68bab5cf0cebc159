#include "support/backend_attention.h"
#include "support/errors.h"
#include "support/test.h"

namespace tkern::test {
namespace {

/// Pages of [kv head, slot, dim] in one pool of either layout or allocated one by one, and a copy that the
/// reference's encoder writes to.
class Cache {
 public:
  Cache(int64_t pages, const Shape& page_shape, Random& random, bool mixes_formats = true) {
    const bool listed = random.chance(0.4);
    const bool slot_major = random.chance(0.5);
    pool_ = Array(random.pick(kKvFormats),
                  Shape{pages, page_shape[slot_major ? 1 : 0], page_shape[slot_major ? 0 : 1], page_shape[2]},
                  random.layout());
    if (slot_major) pool_ = pool_.transposed(1, 2);
    for (int64_t page = 0; page < pages; ++page) {
      const Format format = listed && mixes_formats ? random.pick(kKvFormats) : pool_.format;
      pages_.push_back(listed ? Array(format, page_shape, Layout{0, 1}) : pool_.at(0, page));
      pages_.back().fill_bytes(0x11);
      wanted_.push_back(pages_.back().copy());
      if (listed) list_.push_back({pages_.back().data, pages_.back().format});
    }
  }

  [[nodiscard]] backend::Pages pages() const {
    if (list_.empty()) return pool_;
    return PageList{list_.data(), pool_.extents[0], pool_.extents[1], pool_.extents[2], pool_.extents[3]};
  }

  void expect_written(const Array& rows, const std::vector<int64_t>& slots, const Array& fp8_scales) const {
    const int64_t page_size = pool_.extents[2];
    const Values scales = fp8_scales.values();
    for (int64_t token = 0; token < rows.extents[0]; ++token) {
      const int64_t slot = slots.begin()[token];
      if (slot < 0) continue;
      const Array target = wanted_.begin()[slot / page_size].at(1, slot % page_size);
      Values values = rows.at(0, token).values();
      for (int64_t i = 0; target.format == Format::fp8_e4m3 && i < values.size(); ++i)
        values[i] /= scales(i / values.width());
      target.assign(values);
    }
    expect_wanted();
  }

  void fill(Random& random) const {
    for (size_t page = 0; page < pages_.size(); ++page) {
      pages_[page].assign(random.normal(pages_[page].shape()));
      wanted_[page].assign_bytes(pages_[page].bytes());
    }
  }

  void expect_copied(detail::CopyUnit unit, const std::vector<int64_t>& sources,
                     const std::vector<int64_t>& targets) const {
    const int64_t page_size = pool_.extents[2];
    const auto part = [&](int64_t index) {
      return unit == detail::CopyUnit::page ? wanted_.begin()[index]
                                            : wanted_.begin()[index / page_size].at(1, index % page_size);
    };
    std::vector<std::vector<uint8_t>> before(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) before[i] = part(sources[i]).bytes();
    for (size_t i = 0; i < sources.size(); ++i) {
      if (targets[i] >= 0) part(targets[i]).assign_bytes(before[i]);
    }
    expect_wanted();
  }

  void expect_wanted() const {
    for (size_t page = 0; page < pages_.size(); ++page)
      EXPECT_TRUE(same_bits(pages_[page], wanted_[page])) << "page " << page;
  }

 private:
  Array pool_;
  std::vector<Array> pages_, wanted_;
  std::vector<Page> list_;
};

TEST(CopyWithinCache, ReadsEverySourceBeforeItWritesAnyTarget) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const auto unit = seed % 2 == 0 ? detail::CopyUnit::page : detail::CopyUnit::slot;
    const bool large = seed < 6;  // more than the stage holds at once
    const int64_t heads = large ? 1 : random.integer(1, 4), page_size = large ? 64 : random.pick({1, 3, 16});
    const int64_t pages = large ? 64 : random.integer(1, 9);
    const Cache k(pages, {heads, page_size, random.pick({7, 32, 64})}, random, false);
    const Cache v(pages, {heads, page_size, random.pick({1, 40, 64})}, random, false);
    k.fill(random), v.fill(random);
    const int64_t count = unit == detail::CopyUnit::page ? pages : pages * page_size;
    std::vector<int64_t> targets = random.permutation(count), sources;
    if (!large) targets.resize(static_cast<size_t>(random.integer(0, count)));
    for (int64_t& target : targets) {
      sources.push_back(random.integer(0, count - 1));
      if (random.chance(0.1)) target = -1;
    }
    const bool with_v = random.chance(0.8);
    ASSERT_OK(backend::copy_within_cache(unit, k.pages(), with_v ? v.pages() : backend::Pages(AnyView{}),
                                         indices(sources), indices(targets, Format::i64)));
    k.expect_copied(unit, sources, targets);
    v.expect_copied(unit, with_v ? sources : std::vector<int64_t>{}, targets);
  }
}

struct Copy {
  Array k = filled(Format::f16, {3, 2, 4, 8}, 1), v = filled(Format::f32, {3, 2, 4, 8}, 1);
  Array sources = indices({0, 1}), targets = indices({1, 2});
  Page entries[3] = {{v.at(0, 0).data}, {v.at(0, 1).data}, {v.at(0, 2).data}};
  detail::CopyUnit unit = detail::CopyUnit::page;

  [[nodiscard]] Status call() const {
    return backend::copy_within_cache(unit, k, PageList{entries, 3, 2, 4, 8}, sources, targets);
  }
};

TEST(CopyWithinCache, BadArgumentsAreNamed) {
  EXPECT_OK(Copy().call());
  expect_errors<Copy>({
      SPOIL("sources: holds 3, outside the range 0 to 2", c.sources = indices({0, 3})),
      SPOIL("sources: holds -1", c.sources = indices({-1, 0})),
      SPOIL("targets: holds 12", c.unit = detail::CopyUnit::slot, c.targets = indices({11, 12})),
      SPOIL("targets: holds 2 twice", c.targets = indices({2, 2})),
      SPOIL("targets: must have shape [2]", c.targets = indices({2})),
      SPOIL("at most 4096", c.sources = c.targets = filled(Format::i32, {kMaxCopies + 1}, -1)),
      SPOIL("v_pages: must have shape", c.k = c.k.slice(0, 0, 2)),
      SPOIL("v_pages: page 1 is f32, but page 2 is f16", c.entries[2].format = Format::f16),
      SPOIL("v_pages 0: data is null", c.entries[0].data = nullptr),
      SPOIL("v_pages: overlaps", c.k = c.v),
  });
}

TEST(WriteKv, EncodesEachTokenIntoItsSlotAndTouchesNoOther) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const int64_t heads = random.integer(1, 4);
    const int64_t page_size = random.pick({1, 3, 16});
    const int64_t pages = random.integer(1, 6);
    const int64_t tokens = random.pick({0, 1, 5, 90});
    const int64_t k_dim = random.pick({1, 7, 33, 64, 128, 576});
    const int64_t v_dim = random.pick<int64_t>({k_dim, 40});
    // K and V come straight from a fused projection. Slots repeat, and the later token stays.
    const Array fused(random.pick(kFloatFormats), random.normal({tokens, heads, k_dim + v_dim}),
                      random.layout());
    const Array k = fused.slice(2, 0, k_dim);
    const Array v = fused.slice(2, k_dim, v_dim);
    std::vector<int64_t> slots(static_cast<size_t>(tokens));
    for (int64_t& slot : slots) slot = random.chance(0.15) ? -1 : random.integer(0, pages * page_size - 1);
    const Array k_scales = array(Format::f32, {4}, {0.5, 2, 0.125, 1}).slice(0, 0, heads);
    const Array v_scales = array(Format::f32, {1}, {0.25});

    const Cache k_cache(pages, {heads, page_size, k_dim}, random);
    const Cache v_cache(pages, {heads, page_size, v_dim}, random);
    ASSERT_OK(backend::write_kv(k, v, k_cache.pages(), v_cache.pages(),
                                indices(slots, random.pick({Format::i32, Format::i64})),
                                {{k_scales, v_scales}}));
    k_cache.expect_written(k, slots, k_scales);
    v_cache.expect_written(v, slots, v_scales);
  }
}

TEST(WriteKv, WritesKAloneWhereVLiesInsideIt) {
  Random random(1);
  const Array k(Format::bf16, random.normal({3, 1, 576}));
  const Cache cache(2, {1, 4, 576}, random);
  ASSERT_OK(backend::write_kv(k, AnyView{}, cache.pages(), AnyView{}, indices({7, -1, 2})));
  cache.expect_written(k, {7, -1, 2}, filled(Format::f32, {1}, 1));
}

TEST(WriteKv, KAndVMayShareAPoolAndLieBeyond32Bits) {
  const Array pool = filled(Format::f16, {5, 2, 4, 8}, 0, {0, 0, false, {int64_t{1} << 30, 32, 8, 1}});
  ASSERT_OK(backend::write_kv(filled(Format::f32, {1, 1, 8}, 1), filled(Format::f32, {1, 1, 8}, 2),
                              pool.slice(1, 0, 1), pool.slice(1, 1, 1), indices({18})));
  const Array want = filled(Format::f16, pool.shape(), 0);
  want.at(0, 4).at(1, 2).at(0, 0).fill(1);
  want.at(0, 4).at(1, 2).at(0, 1).fill(2);
  EXPECT_TRUE(same_bits(pool, want));
}

struct WriteCall {
  Array k = filled(Format::f32, {3, 2, 8}, 1);
  Array v = k.copy();
  Array k_pages = filled(Format::f32, {2, 2, 4, 8}, 0);
  Array v_pages = k_pages.copy();
  Array slots = indices({0, -1, 7});
  Array scales;
  std::vector<Page> k_list, v_list;

  [[nodiscard]] Status call() const {
    const auto pages = [](const Array& pool, const std::vector<Page>& list) {
      return list.empty() ? backend::Pages(pool) : PageList{list.data(), 2, 2, 4, 8};
    };
    return backend::write_kv(k, v, pages(k_pages, k_list), pages(v_pages, v_list), slots, {{scales, {}}});
  }
};

TEST(WriteKv, BadArgumentsAreNamed) {
  ASSERT_OK(WriteCall().call());
  expect_errors<WriteCall>({
      SPOIL("slots: holds 8", c.slots = indices({0, 1, 8})),
      SPOIL("slots: holds -2", c.slots = indices({0, 1, -2})),
      SPOIL("slots: must have shape [3]", c.slots = indices({0, 1})),
      SPOIL("slots: must be i32 or i64", c.slots.format = Format::f32),
      SPOIL("k: must have shape [3, 2, 8]", c.k = c.k.slice(1, 0, 1)),
      SPOIL("k: must be f32, f16 or bf16", c.k.format = Format::fp8_e4m3),
      SPOIL("v: has 2 tokens, but k has 3", c.v = c.v.slice(0, 0, 2)),
      SPOIL("v: is absent, but v_pages is not", c.v = {}),
      SPOIL("v_pages: must have rank 4", c.v_pages = {}),
      SPOIL("v_pages: must have shape", c.v_pages = c.v_pages.slice(2, 0, 2)),
      SPOIL("k_pages: data is null", c.k_pages.data = nullptr),
      SPOIL("k_pages: overlaps k", c.k = c.k_pages.reshaped({3, 2, 8})),
      SPOIL("v_pages: overlaps k_pages", c.v_pages = c.k_pages),
      SPOIL("k_pages: its strides make rows overlap", c.k_pages.strides[0] = 0),
      SPOIL("fp8_scales.k: must be between", c.scales = filled(Format::f32, {2}, -1)),
      SPOIL("k_pages 1: data is null", c.k_list = {{c.k_pages.data}, {}}),
      SPOIL("k_pages: overlaps v", c.k_list = {{c.k_pages.data}, {c.v.data}}),
      SPOIL("k_pages: overlaps v_pages", c.k_list = {{c.k_pages.data}, {c.v_pages.at(0, 1).data}}),
      SPOIL("v_pages: overlaps k_pages", c.k_list = c.v_list = {{c.k_pages.data}, {c.k_pages.at(0, 1).data}}),
  });
}

TEST(WriteKv, AListWithNoHeadsCannotHaveMoreSlotsThanAnIndexHolds) {
  const Page pages[4] = {};
  EXPECT_REJECTED("k_pages: its size overflows",
                  backend::write_kv(Array(Format::f32, Shape{1, 0, 8}), {},
                                    PageList{pages, 4, 0, INT64_MAX - 1, 8}, AnyView{}, indices({0})));
}

}  // namespace
}  // namespace tkern::test
