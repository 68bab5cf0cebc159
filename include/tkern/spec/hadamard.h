// Block size and argument checks of the Walsh-Hadamard rotation.
#pragma once

#include <cstdint>

#include "tkern/spec/kv_store.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern::detail {

struct HadamardCall {
  Tensor x, y;
};

/// The largest power of two that divides `dim`.
TKERN_SHARED_FN constexpr int64_t hadamard_block(int64_t dim) { return dim & -dim; }

TKERN_FN Status make_hadamard_call(const ConstAnyView& x, const AnyView& y, HadamardCall& call) {
  TKERN_TRY(make_tensor("x", x, 1, 4, kFloatFormats, call.x));
  if (call.x.width() != 0) TKERN_TRY(check_head_dim("x", call.x.width()));
  TKERN_TRY(make_tensor_like("y", y, call.x, call.y));
  return check_output("y", call.y, {{"x", call.x, Alias::in_place}});
}

}  // namespace tkern::detail
