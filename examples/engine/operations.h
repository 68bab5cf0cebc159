// A Device's operations, written once for every back end.
#pragma once

#include "device.h"
#include "tkern/layers/detail/decoder_steps.h"
#include "tkern/layers/detail/delta_net_steps.h"

namespace engine {

template <class Backend>
class DeviceOn : public Device {
 public:
  tkern::Status convert(const tkern::ConstAnyView& source, const tkern::AnyView& target) final {
    return tkern::detail::seam::convert(backend, source, target, {});
  }

  tkern::Status rms_norm(const tkern::ConstAnyView& x, const tkern::ConstAnyView& weight,
                         const tkern::AnyView& y, const tkern::NormOptions& options) final {
    return tkern::detail::seam::rms_norm(backend, x, weight, y, options);
  }

  tkern::Status linear(const tkern::ConstAnyView& x, const tkern::ConstAnyView& weight,
                       const tkern::AnyView& y) final {
    return tkern::detail::seam::linear(backend, x, weight, y, {});
  }

  tkern::Status decoder_layer(const tkern::AnyView& x, const tkern::DecoderWeights& weights,
                              const tkern::PageList& k_pages, const tkern::PageList& v_pages,
                              const tkern::DecoderBatch& batch, tkern::Scratch scratch,
                              const tkern::DecoderOptions& options) final {
    return tkern::detail::run_decoder_layer(backend, x, weights, k_pages, v_pages, batch, x, scratch,
                                            options);
  }

  [[nodiscard]] size_t scratch_bytes(const tkern::DecoderLimits& limits) const final {
    return tkern::detail::decoder_scratch_bound(limits, attention_scratch(backend, limits.attention));
  }

  tkern::Status delta_net_layer(const tkern::AnyView& x, const tkern::DeltaNetWeights& weights,
                                const tkern::DeltaNetStates& states, const tkern::StateBatch& batch,
                                tkern::Scratch scratch, const tkern::DeltaNetOptions& options) final {
    return tkern::detail::run_delta_net_layer(backend, {x, weights, states, batch, x, scratch, options});
  }

  [[nodiscard]] size_t scratch_bytes(const tkern::DeltaNetLimits& limits) const final {
    return tkern::detail::delta_net_scratch_bound(
        limits, linear_attention_scratch(backend, tkern::detail::limits_of(limits)));
  }

  Backend backend{};
};

}  // namespace engine
