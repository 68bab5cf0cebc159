// The part of a chunk that needs no state. A warp takes one head of one chunk, and lane j its token j.
//
// Decays are only ever multiplied together, never divided, so none is too strong.
#pragma once

#include "tkern/cuda/device/state_batch.cuh"
#include "tkern/cuda/linear_attention/gates.cuh"
#include "tkern/cuda/linear_attention/tiles.cuh"

namespace tkern::detail::gpu {

using TokenPairs = float[kChunkTokens][kChunkTokens + 4];

struct alignas(16) KeyMeetings {
  TokenPairs recalls, reads;  ///< At [i][j], token i's k and q times token j's k. Only i >= j counts.
  float key_squares[kChunkTokens], query_squares[kChunkTokens];
  float4 gates[kChunkTokens];  ///< What a token keeps, and the factors of its rows of recalls and reads.
};

/// With a decay for each head the meetings replace the tiles, which leaves room for more warps.
template <int KeyDim, bool PerChannel>
union PrepareShared {
  struct {
    ChunkTile<KeyDim> keys, queries;
  } tiles;
  struct {
    Byte kept_clear[PerChannel ? 2 * sizeof(ChunkTile<KeyDim>) : 16];
    KeyMeetings meetings;
    alignas(16) float kept[kChunkTokens][kOctet];
  } results;
};

template <Format F, int KeyDim>
TKERN_DEVICE_FN void read_octet(const ChunkTile<KeyDim>& tile, int row, int column, float (&values)[kOctet]) {
  unpack_octet<F>(*reinterpret_cast<const uint4*>(tile.octet(row, column)), values);
}

/// The meetings without decay. They may overlap the tiles.
template <Format F, int KeyDim>
TKERN_DEVICE_FN void meet_keys(const ChunkTile<KeyDim>& keys, const ChunkTile<KeyDim>& queries,
                               KeyMeetings& meetings) {
  constexpr int kBlocks = kChunkTokens / 8;
  float recalls[2][kBlocks][4] = {}, reads[2][kBlocks][4] = {}, squares[kBlocks][4] = {};
#pragma unroll 2
  for (int column = 0; column < KeyDim; column += 16) {
    uint32_t k[2][4], q[2][4];
#pragma unroll
    for (int m = 0; m < 2; ++m)
      load_matrices(k[m], quarters_down(keys, 16 * m, column)),
          load_matrices(q[m], quarters_down(queries, 16 * m, column));
#pragma unroll
    for (int n = 0; n < kBlocks; ++n) {
      mma<F>(squares[n], q[n / 2], q[n / 2][n % 2], q[n / 2][n % 2 + 2]);
#pragma unroll
      for (int m = n / 2; m < 2; ++m) {
        mma<F>(recalls[m][n], k[m], k[n / 2][n % 2], k[n / 2][n % 2 + 2]);
        mma<F>(reads[m][n], q[m], k[n / 2][n % 2], k[n / 2][n % 2 + 2]);
      }
    }
  }
  __syncwarp();
  const int row = lane_index() / 4, column = lane_index() % 4 * 2;
#pragma unroll
  for (int n = 0; n < kBlocks; ++n) {
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const auto pair_of = [&](const float(&sums)[4]) {
        return float2{sums[i % 2 * 2], sums[i % 2 * 2 + 1]};
      };
      *reinterpret_cast<float2*>(&meetings.recalls[8 * i + row][8 * n + column]) = pair_of(recalls[i / 2][n]);
      *reinterpret_cast<float2*>(&meetings.reads[8 * i + row][8 * n + column]) = pair_of(reads[i / 2][n]);
    }
    const auto diagonal_of = [&](const float(&sums)[4]) {
      return row == column ? sums[n % 2 * 2] : sums[n % 2 * 2 + 1];
    };
    if (row / 2 * 2 == column) {
      meetings.key_squares[8 * n + row] = diagonal_of(recalls[n / 2][n]);
      meetings.query_squares[8 * n + row] = diagonal_of(squares[n]);
    }
  }
  __syncwarp();
}

/// With a decay for each channel, every pair of tokens has other factors inside its sum. So a lane lets its
/// own key decay from token to token.
template <Format F, int KeyDim>
TKERN_DEVICE_FN void meet_decaying_keys(const Tensor& decay, int64_t token, int head,
                                        PrepareShared<KeyDim, true>& shared, DecayedTiles<KeyDim>& tiles) {
  const auto& [keys, queries] = shared.tiles;
  KeyMeetings& meetings = shared.results.meetings;
  auto& kept = shared.results.kept;
  const int j = lane_index();
  float recalls[kChunkTokens] = {}, reads[kChunkTokens] = {}, key_squares = 0.0F, query_squares = 0.0F;
#pragma unroll 1
  for (int column = 0; column < KeyDim; column += kOctet) {
    float key[kOctet], since_start[kOctet], k[kOctet], q[kOctet];
    load_floats<false>(decay.row(0, token + j, head), decay.format, column, static_cast<int>(decay.width()),
                       k);
    __syncwarp();
#pragma unroll
    for (int c = 0; c < kOctet; ++c) kept[j][c] = kept_share(k[c]), since_start[c] = 1.0F;
    __syncwarp();
    read_octet<F>(keys, j, column, key);
#pragma unroll
    for (int i = 0; i < kChunkTokens; ++i) {
      read_octet<F>(keys, i, column, k), read_octet<F>(queries, i, column, q);
#pragma unroll
      for (int c = 0; c < kOctet; ++c) {
        if (i > j) key[c] *= kept[i][c];
        if (i <= j) since_start[c] *= kept[i][c];
        recalls[i] = fmaf(k[c], key[c], recalls[i]), reads[i] = fmaf(q[c], key[c], reads[i]);
      }
    }
    read_octet<F>(keys, j, column, k), read_octet<F>(queries, j, column, q);
#pragma unroll
    for (int c = 0; c < kOctet; ++c) {
      key_squares = fmaf(k[c], k[c], key_squares), query_squares = fmaf(q[c], q[c], query_squares);
      k[c] *= since_start[c], q[c] *= since_start[c];
      if (j == kChunkTokens - 1) tiles.kept[column + c] = since_start[c];
    }
    *reinterpret_cast<uint4*>(tiles.keys.octet(j, column)) = pack_octet<F>(k);
    *reinterpret_cast<uint4*>(tiles.queries.octet(j, column)) = pack_octet<F>(q);
    *reinterpret_cast<uint4*>(tiles.writers.octet(j, column)) = pack_octet<F>(key);
  }
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) meetings.recalls[i][j] = recalls[i], meetings.reads[i][j] = reads[i];
  meetings.key_squares[j] = key_squares, meetings.query_squares[j] = query_squares;
}

template <Format F>
TKERN_DEVICE_FN void store_own_row(const float (&values)[kChunkTokens], ChunkTile<kChunkTokens>& tile) {
#pragma unroll
  for (int first = 0; first < kChunkTokens; first += kOctet) {
    float octet[kOctet];
    memcpy(octet, values + first, sizeof(octet));
    *reinterpret_cast<uint4*>(tile.octet(lane_index(), first)) = pack_octet<F>(octet);
  }
}

/// Puts the decays and the factors of q and k into the meetings, and writes all of the record but `solve`.
template <Format F>
TKERN_DEVICE_FN void weigh_meetings(const LinearAttentionCall& call, float kept, float beta,
                                    KeyMeetings& meetings, ChunkRecord& record) {
  const int j = lane_index();
  const auto factor_of = [&](float squares) {
    return call.normalize_qk ? rsqrtf(squares + kUnitNormEps) : 1.0F;
  };
  const float k_factor = factor_of(meetings.key_squares[j]),
              q_factor = factor_of(meetings.query_squares[j]) * call.scale;
  meetings.gates[j] = {kept, beta * k_factor, q_factor, 0.0F};
  __syncwarp();
  float since_start = 1.0F, since_own = k_factor, weights[kChunkTokens], recalls[kChunkTokens];
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) {
    const float4 gates = meetings.gates[i];
    if (i > j) since_own *= gates.x;
    if (i <= j) since_start *= gates.x;
    recalls[i] = gates.y * since_own * meetings.recalls[i][j];
    weights[i] = i >= j ? gates.z * since_own * meetings.reads[i][j] : 0.0F;
  }
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) meetings.recalls[i][j] = recalls[i];
  store_own_row<F>(weights, record.weights);
  record.recall[j] = k_factor * since_start, record.read[j] = q_factor * since_start,
  record.write[j] = since_own;
  if (j == kChunkTokens - 1) record.kept = since_start;
  __syncwarp();
}

/// Column j of (I + the strictly lower `system`)^-1, times beta.
template <Format F>
TKERN_DEVICE_FN void invert_column(const TokenPairs& system, float beta,
                                   ChunkTile<kChunkTokens>& transposed) {
  float column[kChunkTokens];
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) {
    column[i] = i == lane_index() ? beta : 0.0F;
#pragma unroll
    for (int m = 0; m < i; ++m) column[i] = fmaf(-system[i][m], column[m], column[i]);
  }
  store_own_row<F>(column, transposed);
}

template <Format F, int KeyDim, bool PerChannel>
static __global__ void __launch_bounds__(kWarpSize, 12) prepare_chunks(const __grid_constant__ StateJob job) {
  __shared__ PrepareShared<KeyDim, PerChannel> shared;
  const LinearAttentionCall& call = job.call;
  uint32_t number = blockIdx.x;
  const int head = job.by_heads.split(number);
  await_earlier_kernels();
  // The chunk that has this record, if any, holds the last of the record's tokens.
  const int64_t last = (int64_t{number} + 1) * kChunkTokens - 1;
  const StateSequence sequence = state_sequence(
      call.tables, find_sequence(call.tables, [&](int64_t /*s*/, int64_t first) { return first <= last; }));
  if (last < sequence.first || last - sequence.first >= job.chunked_tokens(sequence)) return;
  const int64_t token = last - (last - sequence.first) % kChunkTokens;
  auto& record = *reinterpret_cast<ChunkRecord*>(job.record<KeyDim>(token, head));

  fetch_tile(shared.tiles.keys, call.k, token, job.key_head(head), 0, job.whole);
  fetch_tile(shared.tiles.queries, call.q, token, job.key_head(head), 0, job.whole);
  commit_copies();
  const Gates gates(call, token + lane_index(), head);
  const float kept = gates.kept(), beta = gates.beta();
  await_copies<0>();
  __syncwarp();
  KeyMeetings& meetings = shared.results.meetings;
  if constexpr (PerChannel)
    meet_decaying_keys<F>(call.decay, token, head, shared,
                          *reinterpret_cast<DecayedTiles<KeyDim>*>(&record + 1));
  else
    meet_keys<F>(shared.tiles.keys, shared.tiles.queries, meetings);
  weigh_meetings<F>(call, kept, beta, meetings, record);
  if (call.beta.present()) invert_column<F>(meetings.recalls, beta, record.solve);
}

}  // namespace tkern::detail::gpu
