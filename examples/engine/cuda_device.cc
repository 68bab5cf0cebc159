#include <cstdint>
#include <memory>

#include "device.h"
#include "error.h"
#include "tkern/cuda/layers.cuh"

namespace engine {
namespace {

using tkern::AnyView;
using tkern::ConstAnyView;
using tkern::Status;

void check(cudaError_t error, const char* action) {
  if (error != cudaSuccess) fail("--device cuda: could not ", action, ": ", cudaGetErrorString(error));
}

/// Everything runs on the default stream, allocation included, so that freeing a step's tables does not wait.
class CudaDevice : public Device {
 public:
  CudaDevice() {
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0), "find a GPU");
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all), "set up its memory");
    if (cublasCreate(&blas_) != CUBLAS_STATUS_SUCCESS) fail("--device cuda: could not start cuBLAS");
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { cublasDestroy(blas_); }

  Buffer allocate(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMallocAsync(&memory, bytes, nullptr), "allocate memory");
    return {memory, [](void* freed) { cudaFreeAsync(freed, nullptr); }};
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

  [[nodiscard]] size_t scratch_bytes(const tkern::DecoderLimits& limits) const override {
    return tkern::cuda::decoder_scratch_bytes(limits);
  }

  Status convert(const ConstAnyView& source, const AnyView& target) override {
    return tkern::cuda::convert(source, target);
  }

  Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                  const tkern::NormOptions& options) override {
    return tkern::cuda::rms_norm(x, weight, y, options);
  }

  Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y) override {
    return tkern::cuda::linear(x, weight, y, {}, blas_);
  }

  Status decoder_layer(const AnyView& x, const tkern::DecoderWeights& weights, const tkern::PageList& k_pages,
                       const tkern::PageList& v_pages, const tkern::DecoderBatch& batch,
                       tkern::Scratch scratch, const tkern::DecoderOptions& options) override {
    return tkern::cuda::decoder_layer(x, weights, k_pages, v_pages, batch, x, scratch, options, blas_);
  }

 private:
  cublasHandle_t blas_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device() { return std::make_unique<CudaDevice>(); }

}  // namespace engine
