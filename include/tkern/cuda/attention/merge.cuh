// Finishing rows, and merging those of a sequence's splits.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/parts.h"
#include "tkern/cuda/device/alignment.h"
#include "tkern/cuda/device/divisor.h"
#include "tkern/cuda/device/scan.cuh"

namespace tkern::detail::gpu {

inline constexpr int kMergedChannels = 4 * kWarpSize;  // by one warp at a time
inline constexpr int kMergingWarps = 4;

/// Where a row's sums of weighted values go, and what they are multiplied by.
struct RowTarget {
  Byte* data;
  Format format;
  float factor;

  /// A row that sees nothing is 0, even if a NaN that only other rows see got into its sums.
  __device__ __forceinline__ void store(int channel, float sum) const {
    store_float(data, format, channel, scaled(sum));
  }

  [[nodiscard]] __device__ __forceinline__ float scaled(float sum) const {
    return factor == 0.0F ? 0.0F : sum * factor;
  }

  /// Those of the channels from `first`, a multiple of 4, that are below `dim`.
  __device__ __forceinline__ void store_four(int first, int dim, float4 sums) const {
    if (format != Format::f32 && first + 4 <= dim && is_aligned(data, 8)) {
      const auto pair = [&](float low, float high) {
        return format == Format::f16 ? pack_pair<Format::f16>(scaled(low), scaled(high))
                                     : pack_pair<Format::bf16>(scaled(low), scaled(high));
      };
      *reinterpret_cast<uint2*>(data + 2 * first) = {pair(sums.x, sums.y), pair(sums.z, sums.w)};
      return;
    }
#pragma unroll 1
    for (int channel = first; channel < min(first + 4, dim); ++channel, sums = {sums.y, sums.z, sums.w, 0.0F})
      store(channel, sums.x);
  }
};

/// Adds the sink to a row's final tally. Lane 0 stores its log-sum-exp.
TKERN_DEVICE_FN RowTarget finish_row(const AttentionCall& call, int64_t batch, int token, int head,
                                     const Tally& tally) {
  const float sink = call.sinks.present() ? load_float(call.sinks.data, call.sinks.format, head) : -kInfinity;
  const float peak = fmaxf(tally.peak, sink);
  const float share = weight_of(tally.peak, peak);
  const float total = fmaf(tally.sum, share, weight_of(sink, peak));
  if (call.log_sum_exp.present() && lane_index() == 0) {
    *reinterpret_cast<float*>(call.log_sum_exp.row(batch, head, token)) = peak + logf(total);
  }
  return {call.out.row(batch, head, token), call.out.format, total == 0.0F ? 0.0F : share / total};
}

/// How a warp merges, which changes no bit: so many panels of kMergedChannels of one row together, loading
/// `Batch` parts of each before it needs any.
template <int Batch, int Panels = 1>
struct Merger {
  static constexpr int kResidentBlocks = Batch * Panels > 8 ? 4 : 8;

  TKERN_SHARED_FN int items_per_row(const Parts& parts) {
    return ceil_div(parts.pitch, Panels * kMergedChannels);
  }

  /// Item `item` of a sequence's `heads` heads from `first_head` on. Other blocks of this kernel may have
  /// written the parts, so they are read from L2.
  TKERN_DEVICE_FN void merge(const AttentionCall& call, const Parts& parts, const SplitSequence& split,
                             int first_head, uint32_t heads, uint32_t item) {
    static_assert(kMostSplits == 2 * kWarpSize && kWarpSize % Batch == 0);
    const int splits = split.splits;
    const uint32_t row = items_per_row(parts) == 1 ? item : item / items_per_row(parts);
    const auto query = static_cast<int>(row / heads), head = first_head + static_cast<int>(row % heads);
    const int channel =
        static_cast<int>(item - row * items_per_row(parts)) * Panels * kMergedChannels + 4 * lane_index();
    const int64_t part = first_part(parts, call, split, query, head);
    const auto tally_at = [&](int i) {
      return i < splits ? __ldcg(reinterpret_cast<const float2*>(parts.tallies + part + i))
                        : float2{-kInfinity, 0.0F};
    };
    const float2 early = tally_at(lane_index()), late = tally_at(lane_index() + kWarpSize);
    const float* column = parts.values + part * parts.pitch + channel;
    float4 values[Batch][Panels];
    float4 sums[Panels] = {};
    float peak = 0.0F, early_weight = 0.0F, late_weight = 0.0F;
#pragma unroll 1
    for (int base = 0; base < splits; base += Batch) {
#pragma unroll
      for (int i = 0; i < Batch * Panels; ++i) {
        const int own = base + i / Panels, offset = i % Panels * kMergedChannels;
        const auto* source = reinterpret_cast<const float4*>(column + own * parts.pitch + offset);
        values[i / Panels][i % Panels] =
            own < splits && channel + offset < parts.pitch ? __ldcg(source) : float4{};
      }
      if (base == 0) {
        peak = warp_max(fmaxf(early.x, late.x));
        early_weight = weight_of(early.x, peak), late_weight = weight_of(late.x, peak);
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const float weight = __shfl_sync(kWholeWarp, base < kWarpSize ? early_weight : late_weight, base + i);
#pragma unroll
        for (int panel = 0; panel < Panels; ++panel) {
          const float4 &x = values[i][panel], &sum = sums[panel];
          sums[panel] = {fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y), fmaf(weight, x.z, sum.z),
                         fmaf(weight, x.w, sum.w)};
        }
      }
    }
    const float total = warp_sum(fmaf(early.y, early_weight, __fmul_rn(late.y, late_weight)));
    const RowTarget target = finish_row(call, split.batch, split.first_token + query, head, {peak, total});
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      target.store_four(channel + panel * kMergedChannels, static_cast<int>(call.value_dim()), sums[panel]);
  }
};

/// The sequences go in windows of 32, and each of the `teams` of blocks takes every so many. A team's merges
/// are numbered in a row and dealt to its warps. `Splitter::find(plan, s)` says how the kernel before split a
/// sequence, and `Splitter::count(plan)` how many there are.
template <class Splitter, class Way, class Plan>
static __global__ void __launch_bounds__(kMergingWarps* kWarpSize, Way::kResidentBlocks)
    merge_splits(const __grid_constant__ Plan plan, Divisor teams) {
  admit_next_kernel();  // this one is too short to hide its start otherwise
  // The kernel before writes no table, and let this one start only once the tables were final.
  const auto heads = static_cast<int>(plan.call.heads());
  const int sequences = Splitter::count(plan);
  uint32_t member = blockIdx.x;
  const int team = teams.split(member),
            team_warps = static_cast<int>(teams.divide(gridDim.x)) * kMergingWarps;
  int item = static_cast<int>(member) * kMergingWarps + warp_index();
  for (int first = team * kWarpSize; first < sequences; first += static_cast<int>(teams.value) * kWarpSize) {
    const SplitSequence own = Splitter::find(plan, min(first + lane_index(), sequences - 1));
    const bool merges = own.splits > 1 && first + lane_index() < sequences;
    const int items = merges ? own.queries * heads * Way::items_per_row(plan.parts) : 0;
    const int end = warp_running_total(items), total = __shfl_sync(kWholeWarp, end, kWarpSize - 1);
    for (; item < total; item += team_warps) {
      const int owner = __popc(__ballot_sync(kWholeWarp, end <= item));
      const auto shared = [&](int value) { return __shfl_sync(kWholeWarp, value, owner); };
      const SplitSequence split{first + owner, shared(own.batch), shared(own.first_token), 0,
                                shared(own.splits)};
      await_earlier_kernels();
      Way::merge(plan.call, plan.parts, split, 0, heads, item - shared(end - items));
    }
    item -= total;
  }
  keep_stream_order();
}

/// Sized for `tokens` tokens in split sequences. Few rows wait for their loads, and many for room on the GPU.
/// If those tokens are likely to be `spread` over the batch, no block needs to look at all of it.
template <class Splitter, class Plan>
TKERN_FN Status launch_merge_splits(const Plan& plan, int64_t tokens, bool spread, cudaStream_t stream) {
  const auto blocks_of = [&](auto way) {
    return ceil_div(tokens * plan.call.heads() * way.items_per_row(plan.parts), kMergingWarps);
  };
  const auto fits = [&](auto way) { return blocks_of(way) <= way.kResidentBlocks * plan.multiprocessors; };
  const auto launch_as = [&](auto way) {
    const int64_t blocks = min_of(blocks_of(way), way.kResidentBlocks * plan.multiprocessors);
    const int64_t teams = spread ? clamp_to(plan.call.sequences / kWarpSize, 1, blocks) : 1;
    return launch<merge_splits<Splitter, decltype(way), Plan>>(
        {blocks / teams * teams, kMergingWarps * kWarpSize}, stream, plan, divisor_of(teams));
  };
  if (fits(Merger<16>{})) return launch_as(Merger<16>{});
  return fits(Merger<8>{}) || plan.parts.pitch <= 2 * kMergedChannels ? launch_as(Merger<8>{})
                                                                      : launch_as(Merger<4, 4>{});
}

}  // namespace tkern::detail::gpu
