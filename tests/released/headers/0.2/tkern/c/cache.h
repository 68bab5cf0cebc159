// Pages of K and V: writing them, converting them, and the page steps.
#ifndef TKERN_C_CACHE_H
#define TKERN_C_CACHE_H

#include "tkern/c/rows.h"
#include "tkern/c/types.h"

/// One separately allocated page: a compact [kv head, slot, dim] array.
typedef struct tkern_page {
  void* data;
  int32_t format;
} tkern_page;

/// The pages of K or of V: either `pool`, a view of [page, kv head, slot, dim], or with `pool` absent a list
/// in which each page has its own address and format.
typedef struct tkern_pages {
  size_t size;
  tkern_view pool;
  const tkern_page* list;
  int64_t count;
  int64_t kv_heads;
  int64_t page_size;
  int64_t dim;
} tkern_pages;

/// What fp8 bytes are multiplied by: f32 [1] or [kv head]; 1 if absent.
typedef struct tkern_fp8_scales {
  tkern_view k;
  tkern_view v;
} tkern_fp8_scales;

typedef struct tkern_kv_write_options {
  size_t size;
  tkern_fp8_scales fp8_scales;
} tkern_kv_write_options;

TKERN_API void tkern_kv_write_options_init(tkern_kv_write_options* options, size_t size);

/// Where V lies inside K, `v` is absent and `v_pages` is NULL.
TKERN_API tkern_status tkern_write_kv(tkern_view k, tkern_view v, const tkern_pages* k_pages,
                                      const tkern_pages* v_pages, tkern_view slots,
                                      const tkern_kv_write_options* options, const tkern_executor* executor);

TKERN_API tkern_status tkern_append_slots(int64_t pages, int64_t page_size, tkern_view block_table,
                                          tkern_view kv_lens, tkern_view slots, tkern_view positions,
                                          tkern_view new_lens, const tkern_executor* executor);

TKERN_API tkern_status tkern_copy_pages(const tkern_pages* k_pages, const tkern_pages* v_pages,
                                        tkern_view sources, tkern_view targets,
                                        const tkern_executor* executor);
TKERN_API tkern_status tkern_copy_slots(const tkern_pages* k_pages, const tkern_pages* v_pages,
                                        tkern_view sources, tkern_view targets,
                                        const tkern_executor* executor);

typedef struct tkern_prepare_options {
  size_t size;
  tkern_view q_norm_weight;
  tkern_view k_norm_weight;
  const tkern_norm_options* norm;
  const tkern_rope_options* rope;
  tkern_fp8_scales fp8_scales;
  int32_t hadamard;
  int32_t reserved;
} tkern_prepare_options;

TKERN_API void tkern_prepare_options_init(tkern_prepare_options* options, size_t size);

TKERN_API tkern_status tkern_prepare_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view cos,
                                               tkern_view sin, tkern_view positions, tkern_view q_out,
                                               const tkern_pages* k_pages, const tkern_pages* v_pages,
                                               tkern_view slots, const tkern_prepare_options* options,
                                               const tkern_executor* executor);

typedef struct tkern_convert_options {
  size_t size;
  tkern_view source_scales;
  tkern_view target_scales;
} tkern_convert_options;

TKERN_API void tkern_convert_options_init(tkern_convert_options* options, size_t size);

/// Quantizes, dequantizes or re-encodes.
TKERN_API tkern_status tkern_convert(tkern_view source, tkern_view target,
                                     const tkern_convert_options* options, const tkern_executor* executor);

/// An array of views, one for each page.
typedef struct tkern_page_views {
  const tkern_view* views;
  int64_t count;
} tkern_page_views;

typedef struct tkern_page_step_options {
  size_t size;
  int32_t has_scale;  ///< If not, the scale is 1 / sqrt(head size).
  float scale;
  tkern_fp8_scales fp8_scales;
  tkern_page_views known_logits;
  tkern_trace* trace;
} tkern_page_step_options;

TKERN_API void tkern_page_step_options_init(tkern_page_step_options* options, size_t size);

TKERN_API tkern_status tkern_score_pages(tkern_view q, tkern_page_views key_pages, tkern_view logits,
                                         const tkern_page_step_options* options,
                                         const tkern_executor* executor);
TKERN_API tkern_status tkern_mix_pages(tkern_view weights, tkern_page_views value_pages, tkern_view out,
                                       const tkern_page_step_options* options,
                                       const tkern_executor* executor);
TKERN_API tkern_status tkern_decode_step(tkern_view q, tkern_page_views key_pages,
                                         tkern_page_views value_pages, tkern_view logits, tkern_view weights,
                                         tkern_view out, const tkern_page_step_options* options,
                                         const tkern_executor* executor);

#endif
