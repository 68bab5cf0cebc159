// Options and argument checks of the one pass before attention.
#pragma once

#include <cstdint>

#include "tkern/spec/hadamard.h"
#include "tkern/spec/kv_write.h"
#include "tkern/spec/norm.h"
#include "tkern/spec/rope.h"

namespace tkern {

struct PrepareOptions {
  /// [dim] in any float format: each head of q, or of k, is normalized with it. Absent: no norm.
  ConstAnyView q_norm_weight = {};
  ConstAnyView k_norm_weight = {};
  NormOptions norm = {};
  RopeOptions rope = {};
  /// Rotates q and k after RoPE, as `hadamard` does. A cache must be written and read with one setting.
  /// Not where V lies inside K.
  bool hadamard = false;
  Fp8Scales fp8_scales = {};
};

namespace detail {

struct PrepareArguments {
  ConstAnyView q, k, v, cos, sin, positions;
  AnyView q_out;
  Pages k_pages, v_pages;
  ConstAnyView slots;
};

/// q and q_out are [1, token, head, dim]. tables.cos is absent in a layer without RoPE.
struct PrepareCall {
  Tensor q, q_out, q_norm_weight, k_norm_weight;
  NormOptions norm;
  RopeTables tables;
  bool hadamard = false;
  KvWriteCall write;
};

TKERN_FN Status make_head_weight(const char* name, const ConstAnyView& view, int64_t dim, Tensor& weight) {
  TKERN_TRY(make_optional_tensor(name, view, 1, 1, kFloatFormats, weight));
  return weight.present() ? check_shape(name, weight, {dim}) : Status{};
}

/// The overlaps that make_kv_write_call does not know of.
TKERN_FN Status check_prepare_outputs(const PrepareCall& call, Memory memory) {
  const KvWriteCall& write = call.write;
  const Neighbor q_weight{"q_norm_weight", call.q_norm_weight};
  const Neighbor k_weight{"k_norm_weight", call.k_norm_weight};
  const Neighbor cos{"cos", call.tables.cos};
  const Neighbor sin{"sin", call.tables.sin};
  const Neighbor positions{"positions", call.tables.positions};
  TKERN_TRY(check_output("q_out", call.q_out,
                         {{"q", call.q, Alias::in_place},
                          {"k", write.k.rows},
                          {"v", write.v.rows},
                          {"slots", write.slots},
                          {"fp8_scales.k", write.k.store.fp8_scales},
                          {"fp8_scales.v", write.v.store.fp8_scales},
                          q_weight,
                          k_weight,
                          cos,
                          sin,
                          positions}));
  for (const KvWriteSide* side : {&write.k, &write.v}) {
    TKERN_TRY(
        check_written_pages(side == &write.k ? "k_pages" : "v_pages", side->store, write.slots, memory,
                            {{"q", call.q}, {"q_out", call.q_out}, q_weight, k_weight, cos, sin, positions}));
  }
  return {};
}

TKERN_FN Status make_prepare_call(const PrepareArguments& arguments, const PrepareOptions& options,
                                  Memory memory, PrepareCall& call) {
  TKERN_TRY(make_tensor("q", arguments.q, 3, 3, kFloatFormats, call.q));
  TKERN_TRY(make_tensor_like("q_out", arguments.q_out, call.q, call.q_out));
  TKERN_TRY(make_kv_write_call(arguments.k, arguments.v, arguments.k_pages, arguments.v_pages,
                               arguments.slots, {options.fp8_scales}, memory, call.write));
  const Tensor& k = call.write.k.rows;
  const Tensor& v = call.write.v.rows;
  TKERN_REQUIRE(k.format == call.q.format, "k: must be %s, as q is, not %s", format_name(call.q.format),
                format_name(k.format));
  TKERN_REQUIRE(!v.present() || v.format == k.format, "v: must be %s, as q is, not %s", format_name(k.format),
                format_name(v.format));
  const int64_t tokens = k.extents[1];
  TKERN_TRY(check_shape("q", call.q, {tokens, call.q.extents[2], k.width()}));
  TKERN_TRY(make_head_weight("q_norm_weight", options.q_norm_weight, k.width(), call.q_norm_weight));
  TKERN_TRY(make_head_weight("k_norm_weight", options.k_norm_weight, k.width(), call.k_norm_weight));
  TKERN_TRY(check_norm_options(options.norm));
  call.norm = options.norm;
  TKERN_REQUIRE(!options.hadamard || v.present(),
                "hadamard: needs v, since a V that lies inside K would be rotated with it");
  call.hadamard = options.hadamard;
  if (arguments.cos.present() || arguments.sin.present()) {
    TKERN_TRY(make_rope_tables(arguments.cos, arguments.sin, arguments.positions, options.rope, 1, tokens,
                               k.width(), memory, call.tables));
  }
  return check_prepare_outputs(call, memory);
}

}  // namespace detail
}  // namespace tkern
