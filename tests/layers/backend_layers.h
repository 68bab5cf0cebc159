// The layers' seam to a back end, on the terms of support/backend.h.
#pragma once

#include "tkern/layers/arguments.h"
#include "tkern/spec/kv_store.h"

namespace tkern::test::backend {

Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y,
                 const MlpOptions& options);

/// Its scratch is sized for `limits`.
Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const detail::Pages& k_pages,
                     const detail::Pages& v_pages, const DecoderBatch& batch, const AnyView& y,
                     const DecoderLimits& limits, const DecoderOptions& options);

Status delta_net_layer(const ConstAnyView& x, const DeltaNetWeights& weights, const DeltaNetStates& states,
                       const StateBatch& batch, const AnyView& y, const DeltaNetLimits& limits,
                       const DeltaNetOptions& options);

}  // namespace tkern::test::backend
