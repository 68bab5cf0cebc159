// The loop over tiles that takes any format, alignment and addressing.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/fetch.cuh"
#include "tkern/cuda/attention/decode/warp_attention.cuh"

namespace tkern::detail::gpu {

/// `Warps` share the tiles.
template <Format T, int Dim, int Warps = kTaskWarps>
struct AnyTiles {
  using State = WarpAttention<T, Dim, kKvFormats>;
  static constexpr bool kGuesses = false;
  /// With three, an SM holds 16 warps at head size 128, and one block fits every GPU at 256.
  static constexpr int kSlots = 3;
  static constexpr int kRingBytes = kSlots * TileLayout<Dim>::kBytes;

  const DecodePlan& plan;
  const Task& task;
  int first_channel = 0;

  [[nodiscard]] __device__ __forceinline__ bool has_values_in_keys() const {
    return Warps == 1 && plan.values_in_keys;
  }

  /// Calls `body(FormatIs<format>{})`. A tile in any float format has been rounded to T.
  template <class Body>
  TKERN_DEVICE_FN void with_stored(Format format, const Body& body) {
    if (is_float(format)) return body(FormatIs<T>{});
    with_device_format<kCompressedFormats>(format, body);
  }

  /// Calls `start()` once the first copies are under way, and then `consume(values, first_key, format, tile)`
  /// for each tile's K and, unless it lies inside K, then its V.
  template <class Start, class Consume>
  __device__ __forceinline__ void stream(Byte* ring, const Start& start, const Consume& consume) const {
    const WarpTiles<Warps> tiles(task);
    const int side_bits = has_values_in_keys() ? 0 : 1, steps = tiles.count << side_bits;
    const auto panel_at = [&](int step) {
      return panel_of<Dim>(plan.call, (step & side_bits) != 0, first_channel);
    };
    const auto key_at = [&](int step) { return tiles.key(step >> side_bits); };
    TileSource sources{};  // of 32 steps, one in each lane, so that the tables are read seldom
    static_assert(kKvFormatCount <= 16);
    uint32_t arriving = 0;  // the formats of the ring's tiles, the next one in the low four bits
    int slot = 0;
#pragma unroll 1
    for (int step = -kSlots; step < steps; ++step) {
      Byte* tile = ring + slot * TileLayout<Dim>::kBytes;
      slot = slot + 1 == kSlots ? 0 : slot + 1;
      if (step == 0) start();
      if (step >= 0) {
        const auto format = static_cast<Format>(arriving & 15U);
        const Panel panel = panel_at(step);
        await_copies<kSlots - 1>();
        __syncwarp();
        if (is_float(format) && format != T) retype_tile<T, Dim>(tile);
        consume(panel.values, key_at(step), format,
                Tile{tile, panel.channels, code_pitch<Dim>(format, panel.channels),
                     fp8_scale_of(plan, task, panel.values, format)});
        __syncwarp();
      }
      arriving >>= 4;
      const int ahead = step + kSlots, mine = ahead + lane_index();
      if (ahead < steps) {
        if (ahead % kWarpSize == 0 && mine < steps)
          sources = find_tile(plan, task, panel_at(mine), key_at(mine));
        const Format format =
            fetch_tile<T, Dim>(plan, task, panel_at(ahead), key_at(ahead), sources.from_lane(ahead), tile);
        arriving |= static_cast<uint32_t>(format) << 4 * (kSlots - 1);
      }
      commit_copies();
    }
  }
};

}  // namespace tkern::detail::gpu
