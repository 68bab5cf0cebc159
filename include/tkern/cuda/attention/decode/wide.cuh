// Decode on tensor cores for heads wider than 256, such as MLA's.
//
// Each warp has 128 channels of every tile, and the warps add up their scores through shared memory. A task
// has 16 rows, since such heads come in large groups. Where V lies inside K, one copy serves both.
#pragma once

#include "tkern/cuda/attention/decode/any_tiles.cuh"
#include "tkern/cuda/attention/decode/pool_tiles.cuh"
#include "tkern/cuda/attention/decode/results.cuh"

namespace tkern::detail::gpu {

inline constexpr int kMostWideWarps = kWidestOnTensorCores / kWarpChannels;
inline constexpr int kRowBlocks = kWideTaskRows / kTaskRows;

/// Replaces each warp's scores by the sum of all. Tiles use the two buffers in turn, so one barrier suffices.
template <class State>
TKERN_DEVICE_FN void add_up_scores(State (&states)[kRowBlocks], int first_key) {
  __shared__ float4 buffers[2][kMostWideWarps][kRowBlocks][kWarpSize];
  auto& parts = buffers[first_key / kTileKeys % 2];
#pragma unroll
  for (int b = 0; b < kRowBlocks; ++b) {
    const float* scores = states[b].scores;
    parts[warp_index()][b][lane_index()] = {scores[0], scores[1], scores[2], scores[3]};
  }
  __syncthreads();
#pragma unroll
  for (int b = 0; b < kRowBlocks; ++b) {
    float* scores = states[b].scores;
    scores[0] = scores[1] = scores[2] = scores[3] = 0.0F;
#pragma unroll
    for (unsigned warp = 0; warp < kMostWideWarps; ++warp) {
      const float4 part = warp * kWarpSize < blockDim.x ? parts[warp][b][lane_index()] : float4{};
      scores[0] += part.x, scores[1] += part.y, scores[2] += part.z, scores[3] += part.w;
    }
  }
}

/// Stores a warp's channels of the rows that it has published.
template <int Pitch>
TKERN_DEVICE_FN void store_channels(const DecodePlan& plan, const Task& task, const Panel& panel,
                                    const float* results) {
#pragma unroll 2
  for (int r = 0; r < task.row_count; ++r) {
    const float* row = results + r * Pitch;
    const RowTarget target = target_of(plan, task, r, *reinterpret_cast<const Tally*>(row + kWarpChannels));
#pragma unroll
    for (int first = 0; first < kWarpChannels; first += kWarpSize) {
      const int channel = first + lane_index();
      if (channel < panel.channels) target.store(panel.first + channel, row[channel]);
    }
  }
}

template <class Tiles>
static __global__ void __launch_bounds__(kMostWideWarps* kWarpSize, 2)
    decode_wide_heads(const __grid_constant__ DecodePlan plan) {
  using State = typename Tiles::State;
  static_assert(kWideTaskRows * State::kResultPitch * 4 <= Tiles::kRingBytes,
                "a warp leaves its result in its ring");
  extern __shared__ __align__(128) Byte decode_rings[];
  const int warp = uniform_warp_index();
  Byte* ring = decode_rings + warp * Tiles::kRingBytes;
  const Panel output = panel_of<kWarpChannels>(plan.call, true, warp * kWarpChannels);
  for_each_task<kWideTaskRows>(plan, [&](const Task& task, bool /*guessed*/) {
    Tiles tiles{plan, task, output.first};
    await_inputs(plan);
    State states[kRowBlocks];
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) states[b].load_queries(plan.call, task, b * kTaskRows, output.first);
    const auto for_each_block = [&](const auto& body) {
#pragma unroll
      for (State& state : states) body(state);
    };
    const auto consume = [&](bool values, int first_key, Format format, Tile tile) {
      if (!values) {
        Tiles::with_stored(format, [&](auto stored) {
          for_each_block([&](State& state) { state.template score<decltype(stored)::value>(tile); });
        });
        add_up_scores(states, first_key);
        for_each_block([&](State& state) { state.absorb(plan, task, first_key, format); });
        if (!tiles.has_values_in_keys()) return;
        tile.fp8_scale = fp8_scale_of(plan, task, true, format);
      }
      if (output.channels == 0) return;
      Tiles::with_stored(format, [&](auto stored) {
        for_each_block([&](State& state) { state.template mix<decltype(stored)::value>(tile); });
      });
    };
    const auto start = [&] { for_each_block([](State& state) { state.sum_queries(); }); };
    tiles.stream(ring, start, consume);
    auto* results = reinterpret_cast<float*>(ring);
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) states[b].publish(results + b * kTaskRows * State::kResultPitch);
    __syncwarp();
    if (output.channels > 0) store_channels<State::kResultPitch>(plan, task, output, results);
    return true;
  });
}

template <class Tiles>
TKERN_FN Status launch_wide_tiles(const DecodePlan& plan, cudaStream_t stream) {
  const int warps = ceil_div(static_cast<int>(widest_dim(plan.call)), kWarpChannels);
  return launch_tasks<decode_wide_heads<Tiles>>(plan, warps * kWarpSize, warps * Tiles::kRingBytes, stream);
}

template <Format T>
TKERN_FN Status launch_wide(const DecodePlan& plan, cudaStream_t stream) {
  if (plan.loop != TileLoop::pooled) return launch_wide_tiles<AnyTiles<T, kWarpChannels, 1>>(plan, stream);
  if (plan.values_in_keys) return launch_wide_tiles<PoolTiles<T, kWarpChannels, T, 1, 1>>(plan, stream);
  return launch_wide_tiles<PoolTiles<T, kWarpChannels, T, 1, 2>>(plan, stream);
}

}  // namespace tkern::detail::gpu
