// Enqueues the kernels of a linear attention call, as route.h describes.
#pragma once

#include "tkern/cuda/linear_attention/prepare.cuh"
#include "tkern/cuda/linear_attention/scan.cuh"
#include "tkern/cuda/linear_attention/steps.cuh"

namespace tkern::detail::gpu {

/// Readies the job for a kernel whose blocks each have so many value channels, and counts those of a
/// sequence.
TKERN_FN int64_t cut_columns(int columns, StateJob& job) {
  const int64_t pieces = ceil_div(job.call.value_dim(), columns);
  job.by_pieces = divisor_of(pieces);
  return job.call.value_heads() * pieces;
}

template <Format F, int KeyDim, bool PerChannel>
TKERN_FN Status enqueue_chunks(StateJob& job, cudaStream_t stream) {
  using Memory = ScanMemory<KeyDim, PerChannel>;
  constexpr int64_t kEnoughBlocks = 1024;  // to even out prompts of different lengths
  const int64_t chunks = job.call.tables.tokens / kChunkTokens, records = chunks * job.call.value_heads();
  TKERN_TRY(launch<prepare_chunks<F, KeyDim, PerChannel>>({records, kWarpSize}, stream, job));
  const int64_t blocks = cut_columns(kScanColumns, job);
  job.turns =
      static_cast<int>(min_of(min_of(job.call.tables.sequences, chunks), ceil_div(kEnoughBlocks, blocks)));
  return launch<scan_chunks<F, KeyDim, PerChannel>>(
      {job.turns * blocks, kWarpgroupSize + Memory::kStages * kWarpSize, Memory::kBytes}, stream, job);
}

template <class Piece>
TKERN_FN Status enqueue_steps(StateJob& job, cudaStream_t stream) {
  const int64_t blocks = job.call.tables.sequences * cut_columns(Piece::kBlockColumns, job);
  return launch<step_states<Piece>>({blocks, kStepWarps * kWarpSize}, stream, job);
}

template <bool Whole>
TKERN_FN Status enqueue_steps(StateJob& job, cudaStream_t stream) {
  if (job.call.key_dim() <= 128) return enqueue_steps<StatePiece<8, 4, Whole>>(job, stream);
  if (job.call.key_dim() <= 256) return enqueue_steps<StatePiece<16, 4, Whole>>(job, stream);
  return enqueue_steps<StatePiece<32, 8, Whole>>(job, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const LinearAttentionCall& call, cudaStream_t stream) {
  if (call.v.empty()) return {};
  const int64_t key_heads = call.k.extents[2];
  StateJob job{call,
               nullptr,
               are_whole(call.q, call.k, call.v, call.out),
               divisor_of(call.value_heads()),
               {},
               0,
               divisor_of(call.tiled_heads ? key_heads : call.value_heads() / key_heads)};
  const LinearAttentionLimits limits = limits_of(call);
  const int key_dim = chunked_key_dim(limits.key_dim, limits.decay_per_channel);
  TKERN_TRY(with_format<Set>(call.q.format, [&](auto format) -> Status {
    if constexpr (decltype(format)::value != Format::f32) {
      if (key_dim != 0 && limits.tokens >= kChunkTokens) {
        Arena arena(call.scratch.data);
        job.records = take_records(arena, limits, key_dim);
        return with_key_dim(key_dim, [&](auto dim) {
          constexpr Format kFormat = decltype(format)::value;
          constexpr int kDim = decltype(dim)::value;
          if constexpr (chunked_key_dim(kDim, true) != 0) {
            if (limits.decay_per_channel) return enqueue_chunks<kFormat, kDim, true>(job, stream);
          }
          return enqueue_chunks<kFormat, kDim, false>(job, stream);
        });
      }
    }
    return {};
  }));
  return are_whole(call.state, call.initial_state) ? enqueue_steps<true>(job, stream)
                                                   : enqueue_steps<false>(job, stream);
}

}  // namespace tkern::detail::gpu
