// Which prefill kernel serves a call, and what it does with the scratch that is to spare. Plain C++.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/cuda/attention/device.h"
#include "tkern/cuda/attention/prefill/plan.h"
#include "tkern/cuda/device/alignment.h"
#include "tkern/spec/mask.h"
#include "tkern/spec/score.h"

namespace tkern::detail::gpu {

inline constexpr int kFillingTasks = 64;  // whose loads fill the memory bus
inline constexpr int kDigestHeaderBytes = 32;
inline constexpr int kKeysPerRow = 16;
inline constexpr int kMostStagingRounds = 8;  // each costs two launches, even if it turns out to be empty

/// The kernel for the call's sequences of many queries.
TKERN_FN PrefillKernel prefill_kernel_for(const AttentionCall& call, const Device& device) {
  const bool countable = key_bound(call) <= kMaxKeys && call.k.page_size() <= kMaxKeys &&
                         call.k.pages() <= kMaxKeys && call.sequences * call.kv_heads() <= kMaxKeys;
  if (!countable) return PrefillKernel::none;
  if (call.q.format == Format::f32) {
    const int widest = device.hopper ? kWidestPrefill : kWidestPrefill / 2;  // whose tiles fit shared memory
    return widest_dim(call) <= widest ? PrefillKernel::portable : PrefillKernel::none;
  }
  if (widest_dim(call) <= kWidestPrefill)
    return device.hopper ? PrefillKernel::hopper : PrefillKernel::portable;
  const bool fits = call.head_dim() <= kLatentKeyDim && call.value_dim() <= kLatentValueDim;
  return device.hopper && fits ? PrefillKernel::latent : PrefillKernel::none;
}

/// Whether a pool's rows can be copied into a tile of `format` as they are.
TKERN_FN bool is_plain_pool(const KvStore& store, Format format) {
  return store.pool.data != nullptr && store.pool.format == format && has_aligned_rows(store.pool);
}

TKERN_FN bool multiplies_in_bytes(const AttentionCall& call) {
  const auto in_bytes = [](const KvStore& store) {
    return is_plain_pool(store, Format::fp8_e4m3) && store.dim() % 16 == 0;
  };
  return call.precision == Precision::fast && !call.chunk_invariant && !reshapes_scores(call) &&
         !call.tree_mask.present() && call.scale >= 0x1p-20F && call.scale <= 0x1p20F &&
         widest_dim(call) <= 128 && in_bytes(call.k) && in_bytes(call.v);
}

TKERN_FN void pad_head_sizes(PrefillPlan& plan) {
  const int64_t widest = widest_dim(plan.call);
  const auto pad = [&](int key_dim, int value_dim) { plan.key_dim = key_dim, plan.value_dim = value_dim; };
  if (plan.kernel == PrefillKernel::latent) return pad(kLatentKeyDim, kLatentValueDim);
  if (plan.in_bytes) return pad(128, 128);
  if (widest <= 64) return pad(64, 64);
  const bool finely = plan.kernel == PrefillKernel::hopper;
  if (finely && widest <= 80) return pad(80, 80);
  if (finely && widest <= 96) return pad(96, 96);
  if (widest <= 128) return pad(128, 128);
  if (finely && widest <= 192 && plan.call.value_dim() <= 128) return pad(192, 128);
  pad(kWidestPrefill, kWidestPrefill);
}

/// All but the scratch, for a kernel that is not `none`.
TKERN_FN void plan_prefill(const AttentionCall& call, const Device& device, PrefillPlan& plan) {
  const bool latent = plan.kernel == PrefillKernel::latent;
  plan.call = call;
  // A rehearsal starts before the kernel ahead ends, and would read these too early.
  plan.rehearses = latent && !call.sinks.present() && !call.alibi_slopes.present();
  plan.multiprocessors = device.multiprocessors;
  plan.biased = has_bias(call) || call.tree_mask.present();
  plan.in_bytes = plan.kernel == PrefillKernel::hopper && multiplies_in_bytes(call);
  const Tensor &k_scales = call.k.fp8_scales, &v_scales = call.v.fp8_scales;
  plan.values_in_keys = latent && has_values_in_keys(call) &&
                        (call.k.pool.format != Format::fp8_e4m3 ||
                         (k_scales.data == v_scales.data && k_scales.width() == v_scales.width()));
  pad_head_sizes(plan);
  // Too few rows to fill the GPU get smaller tasks. That leaves each row's arithmetic as it is.
  plan.slabs = call.q.rows() < int64_t{device.multiprocessors} * kPortableFillingRows ? 1 : 2;
  plan.split_rule = {latent ? 64 : 128, kFillingTasks, kKeysPerRow,
                     static_cast<int>(reach_of(call.visibility))};
}

/// Once all else is planned.
TKERN_FN bool is_plain_step(const PrefillPlan& plan) {
  const AttentionCall& call = plan.call;
  const Visibility& sight = call.visibility;
  const bool in_order =
      call.addressing != Addressing::blocks && !call.positions.present() && !call.has_query_start;
  const bool sees_all =
      sight.left >= kMaxKeys && sight.chunk == 0 && (sight.causal || sight.right >= kMaxKeys);
  if (plan.biased || plan.staging.tiles != nullptr || !in_order || !sees_all) return false;
  if (plan.kernel == PrefillKernel::latent)
    return plan.values_in_keys && token_count(call) <= call.sequences * kRoomQueries;
  return plan.kernel == PrefillKernel::hopper && plan.parts.max_splits > 1 &&
         call.q.rows() <= int64_t{plan.multiprocessors} * plan.split_rule.tile_rows;
}

/// The most splits that a sequence can want.
TKERN_FN int64_t wanted_splits(const PrefillPlan& plan) {
  const AttentionCall& call = plan.call;
  const auto keys = static_cast<int>(min_of(key_bound(call), plan.split_rule.reach));
  if (call.addressing == Addressing::dense || call.sequences == 1) {
    const Parts unbounded{nullptr, nullptr, 0, kMostSplits, plan.parts.room_queries, false};
    if (count_splits(plan.split_rule, unbounded, static_cast<int>(query_bound(call)), keys,
                     static_cast<int>(call.group()), static_cast<int>(call.kv_heads())) == 1)
      return 1;
  }
  return keys / kLongSplitKeys;
}

TKERN_FN void lay_out_digest(Arena& arena, int64_t planes, int64_t tokens, int64_t tiles,
                             MaskDigest& digest) {
  digest.kept = arena.take<uint32_t>(planes, tiles, tokens, 4);
  digest.flags = arena.take<uint8_t>(planes, tiles, ceil_div(tokens, MaskDigest::kBlockTokens));
}

/// Takes `bytes` from the front of the scratch.
TKERN_FN void* take_front(Scratch& scratch, size_t bytes) {
  void* front = scratch.data;
  scratch = {static_cast<Byte*>(front) + bytes, scratch.bytes - bytes};
  return front;
}

/// A mask whose digest does not fit is read in every tile, to the same bits.
TKERN_FN void plan_digest(Scratch& spare, PrefillPlan& plan) {
  const Tensor& mask = plan.call.mask;
  if (!mask.present() || mask.empty()) return;
  const auto own = [&](int axis) { return static_cast<int>(own_extent(mask, axis)); };
  const int64_t keys = clamp_to(key_bound(plan.call), 1, mask.width());
  MaskDigest digest{nullptr,
                    nullptr,
                    own(0),
                    own(1),
                    own(2),
                    ceil_div(own(2), MaskDigest::kBlockTokens),
                    static_cast<int>(ceil_div(keys, tile_keys_of(plan.kernel, plan.key_dim))),
                    nullptr};
  const auto bytes = [&](void* memory) {
    Arena arena(memory);
    lay_out_digest(arena, int64_t{digest.batches} * digest.heads, digest.tokens, digest.tiles, digest);
    return arena.bytes();
  };
  const Tensor& cache = plan.call.mask_cache;
  if (bytes(nullptr) > size_t{kMaxKeys} || (!cache.present() && bytes(nullptr) > spare.bytes)) return;
  if (cache.present()) digest.header = reinterpret_cast<int*>(cache.data);
  bytes(cache.present() ? cache.data + kDigestHeaderBytes : take_front(spare, bytes(nullptr)));
  plan.digest = digest;
}

/// Tiles that do not fit are gathered by the blocks that need them, to the same bits.
TKERN_FN void plan_staging(const Scratch& spare, PrefillPlan& plan) {
  const AttentionCall& call = plan.call;
  const bool plain = is_plain_pool(call.k, call.q.format) && is_plain_pool(call.v, call.q.format);
  const bool in_boxes = call.addressing != Addressing::paged || call.k.page_size() % 8 == 0;
  if (call.q.format == Format::f32) return;
  if (plain && (in_boxes || plan.kernel == PrefillKernel::portable)) return;
  // Staging reads all the pages of a sequence with positions, and a list may name anything where none is
  // seen.
  if (call.positions.present() && (call.k.list != nullptr || call.v.list != nullptr)) return;
  Staging staging{};
  // So many tiles of rows gather a tile of keys in less time than it takes to stage it and read it back.
  const int gatherers = plan.kernel == PrefillKernel::latent ? 4 : plain ? 2 : 1;
  staging.least_rows = plan.in_bytes ? 1 : gatherers * plan.split_rule.tile_rows + 1;
  if (query_bound(call) * call.group() < staging.least_rows) return;
  // In what looks like a decode step, the kernels would most likely be launched for nothing.
  const int64_t mean_queries = token_count(call) / call.sequences;
  if (plan.kernel == PrefillKernel::latent && token_count(call) % call.sequences == 0 &&
      mean_queries * call.group() < staging.least_rows && mean_queries <= kRoomQueries)
    return;
  const int keys = tile_keys_of(plan.kernel, plan.key_dim);
  const auto tile_bytes = [&](int dim) { return keys * round_up(dim, 64) * (plan.in_bytes ? 1 : 2); };
  staging.key_bytes = tile_bytes(plan.key_dim);
  staging.value_bytes = plan.values_in_keys ? 0 : tile_bytes(plan.value_dim);
  const size_t pair_bytes = static_cast<size_t>(staging.key_bytes) + static_cast<size_t>(staging.value_bytes);
  const auto bytes = [&](void* memory) {
    Arena arena(memory);
    staging.starts = arena.take<int64_t>(call.sequences + 2);
    staging.tiles = arena.take<Byte>(staging.capacity, pair_bytes);
    return arena.bytes();
  };
  if (bytes(nullptr) + pair_bytes > spare.bytes) return;
  // Sequences that share no page need no more tiles than the pool has keys for.
  const int64_t staged = min_of(call.sequences, token_count(call) * call.group() / staging.least_rows);
  const int64_t pool_tiles = call.k.pages() * call.k.page_size() / keys + staged;
  const int64_t wanted = min_of(staged * ceil_div(key_bound(call), keys), kMaxKeys) * call.kv_heads();
  const auto room = static_cast<int64_t>((spare.bytes - bytes(nullptr)) / pair_bytes);
  staging.capacity = static_cast<int>(min_of(min_of(room, wanted), kMaxKeys / 2));
  if (staging.capacity == 0) return;
  const int64_t likely = min_of(wanted, min_of(pool_tiles, kMaxKeys) * call.kv_heads());
  staging.rounds = likely <= staging.capacity
                       ? 1
                       : static_cast<int>(min_of(ceil_div(2 * likely, staging.capacity), kMostStagingRounds));
  bytes(spare.data);
  plan.staging = staging;
}

}  // namespace tkern::detail::gpu
