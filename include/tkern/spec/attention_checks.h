// From the arguments of the four attention functions to a checked AttentionCall.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tkern/core/float_environment.h"
#include "tkern/core/scratch.h"
#include "tkern/spec/attention.h"
#include "tkern/spec/attention_tables.h"
#include "tkern/spec/finite.h"
#include "tkern/spec/mask.h"
#include "tkern/spec/overlap.h"

namespace tkern::detail {

/// What all four functions take besides K and V.
struct AttentionArguments {
  ConstAnyView q;
  AnyView out;
  Scratch scratch;
  const AttentionOptions& options;
  Memory memory;
};

TKERN_FN Status make_scale(const std::optional<float>& given, int64_t head_dim, float& scale) {
  const auto by_default = [&] { return static_cast<float>(1.0 / ::sqrt(static_cast<double>(head_dim))); };
  scale = given.has_value() ? *given : in_standard_environment(by_default);
  TKERN_REQUIRE(is_finite(scale), "scale: must be finite");
  return {};
}

TKERN_FN Status make_visibility(const AttentionOptions& options, bool causal_if_unset,
                                Visibility& visibility) {
  TKERN_REQUIRE(options.window >= 0, "window: must not be negative");
  TKERN_REQUIRE(options.chunk >= 0, "chunk: must not be negative");
  const int64_t left = options.window_left.has_value() ? *options.window_left : kOpenSide;
  const int64_t right = options.window_right.has_value() ? *options.window_right : kOpenSide;
  TKERN_REQUIRE(left >= 0, "window_left: must not be negative");
  TKERN_REQUIRE(right >= 0, "window_right: must not be negative");
  const int64_t reach = options.window > 0 ? min_of(options.window - 1, kOpenSide) : kOpenSide;
  visibility = {options.causal.has_value() ? *options.causal : causal_if_unset, min_of(left, reach),
                min_of(right, reach), min_of(options.chunk, kOpenSide)};
  return {};
}

TKERN_FN Status take_tree_mask(const ConstAnyView& view, AttentionCall& call) {
  if (!view.present()) return {};
  TKERN_REQUIRE(call.addressing != Addressing::blocks, "tree_mask: is not for block lists");
  Tensor& tree = call.tree_mask;
  TKERN_TRY(make_tensor("tree_mask", view, 2, call.q.rank - 1, set_of(Format::boolean), tree));
  const int64_t tokens = call.q.extents[2];
  TKERN_REQUIRE(tree.extents[2] == tokens && (tree.extents[1] == 1 || tree.extents[1] == call.q.extents[0]),
                "tree_mask: shape %s does not give one row to each query token", shape_phrase(tree).text);
  return check_tree_width(call, call.addressing == Addressing::dense ? tokens : min_of(tokens, 1));
}

TKERN_FN Status take_scalar_options(const AttentionOptions& options, AttentionCall& call) {
  const bool cached = call.addressing == Addressing::paged || call.addressing == Addressing::blocks;
  TKERN_TRY(make_visibility(options, cached, call.visibility));
  TKERN_TRY(make_scale(options.scale, call.head_dim(), call.scale));
  TKERN_REQUIRE(is_finite(options.softcap) && (options.softcap == 0.0F || options.softcap >= 0x1p-126F),
                "softcap: must be positive and finite, or 0 for none");
  call.softcap = options.softcap;
  call.has_query_start = options.query_start.has_value();
  call.query_start = call.has_query_start ? *options.query_start : 0;
  TKERN_REQUIRE(call.query_start >= -kMaxSpan && call.query_start <= kMaxSpan,
                "query_start: is out of range");
  TKERN_REQUIRE(!call.has_query_start || !options.query_positions.present(),
                "query_start: cannot be given together with query_positions");
  TKERN_REQUIRE(
      call.addressing != Addressing::blocks || !(call.has_query_start || options.query_positions.present()),
      "query_start, query_positions: block lists carry their own positions");
  TKERN_REQUIRE(call.addressing == Addressing::dense || !options.kv_lens.present(),
                "options.kv_lens: is only for dense attention");
  call.chunk_invariant = options.chunk_invariant;
  call.trace = options.trace;
  call.integer_query = options.integer_query;
  TKERN_REQUIRE(options.precision == Precision::exact || options.precision == Precision::fast,
                "precision: must be exact or fast");
  call.precision = options.precision;
  return {};
}

TKERN_FN Status make_head_values(const char* name, const ConstAnyView& view, int64_t heads, Tensor& values) {
  TKERN_TRY(make_optional_tensor(name, view, 1, 1, kFloatFormats, values));
  return values.present() ? check_shape(name, values, {heads}) : Status{};
}

/// Converts one f32 for each row of `model`, with any strides, to rows of width 1.
TKERN_FN Status make_row_values(const char* name, ConstAnyView view, const Tensor& model, Tensor& values) {
  TKERN_REQUIRE(view.rank == model.rank - 1, "%s: must have rank %d, not %d", name, model.rank - 1,
                view.rank);
  view.extents[view.rank] = view.strides[view.rank] = 1;
  ++view.rank;
  TKERN_TRY(make_tensor(name, view, model.rank, model.rank, set_of(Format::f32), values));
  const auto without_width = [](const Tensor& tensor) {
    return Tensor{nullptr,
                  Format::f32,
                  tensor.rank - 1,
                  {1, tensor.extents[0], tensor.extents[1], tensor.extents[2]},
                  {}};
  };
  return check_shape(name, without_width(values), without_width(model));
}

/// The tensors that have a row for each query, still in the caller's order of axes.
TKERN_FN Status take_query_tensors(const AttentionArguments& arguments, AttentionCall& call) {
  const AttentionOptions& options = arguments.options;
  const int rank = call.q.rank;
  Tensor wanted = call.q;
  wanted.extents[3] = call.value_dim();
  TKERN_TRY(make_tensor("out", arguments.out, rank, rank, kFloatFormats, call.out));
  TKERN_TRY(check_shape("out", call.out, wanted));
  if (options.log_sum_exp.present()) {
    TKERN_TRY(make_row_values("log_sum_exp", options.log_sum_exp, call.q, call.log_sum_exp));
  }
  if (options.page_mass.present()) {
    TKERN_TRY(make_tensor("page_mass", options.page_mass, rank, rank, set_of(Format::f32), call.page_mass));
    wanted.extents[3] = call.page_mass.width();
    TKERN_TRY(check_shape("page_mass", call.page_mass, wanted));
    const bool by_page = options.mass_page_size == 0 && call.addressing == Addressing::paged;
    call.mass_page_size = by_page ? call.k.page_size() : min_of(options.mass_page_size, kMaxSpan);
    TKERN_REQUIRE(call.mass_page_size > 0, "mass_page_size: must be positive when page_mass is asked for");
  }
  if (options.mask.present()) {
    TKERN_TRY(make_mask(options.mask, rank, call.mask));
    if (rank == 3 && call.mask.rank == 2) swap_axes(call.mask, 1, 2), call.mask.rank = 3;
    TKERN_TRY(check_broadcast("mask", call.mask, "q", call.q));
    TKERN_REQUIRE(rank == 3 || broadcasts_to(options.mask, call.k.page_size()),
                  "mask: has %lld keys, but k has %lld", lld(options.mask.extents[options.mask.rank - 1]),
                  lld(call.k.page_size()));
  }
  return make_mask_cache(options.mask_cache, call.mask, call.mask_cache);
}

TKERN_FN Status check_attention_overlap(const AttentionCall& call, const Scratch& scratch) {
  const Tensor scratch_bytes = bytes_tensor(scratch.data, scratch.bytes);
  const bool blocks = call.addressing == Addressing::blocks;
  const Tensor k = pooled_memory(call.k);
  const Tensor v = pooled_memory(call.v);
  const Tensor lists = bytes_tensor(
      call.block_lists, blocks ? static_cast<size_t>(call.sequences) * sizeof(BlockList<void>) : 0);
  const WrittenMemory written = written_memory(call, scratch_bytes);
  for (int i = 0; i < WrittenMemory::kCount; ++i) {
    const Tensor& output = *written.tensors[i];
    TKERN_TRY(check_output(written.names[i], output,
                           {{"q", call.q, i == 0 ? Alias::in_place : Alias::never},
                            {"k", k},
                            {"v", v},
                            {"mask", call.mask},
                            {"tree_mask", call.tree_mask},
                            {"key_indices", call.key_indices},
                            {"query_positions", call.positions},
                            {"kv_lens", call.kv_lens},
                            {"query_starts", call.query_starts},
                            {"key_starts", call.key_starts},
                            {"block table", call.pages},
                            {"page_starts", call.page_starts},
                            {"last_page_lens", call.last_page_lens},
                            {"prefix_groups", call.prefix_groups},
                            {"prefix_lens", call.prefix_lens},
                            {"lists", lists},
                            {"alibi_slopes", call.alibi_slopes},
                            {"sinks", call.sinks},
                            {"fp8_scales.k", call.k.fp8_scales},
                            {"fp8_scales.v", call.v.fp8_scales}}));
    for (int j = 0; j < i; ++j) {
      TKERN_REQUIRE(!overlaps(output, *written.tensors[j]), "%s: overlaps %s", written.names[i],
                    written.names[j]);
    }
  }
  return {};
}

/// The checks that all four functions share, once q, K, V and the tables are in `call`.
TKERN_FN Status finish_attention_call(const AttentionArguments& arguments, const char* v_name,
                                      AttentionCall& call) {
  const AttentionOptions& options = arguments.options;
  TKERN_TRY(pair_stores(v_name, options.fp8_scales, arguments.memory, call.k, call.v));
  TKERN_REQUIRE(call.q.width() == call.head_dim(), "q: has head size %lld, but k has %lld",
                lld(call.q.width()), lld(call.head_dim()));
  TKERN_TRY(take_scalar_options(options, call));
  TKERN_TRY(take_shared_prefix(options, call));
  TKERN_TRY(take_query_tensors(arguments, call));
  if (call.q.rank == 3) {
    for (Tensor* tensor : {&call.q, &call.out, &call.mask, &call.log_sum_exp, &call.page_mass})
      swap_axes(*tensor, 1, 2);
  }
  TKERN_REQUIRE(call.kv_heads() > 0 && call.heads() % call.kv_heads() == 0,
                "q: its %lld heads must be a multiple of the %lld KV heads", lld(call.heads()),
                lld(call.kv_heads()));
  TKERN_TRY(make_head_values("alibi_slopes", options.alibi_slopes, call.heads(), call.alibi_slopes));
  TKERN_TRY(make_head_values("sinks", options.sinks, call.heads(), call.sinks));
  TKERN_TRY(take_tree_mask(options.tree_mask, call));
  TKERN_TRY(take_key_indices(options.key_indices, call));
  Tensor& positions = call.positions;
  TKERN_TRY(make_optional_tensor("query_positions", options.query_positions, 1, call.q.rank - 2,
                                 kIndexFormats, positions));
  TKERN_REQUIRE(
      !positions.present() || (positions.width() == call.q.extents[2] &&
                               (positions.extents[2] == 1 || positions.extents[2] == call.q.extents[0])),
      "query_positions: shape %s does not give one position to each query token",
      shape_phrase(positions).text);
  TKERN_TRY(check_scratch_size(arguments.scratch, 0));
  TKERN_TRY(check_attention_overlap(call, arguments.scratch));
  return arguments.memory == Memory::host ? check_attention_tables(call, arguments.scratch) : Status{};
}

/// An optional array with `count` indices.
TKERN_FN Status make_index_array(const char* name, const ConstAnyView& view, int64_t count, Tensor& array) {
  TKERN_TRY(make_optional_tensor(name, view, 1, 1, kIndexFormats, array));
  return array.present() ? check_shape(name, array, {count}) : Status{};
}

/// An array of [sequence + 1] offsets, which sets the number of sequences.
TKERN_FN Status make_starts(const char* name, const ConstAnyView& view, Tensor& starts, int64_t& sequences) {
  TKERN_TRY(make_tensor(name, view, 1, 1, kIndexFormats, starts));
  TKERN_REQUIRE(starts.width() >= 1, "%s: must have one entry more than there are sequences", name);
  sequences = starts.width() - 1;
  return {};
}

TKERN_FN Status make_query_starts(const ConstAnyView& view, AttentionCall& call) {
  TKERN_TRY(make_index_array("query_starts", view, call.sequences + 1, call.query_starts));
  TKERN_REQUIRE(view.present() || call.q.extents[1] == call.sequences,
                "q: has %lld tokens, but there are %lld sequences with one query each",
                lld(call.q.extents[1]), lld(call.sequences));
  return {};
}

TKERN_FN Status make_dense_call(const AttentionArguments& arguments, const ConstAnyView& k,
                                const ConstAnyView& v, AttentionCall& call) {
  call.addressing = Addressing::dense;
  TKERN_TRY(make_tensor("q", arguments.q, 4, 4, kFloatFormats, call.q));
  TKERN_TRY(make_store("k", ConstPages(k), call.k));
  TKERN_TRY(make_store("v", ConstPages(v), call.v));
  call.sequences = call.q.extents[0];
  TKERN_REQUIRE(call.k.pages() == call.sequences, "k: has a batch of %lld, but q has %lld",
                lld(call.k.pages()), lld(call.sequences));
  TKERN_TRY(make_index_array("kv_lens", arguments.options.kv_lens, call.sequences, call.kv_lens));
  if (arguments.options.page_mass.present() && arguments.options.mass_page_size > 0) {
    const int64_t pages = ceil_div(call.k.page_size(), arguments.options.mass_page_size);
    TKERN_REQUIRE(arguments.options.page_mass.extents[3] >= pages, "page_mass: must have %lld pages or more",
                  lld(pages));
  }
  return finish_attention_call(arguments, "v", call);
}

TKERN_FN Status make_ragged_store(const char* name, const ConstAnyView& view, KvStore& store) {
  TKERN_TRY(make_tensor(name, view, 3, 3, kKvFormats, store.pool));
  swap_axes(store.pool, 1, 2);
  return check_head_dim(name, store.dim());
}

TKERN_FN Status make_ragged_call(const AttentionArguments& arguments, const ConstAnyView& k,
                                 const ConstAnyView& v, const RaggedBatch& batch, AttentionCall& call) {
  call.addressing = Addressing::ragged;
  TKERN_TRY(make_tensor("q", arguments.q, 3, 3, kFloatFormats, call.q));
  TKERN_TRY(make_ragged_store("k", k, call.k));
  TKERN_TRY(make_ragged_store("v", v, call.v));
  TKERN_REQUIRE(v.extents[0] == k.extents[0] && v.extents[1] == k.extents[1],
                "v: must have the %lld tokens and %lld heads of k", lld(k.extents[0]), lld(k.extents[1]));
  TKERN_TRY(make_starts("key_starts", batch.key_starts, call.key_starts, call.sequences));
  TKERN_TRY(make_query_starts(batch.query_starts, call));
  return finish_attention_call(arguments, "v", call);
}

TKERN_FN Status make_paged_call(const AttentionArguments& arguments, const ConstPages& k, const ConstPages& v,
                                const PageTable& table, AttentionCall& call) {
  call.addressing = Addressing::paged;
  TKERN_TRY(make_tensor("q", arguments.q, 3, 3, kFloatFormats, call.q));
  TKERN_TRY(make_store("k_pages", k, call.k));
  TKERN_TRY(make_store("v_pages", v, call.v));
  TKERN_REQUIRE(call.k.page_size() > 0, "k_pages: the page size must be positive");
  const bool csr = table.page_starts.present();
  TKERN_TRY(make_tensor("block table", table.pages, csr ? 1 : 2, csr ? 1 : 2, kIndexFormats, call.pages));
  TKERN_REQUIRE(product_fits(call.pages.width(), call.k.page_size()),
                "block table: its length in keys overflows");
  call.sequences = call.pages.extents[2];
  if (csr) TKERN_TRY(make_starts("page_starts", table.page_starts, call.page_starts, call.sequences));
  TKERN_REQUIRE(csr || !table.last_page_lens.present(), "last_page_lens: needs page_starts");
  TKERN_REQUIRE(table.kv_lens.present() != table.last_page_lens.present(),
                "kv_lens: give exactly one of kv_lens and last_page_lens");
  TKERN_TRY(make_index_array("kv_lens", table.kv_lens, call.sequences, call.kv_lens));
  TKERN_TRY(make_index_array("last_page_lens", table.last_page_lens, call.sequences, call.last_page_lens));
  TKERN_TRY(make_query_starts(table.query_starts, call));
  return finish_attention_call(arguments, "v_pages", call);
}

/// The formats that the K or V of a KvBlock can have.
template <class Element>
inline constexpr FormatSet block_formats = set_of(format_of<Element>);
template <>
inline constexpr FormatSet block_formats<void> = kKvFormats;

template <class K, class V>
TKERN_FN Status make_block_call(const AttentionArguments& arguments, const BlockList<K, V>* lists,
                                int64_t list_count, int64_t kv_heads, AttentionCall& call) {
  call.addressing = Addressing::blocks;
  TKERN_TRY(make_tensor("q", arguments.q, 3, 3, kFloatFormats, call.q));
  TKERN_TRY(make_tensor("out", arguments.out, 3, 3, kFloatFormats, call.out));
  TKERN_TRY(check_head_dim("q", call.q.width()));
  TKERN_TRY(check_head_dim("out", call.out.width()));
  call.sequences = call.q.extents[1];
  TKERN_REQUIRE(list_count == call.sequences, "lists: there are %lld, but q has %lld tokens", lld(list_count),
                lld(call.sequences));
  TKERN_REQUIRE(lists != nullptr || list_count == 0, "lists: is null");
  TKERN_REQUIRE(kv_heads > 0 && kv_heads <= INT32_MAX, "kv_heads: must be positive, not %lld", lld(kv_heads));
  call.block_lists = reinterpret_cast<const Byte*>(lists);
  call.k_formats = block_formats<K>;
  call.v_formats = block_formats<V>;
  call.k.pool = {nullptr, Format::f32, 4, {0, kv_heads, 0, call.q.width()}, {}};
  call.v.pool = {nullptr, Format::f32, 4, {0, kv_heads, 0, call.out.width()}, {}};
  return finish_attention_call(arguments, "v", call);
}

}  // namespace tkern::detail
