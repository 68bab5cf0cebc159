#include <cstdint>
#include <cstring>

#include "device.h"
#include "huge_pages.h"
#include "tkern/adapters/openmp.h"
#include "tkern/kv_cache.h"
#include "tkern/layers/decoder.h"
#include "tkern/linear.h"
#include "tkern/norm.h"

namespace engine {
namespace {

using tkern::AnyView;
using tkern::ConstAnyView;
using tkern::Status;

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options)
      : executor_(options.threads > 0 ? tkern::openmp_executor(options.threads) : tkern::openmp_executor()),
        mapped_weights_(options.mapped_weights) {}

  Buffer allocate(size_t bytes) override { return pool_.allocate(bytes); }

  ConstBuffer share(const void* host, size_t bytes, size_t alignment) override {
    return reinterpret_cast<uintptr_t>(host) % alignment == 0 ? ConstBuffer(ConstBuffer(), host)
                                                              : copy(host, bytes);
  }

  ConstBuffer share_weights(const void* host, size_t bytes, size_t alignment) override {
    return mapped_weights_ ? share(host, bytes, alignment) : copy(host, bytes);
  }

  void download(const void* source, size_t bytes, void* host) override { std::memcpy(host, source, bytes); }

  [[nodiscard]] tkern::Format activation_format(tkern::Format /*weights*/) const override {
    return tkern::Format::f32;
  }

  [[nodiscard]] size_t scratch_bytes(const tkern::DecoderLimits& limits) const override {
    return tkern::decoder_scratch_bytes(limits, executor_.threads);
  }

  Status convert(const ConstAnyView& source, const AnyView& target) override {
    return tkern::convert(source, target, {}, executor_);
  }

  Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                  const tkern::NormOptions& options) override {
    return tkern::rms_norm(x, weight, y, options, executor_);
  }

  Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y) override {
    return tkern::linear(x, weight, y, {}, executor_);
  }

  Status decoder_layer(const AnyView& x, const tkern::DecoderWeights& weights, const tkern::PageList& k_pages,
                       const tkern::PageList& v_pages, const tkern::DecoderBatch& batch,
                       tkern::Scratch scratch, const tkern::DecoderOptions& options) override {
    return tkern::decoder_layer(x, weights, k_pages, v_pages, batch, x, scratch, options, executor_);
  }

 private:
  ConstBuffer copy(const void* host, size_t bytes) {
    Buffer memory = allocate(bytes);
    std::memcpy(memory.get(), host, bytes);
    return memory;
  }

  tkern::Executor executor_;
  bool mapped_weights_;
  HugePagePool pool_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace engine
