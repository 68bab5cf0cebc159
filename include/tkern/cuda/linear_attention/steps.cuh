// Tokens one at a time. A warp keeps some value channels of one state in registers, so it reads and writes
// them once for all its tokens. A block's warps have the same head, and each readies one input for all.
#pragma once

#include "tkern/cuda/linear_attention/gates.cuh"
#include "tkern/cuda/linear_attention/route.h"
#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

inline constexpr int kStepWarps = 4;

/// A token in shared memory, with zeros past the ends of its rows. Of v it has the block's channels.
template <int KeyDim>
struct alignas(16) StepToken {
  enum Input : int { k, q, v, kept };

  float rows[kStepWarps][KeyDim];
  float factors[kStepWarps];  ///< Of k and q, and for v beta.
};

/// A warp that reads one of a token's inputs.
template <int KeyDim>
class InputReader {
 public:
  __device__ __forceinline__ InputReader(const StateJob& job, int head, int first_column, int columns)
      : call_(job.call), input_(uniform_warp_index()), head_(head) {
    const Tensor& tensor = this->tensor();
    const int first = input_ == Token::v ? first_column : 0, width = static_cast<int>(tensor.width());
    start_ =
        tensor.row(0, 0, input_ < Token::v ? job.key_head(head) : head) + first * stride_unit(tensor.format);
    count_ = input_ == Token::v ? min(width - first, columns) : tensor.rank == 3 ? width : 0;
  }

  __device__ __forceinline__ void read(int64_t number, bool has_next, StepToken<KeyDim>& token) const {
    constexpr int kAtOnce = 4;
    const Format format = tensor().format;
    const Byte* row = start_ + number * tensor().strides[1];
    float* target = token.rows[input_];
    float squares = 0.0F, gate = 0.0F;
#pragma unroll 1
    for (int first = lane_index(); first < KeyDim; first += kAtOnce * kWarpSize) {
      PendingFloat pending[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        pending[i] = {row, format, first + i * kWarpSize, first + i * kWarpSize < count_};
      if (input_ == Token::v) gate = Gates(call_, number, head_).beta();
      if (input_ == Token::kept) gate = Gates(call_, number, head_).kept();
      float values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        values[i] = pending[i].as(format), squares = fmaf(values[i], values[i], squares);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) target[first + i * kWarpSize] = count_ == 0 ? gate : values[i];
    }
    if (input_ == Token::kept && count_ > 0) {
#pragma unroll 1
      for (int c = lane_index(); c < KeyDim; c += kWarpSize) target[c] = kept_share(target[c]);
    }
    if (input_ < Token::v) {
      gate = call_.normalize_qk ? rsqrtf(warp_sum(squares) + kUnitNormEps) : 1.0F;
      if (input_ == Token::q) gate *= call_.scale;
    }
    if (lane_index() == 0) token.factors[input_] = gate;
    if (has_next && 16 * lane_index() < count_)
      prefetch_to_l2(row + tensor().strides[1] + 16 * lane_index() * stride_unit(format));
  }

 private:
  using Token = StepToken<KeyDim>;

  [[nodiscard]] __device__ __forceinline__ const Tensor& tensor() const {
    return input_ == Token::k   ? call_.k
           : input_ == Token::q ? call_.q
           : input_ == Token::v ? call_.v
                                : call_.decay;
  }

  const LinearAttentionCall& call_;
  int input_, head_, count_;
  const Byte* start_;
};

/// `KeyLanes` lanes share four value channels. Each has `Quads` blocks of 4 by 4, which it can move 16 bytes
/// at a time in either layout if the rows are `Whole`.
template <int KeyLanes, int Quads, bool Whole>
class StatePiece {
 public:
  static constexpr int kColumnLanes = kWarpSize / KeyLanes, kBlockColumns = 4 * kColumnLanes * kStepWarps;
  /// Decode needs many states in flight, so the registers are held to what leaves room for these.
  static constexpr int kResidentBlocks = Whole && Quads <= 4 ? 4 : 1;
  static constexpr int kKeyDim = 4 * Quads * KeyLanes;
  using Token = StepToken<kKeyDim>;

  __device__ __forceinline__ StatePiece(const LinearAttentionCall& call, int block_column)
      : call_(call), column_(block_column + column_in_block()) {}

  __device__ __forceinline__ void load(StateRows rows) {
    for_each_quad(rows, [](const float* at, int room, float& a, float& b, float& c, float& d) {
      float4 quad{};
      if (Whole && room > 0) quad = *reinterpret_cast<const float4*>(at);
      if (!Whole)
        quad = {room > 0 ? at[0] : 0.0F, room > 1 ? at[1] : 0.0F, room > 2 ? at[2] : 0.0F,
                room > 3 ? at[3] : 0.0F};
      a = quad.x, b = quad.y, c = quad.z, d = quad.w;
    });
  }

  __device__ __forceinline__ void store(StateRows rows) {
    for_each_quad(rows, [](float* at, int room, float a, float b, float c, float d) {
      if (Whole && room > 0) *reinterpret_cast<float4*>(at) = {a, b, c, d};
      if (!Whole && room > 0) at[0] = a;
      if (!Whole && room > 1) at[1] = b;
      if (!Whole && room > 2) at[2] = c;
      if (!Whole && room > 3) at[3] = d;
    });
  }

  /// Returns the output that `put` takes from this lane.
  __device__ __forceinline__ float advance(const Token& token) {
    float recalled[4] = {}, written[4], out[4] = {};
#pragma unroll
    for (int c = 0; c < 4 * Quads; ++c) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        state_[c][j] = __fmul_rn(state_[c][j], own(token.rows[Token::kept], c));
        recalled[j] = fmaf(own(token.rows[Token::k], c), state_[c][j], recalled[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float value = token.rows[Token::v][column_in_block() + j];
      const float delta = token.factors[Token::v] *
                          fmaf(-token.factors[Token::k], warp_sum<kColumnLanes>(recalled[j]), value);
      written[j] = (call_.beta.present() ? delta : value) * token.factors[Token::k];
    }
#pragma unroll
    for (int c = 0; c < 4 * Quads; ++c) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        state_[c][j] = fmaf(own(token.rows[Token::k], c), written[j], state_[c][j]);
        out[j] = fmaf(own(token.rows[Token::q], c), state_[c][j], out[j]);
      }
    }
    float chosen = 0.0F;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float sum = warp_sum<kColumnLanes>(out[j]);
      chosen = key_lane() == j ? sum : chosen;
    }
    return token.factors[Token::q] * chosen;
  }

  __device__ __forceinline__ void put(int64_t token, int head, float out) const {
    if (key_lane() < 4 && column_ + key_lane() < static_cast<int>(call_.value_dim()))
      store_float(call_.out.row(0, token, head), call_.out.format, column_ + key_lane(), out);
  }

 private:
  TKERN_DEVICE_FN int key_lane() { return lane_index() / kColumnLanes; }
  TKERN_DEVICE_FN int column_in_block() {
    return 4 * (warp_index() * kColumnLanes + lane_index() % kColumnLanes);
  }
  /// From this lane's first key channel to its channel c.
  TKERN_DEVICE_FN int key_offset(int c) { return c / 4 * 4 * KeyLanes + c % 4; }

  TKERN_DEVICE_FN float own(const float* row, int c) {
    const float4 quad = reinterpret_cast<const float4*>(row)[key_lane() + c / 4 * KeyLanes];
    return c % 4 == 0 ? quad.x : c % 4 == 1 ? quad.y : c % 4 == 2 ? quad.z : quad.w;
  }

  /// Calls `move(address, elements that exist from there on, four of the state)`.
  template <class Move>
  __device__ __forceinline__ void for_each_quad(StateRows rows, const Move& move) {
    const int keys = static_cast<int>(call_.key_dim()) - 4 * key_lane(),
              columns = static_cast<int>(call_.value_dim()) - column_;
    if (Whole && call_.key_dim() == kKeyDim && call_.value_dim() % kBlockColumns == 0)
      return for_each_quad(rows, kKeyDim, 4, move);
    for_each_quad(rows, keys, columns, move);
  }

  template <class Move>
  __device__ __forceinline__ void for_each_quad(StateRows rows, int keys, int columns, const Move& move) {
    if (call_.transposed) {
#pragma unroll
      for (int i = 0; i < 4 * Quads; ++i) {
        const int c = i / 4 * 4, j = i % 4;
        move(reinterpret_cast<float*>(rows.row(column_ + j)) + 4 * key_lane() + key_offset(c),
             j < columns ? keys - key_offset(c) : 0, state_[c][j], state_[c + 1][j], state_[c + 2][j],
             state_[c + 3][j]);
      }
    } else {
      Byte* at = rows.row(4 * key_lane()) + 4 * column_;
#pragma unroll
      for (int c = 0; c < 4 * Quads; at += (key_offset(c + 1) - key_offset(c)) * rows.stride, ++c) {
        move(reinterpret_cast<float*>(at), key_offset(c) < keys ? columns : 0, state_[c][0], state_[c][1],
             state_[c][2], state_[c][3]);
      }
    }
  }

  const LinearAttentionCall& call_;
  int column_;
  float state_[4 * Quads][4];
};

/// Asks L2 for the state of a block that starts later, so that memory does not wait for the blocks'
/// arithmetic.
template <class Piece>
TKERN_DEVICE_FN void prefetch_later_state(const StateJob& job) {
  constexpr int kBytes = 4 * Piece::kKeyDim * Piece::kBlockColumns;
  const LinearAttentionCall& call = job.call;
  uint32_t s = blockIdx.x + kBytesAhead / kBytes;
  if (s >= gridDim.x || call.initial_state.present()) return;
  const int first_column = job.by_pieces.split(s) * Piece::kBlockColumns, head = job.by_heads.split(s);
  const int64_t slot = call.tables.slots.present() ? index_at(call.tables.slots, s) : s;
  if (!call.tables.has_slot(slot)) return;
  const StateRows rows = state_rows(call.state, slot, head);
#pragma unroll
  for (unsigned at = 32 * threadIdx.x; at < kBytes / 4; at += 32 * kStepWarps * kWarpSize) {
    const int key = static_cast<int>(call.transposed ? at % Piece::kKeyDim : at / Piece::kBlockColumns);
    const int column =
        first_column + static_cast<int>(call.transposed ? at / Piece::kKeyDim : at % Piece::kBlockColumns);
    if (key < call.key_dim() && column < call.value_dim())
      prefetch_to_l2(call.transposed ? rows.row(column) + 4 * key : rows.row(key) + 4 * column);
  }
}

template <class Piece>
static __global__ void __launch_bounds__(kStepWarps* kWarpSize, Piece::kResidentBlocks)
    step_states(const __grid_constant__ StateJob job) {
  __shared__ typename Piece::Token tokens[2];
  const LinearAttentionCall& call = job.call;
  const StateTables& tables = call.tables;
  uint32_t s = blockIdx.x;
  const int first_column = job.by_pieces.split(s) * Piece::kBlockColumns, head = job.by_heads.split(s);
  const InputReader<Piece::kKeyDim> reader(job, head, first_column, Piece::kBlockColumns);
  await_earlier_kernels();
  const StateSequence sequence = state_sequence(tables, s);
  const int64_t first = job.chunked_tokens(sequence);
  if (first == sequence.length) return;
  Piece piece(call, first_column);
  if (!tables.has_slot(sequence.slot)) {
#pragma unroll 1
    for (int64_t t = 0; t < sequence.length; ++t) piece.put(sequence.first + t, head, 0.0F);
    return;
  }
  piece.load(first == 0 ? starting_state(call, sequence, head) : state_rows(call.state, sequence.slot, head));
  prefetch_later_state<Piece>(job);
#pragma unroll 1
  for (int64_t t = first; t < sequence.length; ++t) {
    reader.read(sequence.first + t, t + 1 < sequence.length, tokens[t & 1]);
    __syncthreads();
    piece.put(sequence.first + t, head, piece.advance(tokens[t & 1]));
#pragma unroll 1
    for (int own = tables.snapshots() > 0 ? 0 : 1; own < (t + 1 == sequence.length ? 2 : 1); ++own) {
      const int64_t slot = own != 0 ? sequence.slot : snapshot_slot(tables, sequence, t);
      if (tables.has_slot(slot)) piece.store(state_rows(call.state, slot, head));
    }
  }
}

}  // namespace tkern::detail::gpu
