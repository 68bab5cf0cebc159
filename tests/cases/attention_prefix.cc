// Sequences that start with the same pages, and the hint that says so.
#include "support/errors.h"
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

struct Family {
  int64_t shared;  ///< Keys.
  std::vector<Lengths> members;
};

/// A scenario whose families share their first keys, and a paged call that stores those once.
struct SharedPages {
  static constexpr int64_t kPageSize = 16, kHeads = 8, kKvHeads = 2, kDim = 64, kTableWidth = 80;

  Scenario scenario;
  Array q, k, v, out, log_sum_exp, pages, kv_lens, query_starts, groups, lens;

  SharedPages(const std::vector<Family>& families, Format format) {
    Sizes sizes{{}, kHeads, kKvHeads, kDim};
    std::vector<int64_t> group_starts{0}, shared, lengths, starts{0};
    int64_t page_count = 0;
    for (const Family& family : families) {
      for (const Lengths& member : family.members) {
        sizes.lengths.push_back(member);
        lengths.push_back(member.keys);
        starts.push_back(starts.back() + member.queries);
        page_count += member.keys / kPageSize + 1;
      }
      group_starts.push_back(static_cast<int64_t>(lengths.size()));
      shared.push_back(family.shared);
    }
    scenario = make_scenario(sizes, {format, format, format});
    scenario.options.causal = true;
    kv_lens = indices(lengths), query_starts = indices(starts);
    groups = indices(group_starts), lens = indices(shared, Format::i64);
    q = Array(format, {starts.back(), kHeads, kDim}), out = Array(format, q.shape());
    log_sum_exp = Array(Format::f32, {starts.back(), kHeads, 1});
    k = Array(format, {page_count, kKvHeads, kPageSize, kDim}), v = Array(format, k.shape());
    Values table({group_starts.back(), kTableWidth}, -1);
    for (size_t g = 0; g < families.size(); ++g) {
      for (int64_t s = group_starts[g]; s < group_starts[g + 1]; ++s)
        store(s, group_starts[g], shared[g], page_count, table);
    }
    pages = Array(Format::i32, table);
  }

  /// Gives sequence `s` the leader's first keys, and the leader's pages where those are whole.
  void store(int64_t s, int64_t leader, int64_t shared, int64_t& free_pages, Values& table) {
    const SequenceData& own = scenario.sequences.begin()[s];
    const SequenceData& first = scenario.sequences.begin()[leader];
    own.k[0].slice(1, 0, shared).assign_bytes(first.k[0].slice(1, 0, shared).bytes());
    own.v[0].slice(1, 0, shared).assign_bytes(first.v[0].slice(1, 0, shared).bytes());
    rows_of(q, s).assign_bytes(own.q.bytes());
    for (int64_t key = 0; key < own.keys(); key += kPageSize) {
      const int64_t entry = key / kPageSize, count = std::min(kPageSize, own.keys() - key);
      if (s != leader && key + kPageSize <= shared) {
        table[s * kTableWidth + entry] = table[leader * kTableWidth + entry];
        continue;
      }
      table[s * kTableWidth + entry] = static_cast<double>(--free_pages);
      k.at(0, free_pages).slice(1, 0, count).assign_bytes(own.k[0].slice(1, key, count).bytes());
      v.at(0, free_pages).slice(1, 0, count).assign_bytes(own.v[0].slice(1, key, count).bytes());
    }
  }

  [[nodiscard]] Array rows_of(const Array& rows, int64_t s) const {
    const auto first = static_cast<int64_t>(query_starts.values()[s]);
    return rows.slice(0, first, scenario.sequences.begin()[s].queries()).transposed(0, 1);
  }

  [[nodiscard]] Status call() const {
    AttentionOptions options = scenario.options;
    options.log_sum_exp = log_sum_exp.at(2, 0);
    options.sinks = scenario.sinks;
    return backend::paged_attention(q, k, v, {pages, kv_lens, query_starts}, out, options);
  }

  void expect_accurate() const {
    ASSERT_OK(call());
    Results results;
    for (int64_t s = 0; s < kv_lens.width(); ++s)
      results.push_back({rows_of(out, s), rows_of(log_sum_exp, s), {}});
    EXPECT_TRUE(accurate(scenario, results)) << describe(scenario);
  }
};

TEST(SharedPrefix, KeepsTheMeaning) {
  for (const Format format : {Format::f32, Format::bf16}) {
    // The second sequence's queries lie inside the prefix.
    SharedPages batch({{1030, {{1, 1100}, {9, 1030}, {0, 1040}, {1, 1031}, {3, 1200}}}}, format);
    batch.scenario.options.shared_prefix = 1030;
    batch.expect_accurate();
    batch.scenario.options.window = 150;
    batch.scenario.sinks = filled(Format::f32, {SharedPages::kHeads}, 2);
    batch.expect_accurate();
  }
}

TEST(SharedPrefix, EachGroupHasItsOwn) {
  for (const Format format : {Format::f32, Format::f16}) {
    SharedPages batch({{512, {{1, 513}, {1, 600}, {2, 520}}},
                       {0, {{1, 40}, {5, 5}}},
                       {64, {}},
                       {700, {{1, 700}}},
                       {300, {{1, 333}, {1, 301}}}},
                      format);
    batch.scenario.options.prefix_groups = batch.groups;
    batch.scenario.options.prefix_lens = batch.lens;
    batch.expect_accurate();
  }
}

TEST(SharedPrefix, OnTheCpuIsReadOnceAndTheThreadsChangeNoBit) {
  if (backend::is_device()) GTEST_SKIP() << "a device has no trace";
  // The first group's third sequence has queries inside the prefix, so it divides that group into two runs.
  SharedPages batch({{512, {{2, 520}, {3, 530}, {9, 515}, {1, 513}, {0, 512}, {4, 600}}},
                     {0, {{1, 40}}},
                     {1000, {{1, 1001}, {1, 1100}, {1, 1017}, {1, 1002}}}},
                    Format::f16);
  AttentionOptions& options = batch.scenario.options;
  Trace apart, shared;
  options.softcap = 5, options.trace = &apart;
  batch.scenario.sinks = filled(Format::f32, {SharedPages::kHeads}, 2);
  ASSERT_OK(batch.call());
  options.prefix_groups = batch.groups, options.prefix_lens = batch.lens, options.trace = &shared;
  backend::settings().threads = 1;
  batch.expect_accurate();
  EXPECT_LT(3 * shared.payload_bytes, 2 * apart.payload_bytes);
  const Array want = batch.out.copy();
  backend::settings().threads = 5;
  batch.out = batch.q;
  ASSERT_OK(batch.call());
  EXPECT_TRUE(same_bits(batch.out, want));
}

TEST(SharedPrefix, ServesGroupsThatAreLargeEnoughToGainFromIt) {
  for (const Format format : {Format::f32, Format::bf16}) {
    Family large{1040, {}};
    for (int64_t i = 0; i < 36; ++i) large.members.push_back({i % 9 == 4 ? i % 4 : 1, 1044 + 5 * i});
    SharedPages all({large}, format);
    all.scenario.options.shared_prefix = 1040;
    all.scenario.options.softcap = 20;
    all.expect_accurate();

    // The second group has a query inside its prefix, and a sequence that is nothing else.
    const Family small{512, {{1, 513}, {30, 520}, {0, 512}}};
    SharedPages groups(
        {{64, {}}, large, small, {700, {{1, 700}}}, small, small, small, {0, {{2, 9}, {1, 1}}}, {9, {}}},
        format);
    groups.scenario.options.prefix_groups = groups.groups;
    groups.scenario.options.prefix_lens = groups.lens;
    groups.scenario.sinks = filled(Format::f32, {SharedPages::kHeads}, 2);
    groups.expect_accurate();
  }
}

struct TwoGroups : SharedPages {
  AttentionOptions& options = scenario.options;

  TwoGroups() : SharedPages({{32, {{1, 50}, {1, 60}}}, {16, {{1, 20}, {1, 33}}}}, Format::f32) {
    options.prefix_groups = groups, options.prefix_lens = lens;
  }
};

TEST(SharedPrefix, WhatIsNotSharedIsRefused) {
  EXPECT_OK(TwoGroups().call());
  expect_errors<TwoGroups>({
      SPOIL("shared_prefix: sequences 0 and 2 name different pages at entry 0", c.options = {},
            c.options.shared_prefix = 16),
      SPOIL("prefix_lens: sequences 0 and 1 name different pages at entry 2", c.lens.assign({{2}, {48, 16}})),
      SPOIL("prefix_lens: is 21, but sequence 2 has 20 keys", c.lens.assign({{2}, {32, 21}})),
      SPOIL("prefix_lens: holds -1", c.lens.assign({{2}, {-1, 16}})),
      SPOIL("prefix_lens: must have shape [2]", c.options.prefix_lens = c.lens.slice(0, 0, 1)),
      SPOIL("prefix_lens: needs prefix_groups", c.options.prefix_groups = {}),
      SPOIL("prefix_lens: cannot be given together", c.options.shared_prefix = 16),
      SPOIL("shared_prefix: -1 is out of range", c.options.shared_prefix = -1),
      SPOIL("prefix_groups: must run from 0 to the 4", c.groups.assign({{3}, {0, 2, 3}})),
      SPOIL("prefix_groups: decreases", c.groups.assign({{3}, {0, 4, 2}})),
      SPOIL("prefix_groups: must have one entry more", c.options.prefix_groups = c.groups.slice(0, 0, 0)),
  });
}

}  // namespace
}  // namespace tkern::test
