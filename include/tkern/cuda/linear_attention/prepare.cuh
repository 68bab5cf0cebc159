// The part of a chunk that needs no state. A warp takes one head of one chunk, and lane j its token j.
//
// Decays are only ever multiplied together, never divided, so none is too strong.
#pragma once

#include "tkern/cuda/linear_attention/tiles.cuh"

namespace tkern::detail::gpu {

template <int KeyDim>
struct PrepareShared {
  ChunkTile<KeyDim> keys, queries;
  /// At [i][j], token i's k and q times token j's k.
  alignas(16) float recalls[kChunkTokens][kChunkTokens + 4], reads[kChunkTokens][kChunkTokens + 4];
  alignas(16) float kept[kChunkTokens][kOctet];
};

template <Format F, int KeyDim>
TKERN_DEVICE_FN void read_octet(const ChunkTile<KeyDim>& tile, int row, int column, float (&values)[kOctet]) {
  unpack_octet<F>(*reinterpret_cast<const uint4*>(&tile.rows[row][column]), values);
}

template <Format F, int KeyDim>
TKERN_DEVICE_FN float inverse_norm(const ChunkTile<KeyDim>& tile) {
  float squares = 0.0F;
#pragma unroll 4
  for (int column = 0; column < KeyDim; column += kOctet) {
    float values[kOctet];
    read_octet<F>(tile, lane_index(), column, values);
#pragma unroll
    for (const float value : values) squares = fmaf(value, value, squares);
  }
  return rsqrtf(squares + kUnitNormEps);
}

template <Format F, int KeyDim>
TKERN_DEVICE_FN void meet_keys(const ChunkTile<KeyDim>& rows, const ChunkTile<KeyDim>& keys,
                               float (&products)[kChunkTokens][kChunkTokens + 4]) {
#pragma unroll
  for (int first = 0; first < kChunkTokens; first += 16) {
    float sums[kChunkTokens / 8][4] = {};
#pragma unroll
    for (int column = 0; column < KeyDim; column += 16) {
      uint32_t a[4];
      load_matrices(a, quarters_down(rows, first, column));
      multiply_by_rows<F>(sums, a, keys, column);
    }
#pragma unroll
    for (int e = 0; e < kChunkTokens / 2; ++e)
      products[first + lane_index() / 4 + e % 4 / 2 * 8][e / 4 * 8 + lane_index() % 4 * 2 + e % 2] =
          sums[e / 4][e % 4];
  }
}

/// With a decay for each channel, every pair of tokens has other factors inside its sum. So a lane lets its
/// own key decay from token to token.
template <Format F, int KeyDim>
TKERN_DEVICE_FN void meet_decaying_keys(const StateJob& job, int64_t token, int64_t head,
                                        PrepareShared<KeyDim>& shared, ChunkRecord<KeyDim>& record) {
  auto& tiles = *reinterpret_cast<DecayedTiles<KeyDim>*>(&record + 1);
  const Tensor& decay = job.call.decay;
  const int j = lane_index();
  for (int i = 0; i < kChunkTokens; ++i) shared.recalls[i][j] = shared.reads[i][j] = 0.0F;
#pragma unroll 1
  for (int column = 0; column < KeyDim; column += kOctet) {
    float key[kOctet], since_start[kOctet], k[kOctet], q[kOctet];
    load_floats<false>(decay.row(0, token + j, head), decay.format, column, static_cast<int>(decay.width()),
                       key);
    __syncwarp();
#pragma unroll
    for (int c = 0; c < kOctet; ++c) shared.kept[j][c] = expf(key[c]), since_start[c] = 1.0F;
    __syncwarp();
    read_octet<F>(shared.keys, j, column, key);
#pragma unroll 4
    for (int i = 0; i < kChunkTokens; ++i) {
      read_octet<F>(shared.keys, i, column, k), read_octet<F>(shared.queries, i, column, q);
      float recall = shared.recalls[i][j], read = shared.reads[i][j];
#pragma unroll
      for (int c = 0; c < kOctet; ++c) {
        const float kept = shared.kept[i][c];
        if (i > j) key[c] *= kept;
        if (i <= j) since_start[c] *= kept;
        recall = fmaf(k[c], key[c], recall), read = fmaf(q[c], key[c], read);
      }
      shared.recalls[i][j] = recall, shared.reads[i][j] = read;
    }
    read_octet<F>(shared.keys, j, column, k), read_octet<F>(shared.queries, j, column, q);
#pragma unroll
    for (int c = 0; c < kOctet; ++c) {
      k[c] *= since_start[c], q[c] *= since_start[c];
      if (j == kChunkTokens - 1) record.kept[column + c] = since_start[c];
    }
    *reinterpret_cast<uint4*>(&tiles.keys.rows[j][column]) = pack_octet<F>(k);
    *reinterpret_cast<uint4*>(&tiles.queries.rows[j][column]) = pack_octet<F>(q);
    *reinterpret_cast<uint4*>(&tiles.writers.rows[j][column]) = pack_octet<F>(key);
  }
}

/// Column j of (I + the strictly lower `system`)^-1, times beta.
template <Format F>
TKERN_DEVICE_FN void invert_column(const float (&system)[kChunkTokens][kChunkTokens + 4], float beta,
                                   ChunkTile<kChunkTokens>& inverse) {
  float column[kChunkTokens];
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) {
    column[i] = i == lane_index() ? beta : 0.0F;
#pragma unroll
    for (int m = 0; m < i; ++m) column[i] = fmaf(-system[i][m], column[m], column[i]);
    store_float(inverse.rows[i], F, lane_index(), column[i]);
  }
}

template <Format F, int KeyDim>
static __global__ void __launch_bounds__(kWarpSize) prepare_chunks(const __grid_constant__ StateJob job) {
  __shared__ PrepareShared<KeyDim> shared;
  const LinearAttentionCall& call = job.call;
  await_earlier_kernels();
  // The chunk that has this record, if any, holds the last of the record's tokens.
  const int64_t head = blockIdx.x % call.value_heads(),
                last = (blockIdx.x / call.value_heads() + 1) * kChunkTokens - 1;
  const StateSequence sequence = sequence_of_token(call.tables, last);
  if (last < sequence.first || last - sequence.first >= job.chunked_tokens(sequence)) return;
  const int64_t token = last - (last - sequence.first) % kChunkTokens;
  auto& record = *reinterpret_cast<ChunkRecord<KeyDim>*>(job.record<KeyDim>(token, head));
  const int j = lane_index();

  fetch_tile<kWarpSize>(shared.keys, call.k, token, call.key_head(head), 0, job.whole, j);
  fetch_tile<kWarpSize>(shared.queries, call.q, token, call.key_head(head), 0, job.whole, j);
  commit_copies();
  const float beta = beta_of(call, token + j, head);
  const float kept = call.decay_per_channel() ? 1.0F : expf(head_decay(call, token + j, head));
  await_copies<0>();
  __syncwarp();
  const float k_factor = call.normalize_qk ? inverse_norm<F>(shared.keys) : 1.0F;
  const float q_factor = (call.normalize_qk ? inverse_norm<F>(shared.queries) : 1.0F) * call.scale;
  if (call.decay_per_channel()) {
    meet_decaying_keys<F>(job, token, head, shared, record);
  } else {
    meet_keys<F>(shared.keys, shared.keys, shared.recalls),
        meet_keys<F>(shared.queries, shared.keys, shared.reads);
  }
  __syncwarp();

  float since_start = 1.0F, since_own = k_factor;
#pragma unroll 4
  for (int i = 0; i < kChunkTokens; ++i) {
    (i > j ? since_own : since_start) *= __shfl_sync(kWholeWarp, kept, i);
    const float recall = __shfl_sync(kWholeWarp, beta * k_factor, i) * since_own * shared.recalls[i][j];
    const float read = __shfl_sync(kWholeWarp, q_factor, i) * since_own * shared.reads[i][j];
    shared.recalls[i][j] = recall;
    store_float(record.weights.rows[i], F, j, i >= j ? read : 0.0F);
  }
  record.recall[j] = k_factor * since_start, record.read[j] = q_factor * since_start,
  record.write[j] = since_own;
  const float whole_chunk = __shfl_sync(kWholeWarp, since_start, kChunkTokens - 1);
  for (int c = j; c < KeyDim && !call.decay_per_channel(); c += kWarpSize) record.kept[c] = whole_chunk;
  __syncwarp();
  if (call.beta.present()) invert_column<F>(shared.recalls, beta, record.solve);
}

}  // namespace tkern::detail::gpu
