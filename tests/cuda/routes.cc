// Routing is plain C++, so these run without a GPU. No address is read.
#include <vector>

#include "support/test.h"
#include "tkern/cuda/attention/selection.h"
#include "tkern/spec/attention_checks.h"

namespace tkern::detail::gpu {
namespace {

constexpr Device kHopper{132, true}, kAmpere{108, false};

void* address(uintptr_t number) {
  return reinterpret_cast<void*>(number << 40);  // NOLINT(performance-no-int-to-ptr)
}

/// A paged call with 32 heads, and room for 4096 keys in each sequence.
struct Paged {
  int64_t sequences = 4, tokens = 4, kv_heads = 8, dim = 128, value_dim = 128, page_size = 16;
  Format queries = Format::bf16, stored = Format::bf16;
  AttentionOptions options = {};

  [[nodiscard]] size_t bound() const {
    return scratch_bound({sequences, tokens, 4096, 32, dim, value_dim, 0, options.key_indices.extents[1]});
  }

  [[nodiscard]] AttentionRequest request(size_t scratch_bytes) const {
    const Scratch scratch{address(1), scratch_bytes};
    const AnyView k = view(address(2), stored, 1000, kv_heads, page_size, dim);
    PageTable table{view(address(3), Format::i32, sequences, 4096 / page_size),
                    view(address(4), Format::i32, sequences)};
    if (tokens != sequences) table.query_starts = view(address(5), Format::i32, sequences + 1);
    AttentionCall call;
    EXPECT_OK(
        make_paged_call({view(address(6), queries, tokens, 32, dim),
                         view(address(7), queries, tokens, 32, value_dim), scratch, options, Memory::device},
                        k, k.slice(3, 0, value_dim), table, call));
    return {call, scratch};
  }

  Status route(const Device& device, size_t scratch_bytes, Route& result) const {
    return route_attention(request(scratch_bytes), device, result);
  }

  [[nodiscard]] Route route(const Device& device = kHopper) const {
    Route result{};
    EXPECT_OK(route(device, bound(), result));
    return result;
  }
};

TEST(Routes, OneQueryForEachSequenceLaunchesNoPrefill) {
  const Route route = Paged{}.route();
  EXPECT_EQ(route.prefill.kernel, PrefillKernel::none);
  EXPECT_EQ(route.decode.kernel, DecodeKernel::tensor_cores);
  EXPECT_EQ(route.decode.dim, 128);
  EXPECT_EQ(route.decode.loop, TileLoop::pooled);
  EXPECT_GT(route.decode.parts.max_splits, 1);
}

TEST(Routes, ALonePromptLaunchesNoDecodeAndAMixedBatchLaunchesBoth) {
  const Route lone = Paged{1, 500}.route(), mixed = Paged{4, 500}.route();
  EXPECT_EQ(lone.decode.kernel, DecodeKernel::none);
  EXPECT_EQ(lone.prefill.kernel, PrefillKernel::hopper);
  EXPECT_EQ(mixed.decode.kernel, DecodeKernel::tensor_cores);
  EXPECT_EQ(mixed.prefill.kernel, PrefillKernel::hopper);
  EXPECT_EQ(mixed.prefill.decode_queries, mixed.decode.decode_queries);
}

TEST(Routes, OlderGpusGetThePortableKernel) {
  EXPECT_EQ((Paged{1, 500}.route(kAmpere).prefill.kernel), PrefillKernel::portable);
}

TEST(Routes, MlaGetsTheLatentKernelWhereThereIsOne) {
  const Paged mla{4, 4, 1, 576, 512, 64};
  EXPECT_EQ(mla.route().prefill.kernel, PrefillKernel::latent);
  EXPECT_TRUE(mla.route().prefill.values_in_keys);
  EXPECT_EQ(mla.route().decode.kernel, DecodeKernel::none);
  EXPECT_EQ(mla.route(kAmpere).decode.kernel, DecodeKernel::wide);
}

TEST(Routes, HeadSizesArePaddedFinelyOnHopper) {
  EXPECT_EQ((Paged{1, 500, 8, 72, 72}.route().prefill.key_dim), 80);
  EXPECT_EQ((Paged{1, 500, 8, 72, 72}.route(kAmpere).prefill.key_dim), 128);
  const PrefillPlan deepseek = Paged{1, 500, 8, 192, 128}.route().prefill;
  EXPECT_EQ(deepseek.key_dim, 192);
  EXPECT_EQ(deepseek.value_dim, 128);
}

TEST(Routes, OnlyPlainMlaDecodeIsAStepAndItStagesNothing) {
  Paged mla{64, 128, 1, 576, 512, 64};
  mla.stored = Format::fp8_e4m3;
  EXPECT_TRUE(mla.route().prefill.is_step);
  EXPECT_EQ(mla.route().prefill.staging.tiles, nullptr);
  mla.options.window = 1000;
  EXPECT_FALSE(mla.route().prefill.is_step);
  const Paged prompt{1, 500, 1, 576, 512, 64};
  EXPECT_FALSE(prompt.route().prefill.is_step);
}

TEST(Routes, LargeCallsQueueTheirTasksAndWindowsAreNotSplit) {
  EXPECT_EQ(Paged{}.route().decode.queue.starts, nullptr);
  Paged large{256, 256};
  EXPECT_NE(large.route().decode.queue.starts, nullptr);
  large.options.window = 128;
  EXPECT_EQ(large.route().decode.parts.max_splits, 1);
}

TEST(Routes, DraftsAndPagesOfOneHaveTheirOwnDecodeLoops) {
  EXPECT_EQ((Paged{4, 16}.route().decode.task_rows), kWideTaskRows);
  EXPECT_EQ((Paged{4, 4, 8, 128, 128, 1}.route().decode.loop), TileLoop::scattered);
}

TEST(Routes, OnlyWhatTmaCannotCopyIsStagedAndItStaysWithinTheScratch) {
  Paged call{2, 2000};
  EXPECT_EQ(call.route().prefill.staging.tiles, nullptr);
  call.stored = Format::q4_0;
  const Staging staging = call.route().prefill.staging;
  EXPECT_EQ(staging.capacity, 2 * 8 * 4096 / 128);
  EXPECT_EQ(staging.rounds, 1);
  EXPECT_LE(staging.tiles + staging.capacity * int64_t{staging.key_bytes + staging.value_bytes},
            static_cast<Byte*>(address(1)) + call.bound());
}

TEST(Routes, Fp8ProductsNeedAnFp8CacheAndPermission) {
  Paged call{1, 500};
  call.stored = Format::fp8_e4m3;
  EXPECT_FALSE(call.route().prefill.in_bytes);
  call.options.precision = Precision::fast;
  EXPECT_TRUE(call.route().prefill.in_bytes);
  call.stored = Format::bf16;
  EXPECT_FALSE(call.route().prefill.in_bytes);
}

TEST(Routes, ASharedPrefixIsReadOnceWhereThatPays) {
  const auto shares = [](int64_t sequences, int64_t keys, bool chunk_invariant) {
    Paged call{sequences, sequences};
    call.options.shared_prefix = keys, call.options.chunk_invariant = chunk_invariant;
    PrefixRoute route;
    return route_prefix(call.request(call.bound()), kHopper, route);
  };
  EXPECT_TRUE(shares(64, 2048, false));
  EXPECT_FALSE(shares(64, 2048, true));
  EXPECT_FALSE(shares(2, 512, false));
}

struct RoutedRound {
  SelectionRound round;
  Route route;
};

/// With 2048 key_indices for each token.
std::vector<RoutedRound> rounds_of(Paged call) {
  call.options.key_indices = view(address(8), Format::i32, call.tokens, 2048);
  std::vector<RoutedRound> rounds;
  EXPECT_OK(for_each_round(call.request(call.bound()),
                           [&](const SelectionRound& round, const AttentionRequest& plain) {
                             EXPECT_EQ(static_cast<Byte*>(plain.scratch.data) + plain.scratch.bytes,
                                       static_cast<Byte*>(address(1)) + call.bound());
                             rounds.push_back({round, {}});
                             return route_attention(plain, kHopper, rounds.back().route);
                           }));
  return rounds;
}

TEST(Routes, KeyIndicesReadFloatPoolsInPlaceAndCopyCompressedOnes) {
  Paged call{64, 64};
  const std::vector<RoutedRound> floats = rounds_of(call);
  ASSERT_EQ(floats.size(), 1U);
  EXPECT_FALSE(floats[0].round.copies);
  EXPECT_EQ(floats[0].route.decode.loop, TileLoop::scattered);
  EXPECT_EQ(floats[0].route.prefill.kernel, PrefillKernel::none);
  for (const Format stored : {Format::q4_0, Format::q8_0, Format::fp8_e4m3}) {
    call.stored = stored;
    for (const RoutedRound& each : rounds_of(call)) {
      EXPECT_TRUE(each.round.copies);
      EXPECT_EQ(each.route.decode.loop, TileLoop::pooled);
    }
  }
}

TEST(Routes, KeyIndicesOfMlaGetTheLatentKernelAndEachRoundSplitsAsOneTokenDoes) {
  for (const Format stored : {Format::bf16, Format::fp8_e4m3}) {
    const int alone =
        rounds_of({1, 1, 1, 576, 512, 64, Format::bf16, stored})[0].route.prefill.parts.max_splits;
    EXPECT_GT(alone, 1);
    const std::vector<RoutedRound> prompt = rounds_of({1, 4000, 1, 576, 512, 64, Format::bf16, stored});
    int64_t tokens = 0;
    for (const RoutedRound& each : prompt) {
      EXPECT_EQ(each.round.first_token, tokens);
      tokens += each.round.tokens;
      EXPECT_GE(each.round.tokens, 64);
      EXPECT_FALSE(each.round.copies);
      EXPECT_EQ(each.route.prefill.kernel, PrefillKernel::latent);
      EXPECT_TRUE(each.route.prefill.values_in_keys);
      EXPECT_EQ(each.route.prefill.parts.max_splits, alone);
    }
    EXPECT_EQ(tokens, 4000);
  }
}

TEST(Routes, KeyIndicesWithoutRoomForOneTokenAreAnError) {
  Paged call;
  call.options.key_indices = view(address(8), Format::i32, call.tokens, 2048);
  SelectionRound round;
  EXPECT_EQ(plan_selection(call.request(8192), round).code(), StatusCode::scratch_too_small);
  ASSERT_OK(plan_selection(call.request(16384), round));
  EXPECT_EQ(round.tokens, 1);
}

TEST(Routes, SpareScratchIsBounded) {
  const size_t huge = scratch_bound({1, 1 << 16, 1 << 20, 32, 128});
  EXPECT_LE(huge, kMostSpareBytes + (size_t{9} << 20));
}

TEST(Routes, ShortScratchGivesFewerSplitsAndNoneIsAnError) {
  const Paged call;
  Route route;
  ASSERT_OK(call.route(kHopper, 300000, route));
  EXPECT_LT(route.decode.parts.max_splits, call.route().decode.parts.max_splits);
  EXPECT_LE(route.decode.parts.values + 4 * 32 * 128 * route.decode.parts.max_splits,
            static_cast<float*>(address(1)) + 300000 / 4);
  EXPECT_EQ(call.route(kHopper, 0, route).code(), StatusCode::scratch_too_small);
}

}  // namespace
}  // namespace tkern::detail::gpu
