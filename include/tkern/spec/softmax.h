// Options and argument checks of softmax.
#pragma once

#include <cstdint>

#include "tkern/spec/finite.h"
#include "tkern/spec/mask.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern {

struct SoftmaxOptions {
  float scale = 1.0F;
  /// [..., keys], broadcast over each axis that it lacks or has as 1. In a float format it is added
  /// after the scale, and -inf excludes; as boolean, true keeps.
  ConstAnyView mask = {};
  /// The last two axes are [query, key], and the queries are the last tokens of the sequence.
  bool causal = false;
};

namespace detail {

struct SoftmaxCall {
  Tensor scores, mask, y;
  float scale = 1.0F;
  bool causal = false;
};

/// How many keys, from the first on, the causal rule leaves to row `query` of axis 2.
TKERN_SHARED_FN int64_t visible_keys(const SoftmaxCall& call, int64_t query) {
  const int64_t keys = call.scores.width();
  return call.causal ? max_of(keys - call.scores.extents[2] + query + 1, 0) : keys;
}

TKERN_FN Status make_softmax_call(const ConstAnyView& scores, const AnyView& y, const SoftmaxOptions& options,
                                  SoftmaxCall& call) {
  TKERN_REQUIRE(is_finite(options.scale), "scale: must be finite");
  call.scale = options.scale;
  call.causal = options.causal;
  TKERN_TRY(make_tensor("scores", scores, 1, 4, kFloatFormats, call.scores));
  TKERN_TRY(make_tensor_like("y", y, call.scores, call.y));
  if (options.mask.present()) {
    TKERN_TRY(make_mask(options.mask, 4, call.mask));
    TKERN_REQUIRE(broadcasts_to(options.mask, call.scores.width()), "mask: must cover %lld keys, not %lld",
                  lld(call.scores.width()), lld(options.mask.extents[options.mask.rank - 1]));
    TKERN_TRY(check_broadcast("mask", call.mask, "scores", call.scores));
  }
  return check_output("y", call.y, {{"scores", call.scores, Alias::in_place}, {"mask", call.mask}});
}

}  // namespace detail
}  // namespace tkern
