// Every bad argument of the attention functions is named in an error, and nothing is written.
#include "support/backend_attention.h"
#include "support/errors.h"
#include "support/test.h"

namespace tkern::test {
namespace {

Array ones(const Shape& shape, Format format = Format::f32) { return filled(format, shape, 1); }

/// Each test starts from a valid call, and spoils one thing at a time.
struct Dense {
  Array q = ones({2, 4, 3, 8});
  Array k = ones({2, 2, 5, 8});
  Array v = ones({2, 2, 5, 8});
  Array out = ones({2, 4, 3, 8});
  Array extra;  ///< Keeps an option's array alive.
  AttentionOptions options;

  [[nodiscard]] Status call() const { return backend::attention(q, k, v, out, options); }
};

struct Ragged {
  Array q = ones({3, 4, 8});
  Array k = ones({7, 2, 8});
  Array v = ones({7, 2, 8});
  Array out = ones({3, 4, 8});
  Array query_starts = indices({0, 1, 3});
  Array key_starts = indices({0, 4, 7});
  Array extra;
  AttentionOptions options;

  [[nodiscard]] Status call() const {
    return backend::ragged_attention(q, k, v, {query_starts, key_starts}, out, options);
  }
};

struct PagedArguments {
  Array q = ones({3, 4, 8});
  Array k = ones({4, 2, 4, 8});
  Array v = ones({4, 2, 4, 8});
  Array out = ones({3, 4, 8});
  Array pages = array(Format::i32, {2, 2}, {3, 0, 1, -7});
  Array kv_lens = indices({7, 4});
  Array query_starts = indices({0, 1, 3});
  Array page_starts, last_page_lens, extra;
  AttentionOptions options;

  [[nodiscard]] PageTable table() const {
    return {pages, kv_lens, query_starts, page_starts, last_page_lens};
  }
};

struct Paged : PagedArguments {
  [[nodiscard]] Status call() const { return backend::paged_attention(q, k, v, table(), out, options); }
};

struct Csr : Paged {
  Csr() {
    pages = indices({3, 0, 1});
    page_starts = indices({0, 2, 3});
    last_page_lens = indices({3, 4});
    kv_lens = {};
  }
};

struct Listed : PagedArguments {
  Page entries[4] = {{k.at(0, 0).data}, {k.at(0, 1).data}, {}, {k.at(0, 3).data}};
  PageList list{entries, 4, 2, 4, 8};

  [[nodiscard]] Status call() const { return backend::paged_attention(q, list, v, table(), out, options); }
};

struct Blocks {
  Array q = ones({2, 4, 8});
  Array kv = ones({2, 4, 8});
  Array out = ones({2, 4, 8});
  KvBlock<void> blocks[2] = {{kv.data, kv.data, 4, 3, 4}, {kv.data, kv.data, 0, 4, 4}};
  BlockList<void> entries[2] = {{blocks + 1, 1, 3}, {blocks, 2, 6}};
  const BlockList<void>* lists = entries;
  int64_t count = 2;
  int64_t kv_heads = 2;
  Array extra;
  AttentionOptions options;

  [[nodiscard]] Status call() const {
    return backend::block_attention(q, lists, count, kv_heads, out, options);
  }
};

TEST(AttentionErrors, TheUnspoiledCallsSucceed) {
  EXPECT_OK(Dense().call());
  EXPECT_OK(Ragged().call());
  EXPECT_OK(Paged().call());
  EXPECT_OK(Csr().call());
  EXPECT_OK(Listed().call());
  EXPECT_OK(Blocks().call());
}

TEST(AttentionErrors, BadViewsAreNamed) {
  expect_errors<Dense>({
      SPOIL("q: must have rank 4, not 3", c.q = ones({4, 3, 8})),
      SPOIL("q: must have rank 4, not 0", c.q = {}),
      SPOIL("k: must have rank 4, not 9", c.k.rank = 9),
      SPOIL("q: must be f32, f16 or bf16, not q8_0", c.q = ones({2, 4, 3, 8}, Format::q8_0)),
      SPOIL("out: must be f32, f16 or bf16, not i32", c.out.format = Format::i32),
      SPOIL("k: must be f32, f16, bf16 or a compressed format", c.k.format = Format::boolean),
      SPOIL("v: must be f32, f16, bf16 or a compressed format", c.v.format = static_cast<Format>(-5)),
      SPOIL("q: data is null", c.q.data = nullptr),
      SPOIL("k: data is null", c.k.data = nullptr),
      SPOIL("v: data is null", c.v.data = nullptr),
      SPOIL("out: data is null", c.out.data = nullptr),
      SPOIL("k: axis 2 has the negative extent", c.k.extents[2] = -1),
      SPOIL("k: its size overflows", c.k.extents[2] = INT64_MAX),
      SPOIL("v: the stride", c.v.strides[2] = INT64_MAX),
      SPOIL("v: the stride", c.v.strides[0] = INT64_MIN),
      SPOIL("q: the last axis must be contiguous", c.q.strides[3] = 2),
      SPOIL("k: f32 rows must be aligned", c.k.data = c.k.row(0) + 2),
      SPOIL("k: q8_0 rows must be aligned", c.k = ones({2, 2, 5, 8}, Format::q8_0), c.k.strides[2] = 33),
  });
}

TEST(AttentionErrors, MismatchedShapesAreNamed) {
  expect_errors<Dense>({
      SPOIL("k: has a batch of 1", c.k = ones({1, 2, 5, 8})),
      SPOIL("q: has head size 8, but k has 7", c.k = ones({2, 2, 5, 7})),
      SPOIL("v: must have shape [2, 2, 5, 8], not [2, 2, 4, 8]", c.v = ones({2, 2, 4, 8})),
      SPOIL("v: must have shape", c.v = ones({2, 1, 5, 8})),
      SPOIL("out: must have shape [2, 4, 3, 6]", c.v = ones({2, 2, 5, 6})),
      SPOIL("out: must have shape", c.out = ones({2, 3, 4, 8})),
      SPOIL("4 heads must be a multiple of the 3 KV heads", c.k = c.v = ones({2, 3, 5, 8})),
      SPOIL("multiple of the 0 KV heads", c.k = c.v = ones({2, 0, 5, 8})),
      SPOIL("k: the head size must be 1 to 1024, not 1025", c.k = ones({2, 2, 5, 1025})),
      SPOIL("v: the head size must be 1 to 1024, not 0", c.v = ones({2, 2, 5, 0})),
  });
}

TEST(AttentionErrors, BadOptionsAreNamed) {
  expect_errors<Dense>({
      SPOIL("window: must not be negative", c.options.window = -1),
      SPOIL("chunk: must not be negative", c.options.chunk = -1),
      SPOIL("window_left: must not be negative", c.options.window_left = -1),
      SPOIL("window_right: must not be negative", c.options.window_right = -1),
      SPOIL("tree_mask: must be boolean", c.options.tree_mask = c.extra = ones({3, 3})),
      SPOIL("tree_mask: shape [2, 3] does not",
            c.options.tree_mask = c.extra = ones({2, 3}, Format::boolean)),
      SPOIL("tree_mask: has 2 drafts", c.options.tree_mask = c.extra = ones({2, 3, 2}, Format::boolean)),
      SPOIL("precision: must be exact or fast", c.options.precision = static_cast<Precision>(2)),
      SPOIL("are only for paged attention", c.options.shared_prefix = 2),
      SPOIL("scale: must be finite", c.options.scale = kNan),
      SPOIL("scale: must be finite", c.options.scale = kInf),
      SPOIL("softcap", c.options.softcap = -1),
      SPOIL("softcap", c.options.softcap = kNan),
      SPOIL("softcap", c.options.softcap = kInf),
      SPOIL("query_start: is out of range", c.options.query_start = INT64_MAX),
      SPOIL("query_start: cannot be given together", c.options.query_start = 0,
            c.options.query_positions = c.extra = indices({0, 1, 2})),
      SPOIL("query_positions: shape [2]", c.options.query_positions = c.extra = indices({0, 1})),
      SPOIL("query_positions: shape [3, 3]", c.options.query_positions = c.extra = ones({3, 3}, Format::i32)),
      SPOIL("query_positions: must be i32 or i64", c.options.query_positions = c.extra = ones({3})),
      SPOIL("query_positions: holds",
            c.options.query_positions = c.extra = indices({0, INT64_MIN, 2}, Format::i64)),
      SPOIL("kv_lens: holds 6", c.options.kv_lens = c.extra = indices({5, 6})),
      SPOIL("kv_lens: holds -1", c.options.kv_lens = c.extra = indices({-1, 5})),
      SPOIL("kv_lens: must have shape [2]", c.options.kv_lens = c.extra = indices({5})),
      SPOIL("mask: has 4 keys, but k has 5", c.options.mask = c.extra = ones({3, 4})),
      SPOIL("mask: shape [2, 5] does not broadcast", c.options.mask = c.extra = ones({2, 5})),
      SPOIL("mask: must be boolean, f32", c.options.mask = c.extra = ones({3, 5}, Format::i32)),
      SPOIL("alibi_slopes: must have shape [4]", c.options.alibi_slopes = c.extra = ones({2})),
      SPOIL("sinks: must have shape [4]", c.options.sinks = c.extra = ones({5})),
      SPOIL("fp8_scales.k: must hold one scale", c.options.fp8_scales.k = c.extra = ones({4})),
      SPOIL("fp8_scales.v: must be between", c.options.fp8_scales.v = c.extra = filled(Format::f32, {1}, 0)),
      SPOIL("log_sum_exp: must have shape [2, 4, 3]", c.options.log_sum_exp = c.extra = ones({2, 3, 4})),
      SPOIL("log_sum_exp: must have rank 3", c.options.log_sum_exp = c.extra = ones({2, 4, 3, 1})),
      SPOIL("log_sum_exp: must be f32", c.options.log_sum_exp = c.extra = ones({2, 4, 3}, Format::f16)),
      SPOIL("mass_page_size: must be positive", c.options.page_mass = c.extra = ones({2, 4, 3, 5})),
      SPOIL("page_mass: must have 3 pages", c.options.mass_page_size = 2,
            c.options.page_mass = c.extra = ones({2, 4, 3, 2})),
  });
}

TEST(AttentionErrors, OverlappingOutputsAreNamed) {
  expect_errors<Dense>({
      SPOIL("out: overlaps q without being exactly in place", c.extra = ones({2, 4, 3, 9}),
            c.q = c.extra.slice(3, 0, 8), c.out = c.extra.slice(3, 1, 8)),
      SPOIL("out: overlaps q without", c.out = c.q, c.out.format = Format::f16),
      SPOIL("out: overlaps k", c.k = c.out.reshaped({2, 2, 5, 8})),
      SPOIL("out: overlaps v", c.v = c.out.reshaped({2, 2, 5, 8})),
      SPOIL("out: overlaps mask", c.options.mask = c.out.slice(3, 0, 5)),
      SPOIL("out: overlaps sinks", c.options.sinks = c.out.reshaped({4})),
      SPOIL("out: its strides make rows overlap", c.out.strides[2] = 7),
      SPOIL("out: its strides make rows overlap", c.out.strides[1] = 0),
      SPOIL("log_sum_exp: overlaps out", c.options.log_sum_exp = c.out.at(3, 7)),
      SPOIL("log_sum_exp: overlaps q", c.options.log_sum_exp = c.q.at(3, 0)),
      SPOIL("page_mass: overlaps out", c.options.page_mass = c.out, c.options.mass_page_size = 1),
  });
}

TEST(AttentionErrors, BadRaggedOffsetsAreNamed) {
  expect_errors<Ragged>({
      SPOIL("key_starts: holds 8", c.key_starts = indices({0, 4, 8})),
      SPOIL("key_starts: holds -1", c.key_starts = indices({-1, 4, 7})),
      SPOIL("key_starts: decreases", c.key_starts = indices({0, 5, 4})),
      SPOIL("key_starts: must have one entry more", c.key_starts = indices({})),
      SPOIL("key_starts: must have rank 1", c.key_starts = {}),
      SPOIL("query_starts: must have shape [3]", c.query_starts = indices({0, 3})),
      SPOIL("query_starts: must run from 0 to the 3 tokens", c.query_starts = indices({0, 1, 2})),
      SPOIL("query_starts: must run from 0", c.query_starts = indices({1, 1, 3})),
      SPOIL("query_starts: holds 4", c.query_starts = indices({0, 4, 3})),
      SPOIL("q: has 3 tokens, but there are 2 sequences", c.query_starts = {}),
      SPOIL("v: must have the 7 tokens", c.v = ones({6, 2, 8})),
      SPOIL("mask: has 3 keys, but a sequence has 4", c.options.mask = c.extra = ones({3, 3})),
      SPOIL("tree_mask: has 1 drafts", c.options.tree_mask = c.extra = ones({3, 1}, Format::boolean)),
      SPOIL("options.kv_lens: is only for dense", c.options.kv_lens = c.extra = indices({1, 1})),
  });
}

TEST(AttentionErrors, BadPageTablesAreNamed) {
  expect_errors<Paged>({
      SPOIL("sequence 0 names page 4 at entry 1", c.pages.assign({{4}, {3, 4, 1, 0}})),
      SPOIL("sequence 1 names page -7", c.kv_lens = indices({7, 5})),
      SPOIL("names page 4294967296", c.pages = array(Format::i64, {2, 2}, {0x1p32, 0, 1, 0})),
      SPOIL("kv_lens: sequence 0 has length 9", c.kv_lens = indices({9, 4})),
      SPOIL("kv_lens: sequence 1 has length -1", c.kv_lens = indices({7, -1})),
      SPOIL("kv_lens: must have shape [2]", c.kv_lens = indices({7})),
      SPOIL("kv_lens: give exactly one", c.kv_lens = {}),
      SPOIL("block table: must be i32 or i64", c.pages = ones({2, 2})),
      SPOIL("block table: must have rank 2", c.pages = indices({0, 1})),
      SPOIL("block table: its length in keys overflows",
            c.k = c.v = c.k.at(2, 0).with_axis(2, int64_t{1} << 46),
            c.pages = filled(Format::i32, {2, 2048}, 0)),
      SPOIL("last_page_lens: needs page_starts", c.last_page_lens = indices({1, 1})),
      SPOIL("k_pages: the page size must be positive", c.k = c.v = ones({4, 2, 0, 8})),
      SPOIL("v_pages: must have shape", c.v = ones({4, 2, 8, 8})),
      SPOIL("page_mass: has 1 pages, but a sequence has 2", c.options.page_mass = c.extra = ones({3, 4, 1})),
      SPOIL("out: overlaps k", c.out = c.k.reshaped({3, 4, 8})),
  });
  expect_errors<Csr>({
      SPOIL("page_starts: holds 4", c.page_starts = indices({0, 2, 4})),
      SPOIL("page_starts: decreases", c.page_starts = indices({0, 2, 1})),
      SPOIL("last_page_lens: sequence 0 has 5", c.last_page_lens = indices({5, 4})),
      SPOIL("last_page_lens: sequence 1 has -1", c.last_page_lens = indices({3, -1})),
      SPOIL("kv_lens: give exactly one", c.kv_lens = indices({7, 4})),
      SPOIL("kv_lens: sequence 1 has length 5", c.last_page_lens = {}, c.kv_lens = indices({7, 5})),
      SPOIL("sequence 1 names page 9", c.pages = indices({3, 0, 9})),
  });
}

TEST(AttentionErrors, BadPageListsAreNamed) {
  expect_errors<Listed>({
      SPOIL("k_pages: pages is null", c.list.pages = nullptr),
      SPOIL("must not be negative", c.list.count = -1),
      SPOIL("k_pages: its size overflows", c.list.page_size = INT64_MAX),
      SPOIL("k page 3: data is null", c.entries[3].data = nullptr),
      SPOIL("k page 0: must be f32, f16, bf16 or", c.entries[0].format = Format::i32),
      SPOIL("k page 1: f32 must be aligned", c.entries[1].data = c.k.row(0) + 1),
      SPOIL("out: overlaps k page 1", c.entries[1].data = c.out.data),
  });
}

TEST(AttentionErrors, BadBlocksAreNamed) {
  expect_errors<Blocks>({
      SPOIL("two blocks of token 1 overlap", c.blocks[0].first_position = 3),
      SPOIL("two blocks of token 1 overlap", c.blocks[0].first_position = 0),
      SPOIL("block 0 of token 1: its length 5 must be 0 to its capacity", c.blocks[0].length = 5),
      SPOIL("block 0 of token 1: its length -1", c.blocks[0].length = -1),
      SPOIL("block 0 of token 1: its size overflows", c.blocks[0].capacity = INT64_MAX),
      SPOIL("its first position -1", c.blocks[0].first_position = -1),
      SPOIL("its first position", c.blocks[0].first_position = INT64_MAX),
      SPOIL("k of block 0: data is null", c.blocks[0].k = nullptr),
      SPOIL("v of block 0: data is null", c.blocks[0].v = nullptr),
      SPOIL("v of block 0: must be", c.blocks[0].v_format = Format::boolean),
      SPOIL("out: overlaps k of block 0", c.blocks[0].k = c.out.data),
      SPOIL("the blocks of token 0 are null", c.entries[0].blocks = nullptr),
      SPOIL("token 1 has a count of -1", c.entries[1].count = -1),
      SPOIL("of token 1 is out of range", c.entries[1].position = INT64_MAX),
      SPOIL("lists: is null", c.lists = nullptr),
      SPOIL("lists: there are 1, but q has 2 tokens", c.count = 1),
      SPOIL("kv_heads: must be positive", c.kv_heads = 0),
      SPOIL("multiple of the 3 KV heads", c.kv_heads = 3),
      SPOIL("tree_mask: is not for block", c.options.tree_mask = c.extra = ones({2, 2}, Format::boolean)),
      SPOIL("block lists carry their own positions", c.options.query_start = 0),
      SPOIL("mask: has 6 keys, but a sequence has 7", c.options.mask = c.extra = ones({6})),
  });
}

TEST(AttentionErrors, TooLittleScratchSaysHowMuchIsNeeded) {
  Dense dense;
  dense.k = dense.v = ones({2, 2, 5000, 8});
  backend::settings().scratch_bytes = 16;
  EXPECT_TRUE(Snapshot().rejected(dense.call(), "scratch: has 16 bytes", StatusCode::scratch_too_small));
  const std::string message = dense.call().message();
  backend::settings().scratch_bytes = std::stoull(message.substr(message.rfind(' ')));
  EXPECT_OK(dense.call());
}

TEST(AttentionScratch, DoesNotGrowWithQueriesTimesKeys) {
  const auto bytes = [](int64_t queries, int64_t keys) {
    return backend::attention_scratch_bytes({1, queries, keys, 32, 128});
  };
  // 256 times the scores. A device keeps partial results for decode rows, but none for a prefill's.
  EXPECT_LE(bytes(32768, 32768), 2 * bytes(2048, 2048) + 32768 * 256);
  EXPECT_LE(bytes(32768, 1 << 20), 2 * bytes(32768, 32768));
}

TEST(AttentionScratch, GrowsWithEachLimitSoThatOneAllocationServesSmallerCalls) {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const auto any = [&](int bits) { return random.integer(1, int64_t{1} << random.integer(0, bits)); };
    AttentionLimits limits{any(8), any(14), any(21), any(7), any(9), any(9), any(10)};
    const size_t before = backend::attention_scratch_bytes(limits);
    int64_t* grown = random.pick({&limits.sequences, &limits.query_tokens, &limits.keys, &limits.heads,
                                  &limits.head_dim, &limits.value_dim, &limits.blocks});
    *grown += random.integer(1, *grown);
    ASSERT_GE(backend::attention_scratch_bytes(limits), before) << "round " << round;
  }
}

TEST(AttentionScratch, NegativeLimitsGiveTheLargestSize) {
  EXPECT_EQ(backend::attention_scratch_bytes({1, 1, -1, 1, 64}), SIZE_MAX);
}

}  // namespace
}  // namespace tkern::test
