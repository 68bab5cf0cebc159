#include <cstdint>
#include <cstring>

#include "huge_pages.h"
#include "operations.h"
#include "tkern/adapters/openmp.h"
#include "tkern/kv_cache.h"
#include "tkern/layers/decoder.h"
#include "tkern/layers/delta_net.h"

namespace engine {
namespace {

class CpuDevice : public DeviceOn<tkern::detail::seam::Cpu> {
 public:
  explicit CpuDevice(const CpuOptions& options) : mapped_weights_(options.mapped_weights) {
    backend.executor =
        options.threads > 0 ? tkern::openmp_executor(options.threads) : tkern::openmp_executor();
  }

  Buffer allocate(size_t bytes) override { return pool_.allocate(bytes); }

  void clear(void* memory, size_t bytes) override { std::memset(memory, 0, bytes); }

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

 private:
  ConstBuffer copy(const void* host, size_t bytes) {
    Buffer memory = allocate(bytes);
    std::memcpy(memory.get(), host, bytes);
    return memory;
  }

  bool mapped_weights_;
  HugePagePool pool_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace engine
