// Runs the cases on the GPU, or reports them as skipped where there is none.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdio>

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  ::testing::InitGoogleTest(&argc, argv);
  cudaDeviceProp device{};
  const cudaError_t error = cudaGetDeviceProperties(&device, 0);
  if (error == cudaSuccess) {
    std::printf("GPU: %s\n", device.name);
  } else if (!GTEST_FLAG_GET(list_tests)) {
    return std::printf("Skipped, with no GPU: %s\n", cudaGetErrorString(error)), kSkipped;
  }
  return RUN_ALL_TESTS();
}
