// Argument checks of the merge of partial attention results.
#pragma once

#include <cstdint>

#include "tkern/spec/attention_checks.h"

namespace tkern {

/// Attention over some of the keys: its output, [..., dim], and its log-sum-exp, f32 [...].
struct AttentionPart {
  ConstAnyView out = {};
  ConstAnyView log_sum_exp = {};
};

namespace detail {

struct MergeCall {
  const AttentionPart* parts = nullptr;
  int64_t count = 0;
  Tensor out, log_sum_exp;
};

struct PartTensors {
  Tensor out, log_sum_exp;
};

TKERN_FN Status make_part(const MergeCall& call, int64_t index, PartTensors& part) {
  const int rank = call.out.rank;
  TKERN_TRY(make_tensor("a part's out", call.parts[index].out, rank, rank, kFloatFormats, part.out));
  TKERN_TRY(check_shape("a part's out", part.out, call.out));
  return make_row_values("a part's log_sum_exp", call.parts[index].log_sum_exp, call.out, part.log_sum_exp);
}

TKERN_FN Status make_merge_call(const AttentionPart* parts, int64_t count, const AnyView& out,
                                const AnyView& log_sum_exp, MergeCall& call) {
  TKERN_REQUIRE(count >= 0, "count: must not be negative");
  TKERN_REQUIRE(parts != nullptr || count == 0, "parts: is null");
  call.parts = parts;
  call.count = count;
  TKERN_TRY(make_tensor("out", out, 2, 4, kFloatFormats, call.out));
  TKERN_TRY(check_head_dim("out", call.out.width()));
  if (log_sum_exp.present())
    TKERN_TRY(make_row_values("log_sum_exp", log_sum_exp, call.out, call.log_sum_exp));
  TKERN_TRY(check_output("out", call.out, {}));
  TKERN_TRY(check_output("log_sum_exp", call.log_sum_exp, {{"out", call.out}}));
  for (int64_t i = 0; i < count; ++i) {
    PartTensors part;
    TKERN_TRY(make_part(call, i, part));
    TKERN_TRY(check_output(
        "out", call.out,
        {{"a part's out", part.out, Alias::in_place}, {"a part's log_sum_exp", part.log_sum_exp}}));
    TKERN_TRY(check_output(
        "log_sum_exp", call.log_sum_exp,
        {{"a part's out", part.out}, {"a part's log_sum_exp", part.log_sum_exp, Alias::in_place}}));
  }
  return {};
}

}  // namespace detail
}  // namespace tkern
