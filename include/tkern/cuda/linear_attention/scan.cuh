// Carries a state through its sequence's chunks.
//
// A warp keeps 16 value channels of the state, transposed, as the sums of the tensor cores. Every product
// then has its left operand in registers and its right one in the chunk's tiles, and warps exchange nothing.
// Two more warps only fetch the tiles.
#pragma once

#include "tkern/cuda/linear_attention/tiles.cuh"

namespace tkern::detail::gpu {

/// 32 heads of 128 then make about one block for each multiprocessor.
inline constexpr int kScanWarps = 2, kScanColumns = 16 * kScanWarps;
inline constexpr int kScanFetchers = 2 * kWarpSize, kScanThreads = kScanWarps * kWarpSize + kScanFetchers;

template <int KeyDim>
struct ScanStage {
  static constexpr int kCount = KeyDim <= 128 ? 3 : 2;  // under the 99 KB of the smaller GPUs
  ChunkTile<kScanColumns> values;
  ChunkRecord<KeyDim> record;
  DecayedTiles<KeyDim> tiles;

  /// With a decay for each head the keys are also the writers, which then take no room.
  TKERN_SHARED_FN constexpr int bytes(bool decay_per_channel) {
    return static_cast<int>(sizeof(ScanStage) - (decay_per_channel ? 0 : sizeof(ChunkTile<KeyDim>)));
  }
};

template <int KeyDim>
TKERN_DEVICE_FN void fetch_stage(const StateJob& job, int64_t token, int64_t head, int64_t key_head,
                                 int first_column, ScanStage<KeyDim>& stage) {
  const LinearAttentionCall& call = job.call;
  const int thread = static_cast<int>(threadIdx.x) - kScanWarps * kWarpSize;
  const Byte* record = job.record<KeyDim>(token, head);
  fetch_block<kScanFetchers>(stage.record, record, thread);
  fetch_tile<kScanFetchers>(stage.values, call.v, token, head, first_column, job.whole, thread);
  if (call.decay_per_channel())
    return fetch_block<kScanFetchers>(stage.tiles, record + sizeof(stage.record), thread);
  fetch_tile<kScanFetchers>(stage.tiles.keys, call.k, token, key_head, 0, job.whole, thread);
  fetch_tile<kScanFetchers>(stage.tiles.queries, call.q, token, key_head, 0, job.whole, thread);
}

template <Format F, int KeyDim>
class ScannedState {
 public:
  __device__ __forceinline__ ScannedState(const StateJob& job, int64_t head, int first_column)
      : job_(job), head_(head), first_column_(first_column) {}

  __device__ __forceinline__ void load(StateRows rows) {
    for_each_element(rows, [](const float* at, bool exists, float& value) { value = exists ? *at : 0.0F; });
  }

  __device__ __forceinline__ void store(StateRows rows) {
    for_each_element(rows, [](float* at, bool exists, float value) {
      if (exists) *at = value;
    });
  }

  /// The formulas are those of ChunkRecord, transposed.
  __device__ __forceinline__ void advance(const ScanStage<KeyDim>& stage, int64_t token) {
    const ChunkRecord<KeyDim>& record = stage.record;
    const bool has_delta = job_.call.beta.present();
    float recalled[kTokenTiles][4] = {}, out[kTokenTiles][4] = {}, written[kTokenTiles][4];
    has_delta ? read_state<true>(stage, recalled, out) : read_state<false>(stage, recalled, out);
    read_values(stage, written);
    if (has_delta) {
      scale_columns(recalled, record.recall);
#pragma unroll
      for (int e = 0; e < 4 * kTokenTiles; ++e)
        recalled[e / 4][e % 4] = written[e / 4][e % 4] - recalled[e / 4][e % 4], written[e / 4][e % 4] = 0.0F;
      multiply_by_triangle<false>(written, recalled, record.solve);
    }
    scale_columns(out, record.read);
    multiply_by_triangle<true>(out, written, record.weights);
    scale_columns(written, record.write);
    scale_columns(state_, record.kept);
    write_state(written, job_.call.decay_per_channel() ? stage.tiles.writers : stage.tiles.keys);
    put(out, token);
  }

 private:
  static constexpr int kTokenTiles = kChunkTokens / 8;
  using ByToken = float[kTokenTiles][4];

  template <class Move>
  __device__ __forceinline__ void for_each_element(StateRows rows, const Move& move) {
    const LinearAttentionCall& call = job_.call;
    const int64_t key_stride = call.transposed ? 4 : rows.stride,
                  column_stride = call.transposed ? rows.stride : 4;
#pragma unroll
    for (int e = 0; e < KeyDim / 2; ++e) {
      const int key = e / 4 * 8 + lane_index() % 4 * 2 + e % 2;
      const int column = first_column_ + lane_index() / 4 + e % 4 / 2 * 8;
      move(reinterpret_cast<float*>(rows.data + key * key_stride + column * column_stride),
           key < call.key_dim() && column < call.value_dim(), state_[e / 4][e % 4]);
    }
  }

  template <int Tiles>
  TKERN_DEVICE_FN void scale_columns(float (&sums)[Tiles][4], const float* factors) {
#pragma unroll
    for (int n = 0; n < Tiles; ++n) {
      const float2 pair = *reinterpret_cast<const float2*>(factors + 8 * n + lane_index() % 4 * 2);
      sums[n][0] *= pair.x, sums[n][1] *= pair.y, sums[n][2] *= pair.x, sums[n][3] *= pair.y;
    }
  }

  template <bool ByKeys>
  __device__ __forceinline__ void read_state(const ScanStage<KeyDim>& stage, ByToken& recalled,
                                             ByToken& out) const {
#pragma unroll
    for (int c = 0; c < KeyDim; c += 16) {
      uint32_t a[4];
      as_operand<F>(state_[c / 8], state_[c / 8 + 1], a);
      if constexpr (ByKeys) multiply_by_rows<F>(recalled, a, stage.tiles.keys, c);
      multiply_by_rows<F>(out, a, stage.tiles.queries, c);
    }
  }

  __device__ __forceinline__ void read_values(const ScanStage<KeyDim>& stage, ByToken& values) const {
#pragma unroll
    for (int row = 0; row < kChunkTokens; row += 16) {
      uint32_t quarters[4];
      load_matrices_transposed(quarters, quarters_across(stage.values, row, first_column_ % kScanColumns));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = unpack_pair<F>(quarters[i]);
        values[row / 8 + i / 2][i % 2 * 2] = pair.x, values[row / 8 + i / 2][i % 2 * 2 + 1] = pair.y;
      }
    }
  }

  /// `Twice` also multiplies what rounding took from `left`. With a repeated key, a token's output is the sum
  /// of all that the chunk has written, and would gather all their errors.
  template <bool Twice>
  TKERN_DEVICE_FN void multiply_by_triangle(ByToken& sums, const ByToken& left,
                                            const ChunkTile<kChunkTokens>& lower) {
#pragma unroll
    for (int j = 0; j < kChunkTokens; j += 16) {
      uint32_t a[4];
      as_operand<F>(left[j / 8], left[j / 8 + 1], a);
      multiply_by_rows<F>(sums, a, lower, j, j);
      if constexpr (Twice) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 rounded = unpack_pair<F>(a[i]);
          const float* exact = &left[j / 8 + i / 2][i % 2 * 2];
          a[i] = pack_pair<F>(exact[0] - rounded.x, exact[1] - rounded.y);
        }
        multiply_by_rows<F>(sums, a, lower, j, j);
      }
    }
  }

  __device__ __forceinline__ void write_state(const ByToken& written, const ChunkTile<KeyDim>& writers) {
#pragma unroll
    for (int j = 0; j < kChunkTokens; j += 16) {
      uint32_t a[4];
      as_operand<F>(written[j / 8], written[j / 8 + 1], a);
#pragma unroll
      for (int c = 0; c < KeyDim; c += 16) {
        uint32_t b[4];
        load_matrices_transposed(b, quarters_down(writers, j, c));
        mma<F>(state_[c / 8], a, b[0], b[1]);
        mma<F>(state_[c / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  __device__ __forceinline__ void put(const ByToken& out, int64_t token) const {
    const Tensor& target = job_.call.out;
    const int first = first_column_ + lane_index() % 4 * 2, width = static_cast<int>(target.width());
    Byte* const corner = target.row(0, token + lane_index() / 4, head_) + 2 * first;
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) {
      const uint32_t pair = transpose_matrix(pack_pair<F>(out[i / 2][i % 2 * 2], out[i / 2][i % 2 * 2 + 1]));
      auto* const at = reinterpret_cast<uint16_t*>(corner + i / 2 * 8 * target.strides[1]) + i % 2 * 8;
      const int left = width - first - i % 2 * 8;
      if (job_.whole && left > 0) *reinterpret_cast<uint32_t*>(at) = pair;
      if (!job_.whole && left > 0) at[0] = static_cast<uint16_t>(pair);
      if (!job_.whole && left > 1) at[1] = static_cast<uint16_t>(pair >> 16);
    }
  }

  const StateJob& job_;
  int64_t head_;
  int first_column_;
  float state_[KeyDim / 8][4];
};

template <Format F, int KeyDim>
static __global__ void __launch_bounds__(kScanThreads) scan_chunks(const __grid_constant__ StateJob job) {
  using Stage = ScanStage<KeyDim>;
  extern __shared__ uint4 scan_memory[];
  const LinearAttentionCall& call = job.call;
  await_earlier_kernels();
  const int64_t pieces = ceil_div(call.value_dim(), kScanColumns),
                head = blockIdx.x / pieces % call.value_heads();
  const StateSequence sequence = state_sequence(call.tables, blockIdx.x / pieces / call.value_heads());
  const auto chunks = static_cast<int>(job.chunked_tokens(sequence) / kChunkTokens);
  if (chunks == 0) return;
  const int first_column = static_cast<int>(blockIdx.x % pieces) * kScanColumns, warp = uniform_warp_index();
  const auto token_of = [&](int chunk) { return sequence.first + int64_t{chunk} * kChunkTokens; };
  const auto stage_of = [bytes = Stage::bytes(call.decay_per_channel())](int chunk) -> Stage& {
    return *reinterpret_cast<Stage*>(scan_memory + chunk % Stage::kCount * (bytes / 16));
  };

  // Both kinds of warp meet once before each chunk: it has then arrived, and the one before it is done with.
  if (warp >= kScanWarps) {
    const int64_t key_head = call.key_head(head);
    for (int chunk = 1 - Stage::kCount; chunk < chunks; ++chunk) {
      if (chunk >= 0) await_copies<Stage::kCount - 2>(), sync_at<kScanThreads>(1);
      const int ahead = chunk + Stage::kCount - 1;
      if (ahead < chunks) fetch_stage(job, token_of(ahead), head, key_head, first_column, stage_of(ahead));
      commit_copies();
    }
    return;
  }
  ScannedState<F, KeyDim> state(job, head, first_column + 16 * warp);
  state.load(starting_state(call, sequence, head));
  for (int chunk = 0; chunk < chunks; ++chunk) {
    sync_at<kScanThreads>(1);
    state.advance(stage_of(chunk), token_of(chunk));
  }
  state.store(state_rows(call.state, sequence.slot, head));
}

}  // namespace tkern::detail::gpu
