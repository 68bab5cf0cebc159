// Attention over dense, ragged, paged and block-list KV, in one step or as a plan, and the merge.
#ifndef TKERN_C_ATTENTION_H
#define TKERN_C_ATTENTION_H

#include "tkern/c/cache.h"
#include "tkern/c/types.h"

enum tkern_precision { TKERN_EXACT = 0, TKERN_FAST = 1 };

/// tkern::AttentionOptions describes each field.
typedef struct tkern_attention_options {
  size_t size;
  int32_t causal;     ///< -1: causal in paged and block attention, and not in the others.
  int32_t has_scale;  ///< If not, the scale is 1 / sqrt(head size).
  float scale;
  float softcap;
  int32_t chunk_invariant;
  int32_t integer_query;
  int32_t reserved;
  int32_t has_query_start;  ///< If not, the queries are each sequence's last tokens.
  int64_t query_start;
  int64_t window;
  int64_t chunk;
  tkern_view mask;
  tkern_view query_positions;
  tkern_view kv_lens;
  tkern_view alibi_slopes;
  tkern_view sinks;
  tkern_fp8_scales fp8_scales;
  tkern_view log_sum_exp;
  tkern_view page_mass;
  int64_t mass_page_size;
  tkern_trace* trace;
  int64_t shared_prefix;
  tkern_view prefix_groups;
  tkern_view prefix_lens;
  int64_t precision;  ///< TKERN_EXACT or TKERN_FAST.
  int32_t has_window_left;
  int32_t has_window_right;
  int64_t window_left;
  int64_t window_right;
  tkern_view tree_mask;
  tkern_view mask_cache;
  tkern_view key_indices;
} tkern_attention_options;

TKERN_API void tkern_attention_options_init(tkern_attention_options* options, size_t size);

/// Upper bounds on the calls that one scratch allocation must serve.
typedef struct tkern_attention_limits {
  size_t size;
  int64_t sequences;     ///< 1
  int64_t query_tokens;  ///< 1; of all sequences together.
  int64_t keys;          ///< Of the longest sequence.
  int64_t heads;         ///< 1; query heads.
  int64_t head_dim;
  int64_t value_dim;    ///< 0 means head_dim.
  int64_t blocks;       ///< Of all block lists together.
  int64_t key_indices;  ///< The width of the option of that name.
} tkern_attention_limits;

TKERN_API void tkern_attention_limits_init(tkern_attention_limits* limits, size_t size);

/// SIZE_MAX if the limits are invalid.
TKERN_API size_t tkern_attention_scratch_bytes(const tkern_attention_limits* limits, int32_t threads);

/// tkern::PageTable describes each field.
typedef struct tkern_page_table {
  size_t size;
  tkern_view pages;
  tkern_view kv_lens;
  tkern_view query_starts;
  tkern_view page_starts;
  tkern_view last_page_lens;
} tkern_page_table;

/// K and V arrays of [kv head, capacity, dim], whose first `length` slots hold the positions from
/// `first_position` on.
typedef struct tkern_kv_block {
  const void* k;
  const void* v;
  int64_t first_position;
  int64_t length;
  int64_t capacity;
  int32_t k_format;
  int32_t v_format;
} tkern_kv_block;

/// One query token's blocks and its absolute position.
typedef struct tkern_block_list {
  const tkern_kv_block* blocks;
  int64_t count;
  int64_t position;
} tkern_block_list;

TKERN_API tkern_status tkern_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view out,
                                       tkern_scratch scratch, const tkern_attention_options* options,
                                       const tkern_executor* executor);
TKERN_API tkern_status tkern_ragged_attention(tkern_view q, tkern_view k, tkern_view v,
                                              tkern_view query_starts, tkern_view key_starts, tkern_view out,
                                              tkern_scratch scratch, const tkern_attention_options* options,
                                              const tkern_executor* executor);
TKERN_API tkern_status tkern_paged_attention(tkern_view q, const tkern_pages* k_pages,
                                             const tkern_pages* v_pages, const tkern_page_table* table,
                                             tkern_view out, tkern_scratch scratch,
                                             const tkern_attention_options* options,
                                             const tkern_executor* executor);
TKERN_API tkern_status tkern_block_attention(tkern_view q, const tkern_block_list* lists, int64_t list_count,
                                             int64_t kv_heads, tkern_view out, tkern_scratch scratch,
                                             const tkern_attention_options* options,
                                             const tkern_executor* executor);

typedef struct tkern_attention_part {
  tkern_view out;
  tkern_view log_sum_exp;
} tkern_attention_part;

TKERN_API tkern_status tkern_merge_attention(const tkern_attention_part* parts, int64_t count, tkern_view out,
                                             tkern_view log_sum_exp, const tkern_executor* executor);

/// For engines that enter a kernel from every thread: plan on one thread, run on all, and after a barrier
/// finish on all. A plan can be planned again any number of times; after a failure it does nothing.
typedef struct tkern_attention_plan tkern_attention_plan;

/// The library's only allocation. NULL if it fails.
TKERN_API tkern_attention_plan* tkern_attention_plan_create(void);
TKERN_API void tkern_attention_plan_destroy(tkern_attention_plan* plan);

TKERN_API tkern_status tkern_plan_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view out,
                                            tkern_scratch scratch, const tkern_attention_options* options,
                                            int32_t threads, tkern_attention_plan* plan);
TKERN_API tkern_status tkern_plan_ragged_attention(tkern_view q, tkern_view k, tkern_view v,
                                                   tkern_view query_starts, tkern_view key_starts,
                                                   tkern_view out, tkern_scratch scratch,
                                                   const tkern_attention_options* options, int32_t threads,
                                                   tkern_attention_plan* plan);
TKERN_API tkern_status tkern_plan_paged_attention(tkern_view q, const tkern_pages* k_pages,
                                                  const tkern_pages* v_pages, const tkern_page_table* table,
                                                  tkern_view out, tkern_scratch scratch,
                                                  const tkern_attention_options* options, int32_t threads,
                                                  tkern_attention_plan* plan);
TKERN_API tkern_status tkern_plan_block_attention(tkern_view q, const tkern_block_list* lists,
                                                  int64_t list_count, int64_t kv_heads, tkern_view out,
                                                  tkern_scratch scratch,
                                                  const tkern_attention_options* options, int32_t threads,
                                                  tkern_attention_plan* plan);

TKERN_API void tkern_run_attention(const tkern_attention_plan* plan, int32_t thread, int32_t threads);
TKERN_API void tkern_finish_attention(const tkern_attention_plan* plan, int32_t thread, int32_t threads);

#endif
