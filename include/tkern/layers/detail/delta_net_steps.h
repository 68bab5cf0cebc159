// The Gated DeltaNet layer, written once for every back end. decoder_steps.h lists what it asks of one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/layers/detail/mlp_steps.h"
#include "tkern/seam/recurrent.h"

namespace tkern::detail {

struct DeltaNetArguments {
  ConstAnyView x;
  const DeltaNetWeights& weights;
  const DeltaNetStates& states;
  const StateBatch& batch;
  AnyView y;
  Scratch scratch;
  const DeltaNetOptions& options;
};

/// All are [token, width].
struct DeltaNetBuffers {
  AnyView normed, update, projected, convolved, gate, beta, decay;
  MlpBuffers mlp;
};

struct DeltaNetCall {
  DeltaNetBuffers buffers;
  AnyView q, k, v, gate;  ///< The buffers as [token, head, dim].
  Scratch attention_scratch;
  ConvOptions conv;
  LinearAttentionOptions attention;
};

TKERN_FN int64_t key_width(const DeltaNetLimits& shape) { return shape.key_heads * shape.key_dim; }
TKERN_FN int64_t value_width(const DeltaNetLimits& shape) { return shape.value_heads * shape.value_dim; }
TKERN_FN int64_t conv_width(const DeltaNetLimits& shape) { return 2 * key_width(shape) + value_width(shape); }

TKERN_FN LinearAttentionLimits limits_of(const DeltaNetLimits& limits) {
  return {limits.tokens, limits.value_heads, limits.key_dim, limits.value_dim};
}

TKERN_FN DeltaNetBuffers take_delta_net_buffers(Arena& arena, Format format, const DeltaNetLimits& shape) {
  const auto rows = [&](int64_t width) { return take_rows(arena, format, shape.tokens, width); };
  return {rows(shape.hidden),       rows(shape.hidden),
          rows(conv_width(shape)),  rows(conv_width(shape)),
          rows(value_width(shape)), rows(shape.value_heads),
          rows(shape.value_heads),  take_mlp_buffers(arena, format, shape.tokens, shape.intermediate)};
}

/// `attention_bytes` is the back end's bound for linear attention.
TKERN_FN size_t delta_net_scratch_bound(const DeltaNetLimits& limits, size_t attention_bytes) {
  for (const int64_t size : {limits.hidden, limits.intermediate, limits.key_heads, limits.value_heads}) {
    if (size < 0 || size > INT32_MAX) return SIZE_MAX;
  }
  if (!are_valid(limits_of(limits))) return SIZE_MAX;
  Arena arena;
  take_delta_net_buffers(arena, Format::f32, limits);
  return saturating_sum(arena.bytes(), attention_bytes);
}

TKERN_FN Status find_state_shape(const DeltaNetStates& states, DeltaNetLimits& shape) {
  const AnyView& recurrent = states.recurrent;
  TKERN_REQUIRE(recurrent.rank == 4, "states.recurrent: must have rank 4, not %d", recurrent.rank);
  TKERN_REQUIRE(states.conv.rank == 3, "states.conv: must have rank 3, not %d", states.conv.rank);
  shape.value_heads = recurrent.extents[1], shape.key_dim = recurrent.extents[2];
  shape.value_dim = recurrent.extents[3];
  TKERN_REQUIRE(are_valid(limits_of(shape)) && shape.value_heads <= INT32_MAX && shape.key_dim > 0,
                "states.recurrent: cannot have %lld heads of %lld by %lld", lld(shape.value_heads),
                lld(shape.key_dim), lld(shape.value_dim));
  const int64_t channels = states.conv.extents[1];
  shape.key_heads = (clamp_to(channels, 0, INT32_MAX) - value_width(shape)) / (2 * shape.key_dim);
  TKERN_REQUIRE(shape.key_heads > 0 && conv_width(shape) == channels,
                "states.conv: its %lld channels must be %lld for v, and for q and k each a multiple of %lld",
                lld(channels), lld(value_width(shape)), lld(shape.key_dim));
  return {};
}

template <class Checker>
TKERN_FN Status check_delta_net_weights(const Checker& check, const DeltaNetWeights& weights,
                                        const DeltaNetLimits& shape) {
  TKERN_TRY(take_vector("attention_norm", weights.attention_norm, shape.hidden, check.inputs));
  TKERN_TRY(check("qkv", "qkv.bias", weights.qkv, conv_width(shape), shape.hidden));
  TKERN_TRY(check("gate", "gate.bias", weights.gate, value_width(shape), shape.hidden));
  TKERN_TRY(check("beta", "beta.bias", weights.beta, shape.value_heads, shape.hidden));
  TKERN_TRY(check("decay", "decay.bias", weights.decay, shape.value_heads, shape.hidden));
  Tensor conv;
  TKERN_TRY(make_tensor("conv", weights.conv, 2, 2, kFloatFormats, conv));
  TKERN_TRY(check_shape("conv", conv, {conv_width(shape), conv.width()}));
  add_input(check.inputs, "conv", conv);
  if (weights.conv_bias.present())
    TKERN_TRY(take_vector("conv_bias", weights.conv_bias, conv_width(shape), check.inputs));
  TKERN_TRY(take_vector("log_rate", weights.log_rate, shape.value_heads, check.inputs));
  if (weights.decay_bias.present())
    TKERN_TRY(take_vector("decay_bias", weights.decay_bias, shape.value_heads, check.inputs));
  TKERN_TRY(take_vector("head_norm", weights.head_norm, shape.value_dim, check.inputs));
  TKERN_TRY(check("output", "output.bias", weights.output, shape.hidden, value_width(shape)));
  return take_vector("mlp_norm", weights.mlp_norm, shape.hidden, check.inputs);
}

TKERN_FN void lay_out_delta_net(const DeltaNetArguments& given, const DeltaNetLimits& shape,
                                size_t buffer_bytes, DeltaNetCall& call) {
  Arena arena(given.scratch.data);
  const DeltaNetBuffers& buffers = call.buffers = take_delta_net_buffers(arena, given.x.format, shape);
  call.attention_scratch = {static_cast<Byte*>(given.scratch.data) + buffer_bytes,
                            given.scratch.bytes - buffer_bytes};
  call.q = split_heads(buffers.convolved, 0, shape.key_heads, shape.key_dim);
  call.k = split_heads(buffers.convolved, key_width(shape), shape.key_heads, shape.key_dim);
  call.v = split_heads(buffers.convolved, 2 * key_width(shape), shape.value_heads, shape.value_dim);
  call.gate = split_heads(buffers.gate, 0, shape.value_heads, shape.value_dim);
  call.conv = {given.weights.conv_bias, true};
  call.attention = {buffers.decay, buffers.beta};
  call.attention.normalize_qk = call.attention.sigmoid_beta = true;
  call.attention.tiled_heads = given.options.tiled_heads;
  call.attention.log_rate = given.weights.log_rate, call.attention.decay_bias = given.weights.decay_bias;
}

/// With no tokens, it stops after the weights.
template <class Backend>
TKERN_FN Status make_delta_net_call(const Backend& backend, const DeltaNetArguments& given,
                                    DeltaNetCall& call) {
  LayerMemory memory;
  LayerInputs inputs;
  TKERN_TRY(make_layer_memory(given.x, given.y, given.scratch, memory));
  TKERN_TRY(check_norm_options(given.options.norm));
  DeltaNetLimits shape{memory.tokens(), memory.hidden()};
  TKERN_TRY(find_state_shape(given.states, shape));
  const ProjectionChecker<Backend> check{backend, given.options.product, memory.x.format, inputs};
  TKERN_TRY(check_delta_net_weights(check, given.weights, shape));
  TKERN_TRY(check_mlp(check, given.weights.mlp, given.options.gate, shape.hidden, shape.intermediate));
  if (shape.tokens == 0) return {};

  Arena counter;
  take_delta_net_buffers(counter, memory.x.format, shape);
  TKERN_TRY(check_scratch_size(
      given.scratch, saturating_sum(counter.bytes(), linear_attention_scratch(backend, limits_of(shape)))));
  lay_out_delta_net(given, shape, counter.bytes(), call);
  ConvCall conv;
  LinearAttentionCall attention;
  TKERN_TRY(
      make_conv_call({call.buffers.projected, given.weights.conv, given.states.conv, call.buffers.convolved},
                     given.batch, call.conv, Backend::kMemory, conv));
  TKERN_TRY(make_linear_attention_call({call.q, call.k, call.v, given.states.recurrent, call.v}, given.batch,
                                       call.attention_scratch, call.attention, Backend::kMemory, attention));
  add_input(inputs, "query_starts", conv.tables.query_starts);
  add_input(inputs, "slots", conv.tables.slots);
  add_input(inputs, "snapshot_slots", conv.tables.snapshot_slots);
  TKERN_TRY(take_output("y", memory.y, inputs));
  add_input(inputs, "x", memory.x);
  TKERN_TRY(take_output("scratch", memory.scratch, inputs));
  TKERN_TRY(take_output("states.conv", conv.state, inputs));
  return take_output("states.recurrent", attention.state, inputs);
}

template <class Backend>
TKERN_FN Status run_delta_net_layer(const Backend& backend, const DeltaNetArguments& given) {
  DeltaNetCall call;
  TKERN_TRY(make_delta_net_call(backend, given, call));
  if (given.x.extents[0] == 0) return {};
  const DeltaNetWeights& weights = given.weights;
  const DeltaNetOptions& options = given.options;
  const DeltaNetBuffers& buffers = call.buffers;

  TKERN_TRY(seam::rms_norm(backend, given.x, weights.attention_norm, buffers.normed, options.norm));
  TKERN_TRY(project(backend, options.product, buffers.normed, weights.qkv, buffers.projected));
  TKERN_TRY(project(backend, options.product, buffers.normed, weights.gate, buffers.gate));
  TKERN_TRY(project(backend, options.product, buffers.normed, weights.beta, buffers.beta));
  TKERN_TRY(project(backend, options.product, buffers.normed, weights.decay, buffers.decay));
  TKERN_TRY(seam::causal_conv(backend, buffers.projected, weights.conv, given.states.conv, given.batch,
                              buffers.convolved, call.conv));
  TKERN_TRY(seam::linear_attention(backend, call.q, call.k, call.v, given.states.recurrent, given.batch,
                                   call.v, call.attention_scratch, call.attention));
  TKERN_TRY(seam::gated_rms_norm(backend, call.v, call.gate, weights.head_norm, call.gate,
                                 NormOptions{options.norm.eps}));
  TKERN_TRY(project(backend, options.product, buffers.gate, weights.output, buffers.update));
  return residual_mlp_steps(backend, given.x, weights, given.y, buffers, options);
}

}  // namespace tkern::detail
