#include <string>
#include <utility>

#include "twin.h"

namespace tkern::c_test {
namespace {

// Compiled programs depend on these. A struct that starts with its size may grow; nothing may shrink.
static_assert(sizeof(void*) != 8 ||
              (sizeof(tkern_view) == 80 && sizeof(tkern_status) == 192 && sizeof(tkern_trace) == 128 &&
               sizeof(tkern_kv_block) == 48 && sizeof(tkern_page) == 16));

TEST(CStructs, ConstantsAreThoseOfCpp) {
  const std::pair<int, const char*> formats[] = {
      {TKERN_F32, "f32"},         {TKERN_F16, "f16"},         {TKERN_BF16, "bf16"},
      {TKERN_Q8_0, "q8_0"},       {TKERN_Q4_0, "q4_0"},       {TKERN_Q4_1, "q4_1"},
      {TKERN_AFFINE3, "affine3"}, {TKERN_AFFINE2, "affine2"}, {TKERN_FP8_E4M3, "fp8_e4m3"},
      {TKERN_BOOLEAN, "boolean"}, {TKERN_I32, "i32"},         {TKERN_I64, "i64"}};
  static_assert(std::size(formats) == __builtin_popcount(detail::kAllFormats), "C must name every format");
  for (const auto& [format, name] : formats) EXPECT_STREQ(format_name(static_cast<Format>(format)), name);
  const std::pair<int, Activation> gates[] = {{TKERN_SILU, Activation::silu},
                                              {TKERN_GELU_ERF, Activation::gelu_erf},
                                              {TKERN_GELU_TANH, Activation::gelu_tanh},
                                              {TKERN_RELU, Activation::relu},
                                              {TKERN_SIGMOID, Activation::sigmoid}};
  for (const auto& [number, gate] : gates) EXPECT_EQ(number, static_cast<int>(gate));
  const std::pair<int, RopeScaling> scalings[] = {
      {TKERN_ROPE_LINEAR, RopeScaling::linear},     {TKERN_ROPE_DYNAMIC, RopeScaling::dynamic},
      {TKERN_ROPE_LLAMA3, RopeScaling::llama3},     {TKERN_ROPE_YARN, RopeScaling::yarn},
      {TKERN_ROPE_LONGROPE, RopeScaling::longrope}, {TKERN_ROPE_PROPORTIONAL, RopeScaling::proportional}};
  for (const auto& [number, scaling] : scalings) EXPECT_EQ(number, static_cast<int>(scaling));
  EXPECT_EQ(tkern_version() / 100 % 100, TKERN_VERSION_MINOR);
  EXPECT_EQ(tkern_row_bytes(TKERN_Q8_0, 40), 68);
  EXPECT_STREQ(tkern_simd_target(), simd_target());
  EXPECT_EQ(tkern_set_simd_target("abacus").code, TKERN_UNSUPPORTED);
}

TEST(CStructs, WrongSizeIsRefusedAndNothingIsWritten) {
  Array x(8), y(8);
  const auto before = y.bytes();
  for (const size_t size : {size_t{0}, sizeof(void*), SIZE_MAX}) {
    const tkern_norm_options options{size, 1e-6F, 0.0F};
    const tkern_status status = tkern_rms_norm(x.c, x.c, y.c, &options, nullptr);
    EXPECT_EQ(status.code, TKERN_INVALID_ARGUMENT);
    EXPECT_EQ(std::string(status.message).rfind("options: size is", 0), 0U) << status.message;
  }
  const tkern_executor unsized{};
  EXPECT_EQ(tkern_add(x.c, x.c, y.c, &unsized).code, TKERN_INVALID_ARGUMENT);
  EXPECT_TRUE(y.bytes() == before);
}

TEST(CStructs, NewerStructWorksUnlessItUsesANewField) {
  Array x(8), y(8);
  struct {
    tkern_norm_options known;
    int64_t added;
  } newer{{}, 7};
  tkern_norm_options_init(&newer.known, sizeof(newer));
  EXPECT_SAME(tkern_rms_norm(x.c, x.c, y.c, &newer.known, nullptr), rms_norm(x.cpp, x.cpp, y.cpp), &y);
  newer.added = 1;
  EXPECT_EQ(tkern_rms_norm(x.c, x.c, y.c, &newer.known, nullptr).code, TKERN_UNSUPPORTED);
}

TEST(CStructs, OlderStructGetsDefaultsForWhatItLacks) {
  Array cos(3, 4), sin(3, 4);
  tkern_rope_config config;
  std::memset(&config, 0xFF, sizeof(config));
  constexpr size_t kReleased = offsetof(tkern_rope_config, long_factors) + sizeof(tkern_view);
  static_assert(kReleased < sizeof(config));
  tkern_rope_config_init(&config, kReleased);
  config.scaling = TKERN_ROPE_DYNAMIC, config.factor = 2, config.max_positions = 8, config.length = 99;
  const RopeConfig same{1e4, RopeScaling::dynamic, 2, 8, 0, 99};
  EXPECT_SAME(tkern_rope_table(&config, {}, cos.c, sin.c, nullptr), rope_table(same, {}, cos.cpp, sin.cpp),
              &cos, &sin);
  for (const size_t size : {kReleased - 8, kReleased + 4}) {
    config.size = size;
    EXPECT_EQ(tkern_rope_table(&config, {}, cos.c, sin.c, nullptr).code, TKERN_INVALID_ARGUMENT);
  }
}

TEST(CStructs, AddedRopeFieldsReachTheTable) {
  Array cos(3, 4), sin(3, 4);
  auto config = initialized(tkern_rope_config_init);
  RopeConfig same;
  config.alpha = same.alpha = 10, config.partial_rotary_factor = same.partial_rotary_factor = 0.5;
  config.short_mscale = same.short_mscale = 2, config.long_mscale = same.long_mscale = 3;
  config.original_max_positions = same.original_max_positions = 8;
  for (const RopeScaling scaling : {RopeScaling::dynamic, RopeScaling::proportional}) {
    config.scaling = static_cast<int32_t>(same.scaling = scaling);
    config.length = same.length += 5;
    EXPECT_SAME(tkern_rope_table(&config, {}, cos.c, sin.c, nullptr), rope_table(same, {}, cos.cpp, sin.cpp),
                &cos, &sin);
  }
}

TEST(CStructs, ReservedFieldsMustBeZero) {
  Array x(1, 1, 1, 8);
  const tkern_executor executor{sizeof(executor), nullptr, nullptr, 1, 1};
  auto attention = initialized(tkern_attention_options_init);
  auto prepare = initialized(tkern_prepare_options_init);
  attention.reserved = prepare.reserved = 1;
  for (const tkern_status& status :
       {tkern_hadamard(x.c, x.c, &executor), tkern_attention(x.c, x.c, x.c, x.c, {}, &attention, nullptr),
        tkern_prepare_attention({}, {}, {}, {}, {}, {}, {}, nullptr, nullptr, {}, &prepare, nullptr)}) {
    EXPECT_EQ(status.code, TKERN_UNSUPPORTED);
    EXPECT_NE(std::strstr(status.message, "reserved must be 0"), nullptr) << status.message;
  }
}

TEST(CStructs, TableCheckerReadsTheTablesAndWritesNothing) {
  Array k(1, 1, 8), pool(1, 1, 2, 8);
  const Array inside(std::vector<int32_t>{1}, 1), outside(std::vector<int32_t>{2}, 1);
  const tkern_pages pages{sizeof(pages), pool.c, nullptr, 0, 0, 0, 0};
  const tkern_executor checker = initialized(tkern_table_checker_init);
  const auto before = pool.bytes();
  EXPECT_EQ(tkern_write_kv(k.c, {}, &pages, nullptr, inside.c, nullptr, &checker).code, TKERN_OK);
  EXPECT_STREQ(tkern_write_kv(k.c, {}, &pages, nullptr, outside.c, nullptr, &checker).message,
               "slots: holds 2, outside the range -1 to 1");
  EXPECT_TRUE(pool.bytes() == before);
}

TEST(CStructs, CudaExecutorNeverRunsOnTheCpu) {
  Array x(1, 8), weight(8, 8), y(1, 8);
  tkern_executor executor;
  tkern_cuda_executor_init(&executor, sizeof(executor), nullptr);
  EXPECT_EQ(tkern_linear(x.c, weight.c, y.c, nullptr, &executor).code, TKERN_UNSUPPORTED);
  const tkern_attention_limits limits{sizeof(limits), 1, 1, 8, 1, 64, 0, 0, 0};
  EXPECT_EQ(tkern_cuda_attention_scratch_bytes(&limits) != SIZE_MAX, tkern_built_with_cuda() != 0);
}

TEST(CStructs, ErrorCarriesTheCppMessage) {
  Array x(8), weight(7), y(8);
  const tkern_status status = tkern_rms_norm(x.c, weight.c, y.c, nullptr, nullptr);
  EXPECT_EQ(status.code, TKERN_INVALID_ARGUMENT);
  EXPECT_STREQ(status.message, rms_norm(x.cpp, weight.cpp, y.cpp).message());
}

TEST(CStructs, ViewsAreSlicedAndTransposedInPlace) {
  float data[24] = {};
  const tkern_view cut =
      tkern_transposed(tkern_slice(tkern_view_3d(data, TKERN_F32, 2, 3, 4), 1, 1, 2), 0, 1);
  EXPECT_EQ(cut.data, data + 4);
  EXPECT_EQ(std::vector<int64_t>(cut.extents, cut.extents + 3), (std::vector<int64_t>{2, 2, 4}));
  EXPECT_EQ(std::vector<int64_t>(cut.strides, cut.strides + 3), (std::vector<int64_t>{4, 12, 1}));
}

TEST(CStructs, MalformedViewsAreRefusedEvenAsOptionalArguments) {
  Array x(64), y(64);
  tkern_view high_rank = x.c, unknown_format = x.c;
  high_rank.rank = 5;
  unknown_format.format = 1000;
  auto options = initialized(tkern_softmax_options_init);
  for (const tkern_view& bad :
       {high_rank, unknown_format, tkern_slice(x.c, 1, 0, 1), tkern_slice(x.c, 0, 1, 64),
        tkern_transposed(x.c, 0, -1), tkern_slice(tkern_view_1d(x.c.data, TKERN_Q8_0, 128), 0, 8, 64)}) {
    options.mask = bad;
    EXPECT_EQ(tkern_softmax(x.c, y.c, &options, nullptr).code, TKERN_INVALID_ARGUMENT);
    EXPECT_EQ(tkern_convert(bad, y.c, nullptr, nullptr).code, TKERN_INVALID_ARGUMENT);
  }
}

TEST(CStructs, SizesThatOverflowAreRefusedInsteadOfWrapping) {
  Array x(8), y(8);
  constexpr int64_t kWrapsToZero = int64_t{1} << 62;
  EXPECT_EQ(tkern_row_bytes(TKERN_F32, kWrapsToZero), -1);
  EXPECT_EQ(tkern_row_bytes(TKERN_Q8_0, -1), -1);
  EXPECT_EQ(tkern_row_bytes(9, 32), -1);
  tkern_view far_apart = tkern_view_2d(x.c.data, TKERN_F32, 2, 8);
  far_apart.strides[0] = kWrapsToZero;
  EXPECT_EQ(tkern_slice(far_apart, 0, 1, 1).rank, -1);
  far_apart.strides[0] = -(int64_t{1} << 56);  // to below address 0
  EXPECT_EQ(tkern_slice(far_apart, 0, 1, 1).rank, -1);
  EXPECT_EQ(tkern_slice(tkern_view_2d(nullptr, TKERN_F32, 2, 8), 0, 1, 1).data, nullptr);
  const tkern_view too_wide = tkern_view_2d(x.c.data, TKERN_F32, 1, kWrapsToZero);
  EXPECT_STREQ(tkern_hadamard(too_wide, y.c, nullptr).message, "x: its size overflows");
}

TEST(CStructs, BadPointersAndCountsAreNamed) {
  Array cos(1, 4), sin(1, 4);
  const auto config = initialized(tkern_rope_config_init);
  double frequencies[4] = {}, magnitude = 0;
  EXPECT_STREQ(tkern_rope_frequencies(&config, 8, nullptr, &magnitude).message, "frequencies: is null");
  EXPECT_STREQ(tkern_rope_frequencies(&config, 8, frequencies, nullptr).message, "magnitude: is null");
  const auto table = [&](const double* values, int64_t pairs) {
    return tkern_rope_table_from_frequencies(values, pairs, 1, {}, cos.c, sin.c, nullptr);
  };
  EXPECT_STREQ(table(nullptr, 4).message, "frequencies: is null");
  EXPECT_STREQ(table(frequencies, -1).message, "pairs: must be 0 to 512, not -1");
  EXPECT_STREQ(table(frequencies, 513).message, "pairs: must be 0 to 512, not 513");
}

TEST(CStructs, PagesAreAPoolOrAListButNotBoth) {
  Array k(1, 1, 8), pool(1, 1, 1, 8);
  const Array slots({0}, 1);
  const tkern_page page{};
  const tkern_pages both{sizeof(both), pool.c, &page, 1, 1, 1, 8};
  EXPECT_STREQ(tkern_write_kv(k.c, {}, &both, nullptr, slots.c, nullptr, nullptr).message,
               "pages: have both a pool and a list");
}

TEST(CStructs, ExecutorGetsTheTasks) {
  Array x(512, 512), y(512, 512);
  int tasks = 0;
  const auto run = [](void* context, int count, tkern_task task, void* argument) {
    *static_cast<int*>(context) = count;
    while (count-- > 0) task(argument, count);
  };
  const tkern_executor executor{sizeof(executor), run, &tasks, 3, 0};
  EXPECT_SAME(tkern_add(x.c, x.c, y.c, &executor), add(x.cpp, x.cpp, y.cpp), &y);
  EXPECT_EQ(tasks, 3);
}

}  // namespace
}  // namespace tkern::c_test
