// From the C structs to the C++ ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "structs.h"
#include "tkern/c.h"
#include "tkern/tkern.h"

namespace tkern::c {

// The caller's arrays are read in place, so their elements must be laid out as the C++ ones are.
#define TKERN_SAME_FIELD(C, Cpp, field) \
  static_assert(offsetof(C, field) == offsetof(Cpp, field) && sizeof(C) == sizeof(Cpp))
TKERN_SAME_FIELD(tkern_view, ConstAnyView, format);
TKERN_SAME_FIELD(tkern_view, ConstAnyView, rank);
TKERN_SAME_FIELD(tkern_view, ConstAnyView, strides);
TKERN_SAME_FIELD(tkern_page, Page, format);
TKERN_SAME_FIELD(tkern_kv_block, KvBlock<void>, length);
TKERN_SAME_FIELD(tkern_kv_block, KvBlock<void>, v_format);
TKERN_SAME_FIELD(tkern_block_list, BlockList<void>, position);
TKERN_SAME_FIELD(tkern_attention_part, AttentionPart, log_sum_exp);
#undef TKERN_SAME_FIELD
static_assert(TKERN_DEVICE_ERROR == static_cast<int>(StatusCode::device_error));
static_assert(sizeof(Trace) <= sizeof(tkern_trace));
static_assert(offsetof(Trace, peak_scratch_bytes) == offsetof(tkern_trace, peak_scratch_bytes));
static_assert(sizeof(tkern_status::message) == Status::kMaxLength + 1);

inline AnyView from(const tkern_view& view) {
  AnyView result;
  result.data = view.data;
  result.format = static_cast<Format>(view.format);
  result.rank = view.rank;
  std::copy_n(view.extents, kMaxRank, result.extents);
  std::copy_n(view.strides, kMaxRank, result.strides);
  return result;
}

inline Scratch from(const tkern_scratch& scratch) { return {scratch.data, scratch.bytes}; }
inline Fp8Scales from(const tkern_fp8_scales& scales) { return {from(scales.k), from(scales.v)}; }
inline Trace* from(tkern_trace* trace) { return reinterpret_cast<Trace*>(trace); }

inline tkern_status to_c(const Status& status) {
  tkern_status result{static_cast<int32_t>(status.code()), {}};
  if (!status.ok()) std::memcpy(result.message, status.message(), std::strlen(status.message()) + 1);
  return result;
}

inline Status translate(const tkern_executor& given, Executor& executor) {
  executor = {given.run, given.context, given.threads};
  return {};
}

inline Status translate(const tkern_norm_options& given, NormOptions& options) {
  options = {given.eps, given.weight_offset};
  return {};
}

inline Status translate(const tkern_rope_options& given, RopeOptions& options) {
  options.pairing = static_cast<RopePairing>(given.pairing);
  options.interleaved_sections = given.interleaved_sections != 0;
  std::copy_n(given.sections, kMaxRopeAxes, options.sections);
  return {};
}

inline Status translate(const tkern_pages& given, detail::Pages& pages) {
  TKERN_REQUIRE(given.pool.rank == 0 || given.list == nullptr, "pages: have both a pool and a list");
  const PageList list{reinterpret_cast<const Page*>(given.list), given.count, given.kv_heads, given.page_size,
                      given.dim};
  pages = given.pool.rank == 0 ? detail::Pages(list) : detail::Pages(from(given.pool));
  return {};
}

Status translate(const tkern_layer_norm_options& given, LayerNormOptions& options);
Status translate(const tkern_gate_options& given, GateOptions& options);
Status translate(const tkern_softmax_options& given, SoftmaxOptions& options);
Status translate(const tkern_rope_config& given, RopeConfig& config);
Status translate(const tkern_linear_options& given, LinearOptions& options);
Status translate(const tkern_kv_write_options& given, KvWriteOptions& options);
Status translate(const tkern_prepare_options& given, PrepareOptions& options);
Status translate(const tkern_convert_options& given, ConvertOptions& options);
Status translate(const tkern_page_step_options& given, PageStepOptions& options);
Status translate(const tkern_attention_options& given, AttentionOptions& options);
Status translate(const tkern_attention_limits& given, AttentionLimits& limits);
Status translate(const tkern_page_table& given, PageTable& table);
Status translate(const tkern_state_batch& given, StateBatch& batch);
Status translate(const tkern_linear_attention_options& given, LinearAttentionOptions& options);
Status translate(const tkern_conv_options& given, ConvOptions& options);

/// Null leaves `result` at its defaults.
template <class Struct, class Result>
Status read(const char* name, const Struct* given, Result& result) {
  if (given == nullptr) return {};
  Struct current;
  TKERN_TRY(load(name, given, current));
  return translate(current, result);
}

/// Calls `body(k_pages, v_pages)`.
template <class Body>
Status with_pages(const tkern_pages* k_pages, const tkern_pages* v_pages, const Body& body) {
  detail::Pages k = AnyView{}, v = AnyView{};
  TKERN_TRY(read("k_pages", k_pages, k));
  TKERN_TRY(read("v_pages", v_pages, v));
  return body(k, v);
}

}  // namespace tkern::c
