// The CUDA operations that release 0.2 added.
#include <new>

#include "tkern/cuda/activation.cuh"
#include "tkern/cuda/append_slots.cuh"
#include "tkern/cuda/attention.cuh"
#include "tkern/cuda/causal_conv.cuh"
#include "tkern/cuda/checks.h"
#include "tkern/cuda/layer_norm.cuh"
#include "tkern/cuda/layers.cuh"
#include "tkern/cuda/linear_attention.cuh"
#include "tkern/cuda/norm.cuh"
#include "tkern/cuda/page_copy.cuh"

#define BACKEND tkern::cuda
#include "calls.h"

using namespace tkern;

namespace {

void checks() {
  Memory memory;
  const auto zero = view(memory.numbers, 1), one = view(memory.numbers + 1, 1);
  const auto pages = view(memory.out, 2, 1, 1, kDim);
  EXPECT_OK(cuda::check_append_slots(1, 2, {}, one, view(memory.slot, 1, 1)));
  EXPECT_OK(cuda::check_copy_pages(pages, AnyView{}, one, zero));
  EXPECT_OK(cuda::check_copy_slots(pages, AnyView{}, one, zero));
  EXPECT_OK(cuda::check_state_batch({view(memory.numbers, 2), zero}, 1, 1));
}

}  // namespace

int main() {
  constexpr int kSkipped = 77;
  checks();
  cudaStream_t stream = nullptr;
  if (cudaStreamCreate(&stream) != cudaSuccess) return std::puts("Skipped, with no GPU"), kSkipped;
  void* pinned = nullptr;
  Scratch scratch{nullptr, 1 << 22};
  cublasHandle_t blas = nullptr;
  EXPECT(cudaMallocHost(&pinned, sizeof(Memory)) == cudaSuccess &&
         cudaMalloc(&scratch.data, scratch.bytes) == cudaSuccess);
  EXPECT(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
  Calls<cudaStream_t> calls(*new (pinned) Memory, scratch, stream,
                            [] { EXPECT(cudaDeviceSynchronize() == cudaSuccess); });
  calls.rows();
  calls.cache();
  calls.recurrences();
  calls.attention_options();
  calls.layer(DeltaNetOptions{}, blas);
}
