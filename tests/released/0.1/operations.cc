// Every operation of release 0.1, from its own header, with its fewest and its most arguments.
#include <cmath>
#include <vector>

#include "expect.h"
#include "tkern/activation.h"
#include "tkern/attention.h"
#include "tkern/attention_plan.h"
#include "tkern/hadamard.h"
#include "tkern/kv_cache.h"
#include "tkern/layers/arguments.h"
#include "tkern/layers/decoder.h"
#include "tkern/layers/mlp.h"
#include "tkern/linear.h"
#include "tkern/merge.h"
#include "tkern/norm.h"
#include "tkern/page_steps.h"
#include "tkern/prepare.h"
#include "tkern/rope.h"
#include "tkern/simd.h"
#include "tkern/softmax.h"
#include "tkern/spec/rope_frequencies.h"

using namespace tkern;

namespace {

constexpr int kDim = 4;
const std::vector<float> kOnes(64, 1.0F);
const int kZero[] = {0}, kOne[] = {1}, kStarts[] = {0, 1};
const Executor kSerial;
float first_output[64], second_output[64], k_memory[kDim], v_memory[kDim];

template <class... Extents>
auto ones(Extents... extents) {
  return view(kOnes.data(), extents...);
}

template <class... Extents>
auto out(Extents... extents) {
  return view(first_output, extents...);
}

template <class... Extents>
auto other_out(Extents... extents) {
  return view(second_output, extents...);
}

/// Checks a call's status and the first value that it wrote.
#define EXPECT_GIVES(value, ...)                          \
  do {                                                    \
    first_output[0] = NAN;                                \
    EXPECT_OK(__VA_ARGS__);                               \
    EXPECT(std::fabs(first_output[0] - (value)) < 1e-4F); \
  } while (false)

/// The same, without and then with the default options and an executor.
#define EXPECT_BOTH_GIVE(value, function, ...) \
  EXPECT_GIVES(value, function(__VA_ARGS__));  \
  EXPECT_GIVES(value, function(__VA_ARGS__, {}, kSerial))

constexpr float kSiluOfOne = 0.7310586F;

void rows() {
  const auto x = ones(kDim);
  EXPECT_BOTH_GIVE(1, rms_norm, x, x, out(kDim));
  EXPECT_BOTH_GIVE(2, add_rms_norm, x, x, x, out(kDim), other_out(kDim));
  EXPECT_GIVES(1, add_rms_norm(x, x, x, {}, out(kDim)));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_rms_norm, x, x, x, out(kDim));
  EXPECT_GIVES(2, add(x, x, out(kDim)));
  EXPECT_GIVES(2, add(x, x, out(kDim), kSerial));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_activation, x, x, out(kDim));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_activation, x, out(kDim / 2));
  EXPECT_GIVES(kSiluOfOne, swiglu(x, x, out(kDim)));
  EXPECT_GIVES(kSiluOfOne, swiglu(x, x, out(kDim), kSerial));
  EXPECT_GIVES(kSiluOfOne, swiglu(x, out(kDim / 2)));
  EXPECT_GIVES(kSiluOfOne, swiglu(x, out(kDim / 2), kSerial));
  EXPECT_BOTH_GIVE(0.25F, softmax, x, out(kDim));
  EXPECT_GIVES(2, hadamard(x, out(kDim)));
  EXPECT_GIVES(2, hadamard(x, out(kDim), kSerial));
  EXPECT_BOTH_GIVE(kDim, linear, x, ones(2, kDim), out(2));
}

void rotation() {
  RopeFrequencies frequencies;
  EXPECT_OK(rope_frequencies(RopeConfig{}, kDim, frequencies));
  EXPECT_GIVES(1, rope_table(frequencies, {}, out(1, 2), other_out(1, 2)));
  EXPECT_GIVES(std::cos(1.0F), rope_table(frequencies, view(kOne, 1), out(1, 2), other_out(1, 2), kSerial));
  EXPECT_GIVES(1, rope_table(RopeConfig{}, {}, out(1, 2), other_out(1, 2)));
  EXPECT_GIVES(1, rope_table(RopeConfig{}, {}, out(1, 2), other_out(1, 2), kSerial));
  const auto x = ones(1, kDim), table = ones(1, 2);
  EXPECT_BOTH_GIVE(0, rope, x, table, table, {}, out(1, kDim));
  EXPECT_BOTH_GIVE(0, rope_qk, x, x, table, table, view(kZero, 1), out(1, kDim), other_out(1, kDim));
}

void cache() {
  const auto token = ones(1, 1, kDim);
  const Page page{v_memory, Format::f32};
  const PageList list{&page, 1, 1, 1, kDim};
  EXPECT_BOTH_GIVE(1, write_kv, token, token, out(1, 1, 1, kDim), list, view(kZero, 1));
  EXPECT_GIVES(1, write_kv(token, AnyView{}, out(1, 1, 1, kDim), AnyView{}, view(kZero, 1)));
  EXPECT_BOTH_GIVE(1, convert, token, view(first_output, Format::f32, 1, 1, kDim));
  EXPECT_BOTH_GIVE(1, prepare_attention, token, token, token, {}, {}, {}, out(1, 1, kDim),
                   view(k_memory, 1, 1, 1, kDim), list, view(kZero, 1));

  const ConstAnyView page_view = token;
  const PageViews pages{&page_view, 1};
  EXPECT_BOTH_GIVE(2, score_pages, token, pages, out(1, 1, 1));
  EXPECT_OK(mix_pages(ones(1, 1, 1), pages, out(1, 1, kDim)));
  EXPECT_OK(mix_pages(ones(1, 1, 1), pages, out(1, 1, kDim), {}, kSerial));
  EXPECT(first_output[0] == 4);
  EXPECT_BOTH_GIVE(1, decode_step, token, pages, pages, other_out(1, 1, 1), other_out(1, 1, 1),
                   out(1, 1, kDim));
}

void attention_calls() {
  const AttentionLimits limits{1, 1, 1, 1, kDim, kDim, 1};
  EXPECT(attention_scratch_bytes(limits) == attention_scratch_bytes(limits, 1));
  const ScratchBuffer scratch(attention_scratch_bytes(limits));
  const auto dense = ones(1, 1, 1, kDim);
  const auto token = ones(1, 1, kDim);
  const auto result = out(1, 1, kDim);
  const RaggedBatch batch{view(kStarts, 2), view(kStarts, 2)};
  const PageTable table{view(kZero, 1, 1), view(kOne, 1)};
  const KvBlock<float> block{kOnes.data(), kOnes.data(), 0, 1, 1};
  const BlockList<float> list{&block, 1, 0};
  EXPECT_BOTH_GIVE(1, attention, dense, dense, dense, out(1, 1, 1, kDim), scratch);
  EXPECT_BOTH_GIVE(1, ragged_attention, token, token, token, batch, result, scratch);
  EXPECT_BOTH_GIVE(1, paged_attention, token, dense, dense, table, result, scratch);
  EXPECT_BOTH_GIVE(1, block_attention, token, &list, 1, 1, result, scratch);

  AttentionPlan plan;
  const auto run = [&](const Status& planned) {
    const AttentionPlan copy = plan;
    run_attention(copy, 0, 1);
    if (copy.needs_finish()) finish_attention(copy, 0, 1);
    return planned;
  };
  EXPECT_GIVES(1, run(plan_attention(dense, dense, dense, out(1, 1, 1, kDim), scratch, {}, 1, plan)));
  EXPECT_GIVES(1, run(plan_ragged_attention(token, token, token, batch, result, scratch, {}, 1, plan)));
  EXPECT_GIVES(1, run(plan_paged_attention(token, dense, dense, table, result, scratch, {}, 1, plan)));
  EXPECT_GIVES(1, run(plan_block_attention(token, &list, 1, 1, result, scratch, {}, 1, plan)));

  const AttentionPart part{ones(1, kDim), ones(1)};
  EXPECT_GIVES(1, merge_attention(&part, 1, out(1, kDim)));
  EXPECT_GIVES(1, merge_attention(&part, 1, out(1, kDim), other_out(1), kSerial));
}

void layers() {
  const auto x = ones(1, kDim);
  const Projection square{ones(kDim, kDim)};
  const MlpWeights mlp{square, square, square};
  constexpr float kMlpOfOnes = 62.848883F;  // 4 * silu(4) * 4
  const ScratchBuffer mlp_scratch(mlp_scratch_bytes({1, kDim}));
  EXPECT_BOTH_GIVE(kMlpOfOnes, gated_mlp, x, mlp, out(1, kDim), mlp_scratch);

  const DecoderLimits limits{{1, 1, 1, 1, kDim}, kDim, kDim};
  EXPECT(decoder_scratch_bytes(limits) == decoder_scratch_bytes(limits, 1));
  const ScratchBuffer scratch(decoder_scratch_bytes(limits));
  const DecoderWeights weights{ones(kDim), square, square, square, {}, {}, square, ones(kDim), mlp};
  const DecoderBatch batch{{view(kZero, 1, 1), view(kOne, 1)}, view(kZero, 1)};
  EXPECT_BOTH_GIVE(17 + kMlpOfOnes, decoder_layer, x, weights, view(k_memory, 1, 1, 1, kDim),
                   view(v_memory, 1, 1, 1, kDim), batch, out(1, kDim), scratch);
}

}  // namespace

int main() {
  rows();
  rotation();
  cache();
  attention_calls();
  layers();
  std::puts(simd_target());
}
