#include <cstdint>
#include <cstring>
#include <new>

#include "device.h"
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

constexpr std::align_val_t kCacheLine{64};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(tkern::Executor executor) : executor_(executor) {}

  Buffer allocate(size_t bytes) override {
    return {::operator new(bytes, kCacheLine), [](void* memory) { ::operator delete(memory, kCacheLine); }};
  }

  ConstBuffer share(const void* host, size_t bytes, size_t alignment) override {
    if (reinterpret_cast<uintptr_t>(host) % alignment == 0) return {ConstBuffer(), host};
    const Buffer copy = allocate(bytes);
    std::memcpy(copy.get(), host, bytes);
    return copy;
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
  tkern::Executor executor_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) {
  return std::make_unique<CpuDevice>(threads > 0 ? tkern::openmp_executor(threads)
                                                 : tkern::openmp_executor());
}

}  // namespace engine
