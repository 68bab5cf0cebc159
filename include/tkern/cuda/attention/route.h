// Which kernels serve an attention call, how they split it, and where their scratch lies. Plain C++ that
// reads no device memory and calls no CUDA function.
//
// Only a sequence's own shape decides which kernel takes it, so its neighbors cannot change its bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cuda/attention/decode/route.h"
#include "tkern/cuda/attention/prefill/route.h"
#include "tkern/cuda/attention/scratch.h"

namespace tkern::detail::gpu {

/// More rows would make the decode kernel read K and V again.
inline constexpr int64_t kMaxDecodeRows = kWideTaskRows;

/// Rows times keys times channels that take a Hopper GPU about 25 us.
inline constexpr int64_t kShortPrefixProducts = int64_t{1} << 32;

struct AttentionRequest {
  AttentionCall call;
  Scratch scratch;
  /// Its sequences are groups that share a prefix. They promise no bits, so they are split to fill the GPU.
  bool of_groups = false;
};

struct Route {
  DecodePlan decode;  ///< Also sorts block lists and weighs pages, whichever kernel attends.
  PrefillPlan prefill;
};

/// A sequence with more queries than this is prefill. The others are decode.
TKERN_FN int64_t max_decode_queries(const AttentionRequest& request, PrefillKernel kernel) {
  const AttentionCall& call = request.call;
  const bool takes_all = kernel == PrefillKernel::latent || call.chunk_invariant || request.of_groups;
  if (kernel != PrefillKernel::none && takes_all) return 0;
  return clamp_to(kMaxDecodeRows / call.group(), 1, kRoomQueries);
}

TKERN_FN Status plan_lists(int64_t tokens, Scratch& scratch, BlockIndex& index) {
  const size_t headers = lay_out_lists(nullptr, tokens, 0, index);
  TKERN_TRY(check_scratch_size(scratch, 2 * max_of(headers, kLeastHalfBytes)));
  scratch.bytes /= 2;
  lay_out_lists(static_cast<Byte*>(scratch.data) + scratch.bytes, tokens, 0, index);
  index.capacity = static_cast<int64_t>((scratch.bytes - headers) / sizeof(SortedBlock));
  return {};
}

/// Where the lengths lie on the device, the host only has a bound on them. It then allows as many splits as
/// the scratch holds, which is all that sequences within the scratch's limits want.
TKERN_FN Status plan_parts(Scratch& scratch, Route& route) {
  const AttentionCall& call = route.decode.call;
  Parts& parts = route.prefill.parts;
  const bool decodes = route.decode.kernel != DecodeKernel::none;
  const int64_t for_prefill = route.decode.leaves_prefill ? wanted_splits(route.prefill) : 1;
  const bool all_long =
      call.addressing == Addressing::dense && query_bound(call) > route.decode.decode_queries;
  const int64_t for_decode = decodes && !all_long ? plan_split_keys(route.decode) : 1;
  const int64_t most =
      call.chunk_invariant ? 1 : clamp_to(kPartsPerToken / call.heads(), kFewestSplits, kMostSplits);
  int64_t splits = clamp_to(max_of(for_prefill, for_decode), 1, most);
  parts.by_token = token_count(call) <= call.sequences * parts.room_queries;
  const int64_t rows = min_of(token_count(call), call.sequences * parts.room_queries) * call.heads();
  const auto bytes = [&](void* memory) {
    return lay_out_parts(memory, splits > 1 ? rows * splits : 0, call.value_dim(), parts,
                         route.prefill.counter);
  };
  const bool needs_all = decodes && call.addressing == Addressing::dense && !call.kv_lens.present();
  while (!needs_all && splits > 1 && bytes(nullptr) > scratch.bytes) --splits;
  TKERN_TRY(check_scratch_size(scratch, bytes(nullptr)));
  bytes(take_front(scratch, bytes(nullptr)));
  route.decode.parts = parts;
  route.decode.parts.max_splits = static_cast<int>(splits);
  parts.max_splits = for_prefill > 1 ? static_cast<int>(splits) : 1;
  return {};
}

/// Decides between decode and prefill, and chooses the kernel of each.
TKERN_FN void choose_kernels(const AttentionRequest& request, const Device& device, Route& route) {
  const AttentionCall& call = request.call;
  DecodePlan& decode = route.decode;
  PrefillPlan& prefill = route.prefill;
  const PrefillKernel kernel = prefill_kernel_for(call, device);
  const auto decode_queries = static_cast<int>(max_decode_queries(request, kernel));
  const int64_t mean_queries = ceil_div(token_count(call), call.sequences);
  decode.call = call;
  decode.group = static_cast<int>(call.group());
  decode.kv_heads = static_cast<int>(call.kv_heads());
  decode.multiprocessors = device.multiprocessors;
  decode.decode_queries = prefill.decode_queries = decode_queries;
  decode.leaves_prefill = kernel != PrefillKernel::none && query_bound(call) > decode_queries;
  // Where the mean is larger, a few prompts most likely lie among single queries.
  decode.usual_queries = mean_queries <= decode_queries ? static_cast<int>(mean_queries) : 1;
  const bool one_length = call.addressing == Addressing::dense || call.sequences == 1;
  // It also marks the tokens whose blocks do not fit.
  const bool listed = call.addressing == Addressing::blocks;
  if (!decode.leaves_prefill || listed || (decode_queries > 0 && !one_length)) choose_decode_kernel(decode);
  prefill.parts.room_queries = request.of_groups ? static_cast<int>(token_count(call)) : kRoomQueries;
  if (!decode.leaves_prefill) return;
  prefill.kernel = kernel;
  plan_prefill(call, device, prefill);
  prefill.beside_decode = decode.kernel != DecodeKernel::none && token_count(call) % call.sequences == 0 &&
                          mean_queries <= decode_queries && token_count(call) <= (listed ? 128 : 512);
  decode.beside_prefill = !prefill.beside_decode;
  if (!request.of_groups) return;
  // A short prefix is mostly start and end, and leaves much of the GPU to the sequences' own keys. Otherwise
  // rounding up must still stay within one wave.
  const bool is_short = call.q.rows() * key_bound(call) <= kShortPrefixProducts / widest_dim(call);
  prefill.split_rule.filling_tasks = device.multiprocessors * (is_short ? 9 : 14) / 16;
  prefill.split_rule.keys_per_row = 0;
}

/// For a call that is not empty.
TKERN_FN Status route_attention(const AttentionRequest& request, const Device& device, Route& route) {
  const AttentionCall& call = request.call;
  if (call.q.rows() > kMaxKeys || (call.addressing == Addressing::dense && key_bound(call) > kMaxKeys)) {
    return {StatusCode::unsupported,
            "q, k: CUDA attention takes at most 2^30 query rows, and 2^30 keys in a sequence"};
  }
  route = {};
  choose_kernels(request, device, route);
  DecodePlan& decode = route.decode;
  Scratch scratch = request.scratch;
  if (call.addressing == Addressing::blocks) TKERN_TRY(plan_lists(call.sequences, scratch, decode.index));
  route.prefill.index = decode.index;
  TKERN_TRY(plan_parts(scratch, route));
  if (decode.kernel != DecodeKernel::none) {
    decode.reads_tables =
        call.addressing != Addressing::dense || call.kv_lens.present() || call.positions.present();
    const size_t queue_bytes = lay_out_queue(nullptr, call.sequences, call.kv_heads(), decode.queue);
    if (plan_grid(decode) && queue_bytes <= scratch.bytes) {
      lay_out_queue(take_front(scratch, queue_bytes), call.sequences, call.kv_heads(), decode.queue);
      decode.reads_tables = true;
    } else if (decode.reads_tables && !decode.beside_prefill) {
      decode.guessed_keys = guessed_keys_of(call);
    }
  }
  if (decode.leaves_prefill && !route.prefill.beside_decode) {
    plan_digest(scratch, route.prefill);
    plan_staging(scratch, route.prefill);
    route.prefill.is_step = is_plain_step(route.prefill);
  }
  return {};
}

}  // namespace tkern::detail::gpu
