// Every CUDA operation of release 0.1, from its own header, with its fewest and its most arguments.
#include <algorithm>
#include <cmath>
#include <new>

#include "expect.h"
#include "tkern/cuda/activation.cuh"
#include "tkern/cuda/attention.cuh"
#include "tkern/cuda/checks.h"
#include "tkern/cuda/hadamard.cuh"
#include "tkern/cuda/kv_cache.cuh"
#include "tkern/cuda/layers.cuh"
#include "tkern/cuda/linear.cuh"
#include "tkern/cuda/merge.cuh"
#include "tkern/cuda/norm.cuh"
#include "tkern/cuda/page_cache.h"
#include "tkern/cuda/page_steps.cuh"
#include "tkern/cuda/prepare.cuh"
#include "tkern/cuda/rope.cuh"
#include "tkern/cuda/softmax.cuh"
#include "tkern/cuda/tkern.cuh"

using namespace tkern;

namespace {

constexpr int kDim = 4;
constexpr size_t kScratchBytes = 1 << 16;
constexpr float kSiluOfOne = 0.7310586F;

/// Pinned, so that both the host and the device can read it.
struct Memory {
  float ones[64], first_output[64], second_output[64], k[kDim], v[kDim];
  int starts[2] = {0, 1};
  Page page{v, Format::f32};
  KvBlock<float> block{ones, ones, 0, 1, 1};
  BlockList<float> list{&block, 1, 0};
};

Memory* memory;
Scratch scratch;
cudaStream_t stream;

template <class... Extents>
auto ones(Extents... extents) {
  return view(static_cast<const float*>(memory->ones), extents...);
}

template <class... Extents>
auto out(Extents... extents) {
  return view(memory->first_output, extents...);
}

template <class... Extents>
auto other_out(Extents... extents) {
  return view(memory->second_output, extents...);
}

auto zero() { return view(memory->starts, 1); }
PageTable one_key() { return {view(memory->starts, 1, 1), view(memory->starts + 1, 1)}; }

/// Checks a call's status and the first value that it wrote.
#define EXPECT_GIVES(value, ...)                                  \
  do {                                                            \
    memory->first_output[0] = NAN;                                \
    EXPECT_OK(__VA_ARGS__);                                       \
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);               \
    EXPECT(std::fabs(memory->first_output[0] - (value)) < 1e-4F); \
  } while (false)

/// The same, without and then with the default options and a stream.
#define EXPECT_BOTH_GIVE(value, function, ...)      \
  EXPECT_GIVES(value, cuda::function(__VA_ARGS__)); \
  EXPECT_GIVES(value, cuda::function(__VA_ARGS__, {}, stream))

/// For a function that has no options.
#define EXPECT_ON_BOTH_STREAMS(value, function, ...) \
  EXPECT_GIVES(value, cuda::function(__VA_ARGS__));  \
  EXPECT_GIVES(value, cuda::function(__VA_ARGS__, stream))

#define EXPECT_BOTH_PASS(function, ...)   \
  EXPECT_OK(cuda::function(__VA_ARGS__)); \
  EXPECT_OK(cuda::function(__VA_ARGS__, {}))

void rows() {
  const auto x = ones(kDim);
  EXPECT_BOTH_GIVE(1, rms_norm, x, x, out(kDim));
  EXPECT_BOTH_GIVE(2, add_rms_norm, x, x, x, out(kDim), other_out(kDim));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_rms_norm, x, x, x, out(kDim));
  EXPECT_ON_BOTH_STREAMS(2, add, x, x, out(kDim));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_activation, x, x, out(kDim));
  EXPECT_BOTH_GIVE(kSiluOfOne, gated_activation, x, out(kDim / 2));
  EXPECT_ON_BOTH_STREAMS(kSiluOfOne, swiglu, x, x, out(kDim));
  EXPECT_ON_BOTH_STREAMS(kSiluOfOne, swiglu, x, out(kDim / 2));
  EXPECT_BOTH_GIVE(0.25F, softmax, x, out(kDim));
  EXPECT_ON_BOTH_STREAMS(2, hadamard, x, out(kDim));
}

void rotation() {
  RopeFrequencies frequencies;
  EXPECT_OK(rope_frequencies(RopeConfig{}, kDim, frequencies));
  EXPECT_ON_BOTH_STREAMS(1, rope_table, frequencies, {}, out(1, 2), other_out(1, 2));
  EXPECT_ON_BOTH_STREAMS(1, rope_table, RopeConfig{}, zero(), out(1, 2), other_out(1, 2));
  const auto x = ones(1, kDim), table = ones(1, 2);
  EXPECT_BOTH_GIVE(0, rope, x, table, table, {}, out(1, kDim));
  EXPECT_BOTH_GIVE(0, rope_qk, x, x, table, table, zero(), out(1, kDim), other_out(1, kDim));
  EXPECT_BOTH_PASS(check_rope, x, table, table, zero(), out(1, kDim));
}

void cache() {
  const auto token = ones(1, 1, kDim);
  const PageList list{&memory->page, 1, 1, 1, kDim};
  EXPECT_BOTH_GIVE(1, write_kv, token, token, out(1, 1, 1, kDim), list, zero());
  EXPECT_BOTH_PASS(check_write_kv, token, token, out(1, 1, 1, kDim), list, zero());
  EXPECT_BOTH_GIVE(1, convert, token, out(1, 1, kDim));
  EXPECT_BOTH_GIVE(1, prepare_attention, token, token, token, {}, {}, {}, out(1, 1, kDim),
                   view(memory->k, 1, 1, 1, kDim), list, zero());

  const ConstAnyView page_view = token;
  const PageViews pages{&page_view, 1};
  EXPECT_BOTH_GIVE(2, score_pages, token, pages, out(1, 1, 1));
  EXPECT_OK(cuda::mix_pages(ones(1, 1, 1), pages, out(1, 1, kDim)));
  EXPECT_OK(cuda::mix_pages(ones(1, 1, 1), pages, out(1, 1, kDim), {}, stream));
  EXPECT(cudaDeviceSynchronize() == cudaSuccess && memory->first_output[0] == 4);
  EXPECT_BOTH_GIVE(1, decode_step, token, pages, pages, other_out(1, 1, 1), other_out(1, 1, 1),
                   out(1, 1, kDim));
}

void page_cache() {
  static_assert(static_cast<int>(cuda::Eviction::fifo) == 0 && static_cast<int>(cuda::Eviction::lru) == 1 &&
                static_cast<int>(cuda::Eviction::keep_newest) == 2);
  EXPECT(cuda::PageCache(scratch).used_bytes() == 0);
  Trace trace;
  cuda::PageCache pages(scratch, cuda::PageCacheOptions{cuda::Eviction::keep_newest, &trace}, stream);
  const cuda::HostPage page{7, memory->ones, cuda::PageCache::kAlignment, 0};
  void* address = nullptr;
  EXPECT_OK(pages.acquire(&page, 1, &address));
  EXPECT_GIVES(1, cuda::convert(view(static_cast<float*>(address), kDim), out(kDim), {}, stream));
  EXPECT_OK(pages.release(&address, 1));
  pages.invalidate(page.id);
  EXPECT(pages.used_bytes() == 0 && trace.cache_misses == 1 && trace.uploaded_bytes == page.bytes);
}

void attention_calls() {
  EXPECT(cuda::attention_scratch_bytes({1, 1, 1, 1, kDim, kDim, 1}) <= scratch.bytes);
  const auto dense = ones(1, 1, 1, kDim);
  const auto token = ones(1, 1, kDim);
  const auto result = out(1, 1, kDim);
  const RaggedBatch batch{view(memory->starts, 2), view(memory->starts, 2)};
  EXPECT_BOTH_GIVE(1, attention, dense, dense, dense, out(1, 1, 1, kDim), scratch);
  EXPECT_BOTH_GIVE(1, ragged_attention, token, token, token, batch, result, scratch);
  EXPECT_BOTH_GIVE(1, paged_attention, token, dense, dense, one_key(), result, scratch);
  EXPECT_BOTH_GIVE(1, block_attention, token, &memory->list, 1, 1, result, scratch);
  EXPECT_BOTH_PASS(check_attention, dense, dense, dense, out(1, 1, 1, kDim));
  EXPECT_BOTH_PASS(check_ragged_attention, token, token, token, batch, result);
  EXPECT_BOTH_PASS(check_paged_attention, token, dense, dense, one_key(), result);
  EXPECT_BOTH_PASS(check_block_attention, token, &memory->list, 1, 1, result);

  const AttentionPart part{ones(1, kDim), ones(1)};
  EXPECT_BOTH_GIVE(1, merge_attention, &part, 1, out(1, kDim));
}

void layers() {
  cublasHandle_t blas = nullptr;
  EXPECT(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
  const auto x = ones(1, kDim);
  const Projection square{ones(kDim, kDim)};
  const MlpWeights mlp{square, square, square};
  constexpr float kMlpOfOnes = 62.848883F;  // 4 * silu(4) * 4
  EXPECT_GIVES(kDim, cuda::linear(x, square.weight, out(1, kDim), {}, blas));
  EXPECT(cuda::mlp_scratch_bytes({1, kDim}) <= scratch.bytes);
  EXPECT_GIVES(kMlpOfOnes, cuda::gated_mlp(x, mlp, out(1, kDim), scratch, {}, blas));

  EXPECT(cuda::decoder_scratch_bytes({{1, 1, 1, 1, kDim}, kDim, kDim}) <= scratch.bytes);
  const DecoderWeights weights{ones(kDim), square, square, square, {}, {}, square, ones(kDim), mlp};
  const DecoderBatch batch{one_key(), zero()};
  const auto k = view(memory->k, 1, 1, 1, kDim), v = view(memory->v, 1, 1, 1, kDim);
  EXPECT_GIVES(17 + kMlpOfOnes,
               cuda::decoder_layer(x, weights, k, v, batch, out(1, kDim), scratch, {}, blas));
  EXPECT_BOTH_PASS(check_decoder_layer, x, weights, k, v, batch, out(1, kDim), scratch);
}

}  // namespace

int main() {
  constexpr int kSkipped = 77;
  if (cudaStreamCreate(&stream) != cudaSuccess) return std::puts("Skipped, with no GPU"), kSkipped;
  void* pinned = nullptr;
  scratch.bytes = kScratchBytes;
  EXPECT(cudaMallocHost(&pinned, sizeof(Memory)) == cudaSuccess &&
         cudaMalloc(&scratch.data, scratch.bytes) == cudaSuccess);
  memory = new (pinned) Memory;
  std::fill(std::begin(memory->ones), std::end(memory->ones), 1.0F);
  rows();
  rotation();
  cache();
  page_cache();
  attention_calls();
  layers();
}
