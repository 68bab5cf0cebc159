// All that differs between the CPU and a GPU: whose memory the tensors are in, and whose operations run.
#pragma once

#include <cstddef>
#include <memory>

#include "tkern/core/scratch.h"
#include "tkern/layers/arguments.h"

namespace engine {

/// Device memory, freed with its last owner. Freeing waits for the operations already started on it.
using Buffer = std::shared_ptr<void>;
using ConstBuffer = std::shared_ptr<const void>;

/// Operations run in the order of their calls, on views of this device's memory.
class Device {
 public:
  virtual ~Device() = default;

  virtual Buffer allocate(size_t bytes) = 0;
  virtual void clear(void* memory, size_t bytes) = 0;
  /// Host memory, of any alignment, as the device can read it. The CPU reads it in place if it can, so it
  /// must outlive the result.
  virtual ConstBuffer share(const void* host, size_t bytes, size_t alignment) = 0;
  /// The same for memory that every step reads, which may be worth a copy.
  virtual ConstBuffer share_weights(const void* host, size_t bytes, size_t alignment) {
    return share(host, bytes, alignment);
  }
  /// Waits for the operations so far.
  virtual void download(const void* source, size_t bytes, void* host) = 0;

  /// The format of the activations, for a model with such weights.
  [[nodiscard]] virtual tkern::Format activation_format(tkern::Format weights) const = 0;
  [[nodiscard]] virtual size_t scratch_bytes(const tkern::DecoderLimits& limits) const = 0;
  [[nodiscard]] virtual size_t scratch_bytes(const tkern::DeltaNetLimits& limits) const = 0;

  virtual tkern::Status convert(const tkern::ConstAnyView& source, const tkern::AnyView& target) = 0;
  virtual tkern::Status rms_norm(const tkern::ConstAnyView& x, const tkern::ConstAnyView& weight,
                                 const tkern::AnyView& y, const tkern::NormOptions& options) = 0;
  /// y is f32, whatever the format of x.
  virtual tkern::Status linear(const tkern::ConstAnyView& x, const tkern::ConstAnyView& weight,
                               const tkern::AnyView& y) = 0;
  /// The layers update x in place.
  virtual tkern::Status decoder_layer(const tkern::AnyView& x, const tkern::DecoderWeights& weights,
                                      const tkern::PageList& k_pages, const tkern::PageList& v_pages,
                                      const tkern::DecoderBatch& batch, tkern::Scratch scratch,
                                      const tkern::DecoderOptions& options) = 0;
  virtual tkern::Status delta_net_layer(const tkern::AnyView& x, const tkern::DeltaNetWeights& weights,
                                        const tkern::DeltaNetStates& states, const tkern::StateBatch& batch,
                                        tkern::Scratch scratch, const tkern::DeltaNetOptions& options) = 0;
};

struct CpuOptions {
  int threads = 0;  ///< 0 means as many as OpenMP has.
  /// Reads the weights from the checkpoint's mapping, instead of copying them to huge pages.
  bool mapped_weights = false;
};

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options);
/// Defined only in builds with TKERN_ENGINE_CUDA.
std::unique_ptr<Device> make_cuda_device();

}  // namespace engine
