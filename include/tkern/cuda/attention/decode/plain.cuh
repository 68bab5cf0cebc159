// Attention in plain f32 arithmetic, for f32 queries and head sizes over 768.
//
// The block brings 32 keys by 128 channels at a time into shared memory. Each warp has two of the task's
// rows: its lanes are the keys while scoring, and the channels while mixing.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/results.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

inline constexpr int kPanelChannels = 128;
inline constexpr int kPanelPitch = kPanelChannels + 4;  // floats; a column of float4 covers all banks
inline constexpr int kWarpRows = kTaskRows / kTaskWarps;

TKERN_SHARED_FN int padded_to_panels(int64_t dim) { return static_cast<int>(round_up(dim, kPanelChannels)); }

/// A panel, then the rows' queries, then their sums.
TKERN_FN int plain_shared_bytes(const AttentionCall& call) {
  return 4 * (kWarpSize * kPanelPitch +
              kTaskRows * (padded_to_panels(call.head_dim()) + padded_to_panels(call.value_dim())));
}

/// Calls `body(first_channel)` for each panel of 32 keys' K or V. Keys outside the task, and channels past
/// the last octet, are left as they were.
template <class Body>
TKERN_DEVICE_FN void for_each_panel(const DecodePlan& plan, const Task& task, bool values, int first_key,
                                    float* panel, const Body& body) {
  constexpr int kThreadsPerKey = kTaskThreads / kWarpSize;
  const KvStore& store = values ? plan.call.v : plan.call.k;
  const int row = static_cast<int>(threadIdx.x) / kThreadsPerKey;
  const int key = clamp_to(first_key + row, task.begin, task.end - 1);
  const KeyRun run = find_key(plan, task.sequence, values, task.kv_head, key);
  const int dim = key == first_key + row && run.data != nullptr ? static_cast<int>(store.dim()) : 0;
  const float fp8_scale = fp8_scale_at(store.fp8_scales, task.kv_head);
  for (int first = 0; first < store.dim(); first += kPanelChannels) {
    __syncthreads();
#pragma unroll 2
    for (int channel = static_cast<int>(threadIdx.x) % kThreadsPerKey * kOctet;
         channel < min(kPanelChannels, dim - first); channel += kThreadsPerKey * kOctet) {
      float octet[kOctet];
      load_octet(run.data, run.format, first + channel, dim, fp8_scale, octet);
      auto* target = reinterpret_cast<float4*>(panel + row * kPanelPitch + channel);
      target[0] = {octet[0], octet[1], octet[2], octet[3]};
      target[1] = {octet[4], octet[5], octet[6], octet[7]};
    }
    __syncthreads();
    body(first);
  }
}

TKERN_DEVICE_FN void add_product(float4& sum, const float4& a, const float4& b) {
  sum = {fmaf(a.x, b.x, sum.x), fmaf(a.y, b.y, sum.y), fmaf(a.z, b.z, sum.z), fmaf(a.w, b.w, sum.w)};
}

TKERN_DEVICE_FN const float4& quad_at(const float* address) {
  return *reinterpret_cast<const float4*>(address);
}

/// A warp's two rows.
struct PlainAttention {
  float* panel;
  float* queries[kWarpRows];
  float* sums[kWarpRows];
  Tally tallies[kWarpRows];
  int row_count;  ///< Of its two, those that the task has.
  float lost[kWarpRows] = {};
  float weights[kWarpRows] = {}, factors[kWarpRows];

  __device__ __forceinline__ PlainAttention(const AttentionCall& call, const Task& task, float* shared)
      : panel(shared), row_count((task.row_count - uniform_warp_index() + kTaskWarps - 1) / kTaskWarps) {
    const int head_dim = padded_to_panels(call.head_dim()), value_dim = padded_to_panels(call.value_dim());
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const int number = warp_index() + r * kTaskWarps;
      queries[r] = shared + kWarpSize * kPanelPitch + number * (head_dim + value_dim);
      sums[r] = queries[r] + head_dim;
      tallies[r] = {-kInfinity, 0.0F};
      const Byte* q = call.q.row(task.sequence.batch, task.rows[number].head, task.rows[number].token);
      if (r >= row_count) continue;
      for (int i = lane_index(); i < round_up(call.head_dim(), 4); i += kWarpSize)
        queries[r][i] = i < call.head_dim() ? load_float(q, call.q.format, i) : 0.0F;
      for (int i = lane_index(); i < round_up(call.value_dim(), 4); i += kWarpSize) sums[r][i] = 0.0F;
    }
  }

  __device__ __forceinline__ void score(const DecodePlan& plan, const Task& task, int first_key) {
    float4 dots[kWarpRows] = {};
    for_each_panel(plan, task, false, first_key, panel, [&](int first) {
      const int channels = min(kPanelChannels, static_cast<int>(plan.call.head_dim()) - first);
      const int own_key = first_key + lane_index();
      if (row_count == 0 || own_key < task.begin || own_key >= task.end) return;
      for (int i = 0; i < channels; i += 4) {
        const float4 key = quad_at(panel + lane_index() * kPanelPitch + i);
#pragma unroll
        for (int r = 0; r < kWarpRows && r < row_count; ++r)
          add_product(dots[r], key, quad_at(queries[r] + first + i));
      }
    });
#pragma unroll
    for (int r = 0; r < kWarpRows && r < row_count; ++r) {
      const float dot = (dots[r].x + dots[r].y) + (dots[r].z + dots[r].w);
      const float logit = logit_of(plan, task.sequence, task.rows[warp_index() + r * kTaskWarps],
                                   first_key + lane_index(), __fmul_rn(dot, plan.call.scale));
      const float peak = fmaxf(tallies[r].peak, warp_max(logit));
      factors[r] = weight_of(tallies[r].peak, peak);
      weights[r] = logit == -kInfinity ? -1.0F : weight_of(logit, peak);  // negative: leave this V out
      tallies[r] = {peak, __fmul_rn(tallies[r].sum, factors[r])};
      lost[r] = __fmul_rn(lost[r], factors[r]);
      add_keeping_error(tallies[r].sum, lost[r], warp_sum(weights[r] < 0.0F ? 0.0F : weights[r]));
    }
  }

  __device__ __forceinline__ void mix(const DecodePlan& plan, const Task& task, int first_key) {
    for_each_panel(plan, task, true, first_key, panel, [&](int first) {
      const bool has_channels = first + 4 * lane_index() < plan.call.value_dim();
      const int keys = row_count == 0 ? 0 : min(task.end - first_key, kWarpSize);
      float4 mixed[kWarpRows] = {};
#pragma unroll 4
      for (int key = max(task.begin - first_key, 0); key < keys; ++key) {
        const float4 value = has_channels ? quad_at(panel + key * kPanelPitch + 4 * lane_index()) : float4{};
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) {
          const float weight = __shfl_sync(kWholeWarp, weights[r], key);
          if (!(weight < 0.0F)) add_product(mixed[r], value, {weight, weight, weight, weight});
        }
      }
#pragma unroll
      for (int r = 0; r < kWarpRows && r < row_count && has_channels; ++r) {
        auto& sum = *reinterpret_cast<float4*>(sums[r] + first + 4 * lane_index());
        add_product(mixed[r], sum, {factors[r], factors[r], factors[r], factors[r]});
        sum = mixed[r];
      }
    });
  }
};

template <int Threads>
static __global__ void __launch_bounds__(Threads) attend_plainly(const __grid_constant__ DecodePlan plan) {
  extern __shared__ __align__(16) float plain_memory[];
  for_each_task<kTaskRows>(plan, [&](const Task& task, bool /*guessed*/) {
    await_inputs(plan);
    PlainAttention state(plan.call, task, plain_memory);
    const int end = task.begin < task.end ? task.end : 0;
    for (int first_key = task.begin / kWarpSize * kWarpSize; first_key < end; first_key += kWarpSize) {
      state.score(plan, task, first_key);
      state.mix(plan, task, first_key);
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      if (r >= state.row_count) break;
      state.tallies[r].sum += state.lost[r];
      const RowTarget target = target_of(plan, task, warp_index() + r * kTaskWarps, state.tallies[r]);
      for (int i = lane_index(); i < plan.call.value_dim(); i += kWarpSize) target.store(i, state.sums[r][i]);
    }
    return true;
  });
}

}  // namespace tkern::detail::gpu
