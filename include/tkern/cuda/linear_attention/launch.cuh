// Enqueues the kernels of a linear attention call, as route.h describes.
#pragma once

#include "tkern/cuda/linear_attention/prepare.cuh"
#include "tkern/cuda/linear_attention/scan.cuh"
#include "tkern/cuda/linear_attention/steps.cuh"

namespace tkern::detail::gpu {

template <Format F, int KeyDim>
TKERN_FN Status enqueue_chunks(const StateJob& job, cudaStream_t stream) {
  using Stage = ScanStage<KeyDim>;
  const LinearAttentionCall& call = job.call;
  const int64_t records = call.tables.tokens / kChunkTokens * call.value_heads();
  TKERN_TRY(launch<prepare_chunks<F, KeyDim>>({records, kWarpSize}, stream, job));
  const int64_t blocks =
      call.tables.sequences * call.value_heads() * ceil_div(call.value_dim(), kScanColumns);
  return launch<scan_chunks<F, KeyDim>>(
      {blocks, kScanThreads, Stage::kCount * Stage::bytes(call.decay_per_channel())}, stream, job);
}

template <class Piece>
TKERN_FN Status enqueue_steps(const StateJob& job, cudaStream_t stream) {
  const LinearAttentionCall& call = job.call;
  const int64_t warps =
      call.tables.sequences * call.value_heads() * ceil_div(call.value_dim(), Piece::kColumns);
  return launch<step_states<Piece>>({ceil_div(warps, kStepWarps), kStepWarps * kWarpSize}, stream, job);
}

template <bool Whole>
TKERN_FN Status enqueue_steps(const StateJob& job, cudaStream_t stream) {
  if (job.call.key_dim() <= 128) return enqueue_steps<StatePiece<8, 4, Whole>>(job, stream);
  if (job.call.key_dim() <= 256) return enqueue_steps<StatePiece<16, 4, Whole>>(job, stream);
  return enqueue_steps<StatePiece<32, 8, Whole>>(job, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const LinearAttentionCall& call, cudaStream_t stream) {
  const Tensor channel_decay = call.decay_per_channel() ? call.decay : Tensor{};
  StateJob job{call, nullptr,
               are_whole(call.q, call.k, call.v, call.out, call.state, call.initial_state, channel_decay)};
  const LinearAttentionLimits limits = limits_of(call);
  const int key_dim = chunked_key_dim(limits.key_dim, limits.decay_per_channel);
  TKERN_TRY(with_format<Set>(call.q.format, [&](auto format) -> Status {
    if constexpr (decltype(format)::value != Format::f32) {
      if (key_dim != 0 && limits.tokens >= kChunkTokens) {
        Arena arena(call.scratch.data);
        job.records = take_records(arena, limits, key_dim);
        return with_key_dim(key_dim, [&](auto dim) {
          return enqueue_chunks<decltype(format)::value, decltype(dim)::value>(job, stream);
        });
      }
    }
    return {};
  }));
  return job.whole ? enqueue_steps<true>(job, stream) : enqueue_steps<false>(job, stream);
}

}  // namespace tkern::detail::gpu
