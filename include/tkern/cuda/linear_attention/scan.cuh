// Carries a state through its sequence's chunks.
//
// Each of four warps keeps 16 value channels of the state, transposed, as the sums of the tensor cores. Every
// product then has its left operand in registers and its right one in the chunk's tiles, and the warps
// exchange nothing. Each stage of tiles has one more warp, which only fetches them.
#pragma once

#include "tkern/cuda/device/ring.cuh"
#include "tkern/cuda/linear_attention/tiles.cuh"

namespace tkern::detail::gpu {

inline constexpr int kScanColumns = 16 * kWarpgroupWarps;
inline constexpr int kMostScanStages = 4;

template <int KeyDim>
struct ScanStage {
  ChunkTile<kScanColumns>& values;
  DecayedTiles<KeyDim>& tiles;
  ChunkRecord& record;
};

/// The records lie after all the swizzled tiles, which start at multiples of 1024 bytes. With a decay for
/// each head the keys are also the writers, and what follows the queries takes no room.
template <int KeyDim, bool PerChannel>
struct ScanMemory {
  static constexpr int kValueBytes = sizeof(ChunkTile<kScanColumns>);
  static constexpr int kTileBytes =
      kValueBytes +
      (PerChannel ? round_up(int{sizeof(DecayedTiles<KeyDim>)}, 1024) : 2 * int{sizeof(ChunkTile<KeyDim>)});
  static constexpr int kStageBytes = kTileBytes + sizeof(ChunkRecord);
  /// As many as fit the 99 KB of the smaller GPUs.
  static constexpr int kStages = min_of(((99 << 10) - 128) / kStageBytes, kMostScanStages);
  using StageRing = Ring<kStages, Readers::lanes>;
  static constexpr int kBytes = kStages * kStageBytes + sizeof(StageRing);

  template <class Part>
  TKERN_DEVICE_FN Part& at(int offset) {
    extern __shared__ __align__(1024) Byte scan_memory[];
    return *reinterpret_cast<Part*>(scan_memory + offset);
  }

  TKERN_DEVICE_FN ScanStage<KeyDim> stage(int i) {
    return {at<ChunkTile<kScanColumns>>(i * kTileBytes),
            at<DecayedTiles<KeyDim>>(i * kTileBytes + kValueBytes),
            at<ChunkRecord>(kStages * kTileBytes + i * int{sizeof(ChunkRecord)})};
  }

  TKERN_DEVICE_FN StageRing& ring() { return at<StageRing>(kStages * kStageBytes); }
};

template <int KeyDim, bool PerChannel>
TKERN_DEVICE_FN void fetch_stage(const StateJob& job, int64_t token, int head, int first_column,
                                 const ScanStage<KeyDim>& stage) {
  const LinearAttentionCall& call = job.call;
  const Byte* record = job.record<KeyDim>(token, head);
  fetch_block(stage.record, record);
  fetch_tile(stage.values, call.v, token, head, first_column, job.whole);
  if constexpr (PerChannel) {
    fetch_block(stage.tiles, record + sizeof(stage.record));
  } else {
    fetch_tile(stage.tiles.keys, call.k, token, job.key_head(head), 0, job.whole);
    fetch_tile(stage.tiles.queries, call.q, token, job.key_head(head), 0, job.whole);
  }
  commit_copies();
  await_copies<0>();
  if constexpr (kCompilingHopper) fence_async_proxy();
}

template <Format F, int KeyDim, bool PerChannel>
class ScannedState {
 public:
  __device__ __forceinline__ ScannedState(const StateJob& job, int head, int first_column,
                                          int64_t first_token)
      : job_(job),
        first_column_(first_column),
        out_(job.call.out.row(0, first_token + lane_index() / 4, head) +
             2 * (first_column + lane_index() % 4 * 2)) {}

  __device__ __forceinline__ void load(StateRows rows) {
    for_each_element(rows, [](const float* at, bool exists, float& value) { value = exists ? *at : 0.0F; });
    as_operands<F>(state_, rounded_);
  }

  /// After the last chunk.
  __device__ __forceinline__ void store(StateRows rows) {
    put_outputs();
    for_each_element(rows, [](float* at, bool exists, float value) {
      if (exists) *at = value;
    });
  }

  /// The first half of a chunk. What the next state does not wait for is done beside a product that it does
  /// wait for.
  __device__ __forceinline__ void read(const ScanStage<KeyDim>& stage, bool is_first) {
    const bool decays = job_.call.decay.present();
    if (is_first && decays) decay(stage);
    start_products<kTogether>(
        [&] {
          multiply_by_tile<F, kTogether, true, 2 * kChunkTokens>(met_, rounded_, stage.tiles.keys, false);
        },
        rounded_, met_);
    read_values(stage, values_);
    read_factors(stage.record.recall, recall_), read_factors(stage.record.read, read_),
        read_factors(stage.record.write, write_);
    if (!is_first) put_outputs();
    if (!is_first && decays) decay(stage);
    finish_products<kTogether, 0>(met_);
  }

  /// The second half. The formulas are those of ChunkRecord, transposed.
  __device__ __forceinline__ void write(const ScanStage<KeyDim>& stage) {
    ByToken written, scaled;
    if (job_.call.beta.present())
      solve(stage.record, written);
    else
      memcpy(written, values_, sizeof(written));
    uint32_t writes[kTokenSteps][4];
    scale_columns(written, write_, scaled);
    as_operands<F>(scaled, writes);
    const auto& writers = PerChannel ? stage.tiles.writers : stage.tiles.keys;
    start_products<kTogether>(
        [&] { multiply_by_tile<F, kTogether, false, KeyDim>(state_, writes, writers, true); }, writes,
        state_);
    start_output(stage.record, written, scaled);
    finish_products<kTogether, 1>(state_);
    as_operands<F>(state_, rounded_);
    finish_products<kTogether, 0>(scaled);
    as_operands<F>(scaled, outputs_);
  }

 private:
  /// wgmma needs all its operands in registers at once, and a larger state leaves no room for them.
  static constexpr bool kTogether = kCompilingHopper && KeyDim <= 128;
  static constexpr int kTokenTiles = kChunkTokens / 8, kTokenSteps = kChunkTokens / 16;
  using ByToken = float[kTokenTiles][4];

  template <class Move>
  __device__ __forceinline__ void for_each_element(StateRows rows, const Move& move) {
    const LinearAttentionCall& call = job_.call;
    const int64_t key_stride = call.transposed ? 4 : rows.stride,
                  column_stride = call.transposed ? rows.stride : 4;
    const int first_key = lane_index() % 4 * 2, column = first_column_ + lane_index() / 4;
    const int keys = static_cast<int>(call.key_dim()) - first_key,
              columns = static_cast<int>(call.value_dim()) - column;
    Byte* corner = rows.data + first_key * key_stride + column * column_stride;
#pragma unroll
    for (int b = 0; b < KeyDim / 8; ++b, corner += 8 * key_stride) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        move(reinterpret_cast<float*>(corner + i % 2 * key_stride + i / 2 * 8 * column_stride),
             8 * b + i % 2 < keys && i / 2 * 8 < columns, state_[b][i]);
      }
    }
  }

  /// Those of this thread's columns.
  template <int Tiles>
  TKERN_DEVICE_FN void read_factors(const float* factors, float2 (&pairs)[Tiles]) {
#pragma unroll
    for (int n = 0; n < Tiles; ++n)
      pairs[n] = *reinterpret_cast<const float2*>(factors + 8 * n + lane_index() % 4 * 2);
  }

  template <int Tiles>
  TKERN_DEVICE_FN void scale_columns(const float (*sums)[4], const float2 (&pairs)[Tiles],
                                     float (*result)[4]) {
#pragma unroll
    for (int i = 0; i < 4 * Tiles; ++i)
      result[i / 4][i % 4] = sums[i / 4][i % 4] * (i % 2 == 0 ? pairs[i / 4].x : pairs[i / 4].y);
  }

  __device__ __forceinline__ void decay(const ScanStage<KeyDim>& stage) {
#pragma unroll
    for (int b = 0; b < KeyDim / 8; ++b) {
      float2 kept[1] = {{stage.record.kept, stage.record.kept}};
      if constexpr (PerChannel) read_factors(stage.tiles.kept + 8 * b, kept);
      scale_columns(state_ + b, kept, state_ + b);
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

  __device__ __forceinline__ void solve(const ChunkRecord& record, ByToken& written) const {
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; ++i) {
      const float2 factors = recall_[i / 4];
      written[i / 4][i % 4] =
          fmaf(-met_[i / 4][i % 4], i % 2 == 0 ? factors.x : factors.y, values_[i / 4][i % 4]);
    }
    uint32_t misses[kTokenSteps][4];
    as_operands<F>(written, misses);
    multiply_by_tile<F, false, false, kChunkTokens>(written, misses, record.solve,
                                                    false);  // too small to wait for wgmma
  }

  /// Also multiplies what rounding took from u. With a repeated key, a token's output is the sum of all that
  /// the chunk has written, and would gather all their errors.
  __device__ __forceinline__ void start_output(const ChunkRecord& record, const ByToken& written,
                                               ByToken& out) const {
    uint32_t rounded[kTokenSteps][4], lost[kTokenSteps][4] = {};
    as_operands<F>(written, rounded);
    if (job_.call.beta.present()) {
#pragma unroll
      for (int i = 0; i < 4 * kTokenSteps; ++i) {
        const float2 pair = unpack_pair<F>(rounded[i / 4][i % 4]);
        const float* exact = &written[i / 2][i % 2 * 2];
        lost[i / 4][i % 4] = pack_pair<F>(exact[0] - pair.x, exact[1] - pair.y);
      }
      pin(lost);
    }
    scale_columns(met_ + kTokenTiles, read_, out);
    const auto multiply_both = [&] {
      multiply_by_tile<F, kTogether, false, kChunkTokens>(out, rounded, record.weights, true);
      multiply_by_tile<F, kTogether, false, kChunkTokens>(out, lost, record.weights, true);
    };
    start_products<kTogether>(multiply_both, rounded, lost, out);
  }

  __device__ __forceinline__ void put_outputs() {
    const Tensor& target = job_.call.out;
    const int left = static_cast<int>(target.width()) - first_column_ - lane_index() % 4 * 2;
    uint32_t pairs[2 * kTokenTiles];
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) pairs[i] = transpose_matrix(outputs_[i / 4][i % 4]);
    const auto for_each_pair = [&](const auto& store) {
#pragma unroll
      for (int i = 0; i < 2 * kTokenTiles; ++i)
        store(reinterpret_cast<uint16_t*>(out_ + i / 2 * 8 * target.strides[1]) + i % 2 * 8, pairs[i],
              left - i % 2 * 8);
    };
    if (job_.whole) {
      for_each_pair([](uint16_t* at, uint32_t pair, int room) {
        if (room > 0) *reinterpret_cast<uint32_t*>(at) = pair;
      });
    } else {
      for_each_pair([](uint16_t* at, uint32_t pair, int room) {
        if (room > 0) at[0] = static_cast<uint16_t>(pair);
        if (room > 1) at[1] = static_cast<uint16_t>(pair >> 16);
      });
    }
    out_ += kChunkTokens * target.strides[1];
  }

  const StateJob& job_;
  int first_column_;
  Byte* out_;                              ///< This thread's place for the first of `outputs_`.
  uint32_t outputs_[kTokenSteps][4] = {};  ///< Of the last chunk.
  float state_[KeyDim / 8][4];
  uint32_t rounded_[KeyDim / 16][4];
  float met_[2 * kTokenTiles][4] = {};  ///< The state times the keys, then times the queries.
  ByToken values_;
  float2 recall_[kTokenTiles], read_[kTokenTiles], write_[kTokenTiles];
};

/// For a whole block, and a sequence that has chunks.
template <Format F, int KeyDim, bool PerChannel, class StageCursor>
TKERN_DEVICE_FN void scan_sequence(const StateJob& job, const StateSequence& sequence, int head,
                                   int first_column, StageCursor& at) {
  using Memory = ScanMemory<KeyDim, PerChannel>;
  const LinearAttentionCall& call = job.call;
  const int chunks =
      __shfl_sync(kWholeWarp, static_cast<int>(job.chunked_tokens(sequence) / kChunkTokens), 0);
  const int warp = uniform_warp_index();
  auto& ring = Memory::ring();
  if (warp >= kWarpgroupWarps) {
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk, at.advance()) {
      if (at.stage != warp - kWarpgroupWarps) continue;
      ring.await_empty(at);
      fetch_stage<KeyDim, PerChannel>(job, sequence.first + int64_t{chunk} * kChunkTokens, head, first_column,
                                      Memory::stage(at.stage));
      ring.publish(at);
    }
    return;
  }
  ScannedState<F, KeyDim, PerChannel> state(job, head, first_column + 16 * warp, sequence.first);
  state.load(starting_state(call, sequence, head));
  ring.await_full(at);
  state.read(Memory::stage(at.stage), true);
  // Were the loop to start with the reading, ptxas would make the decay wait for that product.
#pragma unroll 1
  for (int chunk = 1;; ++chunk) {
    state.write(Memory::stage(at.stage));
    ring.release(at);
    at.advance();
    if (chunk == chunks) break;
    ring.await_full(at);
    state.read(Memory::stage(at.stage), false);
  }
  state.store(state_rows(call.state, sequence.slot, head));
}

/// A block for each sequence would mostly be idle in a batch of decode, and slow to find that out.
template <Format F, int KeyDim, bool PerChannel>
static __global__ void __launch_bounds__(kWarpgroupSize + kMostScanStages * kWarpSize, 1)
    scan_chunks(const __grid_constant__ StateJob job) {
  using Memory = ScanMemory<KeyDim, PerChannel>;
  const StateTables& tables = job.call.tables;
  if (threadIdx.x == 0) Memory::ring().init(1, kWarpgroupWarps);
  __syncthreads();
  Cursor<Memory::kStages> at;
  uint32_t wait = blockIdx.x;  // sequences with chunks before this block's next
  const int first_column = job.by_pieces.split(wait) * kScanColumns, head = job.by_heads.split(wait);
  await_earlier_kernels();
#pragma unroll 1
  for (int64_t first = 0; first < tables.sequences; first += kWarpSize) {
    const int64_t s = first + lane_index();
    const bool has_chunks = s < tables.sequences && job.chunked_tokens(state_sequence(tables, s)) > 0;
#pragma unroll 1
    for (uint32_t left = __ballot_sync(kWholeWarp, has_chunks); left != 0; left &= left - 1) {
      if (wait-- != 0) continue;
      wait = job.turns - 1;
      scan_sequence<F, KeyDim, PerChannel>(
          job, state_sequence(tables, first + __ffs(static_cast<int>(left)) - 1), head, first_column, at);
    }
  }
}

}  // namespace tkern::detail::gpu
