#include <new>

#include "call.h"

struct tkern_attention_plan {
  tkern::AttentionPlan plan;
};

namespace tkern::c {

static const BlockList<void>* from(const tkern_block_list* lists) {
  return reinterpret_cast<const BlockList<void>*>(lists);
}

Status translate(const tkern_attention_options& given, AttentionOptions& options) {
  if (given.causal >= 0) options.causal = given.causal != 0;
  if (given.has_scale != 0) options.scale = given.scale;
  if (given.has_query_start != 0) options.query_start = given.query_start;
  options.chunk_invariant = given.chunk_invariant != 0;
  options.integer_query = given.integer_query != 0;
  options.softcap = given.softcap;
  options.window = given.window;
  options.chunk = given.chunk;
  options.mass_page_size = given.mass_page_size;
  options.mask = from(given.mask);
  options.query_positions = from(given.query_positions);
  options.kv_lens = from(given.kv_lens);
  options.alibi_slopes = from(given.alibi_slopes);
  options.sinks = from(given.sinks);
  options.fp8_scales = from(given.fp8_scales);
  options.log_sum_exp = from(given.log_sum_exp);
  options.page_mass = from(given.page_mass);
  options.trace = from(given.trace);
  options.shared_prefix = given.shared_prefix;
  options.prefix_groups = from(given.prefix_groups);
  options.prefix_lens = from(given.prefix_lens);
  options.precision = static_cast<Precision>(detail::clamp_to(given.precision, -1, INT32_MAX));
  if (given.has_window_left != 0) options.window_left = given.window_left;
  if (given.has_window_right != 0) options.window_right = given.window_right;
  options.tree_mask = from(given.tree_mask);
  options.mask_cache = from(given.mask_cache);
  options.key_indices = from(given.key_indices);
  return {};
}

Status translate(const tkern_attention_limits& given, AttentionLimits& limits) {
  limits.sequences = given.sequences;
  limits.query_tokens = given.query_tokens;
  limits.keys = given.keys;
  limits.heads = given.heads;
  limits.head_dim = given.head_dim;
  limits.value_dim = given.value_dim;
  limits.blocks = given.blocks;
  limits.key_indices = given.key_indices;
  return {};
}

Status translate(const tkern_page_table& given, PageTable& table) {
  table.pages = from(given.pages);
  table.kv_lens = from(given.kv_lens);
  table.query_starts = from(given.query_starts);
  table.page_starts = from(given.page_starts);
  table.last_page_lens = from(given.last_page_lens);
  return {};
}

/// Calls `body(options)`. The old plan is dropped first, so that no failure leaves it runnable.
template <class Body>
static tkern_status replan(tkern_attention_plan* plan, const tkern_attention_options* options,
                           const Body& body) {
  if (plan == nullptr) return to_c({StatusCode::invalid_argument, "plan: is null"});
  plan->plan = {};
  return call<AttentionOptions>(
      options, nullptr, [&](const auto& settings, const auto& /*backend*/) { return body(settings); });
}

}  // namespace tkern::c

using namespace tkern;
using namespace tkern::c;

void tkern_attention_options_init(tkern_attention_options* options, size_t size) {
  tkern_attention_options defaults{};
  defaults.causal = -1;
  init(options, size, defaults);
}

void tkern_attention_limits_init(tkern_attention_limits* limits, size_t size) {
  const AttentionLimits defaults;
  init(limits, size,
       {0, defaults.sequences, defaults.query_tokens, defaults.keys, defaults.heads, 0, 0, 0, 0});
}

size_t tkern_attention_scratch_bytes(const tkern_attention_limits* limits, int32_t threads) {
  AttentionLimits bounds;
  return read("limits", limits, bounds).ok() ? attention_scratch_bytes(bounds, threads) : SIZE_MAX;
}

tkern_status tkern_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view out, tkern_scratch scratch,
                             const tkern_attention_options* options, const tkern_executor* executor) {
  return call<AttentionOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::attention(backend, from(q), from(k), from(v), from(out), from(scratch), settings);
  });
}

tkern_status tkern_ragged_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view query_starts,
                                    tkern_view key_starts, tkern_view out, tkern_scratch scratch,
                                    const tkern_attention_options* options, const tkern_executor* executor) {
  return call<AttentionOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::ragged_attention(backend, from(q), from(k), from(v), {from(query_starts), from(key_starts)},
                                  from(out), from(scratch), settings);
  });
}

tkern_status tkern_paged_attention(tkern_view q, const tkern_pages* k_pages, const tkern_pages* v_pages,
                                   const tkern_page_table* table, tkern_view out, tkern_scratch scratch,
                                   const tkern_attention_options* options, const tkern_executor* executor) {
  return call<AttentionOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    PageTable page_table;
    TKERN_TRY(read("table", table, page_table));
    return with_pages(k_pages, v_pages, [&](const auto& keys, const auto& values) {
      return seam::paged_attention(backend, from(q), detail::read_only(keys), detail::read_only(values),
                                   page_table, from(out), from(scratch), settings);
    });
  });
}

tkern_status tkern_block_attention(tkern_view q, const tkern_block_list* lists, int64_t list_count,
                                   int64_t kv_heads, tkern_view out, tkern_scratch scratch,
                                   const tkern_attention_options* options, const tkern_executor* executor) {
  return call<AttentionOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::block_attention(backend, from(q), from(lists), list_count, kv_heads, from(out),
                                 from(scratch), settings);
  });
}

tkern_status tkern_merge_attention(const tkern_attention_part* parts, int64_t count, tkern_view out,
                                   tkern_view log_sum_exp, const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) {
    return seam::merge_attention(backend, reinterpret_cast<const AttentionPart*>(parts), count, from(out),
                                 from(log_sum_exp));
  });
}

tkern_attention_plan* tkern_attention_plan_create() { return new (std::nothrow) tkern_attention_plan{}; }

void tkern_attention_plan_destroy(tkern_attention_plan* plan) { delete plan; }

tkern_status tkern_plan_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view out,
                                  tkern_scratch scratch, const tkern_attention_options* options,
                                  int32_t threads, tkern_attention_plan* plan) {
  return replan(plan, options, [&](const auto& settings) {
    return plan_attention(from(q), from(k), from(v), from(out), from(scratch), settings, threads, plan->plan);
  });
}

tkern_status tkern_plan_ragged_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view query_starts,
                                         tkern_view key_starts, tkern_view out, tkern_scratch scratch,
                                         const tkern_attention_options* options, int32_t threads,
                                         tkern_attention_plan* plan) {
  return replan(plan, options, [&](const auto& settings) {
    return plan_ragged_attention(from(q), from(k), from(v), {from(query_starts), from(key_starts)}, from(out),
                                 from(scratch), settings, threads, plan->plan);
  });
}

tkern_status tkern_plan_paged_attention(tkern_view q, const tkern_pages* k_pages, const tkern_pages* v_pages,
                                        const tkern_page_table* table, tkern_view out, tkern_scratch scratch,
                                        const tkern_attention_options* options, int32_t threads,
                                        tkern_attention_plan* plan) {
  return replan(plan, options, [&](const auto& settings) {
    PageTable page_table;
    TKERN_TRY(read("table", table, page_table));
    return with_pages(k_pages, v_pages, [&](const auto& keys, const auto& values) {
      return plan_paged_attention(from(q), detail::read_only(keys), detail::read_only(values), page_table,
                                  from(out), from(scratch), settings, threads, plan->plan);
    });
  });
}

tkern_status tkern_plan_block_attention(tkern_view q, const tkern_block_list* lists, int64_t list_count,
                                        int64_t kv_heads, tkern_view out, tkern_scratch scratch,
                                        const tkern_attention_options* options, int32_t threads,
                                        tkern_attention_plan* plan) {
  return replan(plan, options, [&](const auto& settings) {
    return plan_block_attention(from(q), from(lists), list_count, kv_heads, from(out), from(scratch),
                                settings, threads, plan->plan);
  });
}

void tkern_run_attention(const tkern_attention_plan* plan, int32_t thread, int32_t threads) {
  if (plan != nullptr) run_attention(plan->plan, thread, threads);
}

void tkern_finish_attention(const tkern_attention_plan* plan, int32_t thread, int32_t threads) {
  if (plan != nullptr) finish_attention(plan->plan, thread, threads);
}
