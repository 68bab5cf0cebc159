// The share of each row's attention that went to each page: a pass of its own over K. It runs before
// attention, which may overwrite q.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/tasks.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

struct MassRow {
  int64_t batch;
  int head, token;
  float* pages;
};

TKERN_DEVICE_FN MassRow mass_row_at(const Tensor& mass, int64_t number) {
  const auto head = static_cast<int>(number % mass.extents[1]);
  const auto token = static_cast<int>(number / mass.extents[1] % mass.extents[2]);
  const int64_t batch = number / mass.extents[1] / mass.extents[2];
  return {batch, head, token, reinterpret_cast<float*>(mass.row(batch, head, token))};
}

TKERN_DEVICE_FN int64_t sequence_of(const AttentionCall& call, const MassRow& row) {
  if (call.addressing == Addressing::dense) return row.batch;
  if (!call.query_starts.present()) return row.token;
  int64_t low = 0;
  for (int64_t high = call.sequences - 1; low < high;) {
    const int64_t middle = (low + high + 1) / 2;
    if (index_at(call.query_starts, middle) <= row.token)
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

TKERN_DEVICE_FN void add_logit(Tally& tally, float logit) {
  const float peak = fmaxf(tally.peak, logit);
  tally = {peak, tally.sum * weight_of(tally.peak, peak) + weight_of(logit, peak)};
}

TKERN_DEVICE_FN Tally warp_tally(const Tally& tally) {
  const float peak = warp_max(tally.peak);
  return {peak, warp_sum(tally.sum * weight_of(tally.peak, peak))};
}

/// A warp calls `body(logit)` for the row's visible keys in [begin, end).
template <class Body>
TKERN_DEVICE_FN void for_each_logit(const DecodePlan& plan, const MassRow& place, int64_t begin, int64_t end,
                                    const Body& body) {
  const AttentionCall& call = plan.call;
  const KeySequence sequence = find_sequence(plan, sequence_of(call, place));
  const Row row = find_row(plan, sequence, place.token - static_cast<int>(sequence.first_token), place.head);
  const int kv_head = place.head / plan.group;
  for (int64_t key = max_of(begin, row.begin) + lane_index(); key < min_of(end, row.end); key += kWarpSize) {
    const KeyRun run = find_key(plan, sequence, false, kv_head, static_cast<int>(key));
    if (run.data == nullptr) continue;
    const float dot =
        dot_rows(call.q.row(place.batch, place.head, place.token), call.q.format, run.data, run.format,
                 static_cast<int>(call.head_dim()), fp8_scale_at(call.k.fp8_scales, kv_head));
    body(logit_of(plan, sequence, row, static_cast<int>(key), dot * call.scale));
  }
}

/// A warp for each row and page stores the page's log-sum-exp.
template <int Warps>
static __global__ void __launch_bounds__(Warps* kWarpSize)
    weigh_pages(const __grid_constant__ DecodePlan plan) {
  await_earlier_kernels();
  const Tensor& mass = plan.call.page_mass;
  const int64_t item = int64_t{blockIdx.x} * Warps + warp_index();
  const int64_t page = item / mass.rows();
  if (page >= mass.width()) return;
  const MassRow row = mass_row_at(mass, item % mass.rows());
  const int64_t page_size = min_of(plan.call.mass_page_size, kMaxKeys);
  Tally tally{-kInfinity, 0.0F};
  for_each_logit(plan, row, page * page_size, (page + 1) * page_size,
                 [&](float logit) { add_logit(tally, logit); });
  tally = warp_tally(tally);
  if (lane_index() == 0) row.pages[page] = tally.peak + logf(tally.sum);
}

/// A warp for each row turns those into shares.
template <int Warps>
static __global__ void __launch_bounds__(Warps* kWarpSize)
    normalize_pages(const __grid_constant__ DecodePlan plan) {
  await_earlier_kernels();
  const AttentionCall& call = plan.call;
  const int64_t item = int64_t{blockIdx.x} * Warps + warp_index();
  if (item >= call.page_mass.rows()) return;
  const MassRow row = mass_row_at(call.page_mass, item);
  Tally tally{-kInfinity, 0.0F};
  if (call.sinks.present() && lane_index() == 0) add_logit(tally, float_at(call.sinks, row.head));
  for (int64_t page = lane_index(); page < call.page_mass.width(); page += kWarpSize)
    add_logit(tally, row.pages[page]);
  tally = warp_tally(tally);
  for (int64_t page = lane_index(); page < call.page_mass.width(); page += kWarpSize) {
    if (row.pages[page] == -kInfinity)
      row.pages[page] = 0.0F;
    else
      row.pages[page] = weight_of(row.pages[page], tally.peak) / tally.sum;
  }
}

template <int Warps>
TKERN_FN Status launch_page_mass(const DecodePlan& plan, cudaStream_t stream) {
  const Tensor& mass = plan.call.page_mass;
  TKERN_TRY(launch<weigh_pages<Warps>>({ceil_div(mass.rows() * mass.width(), Warps), Warps * kWarpSize},
                                       stream, plan));
  return launch<normalize_pages<Warps>>({ceil_div(mass.rows(), Warps), Warps * kWarpSize}, stream, plan);
}

}  // namespace tkern::detail::gpu
