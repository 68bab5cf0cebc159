#include <memory>

#include "twin.h"

namespace tkern::c_test {
namespace {

class CAttention : public testing::Test {
 protected:
  /// Runs the plan, if `planned` says that it was made, as three threads would.
  tkern_status run(const tkern_status& planned) const {
    for (int thread = 0; thread < 3; ++thread) tkern_run_attention(plan.get(), thread, 3);
    for (int thread = 0; thread < 3; ++thread) tkern_finish_attention(plan.get(), thread, 3);
    return planned;
  }

  static tkern_pages pool(const Array& pages) { return {sizeof(tkern_pages), pages.c, nullptr, 0, 0, 0, 0}; }

  std::vector<char> memory = std::vector<char>(attention_scratch_bytes({2, 5, 5000, 4, 32, 32, 8}, 3));
  tkern_scratch c_scratch{memory.data(), memory.size()};
  Scratch scratch{memory.data(), memory.size()};
  tkern_attention_options options = initialized(tkern_attention_options_init);
  std::unique_ptr<tkern_attention_plan, void (*)(tkern_attention_plan*)> plan{tkern_attention_plan_create(),
                                                                              tkern_attention_plan_destroy};
};

TEST_F(CAttention, ScratchSizeMatchesCpp) {
  tkern_attention_limits limits{sizeof(limits), 3, 70, 9000, 8, 64, 96, 11, 5000};
  EXPECT_EQ(tkern_attention_scratch_bytes(&limits, 5),
            attention_scratch_bytes({3, 70, 9000, 8, 64, 96, 11, 5000}, 5));
  limits.size = 0;
  EXPECT_EQ(tkern_attention_scratch_bytes(&limits, 5), SIZE_MAX);
}

TEST_F(CAttention, DenseMatchesCppAsEachOptionIsAdded) {
  Array q(1, 4, 2, 32), k(1, 2, 5000, 32), v(1, 2, 5000, 32), out(1, 4, 2, 32);
  Array mask(5000), slopes(4), sinks(4), log_sum_exp(1, 4, 2), mass(1, 4, 2, 5);
  const Array positions({2990, 2100}, 2), lengths(std::vector<int32_t>{2500}, 1);
  AttentionOptions same;
  std::vector<Array*> outputs = {&out};
  const auto compare = [&] {
    const auto in_cpp = [&] { return attention(q.cpp, k.cpp, v.cpp, out.cpp, scratch, same); };
    expect_same(
        outputs, [&] { return tkern_attention(q.c, k.c, v.c, out.c, c_scratch, &options, nullptr); }, in_cpp);
    expect_same(
        outputs,
        [&] { return run(tkern_plan_attention(q.c, k.c, v.c, out.c, c_scratch, &options, 3, plan.get())); },
        in_cpp);
  };
  compare();
  options.causal = 1, same.causal = true;
  options.has_scale = 1, options.scale = 0.5F, same.scale = 0.5F;
  options.softcap = same.softcap = 9.0F;
  options.mask = mask.c, same.mask = mask.cpp;
  options.sinks = sinks.c, same.sinks = sinks.cpp;
  options.log_sum_exp = log_sum_exp.c, same.log_sum_exp = log_sum_exp.cpp;
  options.page_mass = mass.c, same.page_mass = mass.cpp;
  options.mass_page_size = same.mass_page_size = 1000;
  options.chunk_invariant = 1, same.chunk_invariant = true;
  outputs = {&out, &log_sum_exp, &mass};
  compare();
  options.has_query_start = 1, options.query_start = 3000, same.query_start = 3000;
  options.chunk = same.chunk = 2048;
  compare();
  options.has_query_start = 0, same.query_start.reset();
  options.query_positions = positions.c, same.query_positions = positions.cpp;
  options.kv_lens = lengths.c, same.kv_lens = lengths.cpp;
  options.window = same.window = 700;
  compare();
  options.alibi_slopes = slopes.c, same.alibi_slopes = slopes.cpp;
  compare();
  const Array tree(Format::boolean, 2, 2);
  std::memcpy(tree.c.data, "\1\0\0\1", 4);
  options = initialized(tkern_attention_options_init), same = {}, outputs = {&out};
  options.has_window_left = 1, options.window_left = 3, same.window_left = 3;
  options.tree_mask = tree.c, same.tree_mask = tree.cpp;
  compare();
  options.tree_mask = {}, same.tree_mask = {};
  options.has_window_right = 1, same.window_right = 0;
  compare();
  const Array named({4998, 7, -1, 4999, 4997, -1}, 2, 3);
  options.key_indices = named.c, same.key_indices = named.cpp;
  compare();
}

TEST_F(CAttention, IntegerQueryMatchesCpp) {
  Array q(1, 4, 1, 32), values(1, 2, 99, 32), kv(Format::q8_0, 1, 2, 99, 32), out(1, 4, 1, 32);
  ASSERT_TRUE(convert(values.cpp, kv.cpp).ok());
  AttentionOptions same;
  options.integer_query = 1, same.integer_query = true;
  EXPECT_SAME(tkern_attention(q.c, kv.c, kv.c, out.c, c_scratch, &options, nullptr),
              attention(q.cpp, kv.cpp, kv.cpp, out.cpp, scratch, same), &out);
}

TEST_F(CAttention, HintsReachTheChecks) {
  Array q(2, 4, 32), kv(2, 2, 4, 32), out(2, 4, 32);
  const Array ids({0, 1}, 2, 1), lengths({4, 4}, 2), groups({0, 2}, 2), lens(std::vector<int32_t>{5}, 1);
  const tkern_pages pages = pool(kv);
  const tkern_page_table table{sizeof(table), ids.c, lengths.c, {}, {}, {}};
  const auto call = [&] {
    return tkern_paged_attention(q.c, &pages, &pages, &table, out.c, c_scratch, &options, nullptr);
  };
  options.precision = TKERN_FAST;
  EXPECT_STREQ(call().message, "");
  options.shared_prefix = 4;
  EXPECT_STREQ(call().message, "shared_prefix: sequences 0 and 1 name different pages at entry 0");
  options.shared_prefix = 0, options.prefix_groups = groups.c, options.prefix_lens = lens.c;
  EXPECT_STREQ(call().message, "prefix_lens: is 5, but sequence 0 has 4 keys");
  options.precision = int64_t{1} << 32;
  EXPECT_STREQ(call().message, "precision: must be exact or fast");
}

TEST_F(CAttention, AppendSlotsMatchesCpp) {
  const Array table({2, 0, 1, 3}, 2, 2), lengths({3, 1}, 2);
  Array slots(Format::i32, 2, 3), positions(Format::i32, 2, 3), new_lens(Format::i32, 2);
  EXPECT_SAME(tkern_append_slots(4, 4, table.c, lengths.c, slots.c, positions.c, new_lens.c, nullptr),
              append_slots(4, 4, table.cpp, lengths.cpp, slots.cpp, positions.cpp, new_lens.cpp), &slots,
              &positions, &new_lens);
}

TEST_F(CAttention, CopiesMatchCpp) {
  Array k(3, 2, 4, 8), v(3, 2, 4, 8);
  const Array sources({0, 1}, 2), targets({1, 2}, 2);
  const tkern_pages k_pages = pool(k), v_pages = pool(v);
  EXPECT_SAME(tkern_copy_pages(&k_pages, &v_pages, sources.c, targets.c, nullptr),
              copy_pages(k.cpp, v.cpp, sources.cpp, targets.cpp), &k, &v);
  EXPECT_SAME(tkern_copy_slots(&k_pages, nullptr, sources.c, targets.c, nullptr),
              copy_slots(k.cpp, {}, sources.cpp, targets.cpp), &k);
}

TEST_F(CAttention, RaggedMatchesCpp) {
  Array q(5, 4, 32), k(20, 2, 32), v(20, 2, 32), out(5, 4, 32);
  const Array queries({0, 2, 5}, 3), keys({0, 13, 20}, 3);
  const auto in_cpp = [&] {
    return ragged_attention(q.cpp, k.cpp, v.cpp, {queries.cpp, keys.cpp}, out.cpp, scratch);
  };
  EXPECT_SAME(tkern_ragged_attention(q.c, k.c, v.c, queries.c, keys.c, out.c, c_scratch, &options, nullptr),
              in_cpp(), &out);
  EXPECT_SAME(run(tkern_plan_ragged_attention(q.c, k.c, v.c, queries.c, keys.c, out.c, c_scratch, nullptr, 3,
                                              plan.get())),
              in_cpp(), &out);
}

TEST_F(CAttention, PagedMatchesCppOnAPoolAndAList) {
  Array q(5, 4, 32), k(3, 2, 4, 32), v(Format::fp8_e4m3, 3, 2, 4, 32), out(5, 4, 32), scales(2);
  ASSERT_TRUE(convert(k.cpp, v.cpp).ok());
  const Array ids({2, 0, 1}, 3), starts({0, 2, 3}, 3), last({3, 4}, 2), queries({0, 2, 5}, 3);
  tkern_page list[3];
  for (int page = 0; page < 3; ++page) list[page] = {tkern_slice(v.c, 0, page, 1).data, TKERN_FP8_E4M3};
  const tkern_pages k_pages = pool(k), v_pages = {sizeof(tkern_pages), {}, list, 3, 2, 4, 32};
  const tkern_page_table table{sizeof(table), ids.c, {}, queries.c, starts.c, last.c};
  tkern_trace c_trace{};
  Trace trace;
  AttentionOptions same;
  options.fp8_scales.v = scales.c, same.fp8_scales.v = scales.cpp;
  options.trace = &c_trace, same.trace = &trace;
  const auto in_cpp = [&] {
    return paged_attention(q.cpp, k.cpp, v.cpp, {ids.cpp, {}, queries.cpp, starts.cpp, last.cpp}, out.cpp,
                           scratch, same);
  };
  EXPECT_SAME(tkern_paged_attention(q.c, &k_pages, &v_pages, &table, out.c, c_scratch, &options, nullptr),
              in_cpp(), &out);
  EXPECT_GT(c_trace.payload_bytes, 0U);
  EXPECT_EQ(c_trace.payload_bytes, trace.payload_bytes);
  EXPECT_EQ(c_trace.pages_visited, trace.pages_visited);
  EXPECT_SAME(run(tkern_plan_paged_attention(q.c, &k_pages, &v_pages, &table, out.c, c_scratch, &options, 3,
                                             plan.get())),
              in_cpp(), &out);
}

TEST_F(CAttention, BlockListsMatchCpp) {
  Array q(1, 4, 32), k(2, 8, 32), v(2, 8, 32), out(1, 4, 32);
  const tkern_kv_block c_block{k.c.data, v.c.data, 10, 6, 8, TKERN_F32, TKERN_F32};
  const tkern_block_list c_list{&c_block, 1, 13};
  const KvBlock<void> block{k.c.data, v.c.data, 10, 6, 8};
  const BlockList<void> list{&block, 1, 13};
  const auto in_cpp = [&] { return block_attention(q.cpp, &list, 1, 2, out.cpp, scratch); };
  EXPECT_SAME(tkern_block_attention(q.c, &c_list, 1, 2, out.c, c_scratch, &options, nullptr), in_cpp(), &out);
  EXPECT_SAME(run(tkern_plan_block_attention(q.c, &c_list, 1, 2, out.c, c_scratch, nullptr, 3, plan.get())),
              in_cpp(), &out);
}

TEST_F(CAttention, FailedPlanDropsTheOneBefore) {
  Array q(1, 1, 1, 32), kv(1, 1, 9, 32), out(1, 1, 1, 32);
  const auto before = out.bytes();
  ASSERT_EQ(tkern_plan_attention(q.c, kv.c, kv.c, out.c, c_scratch, nullptr, 3, plan.get()).code, TKERN_OK);
  options.size = 0;
  EXPECT_EQ(run(tkern_plan_attention(q.c, kv.c, kv.c, out.c, c_scratch, &options, 3, plan.get())).code,
            TKERN_INVALID_ARGUMENT);
  EXPECT_TRUE(out.bytes() == before);
  EXPECT_STREQ(tkern_plan_attention(q.c, kv.c, kv.c, out.c, c_scratch, nullptr, 3, nullptr).message,
               "plan: is null");
  EXPECT_EQ(tkern_attention(q.c, kv.c, kv.c, out.c, {}, nullptr, nullptr).code, TKERN_SCRATCH_TOO_SMALL);
}

TEST_F(CAttention, MergeMatchesCpp) {
  Array a(3, 8), a_sum(3), b(3, 8), b_sum(3), out(3, 8), sum(3);
  const tkern_attention_part c_parts[] = {{a.c, a_sum.c}, {b.c, b_sum.c}};
  const AttentionPart parts[] = {{a.cpp, a_sum.cpp}, {b.cpp, b_sum.cpp}};
  EXPECT_SAME(tkern_merge_attention(c_parts, 2, out.c, sum.c, nullptr),
              merge_attention(parts, 2, out.cpp, sum.cpp), &out, &sum);
}

TEST_F(CAttention, CacheWritesMatchCpp) {
  Array q(3, 4, 32), k(3, 2, 32), v(3, 2, 32), q_out(3, 4, 32), cos(9, 16), sin(9, 16), q_gain(32),
      k_gain(32);
  Array k_pool(Format::q4_0, 2, 2, 4, 32), v_pool(Format::fp8_e4m3, 2, 2, 4, 32), scales(2);
  const Array slots({5, -1, 0}, 3), positions({4, 8, 2}, 3);
  const tkern_pages k_pages = pool(k_pool), v_pages = pool(v_pool);
  const Fp8Scales fp8_scales{{}, scales.cpp};

  auto write = initialized(tkern_kv_write_options_init);
  write.fp8_scales.v = scales.c;
  EXPECT_SAME(tkern_write_kv(k.c, v.c, &k_pages, &v_pages, slots.c, &write, nullptr),
              write_kv(k.cpp, v.cpp, k_pool.cpp, v_pool.cpp, slots.cpp, {fp8_scales}), &k_pool, &v_pool);
  EXPECT_SAME(tkern_write_kv(k.c, {}, &k_pages, nullptr, slots.c, nullptr, nullptr),
              write_kv(k.cpp, AnyView{}, k_pool.cpp, AnyView{}, slots.cpp), &k_pool);

  const tkern_norm_options norm{sizeof(norm), 0.5F, 1.0F};
  const tkern_rope_options rotation{sizeof(rotation), TKERN_ROPE_NEIGHBORS, 0, {}};
  auto prepare = initialized(tkern_prepare_options_init);
  prepare.q_norm_weight = q_gain.c, prepare.k_norm_weight = k_gain.c, prepare.fp8_scales = write.fp8_scales;
  prepare.norm = &norm, prepare.rope = &rotation, prepare.hadamard = 1;
  const PrepareOptions same{q_gain.cpp, k_gain.cpp, {0.5F, 1.0F}, {RopePairing::neighbors}, true, fp8_scales};
  EXPECT_SAME(tkern_prepare_attention(q.c, k.c, v.c, cos.c, sin.c, positions.c, q_out.c, &k_pages, &v_pages,
                                      slots.c, &prepare, nullptr),
              prepare_attention(q.cpp, k.cpp, v.cpp, cos.cpp, sin.cpp, positions.cpp, q_out.cpp, k_pool.cpp,
                                v_pool.cpp, slots.cpp, same),
              &q_out, &k_pool, &v_pool);
}

TEST_F(CAttention, ConvertMatchesCpp) {
  Array x(2, 5, 32), source(Format::fp8_e4m3, 2, 5, 32), target(Format::fp8_e4m3, 2, 5, 32), from(2), to(2);
  ASSERT_EQ(tkern_convert(x.c, source.c, nullptr, nullptr).code, TKERN_OK);
  auto scaled = initialized(tkern_convert_options_init);
  scaled.source_scales = from.c, scaled.target_scales = to.c;
  EXPECT_SAME(tkern_convert(source.c, target.c, &scaled, nullptr),
              convert(source.cpp, target.cpp, {from.cpp, to.cpp}), &target);
}

TEST_F(CAttention, PageStepsMatchCpp) {
  Array q(1, 4, 32), a(2, 5, 32), b(2, 3, 32), known(1, 4, 3), logits(1, 4, 8), weights(1, 4, 8),
      out(1, 4, 32);
  const tkern_view c_pages[] = {a.c, b.c}, c_known[] = {{}, known.c};
  const ConstAnyView pages[] = {a.cpp, b.cpp}, cpp_known[] = {{}, known.cpp};
  auto step = initialized(tkern_page_step_options_init);
  EXPECT_SAME(tkern_score_pages(q.c, {c_pages, 2}, logits.c, &step, nullptr),
              score_pages(q.cpp, {pages, 2}, logits.cpp), &logits);
  EXPECT_SAME(tkern_mix_pages(weights.c, {c_pages, 2}, out.c, &step, nullptr),
              mix_pages(weights.cpp, {pages, 2}, out.cpp), &out);
  step.has_scale = 1, step.scale = 0.3F, step.known_logits = {c_known, 2};
  const PageStepOptions same{0.3F, {}, {cpp_known, 2}};
  EXPECT_SAME(tkern_decode_step(q.c, {c_pages, 2}, {c_pages, 2}, logits.c, weights.c, out.c, &step, nullptr),
              decode_step(q.cpp, {pages, 2}, {pages, 2}, logits.cpp, weights.cpp, out.cpp, same), &logits,
              &weights, &out);
}

}  // namespace
}  // namespace tkern::c_test
