// Options and argument checks of the causal convolution.
#pragma once

#include <cstdint>

#include "tkern/spec/state_batch.h"

namespace tkern {

struct ConvOptions {
  ConstAnyView bias = {};  ///< [channel]
  bool silu = false;
  int64_t dilation = 1;  ///< Tokens from one tap to the next.
};

namespace detail {

inline constexpr int64_t kMaxConvWidth = 128;
inline constexpr int64_t kMaxConvPast = 1024;

/// `state` is [1, slot, channel, past], or with `transposed` [1, slot, past, channel].
struct ConvCall {
  Tensor x, weight, bias, state, out;
  StateTables tables;
  int64_t dilation = 1;
  bool silu = false, transposed = false;

  [[nodiscard]] TKERN_MEMBER int64_t channels() const { return x.width(); }
  [[nodiscard]] TKERN_MEMBER int64_t width() const { return weight.width(); }
  [[nodiscard]] TKERN_MEMBER int64_t past() const { return state.extents[transposed ? 2 : 3]; }
  /// How many tokens lie between a tap and the one that it serves.
  [[nodiscard]] TKERN_MEMBER int64_t lag(int64_t tap) const { return (width() - 1 - tap) * dilation; }
  [[nodiscard]] TKERN_MEMBER Byte* kept(int64_t slot, int64_t channel, int64_t age) const {
    const int64_t unit = stride_unit(x.format);
    return transposed ? state.row(0, slot, age) + channel * unit : state.row(0, slot, channel) + age * unit;
  }
};

struct ConvArguments {
  ConstAnyView x, weight;
  AnyView state, out;
};

TKERN_FN Status make_conv_taps(const ConvArguments& given, const ConvOptions& options, ConvCall& call) {
  TKERN_TRY(make_tensor("weight", given.weight, 2, 2, kFloatFormats, call.weight));
  TKERN_TRY(check_shape("weight", call.weight, {call.channels(), call.width()}));
  TKERN_REQUIRE(call.width() >= 1 && call.width() <= kMaxConvWidth,
                "weight: the width must be 1 to %lld, not %lld", lld(kMaxConvWidth), lld(call.width()));
  TKERN_TRY(make_optional_tensor("bias", options.bias, 1, 1, kFloatFormats, call.bias));
  if (call.bias.present()) TKERN_TRY(check_shape("bias", call.bias, {call.channels()}));
  TKERN_REQUIRE(options.dilation >= 1 && options.dilation <= kMaxConvPast,
                "dilation: must be 1 to %lld, not %lld", lld(kMaxConvPast), lld(options.dilation));
  call.dilation = options.dilation, call.silu = options.silu;
  return {};
}

TKERN_FN Status make_conv_call(const ConvArguments& given, const StateBatch& batch,
                               const ConvOptions& options, Memory memory, ConvCall& call) {
  TKERN_TRY(make_tensor("x", given.x, 2, 2, kFloatFormats, call.x));
  TKERN_TRY(make_tensor_like("out", given.out, call.x, call.out));
  TKERN_TRY(make_conv_taps(given, options, call));
  call.transposed = is_transposed(given.state, 3);
  const int64_t shape[] = {given.state.extents[0], call.channels(), given.state.extents[2]};
  TKERN_TRY(make_state("state", given.state, shape, call.x.format, call.transposed, call.state));
  TKERN_REQUIRE(call.past() >= call.lag(0),
                "state: keeps %lld inputs of each channel, but the taps reach %lld back", lld(call.past()),
                lld(call.lag(0)));
  TKERN_REQUIRE(call.past() <= kMaxConvPast, "state: may keep %lld inputs of each channel at most, not %lld",
                lld(kMaxConvPast), lld(call.past()));
  TKERN_TRY(make_state_tables(batch, call.x.extents[2], shape[0], memory, call.tables));
  for (const Neighbor& output : {Neighbor{"out", call.out}, Neighbor{"state", call.state}}) {
    TKERN_TRY(check_output(output.name, output.tensor,
                           {{"x", call.x}, {"weight", call.weight}, {"bias", call.bias}}));
    TKERN_TRY(check_apart_from_tables(output.name, output.tensor, call.tables));
  }
  return check_output("state", call.state, {{"out", call.out}});
}

}  // namespace detail
}  // namespace tkern
