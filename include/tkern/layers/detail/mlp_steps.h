// The gated MLP, written once for every back end. decoder_steps.h lists what it asks of one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/layers/arguments.h"
#include "tkern/layers/detail/checks.h"
#include "tkern/seam/rows.h"

namespace tkern::detail {

struct MlpBuffers {
  AnyView gate_up, activated;
};

TKERN_FN MlpBuffers take_mlp_buffers(Arena& arena, Format format, int64_t tokens, int64_t intermediate) {
  return {take_rows(arena, format, tokens, 2 * intermediate), take_rows(arena, format, tokens, intermediate)};
}

TKERN_FN size_t mlp_scratch_bound(const MlpLimits& limits) {
  if (limits.tokens < 0 || limits.intermediate < 0 || limits.intermediate > INT32_MAX) return SIZE_MAX;
  Arena arena;
  take_mlp_buffers(arena, Format::f32, limits.tokens, limits.intermediate);
  return arena.bytes();
}

template <class Checker>
TKERN_FN Status check_mlp(const Checker& check, const MlpWeights& weights, const GateOptions& options,
                          int64_t hidden, int64_t& intermediate) {
  TKERN_TRY(check_gate_options(options));
  TKERN_TRY(projection_inputs("down", weights.down, intermediate));
  TKERN_TRY(check("down", "down.bias", weights.down, hidden, intermediate));
  if (!weights.up.weight.present()) {
    TKERN_REQUIRE(!weights.up.bias.present(), "up.bias: is given, but its weight is absent");
    return check("gate (fused with up)", "gate.bias", weights.gate, 2 * intermediate, hidden);
  }
  TKERN_REQUIRE(!options.interleaved, "interleaved: needs gate and up in one weight");
  TKERN_TRY(check("gate", "gate.bias", weights.gate, intermediate, hidden));
  return check("up", "up.bias", weights.up, intermediate, hidden);
}

template <class Backend>
TKERN_FN Status project(const Backend& backend, const MatrixProduct& product, const ConstAnyView& x,
                        const Projection& projection, const AnyView& y) {
  if (product.run != nullptr) return product.run(product.context, x, projection, y);
  return seam::linear(backend, x, projection.weight, y, {projection.bias});
}

template <class Backend>
TKERN_FN Status mlp_steps(const Backend& backend, const ConstAnyView& x, const MlpWeights& weights,
                          const AnyView& y, const MlpBuffers& buffers, const MlpOptions& options) {
  const int64_t gate_width = weights.gate.weight.extents[0];
  TKERN_TRY(project(backend, options.product, x, weights.gate, buffers.gate_up.slice(1, 0, gate_width)));
  if (weights.up.weight.present()) {
    TKERN_TRY(
        project(backend, options.product, x, weights.up, buffers.gate_up.slice(1, gate_width, gate_width)));
  }
  TKERN_TRY(seam::gated_activation(backend, buffers.gate_up, buffers.activated, options.gate));
  return project(backend, options.product, buffers.activated, weights.down, y);
}

/// The second half of a layer: y = h + mlp(rms_norm(h)), where h = x + buffers.update.
template <class Backend, class Weights, class Buffers, class Options>
TKERN_FN Status residual_mlp_steps(const Backend& backend, const ConstAnyView& x, const Weights& weights,
                                   const AnyView& y, const Buffers& buffers, const Options& options) {
  TKERN_TRY(
      seam::add_rms_norm(backend, x, buffers.update, weights.mlp_norm, y, buffers.normed, options.norm));
  TKERN_TRY(mlp_steps(backend, buffers.normed, weights.mlp, buffers.update, buffers.mlp,
                      {options.gate, options.product}));
  return seam::add(backend, y, buffers.update, y);
}

template <class Backend>
TKERN_FN Status run_gated_mlp(const Backend& backend, const ConstAnyView& x, const MlpWeights& weights,
                              const AnyView& y, const Scratch& scratch, const MlpOptions& options) {
  LayerMemory memory;
  LayerInputs inputs;
  int64_t intermediate = 0;
  TKERN_TRY(make_layer_memory(x, y, scratch, memory));
  TKERN_TRY(check_mlp(ProjectionChecker<Backend>{backend, options.product, x.format, inputs}, weights,
                      options.gate, memory.hidden(), intermediate));
  if (memory.tokens() == 0) return {};
  TKERN_TRY(check_apart("y", memory.y, inputs));
  TKERN_TRY(check_apart("scratch", memory.scratch, inputs));
  Arena counter;
  take_mlp_buffers(counter, x.format, memory.tokens(), intermediate);
  TKERN_TRY(check_scratch_size(scratch, counter.bytes()));

  Arena arena(scratch.data);
  return mlp_steps(backend, x, weights, y, take_mlp_buffers(arena, x.format, memory.tokens(), intermediate),
                   options);
}

}  // namespace tkern::detail
