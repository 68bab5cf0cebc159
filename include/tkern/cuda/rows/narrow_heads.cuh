// The head pipeline in registers, for aligned f16 or bf16 rows of up to 256 channels.
//
// A team has a lane for each octet. Its item is a few heads of one token, which share their slot, their norm
// weights and their row of the RoPE tables.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/encode.cuh"
#include "tkern/cuda/rows/head_jobs.cuh"
#include "tkern/cuda/rows/rope.cuh"
#include "tkern/cuda/rows/teams.cuh"

namespace tkern::detail::gpu {

inline constexpr int kItemHeads = 4;
inline constexpr int64_t kSlotReaders = 2048;  // blocks; each reads the later tokens' slots, so they are few

/// Items are numbered by token, then job, then head.
struct HeadItems {
  Divisor by_token, by_axis1;
  int first_items[kMostHeadJobs];  ///< Of each job, within a token.
  int lane_bits, heads;
  uint32_t count, block_items;
};

/// One lane's factors for RoPE: channel i becomes itself times cos[i] plus its partner times sin[i].
struct LaneTurns {
  float cos[kOctet], sin[kOctet];
  int partner_lane;
  bool rotates;

  __device__ __forceinline__ LaneTurns(const RopeTables& tables, bool wanted, int token, int first) {
    const int pairs = static_cast<int>(tables.pairs());
    const bool halves = tables.options.pairing == RopePairing::halves, high = first >= pairs;
    rotates = wanted && first < 2 * pairs;
    partner_lane = lane_index() + (high ? -pairs : pairs) / kOctet;
    if (!rotates) return;
    load_turns<true>(tables, 0, token, halves ? first - (high ? pairs : 0) : first / 16 * kOctet, cos, sin);
    if (halves) {
#pragma unroll
      for (float& value : sin) value = high ? value : -value;
      return;
    }
    float2 turns[kOctet / 2];
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i)
      turns[i] = first % 16 == 0 ? float2{cos[i], sin[i]} : float2{cos[i + 4], sin[i + 4]};
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      cos[i] = turns[i / 2].x, sin[i] = i % 2 == 0 ? -turns[i / 2].y : turns[i / 2].y;
  }

  /// With the bits of rotate_pair. A whole warp calls it.
  template <Format T>
  __device__ __forceinline__ void apply(RopePairing pairing, Octet<T>& octet) const {
    const auto partner_of = [&](uint32_t word) {
      return pairing == RopePairing::halves ? __shfl_sync(kWholeWarp, word, partner_lane)
                                            : __byte_perm(word, 0, 0x1032);
    };
    const uint4& own = octet.chunks[0];
    float x[kOctet], partners[kOctet];
    unpack_octet<T>({partner_of(own.x), partner_of(own.y), partner_of(own.z), partner_of(own.w)}, partners);
    if (!rotates) return;
    octet.unpack(x);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) x[i] = fmaf(x[i], cos[i], __fmul_rn(partners[i], sin[i]));
    octet = Octet<T>::pack(x);
  }
};

/// One lane's share of an item.
template <Format T>
struct ItemShare {
  const HeadJobs& all;
  const HeadItems& items;
  const HeadJob* job;
  RowIndex row;  ///< The item's first.
  int heads;     ///< 0 past the last item.
  int first, dim;
  Octet<T> octets[kItemHeads];

  __device__ __forceinline__ ItemShare(const HeadJobs& jobs, const HeadItems& shape, uint32_t number)
      : all(jobs), items(shape) {
    uint32_t token = min(number, items.count - 1);
    const int item = items.by_token.split(token);
    const int which = (item >= items.first_items[1] ? 1 : 0) + (item >= items.first_items[2] ? 1 : 0);
    job = &all.jobs[which];
    row.i1 = items.by_axis1.split(token), row.i0 = static_cast<int>(token);
    row.i2 = (item - items.first_items[which]) * items.heads;
    heads = number < items.count ? min(static_cast<int>(job->source.extents[2]) - row.i2, items.heads) : 0;
    first = (lane_index() & ((1 << items.lane_bits) - 1)) * kOctet,
    dim = static_cast<int>(job->source.width());
    const Byte* source = row.in(job->source);
#pragma unroll
    for (int i = 0; i < kItemHeads; ++i)
      octets[i] = load_packed<T, true>(source + i * job->source.strides[2], first, i < heads ? dim : 0);
  }

  /// A whole warp calls it.
  __device__ __forceinline__ void normalize_and_rotate() {
    const Tensor& weight = job->norm_weight;
    float weights[kOctet];
    load_floats<true>(weight.data, weight.format, first, weight.present() ? dim : 0, weights);
    const LaneTurns turns(all.tables, job->rotates && all.tables.cos.present(), row.i1, first);
    const bool any_norm = __any_sync(kWholeWarp, weight.present()),
               any_turn = __any_sync(kWholeWarp, turns.rotates);
#pragma unroll
    for (int i = 0; i < kItemHeads && i < items.heads; ++i) {
      if (any_norm) {
        float x[kOctet];
        octets[i].unpack(x);
        normalize_lanes(items.lane_bits, dim, weights, all.norm, x);
        if (weight.present()) octets[i] = Octet<T>::pack(x);
      }
      if (any_turn) turns.apply(all.tables.options.pairing, octets[i]);
    }
  }

  /// A whole warp calls it, with where the item's rows go.
  __device__ __forceinline__ void store(const KvRows& target) {
    if (target.data == nullptr) heads = 0;
    const bool copies = target.format == T && is_aligned(target.data, 16) && target.stride % 16 == 0;
    if (__all_sync(kWholeWarp, copies || heads == 0)) {
#pragma unroll
      for (int i = 0; i < kItemHeads; ++i)
        store_packed<T, true>(target.data + i * target.stride, first, i < heads ? dim : 0, octets[i]);
      return;
    }
    // The heads take turns in the first register, which keeps this a loop and the kernel short.
#pragma unroll 1
    for (int i = 0; i < items.heads; ++i) {
      float x[kOctet];
      octets[0].unpack(x);
      const float last = __shfl_sync(kWholeWarp, x[kOctet - 1], lane_index() + (dim - first) / kOctet - 1);
#pragma unroll
      for (float& value : x) value = first >= dim && is_affine(target.format) ? last : value;
      const bool scaled = target.format == Format::fp8_e4m3 && i < heads;
      const float scale =
          scaled ? fp8_scale_at(job->target.fp8_scales, job->cached ? row.i2 + i : row.i1) : 1.0F;
      encode_octet(i < heads ? target.data + i * target.stride : nullptr, target.format, first, dim, scale,
                   x);
      octets[0] = octets[1], octets[1] = octets[2], octets[2] = octets[3];
    }
  }
};

template <Format T, bool Transforms>
static __global__ void __launch_bounds__(kHeadThreads, Transforms ? 5 : 8)
    process_narrow_heads(const __grid_constant__ HeadJobs all, const __grid_constant__ HeadItems items) {
  __shared__ BlockSlots slots;
  const uint32_t begin = blockIdx.x * items.block_items, end = min(begin + items.block_items, items.count);
  const auto first_token = static_cast<int>(items.by_token.divide(begin));
  await_earlier_kernels();
#pragma unroll 1
  for (uint32_t number = begin; number < end; number += kHeadThreads >> items.lane_bits) {
    ItemShare<T> share(all, items, number + (threadIdx.x >> items.lane_bits));
    if (number == begin)
      slots.settle(all.slots, first_token, static_cast<int>(items.by_token.divide(end - 1)));
    const KvStore& store = share.job->target;
    KvRows target{share.row.in(store.pool), store.pool.strides[2], store.pool.format};
    if (share.job->cached) {
      target = cached_row(all, *share.job, slots.at(all.slots, first_token, share.row.i1), share.row.i2);
      target.stride = store.list == nullptr ? store.pool.strides[1] : target.stride * store.page_size();
    }
    if constexpr (Transforms) share.normalize_and_rotate();
    share.store(target);
  }
}

TKERN_FN bool are_narrow_heads(const HeadJobs& all) {
  const Format format = all.jobs[0].source.format;
  bool narrow = stride_unit(format) == 2 && !all.hadamard && (!all.tables.cos.present() || all.whole_tables);
  for (const HeadJob& job : all.jobs) {
    narrow =
        narrow && (job.source.empty() || (job.source.format == format && job.source.width() <= kNarrowWidth &&
                                          are_whole(job.source, job.norm_weight)));
  }
  return narrow;
}

template <Format T, bool Transforms>
TKERN_FN Status launch_narrow_heads(const HeadJobs& all, cudaStream_t stream) {
  int64_t rows = 0, widest = kGroupSize, token_items = 0;
  for (const HeadJob& job : all.jobs) rows += job.source.rows(), widest = max_of(widest, job.source.width());
  TKERN_TRY(check_countable(rows, widest));
  HeadItems items{};
  items.lane_bits = narrow_bits(widest), items.heads = rows >= kManyRows ? kItemHeads : 1;
  for (int j = 0; j < kMostHeadJobs; ++j) {
    items.first_items[j] = static_cast<int>(token_items);
    if (!all.jobs[j].source.empty()) token_items += ceil_div(all.jobs[j].source.extents[2], items.heads);
  }
  const Tensor& source = all.jobs[0].source;
  const int64_t count = source.extents[0] * source.extents[1] * token_items,
                teams = kHeadThreads >> items.lane_bits;
  const int64_t most_rounds = all.slots.present() ? max_of((kHeadThreads - 1) * token_items / teams, 1) : 1;
  const int64_t block_items = teams * clamp_to(ceil_div(count, teams * kSlotReaders), 1, most_rounds);
  items.by_token = divisor_of(token_items), items.by_axis1 = divisor_of(source.extents[1]);
  items.count = static_cast<uint32_t>(count), items.block_items = static_cast<uint32_t>(block_items);
  return launch<process_narrow_heads<T, Transforms>>({ceil_div(count, block_items), kHeadThreads}, stream,
                                                     all, items);
}

}  // namespace tkern::detail::gpu
