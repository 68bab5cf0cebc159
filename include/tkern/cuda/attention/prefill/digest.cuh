// One pass over a mask for all the heads that share it: which tiles it hides, and a bit for each entry.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// A bit for each of a thread's columns of one row of a slab. The order is the one that the digest packs
/// fastest.
using KeptKeys = uint32_t;

TKERN_DEVICE_FN constexpr KeptKeys bit_of(int column) {
  return KeptKeys{1} << (column / 64 * 16 + column % 2 * 8 + column / 8 % 8);
}

/// Keys past a mask's last entry repeat it. That makes a mask of one column serve all keys.
TKERN_DEVICE_FN int last_column(const Tensor& mask) {
  return static_cast<int>(min_of(mask.width(), kMaxKeys)) - 1;
}

/// The number of a plane's tile among those of all planes. An axis that the mask broadcasts has one entry.
TKERN_DEVICE_FN int digest_tile(const MaskDigest& digest, int64_t batch, int head, int tile) {
  const int plane =
      min(static_cast<int>(batch), digest.batches - 1) * digest.heads + min(head, digest.heads - 1);
  return plane * digest.tiles + min(tile, digest.tiles - 1);
}

/// Sixteen entries of a row.
struct MaskRun {
  uint32_t keeps[4];  ///< A byte of 0 or 1 for each.
  bool weighs;
};

template <class Bits>
TKERN_DEVICE_FN MaskRun read_run(const Byte* row, int first, int last, Bits excluded) {
  union {
    uint4 chunks[sizeof(Bits)];
    uint32_t words[4];
    Bits entries[16];
  } run;
  const Bits* entries = reinterpret_cast<const Bits*>(row);
  if (first + 15 <= last && is_aligned(entries + first, 16)) {
#pragma unroll
    for (unsigned i = 0; i < sizeof(Bits); ++i)
      run.chunks[i] = reinterpret_cast<const uint4*>(entries + first)[i];
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) run.entries[i] = entries[min(first + i, last)];
  }
  MaskRun result{};
  if constexpr (sizeof(Bits) == 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      result.keeps[i] = (((run.words[i] & 0x7F7F7F7FU) + 0x7F7F7F7FU) | run.words[i]) >> 7 & 0x01010101U;
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const bool keeps = run.entries[i] != excluded;
      result.keeps[i / 4] |= keeps ? 1U << (8 * (i % 4)) : 0;
      result.weighs |= keeps & (static_cast<Bits>(run.entries[i] << 1) != 0);
    }
  }
  return result;
}

/// Eight lanes have the runs of a row of a tile. The first four of them get the KeptKeys of a quad.
TKERN_DEVICE_FN KeptKeys pack_row(const MaskRun& run) {
  const int shift = lane_index() % 4 * 2;
  uint32_t halves[2] = {(run.keeps[0] | run.keeps[2] << 1) << shift, (run.keeps[1] | run.keeps[3] << 1)
                                                                         << shift};
#pragma unroll
  for (uint32_t& half : halves) {
    half |= __shfl_xor_sync(kWholeWarp, half, 1);
    half |= __shfl_xor_sync(kWholeWarp, half, 2);
  }
  const uint32_t own = ((lane_index() & 2) == 0 ? halves[0] : halves[1]) >> (lane_index() % 2 * 16) & 0xFFFFU;
  return own | __shfl_xor_sync(kWholeWarp, own, 4) << 16;
}

inline constexpr int kDigestWarps = 8;

/// This lane's word of the header of a digest that is current. The first is never 0.
TKERN_DEVICE_FN int header_word(const MaskDigest& digest, int tile_keys) {
  const int lane = lane_index() % 8;
  return lane == 0   ? tile_keys
         : lane == 1 ? digest.batches
         : lane == 2 ? digest.heads
         : lane == 3 ? digest.tokens
                     : digest.tiles;
}

/// It follows digest_mask, all of whose warps must find the header as the caller left it.
template <class Digest>
static __global__ void mark_digest(const Digest digest, int tile_keys) {
  await_earlier_kernels();
  digest.header[threadIdx.x] = header_word(digest, tile_keys);
}

/// A warp for each tile of a block of tokens. `excluded` is false, or the bits of -inf.
template <class Bits>
static __global__ void __launch_bounds__(kDigestWarps* kWarpSize)
    digest_mask(const __grid_constant__ Tensor mask, const __grid_constant__ MaskDigest digest, int tile_keys,
                Bits excluded) {
  constexpr int kSteps = MaskDigest::kBlockTokens / 4;
  const uint32_t item = blockIdx.x * kDigestWarps + warp_index();
  const auto tile = static_cast<int>(item % digest.tiles);
  const auto block = static_cast<int>(item / digest.tiles % digest.blocks);
  const auto plane = static_cast<int>(item / digest.tiles / digest.blocks);
  await_earlier_kernels();
  if (plane >= digest.batches * digest.heads) return;
  if (digest.header != nullptr &&
      __all_sync(kWholeWarp, digest.header[lane_index() % 8] == header_word(digest, tile_keys)))
    return;
  const int first_token = block * MaskDigest::kBlockTokens + lane_index() / 8;
  const int first_key = tile * tile_keys + min(lane_index() % 8 * 16, tile_keys - 16);
  MaskRun runs[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Byte* row =
        mask.row(plane / digest.heads, plane % digest.heads, min(first_token + 4 * step, digest.tokens - 1));
    runs[step] = read_run(row, first_key, last_column(mask), excluded);
  }
  const int place = plane * digest.tiles + tile;
  uint32_t flags = 0;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const KeptKeys kept = pack_row(runs[step]);
    const int token = first_token + 4 * step;
    if (lane_index() % 8 < 4 && token < digest.tokens)
      digest.kept[(place * digest.tokens + token) * 4 + lane_index() % 4] = kept;
    flags |= (kept != 0 ? MaskDigest::kKeeps : 0) | (kept != ~0U ? MaskDigest::kHides : 0) |
             (runs[step].weighs ? MaskDigest::kWeighs : 0);
  }
  flags = warp_or(flags);
  if (lane_index() == 0) digest.flags[place * digest.blocks + block] = static_cast<uint8_t>(flags);
}

template <class Plan>
TKERN_FN Status launch_digest(const Plan& plan, cudaStream_t stream) {
  const MaskDigest& digest = plan.digest;
  const int64_t items = int64_t{digest.batches} * digest.heads * digest.blocks * digest.tiles;
  const int tile_keys = tile_keys_of(plan.kernel, plan.key_dim);
  const auto launch_for = [&](auto excluded) {
    TKERN_TRY(
        launch<digest_mask<decltype(excluded)>>({ceil_div(items, kDigestWarps), kDigestWarps * kWarpSize},
                                                stream, plan.call.mask, digest, tile_keys, excluded));
    if (digest.header == nullptr) return Status{};
    return launch<mark_digest<MaskDigest>>({1, kDigestHeaderBytes / 4}, stream, digest, tile_keys);
  };
  const Format format = plan.call.mask.format;
  if (format == Format::boolean) return launch_for(uint8_t{0});
  if (format == Format::f32) return launch_for(uint32_t{0xFF800000U});
  return launch_for(static_cast<uint16_t>(format == Format::f16 ? 0xFC00 : 0xFF80));
}

/// The flags of all the blocks that hold one of a task's rows, for one tile.
TKERN_DEVICE_FN uint32_t flags_of_tile(const Problem& problem, const Task& task, int tile) {
  const MaskDigest& digest = problem.digest;
  const auto block_of = [&](int row) {
    return min(query_row(problem, task, row).token / MaskDigest::kBlockTokens, digest.blocks - 1);
  };
  const int first_block = block_of(0), last_block = block_of(task.rows - 1);
  uint32_t flags = 0;
#pragma unroll 1
  for (int head = 0; head < min(problem.group.value, digest.heads); ++head) {
    const int place =
        digest_tile(digest, task.sequence.batch, task.kv_head * problem.group.value + head, tile);
#pragma unroll 2
    for (int block = first_block; block <= last_block; ++block)
      flags |= digest.flags[place * digest.blocks + block];
  }
  return flags;
}

/// A warp fills in a task's map, and trims its tiles to those from the first to the last that it sees.
template <int Keys, int Rows>
TKERN_DEVICE_FN void classify_tiles(const Problem& problem, bool sees_keys, TaskRecord<Rows>& task) {
  constexpr uint32_t kUnknown = MaskDigest::kKeeps | MaskDigest::kHides | MaskDigest::kWeighs;
  const int first_tile = task.tiles.begin / Keys, end_tile = ceil_div(task.tiles.end, Keys);
  const int shift = 32 - __clz((end_tile - first_tile - 1) / (32 * TileMap::kWords));
  int begin = INT32_MAX, end = 0;
  uint32_t all_flags = 0;
#pragma unroll 1
  for (int word = 0; first_tile + (32 * word << shift) < end_tile; ++word) {
    const int own_begin = first_tile + ((32 * word + lane_index()) << shift);
    const int own_end = sees_keys ? min(own_begin + (1 << shift), end_tile) : 0;
    uint32_t flags = 0;
#pragma unroll 1
    for (int tile = own_begin; tile < own_end; ++tile)
      flags |= problem.digest.kept == nullptr ? kUnknown : flags_of_tile(problem, task, tile);
    if ((flags & MaskDigest::kKeeps) != 0) begin = min(begin, own_begin), end = own_end;
    all_flags |= flags;
    const uint32_t seen = __ballot_sync(kWholeWarp, (flags & MaskDigest::kKeeps) != 0);
    const uint32_t mixed = __ballot_sync(kWholeWarp, flags > MaskDigest::kKeeps);
    if (lane_index() == 0) task.map.seen[word] = seen, task.map.mixed[word] = mixed;
  }
  begin = warp_lowest(begin), end = warp_highest(end), all_flags = warp_or(all_flags);
  __syncwarp();
  if (lane_index() != 0) return;
  task.map.first_tile = first_tile, task.map.shift = static_cast<uint16_t>(shift);
  task.map.mixed_work = (all_flags & MaskDigest::kWeighs) != 0 ? TileMap::Work::entries : TileMap::Work::bits;
  task.tiles = begin < end ? KeySpan{begin * Keys, min(end * Keys, task.tiles.end)}
                           : KeySpan{task.tiles.begin, task.tiles.begin + 1};
}

}  // namespace tkern::detail::gpu::prefill
