// The gated MLP and the decoder layer on one sequence, in float64 or as a plain implementation.
#pragma once

#include <cstdint>
#include <optional>

#include "reference/encodings.h"
#include "reference/values.h"

namespace reference::layers {

/// Unset: float64. Else products are summed in f32 and each step's result is stored in this format, which
/// gives the error that is the measure of a layer's.
using Storage = std::optional<Encoding>;

Values stored(Values x, Storage storage);

struct Projection {
  Values weight, bias;
};

struct Mlp {
  Projection gate, up, down;
  int activation = 0;  ///< silu, gelu_erf, gelu_tanh, relu, sigmoid, gpt-oss's.
};

struct Layer {
  Values attention_norm, q_norm, k_norm, mlp_norm;
  Projection q, k, v, output;
  Mlp mlp;
  double eps = 0, weight_offset = 0;
  int64_t heads = 0, kv_heads = 0;
  bool output_gate = false, hadamard = false, neighbors = false;
};

/// Each is [head, token, dim].
struct Heads {
  Values q, gate, k, v;
};

/// x is [token, inputs].
Values project(const Values& x, const Projection& projection, Storage storage = {});
Values gated_mlp(const Values& x, const Mlp& mlp, Storage storage = {});

/// Up to the cache write. cos and sin are [token, pairs], or absent.
Heads before_attention(const Values& x, const Layer& layer, const Values& cos, const Values& sin,
                       Storage storage = {});
/// From attention's output, [head, token, dim], to the layer's.
Values after_attention(const Values& x, const Layer& layer, const Values& attended, const Values& gate,
                       Storage storage = {});

}  // namespace reference::layers
