// What the layers take, on every back end.
#pragma once

#include <cstdint>

#include "tkern/core/status.h"
#include "tkern/core/view.h"
#include "tkern/spec/activation.h"
#include "tkern/spec/attention.h"
#include "tkern/spec/kv.h"
#include "tkern/spec/norm.h"
#include "tkern/spec/rope.h"
#include "tkern/spec/state_batch.h"

namespace tkern {

/// y = x . weight^T + bias. weight is [outputs, inputs]; bias is [outputs] or absent.
struct Projection {
  ConstAnyView weight = {};
  ConstAnyView bias = {};
};

/// The host's own matrix product, used for every projection in place of tkern's.
///
/// `run` gets x as [token, inputs] and y as [token, outputs], in the activations' format and with any row
/// strides, and must add the bias. Of each weight the layer then reads only the two extents, so its data and
/// format may be anything that the host understands. A failure ends the layer and is returned as it is.
struct MatrixProduct {
  Status (*run)(void* context, const ConstAnyView& x, const Projection& projection,
                const AnyView& y) = nullptr;
  void* context = nullptr;
};

struct MlpWeights {
  Projection gate = {};  ///< [intermediate, hidden]. If `up` is absent it holds both, the gate's rows first.
  Projection up = {};    ///< [intermediate, hidden]
  Projection down = {};  ///< [hidden, intermediate]
};

struct MlpOptions {
  GateOptions gate = {};
  MatrixProduct product = {};
};

/// Upper bounds on the calls that one scratch allocation must serve.
struct MlpLimits {
  int64_t tokens = 1;
  int64_t intermediate = 0;
};

/// The KV head count and the head sizes are those of the cache; the query head count follows from `output`.
struct DecoderWeights {
  ConstAnyView attention_norm = {};  ///< [hidden]
  /// [heads * head size, hidden]. If `k` and `v` are absent it holds all three, in that order.
  Projection q = {};
  Projection k = {};           ///< [kv heads * head size, hidden]
  Projection v = {};           ///< [kv heads * V's head size, hidden]
  ConstAnyView q_norm = {};    ///< [head size], or absent.
  ConstAnyView k_norm = {};    ///< [head size], or absent.
  Projection output = {};      ///< [hidden, heads * V's head size]
  ConstAnyView mlp_norm = {};  ///< [hidden]
  MlpWeights mlp = {};
};

/// Where one step's tokens stand. All the layers of a model can share it.
struct DecoderBatch {
  /// As in paged_attention: the lengths include this step's tokens.
  PageTable table = {};
  /// [token]: page * page size + slot, where each token's K and V go; -1 skips the write.
  ConstAnyView slots = {};
  /// [rows, pairs], from rope_table. Fewer pairs than half a head rotate part of it; absent, none of it.
  ConstAnyView cos = {};
  ConstAnyView sin = {};
  /// Each token's row of cos and sin: [token], or [axis, token] for M-RoPE. Absent: token t takes row t.
  ConstAnyView positions = {};
};

struct DecoderOptions {
  NormOptions norm = {};  ///< For every norm of the layer.
  RopeOptions rope = {};
  /// As in paged_attention. Its fp8_scales serve the cache write too.
  AttentionOptions attention = {};
  GateOptions gate = {};  ///< The MLP's.
  /// `q` emits [query, gate] for each head, and the head's output is multiplied by sigmoid(gate).
  bool output_gate = false;
  /// Rotates q and K as `hadamard` does. A cache must be written and read with one setting.
  bool hadamard = false;
  MatrixProduct product = {};
};

/// Upper bounds on the calls that one scratch allocation must serve.
struct DecoderLimits {
  AttentionLimits attention = {};
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t kv_heads = 0;  ///< 0 means as many as there are query heads.
};

/// With channels = 2 * key heads * key dim + value heads * value dim. The sizes are those of the states.
struct DeltaNetWeights {
  ConstAnyView attention_norm = {};  ///< [hidden]
  Projection qkv = {};               ///< [channels, hidden]: all of q, then of k, then of v.
  Projection gate = {};              ///< [value heads * value dim, hidden]; Qwen's z.
  Projection beta = {};              ///< [value heads, hidden]; Qwen's b.
  Projection decay = {};             ///< [value heads, hidden]; Qwen's a.
  ConstAnyView conv = {};            ///< [channels, width]
  ConstAnyView conv_bias = {};       ///< [channels], or absent.
  ConstAnyView log_rate = {};        ///< [value heads]; A_log.
  ConstAnyView decay_bias = {};      ///< [value heads], or absent; dt_bias.
  ConstAnyView head_norm = {};       ///< [value dim]. It is the gain itself, whatever weight_offset is.
  Projection output = {};            ///< [hidden, value heads * value dim]
  ConstAnyView mlp_norm = {};        ///< [hidden]
  MlpWeights mlp = {};
};

/// One layer's pools, as causal_conv and linear_attention take them. A new sequence starts from zeros.
struct DeltaNetStates {
  AnyView conv = {};       ///< [slot, channels, past], in the activations' format.
  AnyView recurrent = {};  ///< f32 [slot, value head, key dim, value dim]
};

struct DeltaNetOptions {
  NormOptions norm = {};
  GateOptions gate = {};     ///< The MLP's.
  bool tiled_heads = false;  ///< As in linear_attention.
  MatrixProduct product = {};
};

/// Upper bounds on the calls that one scratch allocation must serve.
struct DeltaNetLimits {
  int64_t tokens = 1, hidden = 0, intermediate = 0;
  int64_t key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0;
};

}  // namespace tkern
