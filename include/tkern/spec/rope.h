// Options and argument checks of RoPE: which table row each pair of each token takes.
#pragma once

#include <cstdint>

#include "tkern/spec/overlap.h"
#include "tkern/spec/rope_frequencies.h"
#include "tkern/spec/tensor.h"

namespace tkern {

/// Which of the r rotary channels turn together. The numbers are permanent.
enum class RopePairing : int32_t {
  halves = 0,     ///< (i, i + r / 2), as in transformers.
  neighbors = 1,  ///< (2i, 2i + 1), as in llama2.c and ggml's default.
};

inline constexpr int kMaxRopeAxes = 4;

struct RopeOptions {
  RopePairing pairing = RopePairing::halves;
  /// M-RoPE: how many pairs take their position from each axis; they add up to all the pairs. If any is set,
  /// positions has a leading axis with one entry for each section up to the last that is not 0.
  int32_t sections[kMaxRopeAxes] = {};
  /// M-RoPE: the axes take turns pair by pair (Qwen3-VL, Qwen3.5) instead of owning contiguous sections.
  bool interleaved_sections = false;
};

namespace detail {

/// cos and sin are [1, batch or 1, row, pairs]. positions is [1, axis, batch or 1, token], or absent.
struct RopeTables {
  Tensor cos, sin, positions;
  RopeOptions options;

  [[nodiscard]] TKERN_MEMBER int64_t pairs() const { return cos.width(); }
  [[nodiscard]] TKERN_MEMBER int64_t axes() const { return positions.present() ? positions.extents[1] : 1; }
};

/// All are [batch, head, token, dim]. k and k_out are absent when there is one tensor to rotate.
struct RopeCall {
  Tensor q, k, q_out, k_out;
  RopeTables tables;
};

/// cos and sin are f32 [1, 1, row, pairs]. Without positions, row r is for position r.
struct RopeTableCall {
  const RopeFrequencies* frequencies = nullptr;  ///< In host memory.
  Tensor positions, cos, sin;
};

/// The axis that `pair` takes its position from.
TKERN_SHARED_FN int64_t rope_axis(const RopeTables& tables, int64_t pair) {
  const int64_t axes = tables.axes();
  const int32_t* sections = tables.options.sections;
  if (tables.options.interleaved_sections) return pair < axes * sections[pair % axes] ? pair % axes : 0;
  int64_t axis = 0;
  for (; axis + 1 < axes && pair >= sections[axis]; ++axis) pair -= sections[axis];
  return axis;
}

/// The row of cos and sin, as in cos.row(0, batch, row), for one axis of one token.
TKERN_SHARED_FN int64_t rope_row(const RopeTables& tables, int64_t axis, int64_t batch, int64_t token) {
  const Tensor& positions = tables.positions;
  return positions.present() ? index_at(positions.row(0, axis, batch), positions.format, token) : token;
}

/// Counts the M-RoPE axes; 0 without sections.
TKERN_FN Status check_rope_options(const RopeOptions& options, int64_t pairs, int64_t& axes) {
  TKERN_REQUIRE(options.pairing == RopePairing::halves || options.pairing == RopePairing::neighbors,
                "pairing: %d is none of the RopePairing values", static_cast<int>(options.pairing));
  int64_t total = 0;
  axes = 0;
  for (int axis = 0; axis < kMaxRopeAxes; ++axis) {
    TKERN_REQUIRE(options.sections[axis] >= 0, "sections: must not be negative");
    total += options.sections[axis];
    if (options.sections[axis] > 0) axes = axis + 1;
  }
  TKERN_REQUIRE(axes == 0 || total == pairs, "sections: must add up to the %lld pairs, not %lld", lld(pairs),
                lld(total));
  return {};
}

TKERN_FN Status make_rope_positions(const ConstAnyView& view, int64_t axes, int64_t batch, int64_t tokens,
                                    Tensor& positions) {
  const int least_rank = axes == 0 ? 1 : 2;
  TKERN_TRY(make_tensor("positions", view, least_rank, least_rank + 1, kIndexFormats, positions));
  if (axes != 0 && positions.rank == 2) swap_axes(positions, 1, 2);
  TKERN_REQUIRE(positions.extents[1] == max_of(axes, 1),
                "positions: must have %lld axes, as sections, not %lld", lld(axes),
                lld(positions.extents[1]));
  TKERN_REQUIRE(positions.extents[2] == 1 || positions.extents[2] == batch,
                "positions: must have a batch of 1 or %lld, not %lld", lld(batch), lld(positions.extents[2]));
  TKERN_REQUIRE(positions.width() == tokens, "positions: must have %lld tokens, not %lld", lld(tokens),
                lld(positions.width()));
  return {};
}

TKERN_FN Status make_rope_tables(const ConstAnyView& cos, const ConstAnyView& sin,
                                 const ConstAnyView& positions, const RopeOptions& options, int64_t batch,
                                 int64_t tokens, int64_t dim, Memory memory, RopeTables& tables) {
  tables.options = options;
  TKERN_TRY(make_tensor("cos", cos, 2, 3, kFloatFormats, tables.cos));
  TKERN_TRY(make_tensor_like("sin", sin, tables.cos, tables.sin));
  TKERN_REQUIRE(tables.pairs() <= min_of(dim / 2, kMaxRopePairs),
                "cos: has %lld pairs, but a head of %lld can rotate at most %lld", lld(tables.pairs()),
                lld(dim), lld(min_of(dim / 2, kMaxRopePairs)));
  TKERN_REQUIRE(tables.cos.extents[1] == 1 || tables.cos.extents[1] == batch,
                "cos: must have a batch of 1 or %lld, not %lld", lld(batch), lld(tables.cos.extents[1]));
  int64_t axes = 0;
  TKERN_TRY(check_rope_options(options, tables.pairs(), axes));
  const int64_t rows = tables.cos.extents[2];
  if (!positions.present()) {
    TKERN_REQUIRE(axes == 0, "positions: is absent, but sections need a position on each axis");
    TKERN_REQUIRE(rows >= tokens, "cos: has %lld rows, too few for %lld tokens", lld(rows), lld(tokens));
    return {};
  }
  TKERN_TRY(make_rope_positions(positions, axes, batch, tokens, tables.positions));
  return memory == Memory::host ? check_indices("positions", tables.positions, 0, rows - 1) : Status{};
}

TKERN_FN Status check_apart_from_tables(const char* name, const Tensor& output, const RopeTables& tables) {
  return check_output(name, output,
                      {{"cos", tables.cos}, {"sin", tables.sin}, {"positions", tables.positions}});
}

TKERN_FN Status make_rope_call(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
                               const ConstAnyView& positions, const AnyView& y, const RopeOptions& options,
                               Memory memory, RopeCall& call) {
  TKERN_TRY(make_tensor("x", x, 2, 4, kFloatFormats, call.q));
  TKERN_TRY(make_tensor_like("y", y, call.q, call.q_out));
  TKERN_TRY(make_rope_tables(cos, sin, positions, options, call.q.extents[0], call.q.extents[2],
                             call.q.width(), memory, call.tables));
  TKERN_TRY(check_output("y", call.q_out, {{"x", call.q, Alias::in_place}}));
  return check_apart_from_tables("y", call.q_out, call.tables);
}

TKERN_FN Status make_rope_qk_call(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& cos,
                                  const ConstAnyView& sin, const ConstAnyView& positions,
                                  const AnyView& q_out, const AnyView& k_out, const RopeOptions& options,
                                  Memory memory, RopeCall& call) {
  TKERN_TRY(make_tensor("q", q, 2, 4, kFloatFormats, call.q));
  TKERN_TRY(make_tensor("k", k, q.rank, q.rank, set_of(q.format), call.k));
  Tensor wanted = call.q;
  wanted.extents[1] = call.k.extents[1];
  TKERN_TRY(check_shape("k", call.k, wanted));
  TKERN_TRY(make_tensor_like("q_out", q_out, call.q, call.q_out));
  TKERN_TRY(make_tensor_like("k_out", k_out, call.k, call.k_out));
  TKERN_TRY(make_rope_tables(cos, sin, positions, options, call.q.extents[0], call.q.extents[2],
                             call.q.width(), memory, call.tables));
  TKERN_TRY(check_output("q_out", call.q_out, {{"q", call.q, Alias::in_place}, {"k", call.k}}));
  TKERN_TRY(check_output("k_out", call.k_out,
                         {{"k", call.k, Alias::in_place}, {"q", call.q}, {"q_out", call.q_out}}));
  TKERN_TRY(check_apart_from_tables("q_out", call.q_out, call.tables));
  return check_apart_from_tables("k_out", call.k_out, call.tables);
}

TKERN_FN Status make_rope_table_call(const RopeFrequencies& frequencies, const ConstAnyView& positions,
                                     const AnyView& cos, const AnyView& sin, Memory memory,
                                     RopeTableCall& call) {
  TKERN_TRY(check_frequencies(frequencies));
  call.frequencies = &frequencies;
  TKERN_TRY(make_tensor("cos", cos, 2, 2, set_of(Format::f32), call.cos));
  TKERN_TRY(make_optional_tensor("positions", positions, 1, 1, kIndexFormats, call.positions));
  const int64_t rows = positions.present() ? call.positions.width() : call.cos.extents[2];
  TKERN_TRY(check_shape("cos", call.cos, {rows, frequencies.pairs}));
  TKERN_TRY(make_tensor_like("sin", sin, call.cos, call.sin));
  // Negative positions are valid: they turn cached keys back when a context is shifted.
  if (memory == Memory::host) TKERN_TRY(check_indices("positions", call.positions, -kMaxSpan, kMaxSpan));
  const Tensor values = bytes_tensor(&frequencies, sizeof(frequencies));
  TKERN_TRY(check_output("cos", call.cos, {{"positions", call.positions}, {"frequencies", values}}));
  return check_output("sin", call.sin,
                      {{"positions", call.positions}, {"frequencies", values}, {"cos", call.cos}});
}

/// The frequencies of `config` for a table as wide as `cos`.
TKERN_FN Status make_table_frequencies(const RopeConfig& config, const AnyView& cos,
                                       RopeFrequencies& frequencies) {
  Tensor table;
  TKERN_TRY(make_tensor("cos", cos, 2, 2, set_of(Format::f32), table));
  return rope_frequencies(config, 2 * table.width(), frequencies);
}

}  // namespace detail
}  // namespace tkern
