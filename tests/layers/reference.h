// The gated MLP and the decoder layer in float64, on one sequence.
#pragma once

#include <cstdint>

#include "reference/values.h"

namespace reference::layers {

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
Values project(const Values& x, const Projection& projection);
Values gated_mlp(const Values& x, const Mlp& mlp);

/// Up to the cache write. cos and sin are [token, pairs], or absent.
Heads before_attention(const Values& x, const Layer& layer, const Values& cos, const Values& sin);
/// From attention's output, [head, token, dim], to the layer's.
Values after_attention(const Values& x, const Layer& layer, const Values& attended, const Values& gate);

}  // namespace reference::layers
