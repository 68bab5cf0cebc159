// Writes the tables of the two calls that serve a shared prefix.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefix.h"
#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/numbers.cuh"

namespace tkern::detail::gpu {

/// A warp for each group. The prefix ends before the first query of any member, so that all of them see it
/// whole.
template <int Warps>
static __global__ void __launch_bounds__(Warps* kWarpSize)
    write_prefix_tables(const __grid_constant__ PrefixTables tables) {
  const AttentionCall& call = tables.call;
  const int64_t groups = prefix_group_count(call), g = int64_t{blockIdx.x} * Warps + warp_index();
  await_earlier_kernels();
  if (g >= groups) return;
  const PrefixGroup group = prefix_group_at(call, g);
  auto keys = static_cast<int>(group.end - group.begin > 1 ? group.keys : 0);
  for (int64_t s = group.begin + lane_index(); s < group.end; s += kWarpSize) {
    const Sequence sequence = sequence_at(call, s);
    keys = static_cast<int>(clamp_to(sequence.keys - sequence.queries, 0, keys));
  }
  const auto page_size = static_cast<int>(call.k.page_size());
  const int pages = warp_lowest(keys) / page_size;
  const auto first_entry = [&](const Sequence& sequence) {
    return static_cast<int32_t>((sequence.pages - call.pages.data) / stride_unit(call.pages.format));
  };
  for (int64_t s = group.begin + lane_index(); s < group.end; s += kWarpSize) {
    const Sequence sequence = sequence_at(call, s);
    tables.own_keys[s] = static_cast<int32_t>(sequence.keys) - pages * page_size;
    tables.own_pages[s] = first_entry(sequence) + pages;
  }
  if (lane_index() != 0) return;
  const auto tokens = static_cast<int32_t>(call.q.extents[2]);
  const Sequence first = sequence_at(call, min_of(group.begin, call.sequences - 1));
  tables.group_queries[g] = group.begin < call.sequences ? static_cast<int32_t>(first.first_token) : tokens;
  tables.group_keys[g] = pages * page_size;
  tables.group_pages[g] = first_entry(first);
  if (g == 0)
    tables.group_queries[groups] = tokens, tables.group_pages[groups] = tables.own_pages[call.sequences] = 0;
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const PrefixTables& tables, cudaStream_t stream) {
  constexpr int kWarps = 4;
  return launch<write_prefix_tables<kWarps>>(
      {ceil_div(prefix_group_count(tables.call), kWarps), kWarps * kWarpSize}, stream, tables);
}

}  // namespace tkern::detail::gpu
