// Options and argument checks of linear attention, and the rules that both back ends apply.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "tkern/spec/attention_checks.h"
#include "tkern/spec/state_batch.h"

namespace tkern {

struct LinearAttentionOptions {
  /// [token, value head] or [token, value head, key dim]: the logarithm of what the state keeps. -inf
  /// forgets.
  ConstAnyView decay = {};
  /// [token, value head]: the strength of the delta step. Absent, outer(k, v) is simply added.
  ConstAnyView beta = {};
  /// 1 / sqrt(key dim) if not given.
  std::optional<float> scale = {};
  /// Divides q and k by sqrt(sum of their squares + 1e-6) first.
  bool normalize_qk = false;
  /// Value head h uses key head h % key heads, as in llama.cpp, instead of h / (value heads / key heads).
  bool tiled_heads = false;
  /// beta is the sigmoid of what is given.
  bool sigmoid_beta = false;
  /// [value head] each, a checkpoint's A_log and dt_bias. With them, a decay d for each head stands for
  /// -exp(log_rate) * softplus(d + decay_bias).
  ConstAnyView log_rate = {}, decay_bias = {};
  /// [sequence, value head, key dim, value dim], in the layout of `state`. Sequences start from this, and
  /// their slots are only written.
  ConstAnyView initial_state = {};
};

/// The largest call that scratch has to serve. Calls without query_starts need none.
struct LinearAttentionLimits {
  int64_t tokens = 0, value_heads = 0, key_dim = 0, value_dim = 0;
  bool decay_per_channel = false;
};

namespace detail {

inline constexpr int64_t kMaxStateDim = 1024;
inline constexpr float kUnitNormEps = 1e-6F;

/// q, k, v and out are [1, token, head, dim]. With `transposed`, the states' last axes are [value, key].
struct LinearAttentionCall {
  Tensor q, k, v, out, state, initial_state, decay, beta, log_rate, decay_bias;
  StateTables tables;
  Scratch scratch;
  float scale = 1.0F;
  bool normalize_qk = false, tiled_heads = false, sigmoid_beta = false, transposed = false;

  [[nodiscard]] TKERN_MEMBER int64_t value_heads() const { return v.extents[2]; }
  [[nodiscard]] TKERN_MEMBER int64_t key_dim() const { return k.width(); }
  [[nodiscard]] TKERN_MEMBER int64_t value_dim() const { return v.width(); }
  [[nodiscard]] TKERN_MEMBER bool decay_per_channel() const { return decay.rank == 3; }
  [[nodiscard]] TKERN_MEMBER int64_t key_head(int64_t head) const {
    return tiled_heads ? head % k.extents[2] : head / (value_heads() / k.extents[2]);
  }
};

TKERN_SHARED_FN float decay_at_rate(float log_rate, float biased) {
  return -::expf(log_rate) * (biased > 20.0F ? biased : ::log1pf(::expf(biased)));
}

/// The logarithm of a head's decay. It must not be per channel.
TKERN_SHARED_FN float head_decay(const LinearAttentionCall& call, int64_t token, int64_t head) {
  if (!call.decay.present()) return 0.0F;
  const float given = float_at(call.decay.row(0, 0, token), call.decay.format, head);
  if (!call.log_rate.present()) return given;
  return decay_at_rate(float_at(call.log_rate, head),
                       given + (call.decay_bias.present() ? float_at(call.decay_bias, head) : 0.0F));
}

TKERN_SHARED_FN float beta_from(const LinearAttentionCall& call, float given) {
  return call.sigmoid_beta ? 1.0F / (1.0F + ::expf(-given)) : given;
}

/// 1 if there is no delta step.
TKERN_SHARED_FN float beta_of(const LinearAttentionCall& call, int64_t token, int64_t head) {
  return call.beta.present() ? beta_from(call, float_at(call.beta.row(0, 0, token), call.beta.format, head))
                             : 1.0F;
}

/// One head's state, as rows of the layout that the call has.
struct StateRows {
  Byte* data;
  int64_t stride;

  [[nodiscard]] TKERN_MEMBER Byte* row(int64_t i) const { return data + i * stride; }
};

TKERN_SHARED_FN StateRows state_rows(const Tensor& states, int64_t slot, int64_t head) {
  return {states.row(slot, head, 0), states.strides[2]};
}

TKERN_SHARED_FN StateRows starting_state(const LinearAttentionCall& call, const StateSequence& sequence,
                                         int64_t head) {
  return call.initial_state.present() ? state_rows(call.initial_state, sequence.number, head)
                                      : state_rows(call.state, sequence.slot, head);
}

TKERN_FN LinearAttentionLimits limits_of(const LinearAttentionCall& call) {
  return {call.tables.query_starts.present() ? call.tables.tokens : 0, call.value_heads(), call.key_dim(),
          call.value_dim(), call.decay_per_channel()};
}

TKERN_FN bool are_valid(const LinearAttentionLimits& limits) {
  return limits.tokens >= 0 && limits.value_heads >= 0 && limits.key_dim >= 0 && limits.value_dim >= 0 &&
         max_of(limits.key_dim, limits.value_dim) <= kMaxStateDim;
}

struct LinearAttentionArguments {
  ConstAnyView q, k, v;
  AnyView state, out;
};

TKERN_FN Status make_linear_heads(const LinearAttentionArguments& given, LinearAttentionCall& call) {
  TKERN_TRY(make_tensor("q", given.q, 3, 3, kFloatFormats, call.q));
  TKERN_TRY(make_tensor_like("k", given.k, call.q, call.k));
  TKERN_TRY(make_tensor("v", given.v, 3, 3, set_of(call.q.format), call.v));
  const int64_t key_heads = call.k.extents[2], heads = call.value_heads();
  TKERN_TRY(check_shape("v", call.v, {call.q.extents[1], heads, call.value_dim()}));
  TKERN_REQUIRE(key_heads == 0 ? heads == 0 : heads % key_heads == 0,
                "v: its %lld heads are no multiple of the %lld of k", lld(heads), lld(key_heads));
  for (const Neighbor& each : {Neighbor{"k", call.k}, Neighbor{"v", call.v}}) {
    TKERN_REQUIRE(each.tensor.width() >= 1 && each.tensor.width() <= kMaxStateDim,
                  "%s: the head size must be 1 to %lld, not %lld", each.name, lld(kMaxStateDim),
                  lld(each.tensor.width()));
  }
  return make_tensor_like("out", given.out, call.v, call.out);
}

TKERN_FN Status make_linear_gates(const LinearAttentionOptions& options, LinearAttentionCall& call) {
  const int64_t tokens = call.v.extents[1], heads = call.value_heads();
  TKERN_TRY(make_optional_tensor("decay", options.decay, 2, 3, kFloatFormats, call.decay));
  if (call.decay.rank == 2) TKERN_TRY(check_shape("decay", call.decay, {tokens, heads}));
  if (call.decay.rank == 3) TKERN_TRY(check_shape("decay", call.decay, {tokens, heads, call.key_dim()}));
  TKERN_TRY(make_optional_tensor("beta", options.beta, 2, 2, kFloatFormats, call.beta));
  if (call.beta.present()) TKERN_TRY(check_shape("beta", call.beta, {tokens, heads}));
  TKERN_REQUIRE(!options.sigmoid_beta || call.beta.present(), "sigmoid_beta: needs beta");
  TKERN_TRY(make_optional_tensor("log_rate", options.log_rate, 1, 1, kFloatFormats, call.log_rate));
  TKERN_TRY(make_optional_tensor("decay_bias", options.decay_bias, 1, 1, kFloatFormats, call.decay_bias));
  if (call.decay_bias.present()) {
    TKERN_REQUIRE(call.log_rate.present(), "decay_bias: needs log_rate");
    TKERN_TRY(check_shape("decay_bias", call.decay_bias, {heads}));
  }
  if (!call.log_rate.present()) return {};
  TKERN_REQUIRE(call.decay.rank == 2, "log_rate: needs a decay for each head, [token, value head]");
  return check_shape("log_rate", call.log_rate, {heads});
}

TKERN_FN Status check_linear_outputs(const LinearAttentionCall& call) {
  const Tensor scratch = bytes_tensor(call.scratch.data, call.scratch.bytes);
  const Neighbor outputs[] = {{"out", call.out}, {"state", call.state}, {"scratch", scratch}};
  for (const Neighbor& output : outputs) {
    TKERN_TRY(check_output(output.name, output.tensor,
                           {{"q", call.q},
                            {"k", call.k},
                            {"v", call.v, &output == outputs ? Alias::in_place : Alias::never},
                            {"decay", call.decay},
                            {"beta", call.beta},
                            {"log_rate", call.log_rate},
                            {"decay_bias", call.decay_bias},
                            {"initial_state", call.initial_state}}));
    TKERN_TRY(check_apart_from_tables(output.name, output.tensor, call.tables));
    for (const Neighbor* other = outputs; other != &output; ++other)
      TKERN_TRY(check_output(output.name, output.tensor, {*other}));
  }
  return {};
}

TKERN_FN Status make_linear_attention_call(const LinearAttentionArguments& given, const StateBatch& batch,
                                           Scratch scratch, const LinearAttentionOptions& options,
                                           Memory memory, LinearAttentionCall& call) {
  TKERN_TRY(make_linear_heads(given, call));
  TKERN_TRY(make_linear_gates(options, call));
  TKERN_TRY(make_scale(options.scale, call.key_dim(), call.scale));
  call.normalize_qk = options.normalize_qk, call.tiled_heads = options.tiled_heads;
  call.sigmoid_beta = options.sigmoid_beta, call.transposed = is_transposed(given.state, 4);
  int64_t shape[] = {given.state.extents[0], call.value_heads(), call.key_dim(), call.value_dim()};
  TKERN_TRY(make_state("state", given.state, shape, Format::f32, call.transposed, call.state));
  TKERN_TRY(make_state_tables(batch, call.v.extents[1], shape[0], memory, call.tables));
  if (options.initial_state.present()) {
    shape[0] = call.tables.sequences;
    TKERN_TRY(make_state("initial_state", options.initial_state, shape, Format::f32, call.transposed,
                         call.initial_state));
  }
  TKERN_TRY(check_scratch_size(scratch, 0));
  call.scratch = scratch;
  return check_linear_outputs(call);
}

}  // namespace detail
}  // namespace tkern
