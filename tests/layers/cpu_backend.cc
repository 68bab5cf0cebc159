#include "cpu/host.h"
#include "layers/backend_layers.h"
#include "tkern/layers/decoder.h"
#include "tkern/layers/delta_net.h"
#include "tkern/layers/mlp.h"

namespace tkern::test::backend {

Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y,
                 const MlpOptions& options) {
  const HostScratch scratch(mlp_scratch_bytes({x.extents[0], weights.down.weight.extents[1]}));
  return tkern::gated_mlp(x, weights, y, scratch, options, executor());
}

Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const detail::Pages& k_pages,
                     const detail::Pages& v_pages, const DecoderBatch& batch, const AnyView& y,
                     const DecoderLimits& limits, const DecoderOptions& options) {
  const HostScratch scratch(decoder_scratch_bytes(limits, executor().threads));
  const auto run = [&](const auto& k, const auto& v) {
    return tkern::decoder_layer(x, weights, k, v, batch, y, scratch, options, executor());
  };
  return k_pages.listed ? run(k_pages.list, v_pages.list) : run(k_pages.pool, v_pages.pool);
}

Status delta_net_layer(const ConstAnyView& x, const DeltaNetWeights& weights, const DeltaNetStates& states,
                       const StateBatch& batch, const AnyView& y, const DeltaNetLimits& limits,
                       const DeltaNetOptions& options) {
  const HostScratch scratch(delta_net_scratch_bytes(limits, executor().threads));
  return tkern::delta_net_layer(x, weights, states, batch, y, scratch, options, executor());
}

}  // namespace tkern::test::backend
