// Which decode kernel serves a call, and how its tasks reach the blocks. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/plan.h"
#include "tkern/cuda/device/alignment.h"

namespace tkern::detail::gpu {

/// Whether each row of both pools, or in a compressed format each tile, is one aligned run in `format`.
TKERN_FN bool has_regular_pools(const AttentionCall& call, Format format, int dim) {
  const auto regular = [&](const KvStore& store) {
    const Tensor& pool = store.pool;
    if (store.list != nullptr || pool.format != format || !is_aligned(pool.data, 16) ||
        (pool.strides[0] | pool.strides[1]) % 16 != 0)
      return false;
    if (is_float(format)) return pool.width() % kOctet == 0 && pool.strides[2] % 16 == 0;
    return pool.width() == dim && pool.strides[2] == row_bytes(format, dim) &&
           call.addressing != Addressing::ragged;
  };
  return call.addressing != Addressing::blocks && regular(call.k) && regular(call.v);
}

TKERN_FN TileLoop tile_loop_for(const DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const Format stored = call.k.pool.format;
  const bool narrow = plan.kernel == DecodeKernel::tensor_cores;
  if ((stored != call.q.format && (is_float(stored) || !narrow)) ||
      !has_regular_pools(call, stored, plan.dim))
    return TileLoop::any;
  if (call.addressing != Addressing::paged || call.k.page_size() % kTileKeys == 0) return TileLoop::pooled;
  return narrow && stored == call.q.format && call.k.pages() <= kMaxKeys ? TileLoop::scattered
                                                                         : TileLoop::any;
}

TKERN_FN void choose_decode_kernel(DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const int64_t widest = widest_dim(call);
  plan.task_rows = kTaskRows;
  if (call.q.format == Format::f32 || widest > kWidestOnTensorCores) {
    plan.kernel = DecodeKernel::plain;
    return;
  }
  const bool wide = widest > kWidestInOneWarp;
  plan.kernel = wide ? DecodeKernel::wide : DecodeKernel::tensor_cores;
  plan.dim = wide ? kWarpChannels : widest <= 64 ? 64 : widest <= 128 ? 128 : 256;
  plan.loop = tile_loop_for(plan);
  plan.values_in_keys = wide && has_values_in_keys(call);
  const bool has_registers = plan.loop == TileLoop::pooled && is_float(call.k.pool.format) && plan.dim <= 128;
  if (wide || (has_registers && plan.usual_queries * plan.group > kTaskRows)) plan.task_rows = kWideTaskRows;
  plan.reads_once = plan.usual_queries * plan.group <= plan.task_rows;
}

/// The queries of a sequence that is split see no key outside a run of so many.
TKERN_FN int64_t split_span_bound(const DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const int64_t queries = min_of(query_bound(call), max_of(plan.decode_queries, 1));
  if (queries > 1 && call.positions.present()) return key_bound(call);
  const int64_t reaches = queries > 1 && call.visibility.chunk > 0 ? 2 : 1;
  return min_of(key_bound(call), reaches * reach_of(call.visibility) + queries + kRoundKeys);
}

/// Sets how long the splits are, and returns the most that a sequence can want.
TKERN_FN int64_t plan_split_keys(DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const int64_t channels = call.kv_heads() * call.head_dim();
  const int64_t filling_splits = ceil_div(int64_t{kFillingChannels}, channels);
  plan.min_split_keys = channels <= 256 ? kShortSplitKeys : kSplitKeys;
  plan.by_filling_splits = divisor_of(filling_splits);
  const int64_t keys = split_span_bound(plan);
  return min_of(ceil_div(keys, plan.min_split_keys), max_of(filling_splits, ceil_div(keys, kLongSplitKeys)));
}

/// Sizes the grid of a small call, and returns whether the call is rather a large one.
TKERN_FN bool plan_grid(DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const auto row_blocks = [&](int64_t queries) { return ceil_div(queries * plan.group, plan.task_rows); };
  int64_t tasks = row_blocks(plan.usual_queries) * plan.parts.max_splits;
  if (!plan.leaves_prefill && call.addressing != Addressing::blocks)
    tasks = max_of(tasks, row_blocks(query_bound(call)));
  const int64_t streams = call.sequences * plan.kv_heads;
  plan.task_lanes = static_cast<int>(
      plan.reads_tables ? min_of(tasks, max_of(kGridBlocks / streams, kFewestSplits)) : tasks);
  plan.by_group = divisor_of(plan.group), plan.by_kv_heads = divisor_of(plan.kv_heads);
  plan.by_task_lanes = divisor_of(plan.task_lanes), plan.by_max_splits = divisor_of(plan.parts.max_splits);
  plan.by_page_size = divisor_of(call.k.page_size());
  return plan.parts.max_splits > 1 && tasks > kFewTasks && streams * tasks > kGridBlocks;
}

/// A guess must follow no entry of a table but page ids, which can be clamped.
TKERN_FN int64_t guessed_keys_of(const AttentionCall& call) {
  const bool rectangular = call.addressing == Addressing::dense ||
                           (call.addressing == Addressing::paged && !call.page_starts.present());
  const bool safe = rectangular && !call.positions.present() && !call.mask.present() &&
                    !call.tree_mask.present() && call.k.pages() > 0;
  return safe ? min_of(key_bound(call), kMaxKeys) : 0;
}

}  // namespace tkern::detail::gpu
