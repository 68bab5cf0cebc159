#include "layers/backend_layers.h"

#include "cuda/blas.h"
#include "cuda/mirror.h"
#include "support/backend_rows.h"
#include "tkern/cuda/checks.h"
#include "tkern/cuda/layers.cuh"

namespace tkern::test::backend {
namespace {

Projection twin(Mirror& m, const Projection& projection) {
  return {m(projection.weight), m(projection.bias)};
}

MlpWeights twin(Mirror& m, const MlpWeights& mlp) {
  return {twin(m, mlp.gate), twin(m, mlp.up), twin(m, mlp.down)};
}

DecoderWeights twin(Mirror& m, const DecoderWeights& w) {
  return {m(w.attention_norm), twin(m, w.q),      twin(m, w.k),  twin(m, w.v),  m(w.q_norm),
          m(w.k_norm),         twin(m, w.output), m(w.mlp_norm), twin(m, w.mlp)};
}

DeltaNetWeights twin(Mirror& m, const DeltaNetWeights& w) {
  return {m(w.attention_norm), twin(m, w.qkv), twin(m, w.gate), twin(m, w.beta), twin(m, w.decay),
          m(w.conv),           m(w.conv_bias), m(w.log_rate),   m(w.decay_bias), m(w.head_norm),
          twin(m, w.output),   m(w.mlp_norm),  twin(m, w.mlp)};
}

}  // namespace

Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
              const LinearOptions& options) {
  Mirror m;
  return m.finish(cuda::linear(m(x), m(weight), m(y), {m(options.bias)}, test_blas()));
}

Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y,
                 const MlpOptions& options) {
  Mirror m;
  const Scratch scratch = m.scratch(cuda::mlp_scratch_bytes({x.extents[0], weights.down.weight.extents[1]}));
  return m.finish(cuda::gated_mlp(m(x), twin(m, weights), m(y), scratch, options, test_blas()));
}

Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const detail::Pages& k_pages,
                     const detail::Pages& v_pages, const DecoderBatch& batch, const AnyView& y,
                     const DecoderLimits& limits, const DecoderOptions& options) {
  Mirror m;
  const Scratch scratch = m.scratch(cuda::decoder_scratch_bytes(limits));
  const DecoderBatch device_batch{m(batch.table), m(batch.slots), m(batch.cos), m(batch.sin),
                                  m(batch.positions)};
  DecoderOptions device_options = options;
  device_options.attention = m(options.attention);
  const auto run = [&](const auto& k, const auto& v) {
    TKERN_TRY(cuda::check_decoder_layer(x, weights, k, v, batch, y, scratch, options));
    return cuda::decoder_layer(m(x), twin(m, weights), m(k), m(v), device_batch, m(y), scratch,
                               device_options, test_blas());
  };
  return m.finish(k_pages.listed ? run(k_pages.list, v_pages.list) : run(k_pages.pool, v_pages.pool));
}

Status delta_net_layer(const ConstAnyView& x, const DeltaNetWeights& weights, const DeltaNetStates& states,
                       const StateBatch& batch, const AnyView& y, const DeltaNetLimits& limits,
                       const DeltaNetOptions& options) {
  if (states.recurrent.rank == 4)  // or else it has no slots to check against
    TKERN_TRY(cuda::check_state_batch(batch, x.extents[0], states.recurrent.extents[0]));
  Mirror m;
  return m.finish(cuda::delta_net_layer(m(x), twin(m, weights), {m(states.conv), m(states.recurrent)},
                                        m(batch), m(y), m.scratch(cuda::delta_net_scratch_bytes(limits)),
                                        options, test_blas()));
}

}  // namespace tkern::test::backend
