// From the decoder layer's arguments to a checked call, with its intermediate values laid out in scratch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/layers/detail/checks.h"
#include "tkern/layers/detail/mlp_steps.h"
#include "tkern/spec/attention_checks.h"
#include "tkern/spec/prepare.h"

namespace tkern::detail {

struct DecoderArguments {
  ConstAnyView x;
  const DecoderWeights& weights;
  Pages k_pages, v_pages;
  const DecoderBatch& batch;
  AnyView y;
  Scratch scratch;
  const DecoderOptions& options;
};

struct DecoderShape {
  int64_t tokens, hidden, intermediate, heads, kv_heads, head_dim, value_dim;
  int64_t gate_dim;  ///< Of each head's output gate; 0 without one.

  [[nodiscard]] TKERN_HOST_MEMBER int64_t q_width() const { return heads * (head_dim + gate_dim); }
  [[nodiscard]] TKERN_HOST_MEMBER int64_t k_width() const { return kv_heads * head_dim; }
  [[nodiscard]] TKERN_HOST_MEMBER int64_t v_width() const { return kv_heads * value_dim; }
  [[nodiscard]] TKERN_HOST_MEMBER int64_t qkv_width() const { return q_width() + k_width() + v_width(); }
};

/// All are [token, width].
struct DecoderBuffers {
  AnyView normed, update, qkv, attended;
  MlpBuffers mlp;
};

struct DecoderCall {
  DecoderShape shape = {};
  DecoderBuffers buffers;
  AnyView q, gate, k, v, attended;  ///< The buffers as [token, head, dim].
  Scratch attention_scratch;
  PrepareOptions prepare;
};

TKERN_FN DecoderBuffers take_decoder_buffers(Arena& arena, Format format, const DecoderShape& shape) {
  const auto rows = [&](int64_t width) { return take_rows(arena, format, shape.tokens, width); };
  return {rows(shape.hidden), rows(shape.hidden), rows(shape.qkv_width()),
          rows(shape.heads * shape.value_dim),
          take_mlp_buffers(arena, format, shape.tokens, shape.intermediate)};
}

/// `attention_bytes` is the back end's bound for limits.attention.
TKERN_FN size_t decoder_scratch_bound(const DecoderLimits& limits, size_t attention_bytes) {
  const AttentionLimits& attention = limits.attention;
  const int64_t kv_heads = limits.kv_heads != 0 ? limits.kv_heads : attention.heads;
  const int64_t value_dim = attention.value_dim != 0 ? attention.value_dim : attention.head_dim;
  for (const int64_t size : {limits.hidden, limits.intermediate, attention.heads, kv_heads}) {
    if (size < 0 || size > INT32_MAX) return SIZE_MAX;
  }
  for (const int64_t dim : {attention.head_dim, value_dim}) {
    if (dim < 0 || dim > kMaxHeadDim) return SIZE_MAX;
  }
  if (attention.query_tokens < 0) return SIZE_MAX;
  Arena arena;
  take_decoder_buffers(arena, Format::f32,
                       {attention.query_tokens, limits.hidden, limits.intermediate, attention.heads, kv_heads,
                        attention.head_dim, value_dim, value_dim});
  return saturating_sum(arena.bytes(), attention_bytes);
}

TKERN_FN Status find_head_shape(const DecoderArguments& arguments, DecoderShape& shape) {
  KvStore k;
  KvStore v;
  int64_t attended_width = 0;
  TKERN_TRY(make_store("k_pages", arguments.k_pages, k));
  TKERN_TRY(make_store("v_pages", arguments.v_pages, v));
  TKERN_TRY(projection_inputs("output", arguments.weights.output, attended_width));
  shape.kv_heads = k.kv_heads();
  shape.head_dim = k.dim();
  shape.value_dim = v.dim();
  shape.gate_dim = arguments.options.output_gate ? v.dim() : 0;
  shape.heads = attended_width / v.dim();
  TKERN_REQUIRE(shape.kv_heads > 0 && shape.heads >= shape.kv_heads && attended_width % shape.v_width() == 0,
                "output: its %lld inputs must be a multiple of the cache's %lld KV heads of size %lld",
                lld(attended_width), lld(shape.kv_heads), lld(v.dim()));
  return {};
}

template <class Checker>
TKERN_FN Status check_attention_weights(const Checker& check, const DecoderWeights& weights,
                                        const DecoderShape& shape) {
  TKERN_TRY(take_vector("attention_norm", weights.attention_norm, shape.hidden, check.inputs));
  if (weights.q_norm.present())
    TKERN_TRY(take_vector("q_norm", weights.q_norm, shape.head_dim, check.inputs));
  if (weights.k_norm.present())
    TKERN_TRY(take_vector("k_norm", weights.k_norm, shape.head_dim, check.inputs));
  TKERN_TRY(check("output", "output.bias", weights.output, shape.hidden, shape.heads * shape.value_dim));
  if (!weights.k.weight.present() && !weights.v.weight.present()) {
    TKERN_REQUIRE(!weights.k.bias.present() && !weights.v.bias.present(),
                  "k.bias, v.bias: are given, but their weights are absent");
    return check("q (fused with k and v)", "q.bias", weights.q, shape.qkv_width(), shape.hidden);
  }
  TKERN_TRY(check("q", "q.bias", weights.q, shape.q_width(), shape.hidden));
  TKERN_TRY(check("k", "k.bias", weights.k, shape.k_width(), shape.hidden));
  return check("v", "v.bias", weights.v, shape.v_width(), shape.hidden);
}

/// Sets `buffer_bytes` to what the buffers take; attention gets the rest.
TKERN_FN Status lay_out_scratch(const Scratch& scratch, Format format, DecoderCall& call,
                                size_t& buffer_bytes) {
  const DecoderShape& shape = call.shape;
  Arena counter;
  take_decoder_buffers(counter, format, shape);
  buffer_bytes = counter.bytes();
  if (scratch.bytes < buffer_bytes) {
    return failure(StatusCode::scratch_too_small, "scratch: has %zu bytes, but this call needs more than %zu",
                   scratch.bytes, buffer_bytes);
  }
  Arena arena(scratch.data);
  call.buffers = take_decoder_buffers(arena, format, shape);
  call.attention_scratch = {static_cast<Byte*>(scratch.data) + buffer_bytes, scratch.bytes - buffer_bytes};
  const AnyView& qkv = call.buffers.qkv;
  const AnyView q_and_gate = split_heads(qkv, 0, shape.heads, shape.head_dim + shape.gate_dim);
  call.q = q_and_gate.slice(2, 0, shape.head_dim);
  call.gate = q_and_gate.slice(2, shape.head_dim, shape.gate_dim);
  call.k = split_heads(qkv, shape.q_width(), shape.kv_heads, shape.head_dim);
  call.v = split_heads(qkv, shape.q_width() + shape.k_width(), shape.kv_heads, shape.value_dim);
  call.attended = split_heads(call.buffers.attended, 0, shape.heads, shape.value_dim);
  return {};
}

TKERN_FN void add_table_inputs(const PrepareCall& prepare, const AttentionCall& attention,
                               LayerInputs& inputs) {
  add_input(inputs, "cos", prepare.tables.cos);
  add_input(inputs, "sin", prepare.tables.sin);
  add_input(inputs, "positions", prepare.tables.positions);
  add_input(inputs, "slots", prepare.write.slots);
  add_input(inputs, "block table", attention.pages);
  add_input(inputs, "kv_lens", attention.kv_lens);
  add_input(inputs, "query_starts", attention.query_starts);
  add_input(inputs, "page_starts", attention.page_starts);
  add_input(inputs, "last_page_lens", attention.last_page_lens);
  add_input(inputs, "prefix_groups", attention.prefix_groups);
  add_input(inputs, "prefix_lens", attention.prefix_lens);
  add_input(inputs, "mask", attention.mask);
  add_input(inputs, "tree_mask", attention.tree_mask);
  add_input(inputs, "key_indices", attention.key_indices);
  add_input(inputs, "query_positions", attention.positions);
  add_input(inputs, "alibi_slopes", attention.alibi_slopes);
  add_input(inputs, "sinks", attention.sinks);
  add_input(inputs, "fp8_scales.k", attention.k.fp8_scales);
  add_input(inputs, "fp8_scales.v", attention.v.fp8_scales);
}

/// The pool, or each listed page that a slot names, must be apart from all of `others`.
TKERN_FN Status check_cache_apart(const char* name, const KvStore& store, const Tensor& slots, Memory where,
                                  const LayerInputs& others) {
  if (store.list == nullptr) return check_apart(name, store.pool, others);
  int64_t checked = -1;
  for (int64_t token = 0; where == Memory::host && token < slots.width(); ++token) {
    const int64_t slot = index_at(slots, token);
    if (slot < 0 || slot / store.page_size() == checked) continue;
    checked = slot / store.page_size();
    Tensor page;
    TKERN_TRY(make_listed_page(name, store, checked, page));
    TKERN_TRY(check_apart(name, page, others));
  }
  return {};
}

TKERN_FN Status check_decoder_overlap(const LayerMemory& memory, const PrepareCall& prepare,
                                      const AttentionCall& attention, Memory where, LayerInputs& inputs) {
  add_table_inputs(prepare, attention, inputs);
  TKERN_TRY(take_output("y", memory.y, inputs));
  add_input(inputs, "x", memory.x);
  TKERN_TRY(take_output("scratch", memory.scratch, inputs));
  TKERN_TRY(take_output("log_sum_exp", attention.log_sum_exp, inputs));
  TKERN_TRY(take_output("page_mass", attention.page_mass, inputs));
  TKERN_TRY(take_output("mask_cache", attention.mask_cache, inputs));
  TKERN_TRY(check_cache_apart("k_pages", attention.k, prepare.write.slots, where, inputs));
  return check_cache_apart("v_pages", attention.v, prepare.write.slots, where, inputs);
}

TKERN_FN ConstPages read_only(const Pages& pages) {
  return pages.listed ? ConstPages(pages.list) : ConstPages(pages.pool);
}

/// With no tokens, it stops after the weights.
template <class Backend>
TKERN_FN Status make_decoder_call(const Backend& backend, const DecoderArguments& arguments,
                                  DecoderCall& call) {
  const DecoderWeights& weights = arguments.weights;
  const DecoderBatch& batch = arguments.batch;
  const DecoderOptions& options = arguments.options;
  LayerMemory memory;
  LayerInputs inputs;
  DecoderShape& shape = call.shape;
  TKERN_TRY(make_layer_memory(arguments.x, arguments.y, arguments.scratch, memory));
  shape.tokens = memory.tokens();
  shape.hidden = memory.hidden();
  TKERN_TRY(find_head_shape(arguments, shape));
  const ProjectionChecker<Backend> check{backend, options.product, memory.x.format, inputs};
  TKERN_TRY(check_attention_weights(check, weights, shape));
  TKERN_TRY(take_vector("mlp_norm", weights.mlp_norm, shape.hidden, inputs));
  TKERN_TRY(check_mlp(check, weights.mlp, options.gate, shape.hidden, shape.intermediate));
  if (shape.tokens == 0) return {};

  size_t buffer_bytes = 0;
  TKERN_TRY(lay_out_scratch(arguments.scratch, memory.x.format, call, buffer_bytes));
  call.prepare = {weights.q_norm, weights.k_norm,   options.norm,
                  options.rope,   options.hadamard, options.attention.fp8_scales};
  PrepareCall prepare;
  TKERN_TRY(make_prepare_call({call.q, call.k, call.v, batch.cos, batch.sin, batch.positions, call.q,
                               arguments.k_pages, arguments.v_pages, batch.slots},
                              call.prepare, Backend::kMemory, prepare));
  // The tables are walked once, below, where the pages that they name are also held against y and scratch.
  AttentionCall attention;
  TKERN_TRY(
      make_paged_call({call.q, call.attended, call.attention_scratch, options.attention, Memory::device},
                      read_only(arguments.k_pages), read_only(arguments.v_pages), batch.table, attention));
  TKERN_TRY(check_decoder_overlap(memory, prepare, attention, Backend::kMemory, inputs));
  if (Backend::kMemory == Memory::host) {
    AttentionCall with_y = attention;
    with_y.out = memory.y;
    TKERN_TRY(check_attention_tables(with_y, arguments.scratch));
  }
  size_t attention_bytes = 0;
  TKERN_TRY(check_attention(backend, attention, attention_bytes));
  return check_scratch_size(arguments.scratch, saturating_sum(buffer_bytes, attention_bytes));
}

}  // namespace tkern::detail
