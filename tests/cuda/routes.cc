// Routing is plain C++, so these run without a GPU. No address is read.
#include "tkern/cuda/attention/route.h"

#include "support/test.h"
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

  [[nodiscard]] size_t bound() const { return scratch_bound({sequences, tokens, 4096, 32, dim, value_dim}); }

  Status route(const Device& device, size_t scratch_bytes, Route& result) const {
    const Scratch scratch{address(1), scratch_bytes};
    const AnyView k = view(address(2), stored, 1000, kv_heads, page_size, dim);
    PageTable table{view(address(3), Format::i32, sequences, 4096 / page_size),
                    view(address(4), Format::i32, sequences)};
    if (tokens != sequences) table.query_starts = view(address(5), Format::i32, sequences + 1);
    AttentionCall call;
    TKERN_TRY(
        make_paged_call({view(address(6), queries, tokens, 32, dim),
                         view(address(7), queries, tokens, 32, value_dim), scratch, options, Memory::device},
                        k, k.slice(3, 0, value_dim), table, call));
    return route_attention({call, scratch}, device, result);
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
  EXPECT_TRUE(route.decode.pooled);
  EXPECT_GT(route.decode.max_splits, 1);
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

TEST(Routes, ShortScratchGivesFewerSplitsAndNoneIsAnError) {
  const Paged call;
  Route route;
  ASSERT_OK(call.route(kHopper, 300000, route));
  EXPECT_LT(route.decode.max_splits, call.route().decode.max_splits);
  EXPECT_LE(route.decode.part_values + 4 * 32 * 128 * route.decode.max_splits,
            static_cast<float*>(address(1)) + 300000 / 4);
  EXPECT_EQ(call.route(kHopper, 0, route).code(), StatusCode::scratch_too_small);
}

}  // namespace
}  // namespace tkern::detail::gpu
