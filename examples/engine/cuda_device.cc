#include <cstdint>
#include <memory>

#include "error.h"
#include "operations.h"
#include "tkern/cuda/layers.cuh"

namespace engine {
namespace {

void check(cudaError_t error, const char* action) {
  if (error != cudaSuccess) fail("--device cuda: could not ", action, ": ", cudaGetErrorString(error));
}

/// Everything runs on the default stream, allocation included, so that freeing a step's tables does not wait.
class CudaDevice : public DeviceOn<tkern::detail::seam::Blas> {
 public:
  CudaDevice() {
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0), "find a GPU");
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all), "set up its memory");
    if (cublasCreate(&backend.handle) != CUBLAS_STATUS_SUCCESS) fail("--device cuda: could not start cuBLAS");
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { cublasDestroy(backend.handle); }

  Buffer allocate(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMallocAsync(&memory, bytes, nullptr), "allocate memory");
    return {memory, [](void* freed) { cudaFreeAsync(freed, nullptr); }};
  }

  void clear(void* memory, size_t bytes) override {
    check(cudaMemsetAsync(memory, 0, bytes), "clear memory");
  }

  ConstBuffer share(const void* host, size_t bytes, size_t /*alignment*/) override {
    const Buffer copy = allocate(bytes);
    check(cudaMemcpyAsync(copy.get(), host, bytes, cudaMemcpyHostToDevice), "upload");
    return copy;
  }

  void download(const void* source, size_t bytes, void* host) override {
    check(cudaMemcpy(host, source, bytes, cudaMemcpyDeviceToHost), "finish a step");
  }

  /// cuBLAS multiplies like by like.
  [[nodiscard]] tkern::Format activation_format(tkern::Format weights) const override { return weights; }
};

}  // namespace

std::unique_ptr<Device> make_cuda_device() { return std::make_unique<CudaDevice>(); }

}  // namespace engine
