// The C functions with a CUDA executor, against themselves on the CPU. The program has its own CUDA runtime,
// as a host in another language would.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "tkern/c.h"

namespace {

#define ASSERT_RUNS(call)                               \
  do {                                                  \
    const tkern_status status = call;                   \
    ASSERT_EQ(status.code, TKERN_OK) << status.message; \
  } while (false)

/// Memory that both the CPU and the GPU can use, which stays until the program ends.
template <class T>
T* managed(const std::vector<T>& values) {
  void* data = nullptr;
  EXPECT_EQ(cudaMallocManaged(&data, values.size() * sizeof(T)), cudaSuccess);
  return static_cast<T*>(std::memcpy(data, values.data(), values.size() * sizeof(T)));
}

float* waves(size_t count, float step) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(step * static_cast<float>(i + 1));
  return managed(values);
}

constexpr int64_t kTokens = 5, kHeads = 6, kKvHeads = 2, kDim = 64;
constexpr auto kValues = static_cast<size_t>(kTokens * kHeads * kDim);

/// A norm, RoPE, the cache write, paged attention and a gate, into `y`.
void run_layer(const tkern_executor* executor, float* y) {
  const tkern_view q = tkern_view_3d(waves(kValues, 0.3F), TKERN_F32, kTokens, kHeads, kDim);
  const tkern_view k = tkern_view_3d(waves(kValues, 0.7F), TKERN_F32, kTokens, kKvHeads, kDim);
  const tkern_view v = tkern_view_3d(waves(kValues, 1.1F), TKERN_F32, kTokens, kKvHeads, kDim);
  const tkern_view weight = tkern_view_1d(waves(kDim, 0.1F), TKERN_F32, kDim);
  const tkern_view cos = tkern_view_2d(waves(kValues, 1), TKERN_F32, kTokens, kDim / 2);
  const tkern_view sin = tkern_view_2d(waves(kValues, 1), TKERN_F32, kTokens, kDim / 2);
  const tkern_view slots = tkern_view_1d(managed<int32_t>({4, 5, 6, 7, 0}), TKERN_I32, kTokens);
  const tkern_view out = tkern_view_3d(y, TKERN_F32, kTokens, kHeads, kDim);
  tkern_pages k_pages{}, v_pages{};
  for (tkern_pages* pages : {&k_pages, &v_pages}) {
    pages->size = sizeof(*pages);
    pages->pool = tkern_view_4d(waves(kValues, 1), TKERN_F32, 2, kKvHeads, 4, kDim);
  }
  tkern_page_table table{};
  table.size = sizeof(table);
  table.pages = tkern_view_2d(managed<int32_t>({1, 0}), TKERN_I32, 1, 2);
  table.kv_lens = tkern_view_1d(managed<int32_t>({5}), TKERN_I32, 1);
  table.query_starts = tkern_view_1d(managed<int32_t>({0, 5}), TKERN_I32, 2);
  const tkern_attention_limits limits{sizeof(limits), 1, kTokens, 8, kHeads, kDim, 0, 0, 0};
  const size_t bytes = executor != nullptr ? tkern_cuda_attention_scratch_bytes(&limits)
                                           : tkern_attention_scratch_bytes(&limits, 1);
  const tkern_scratch scratch{managed(std::vector<char>(bytes)), bytes};

  ASSERT_RUNS(tkern_rms_norm(q, weight, q, nullptr, executor));
  ASSERT_RUNS(tkern_rope_table(nullptr, {}, cos, sin, executor));
  ASSERT_RUNS(
      tkern_prepare_attention(q, k, v, cos, sin, {}, q, &k_pages, &v_pages, slots, nullptr, executor));
  ASSERT_RUNS(tkern_paged_attention(q, &k_pages, &v_pages, &table, out, scratch, nullptr, executor));
  ASSERT_RUNS(tkern_swiglu(q, out, out, executor));
}

TEST(CCuda, ALayerCapturedInAGraphAgreesWithTheCpu) {
  float* on_cpu = waves(kValues, 1);
  float* on_gpu = waves(kValues, 2);
  run_layer(nullptr, on_cpu);

  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  tkern_executor executor;
  tkern_cuda_executor_init(&executor, sizeof(executor), stream);
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), cudaSuccess);
  run_layer(&executor, on_gpu);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t program = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  EXPECT_EQ(on_gpu[0], std::sin(2.0F)) << "the work did not go to the executor's stream";
  ASSERT_EQ(cudaGraphInstantiate(&program, graph, 0), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(program, stream), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  for (size_t i = 0; i < kValues; ++i) ASSERT_NEAR(on_gpu[i], on_cpu[i], 1e-5) << "at " << i;
}

TEST(CCuda, LinearIsRefused) {
  tkern_executor executor;
  tkern_cuda_executor_init(&executor, sizeof(executor), nullptr);
  const tkern_view x = tkern_view_2d(waves(4, 1), TKERN_F32, 2, 2);
  const tkern_view y = tkern_view_2d(waves(4, 1), TKERN_F32, 2, 2);
  EXPECT_EQ(tkern_linear(x, x, y, nullptr, &executor).code, TKERN_UNSUPPORTED);
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  return RUN_ALL_TESTS();
}
