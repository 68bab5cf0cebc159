// Tokens one at a time. A warp keeps some value channels of one state in registers, so it reads and writes
// them once for all its tokens.
#pragma once

#include "tkern/cuda/device/numbers.cuh"
#include "tkern/cuda/linear_attention/route.h"

namespace tkern::detail::gpu {

inline constexpr int kStepWarps = 4;

/// Four elements from `first` on, with zeros from `end` on. `Whole` promises aligned rows of whole quads.
template <bool Whole>
TKERN_DEVICE_FN void load_quad(const Byte* row, Format format, int first, int end, float (&quad)[4]) {
  if constexpr (Whole) {
    float4 values{};
    if (first < end && format == Format::f32) {
      values = *reinterpret_cast<const float4*>(row + 4 * first);
    } else if (first < end) {
      const uint2 bits = *reinterpret_cast<const uint2*>(row + 2 * first);
      const auto unpack = [format](uint32_t pair) {
        return format == Format::f16 ? unpack_pair<Format::f16>(pair) : unpack_pair<Format::bf16>(pair);
      };
      values = {unpack(bits.x).x, unpack(bits.x).y, unpack(bits.y).x, unpack(bits.y).y};
    }
    quad[0] = values.x, quad[1] = values.y, quad[2] = values.z, quad[3] = values.w;
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = first + i < end ? load_float(row, format, first + i) : 0.0F;
  }
}

template <bool Whole>
TKERN_DEVICE_FN void store_quad(Byte* row, Format format, int first, int end, const float (&quad)[4]) {
  if (Whole && format == Format::f32) {
    if (first < end) *reinterpret_cast<float4*>(row + 4 * first) = {quad[0], quad[1], quad[2], quad[3]};
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i < end) store_float(row, format, first + i, quad[i]);
  }
}

/// `KeyLanes` lanes share four value channels. Each has `Quads` blocks of 4 by 4, which it can move 16 bytes
/// at a time in either layout.
template <int KeyLanes, int Quads, bool Whole>
class StatePiece {
 public:
  static constexpr int kColumnLanes = kWarpSize / KeyLanes, kColumns = 4 * kColumnLanes;
  /// Decode needs many states in flight, so the registers are held to what leaves room for these.
  static constexpr int kResidentBlocks = Whole && Quads <= 4 ? 3 : 1;

  __device__ __forceinline__ StatePiece(const LinearAttentionCall& call, int64_t head, int first_column)
      : call_(call),
        head_(head),
        key_head_(call.key_head(head)),
        column_(first_column + lane_index() % kColumnLanes * 4),
        key_dim_(static_cast<int>(call.key_dim())),
        value_dim_(static_cast<int>(call.value_dim())) {}

  __device__ __forceinline__ void load(StateRows rows) {
    for_each_quad(rows, [](const Byte* row, int first, int end, float& a, float& b, float& c, float& d) {
      float quad[4];
      load_quad<Whole>(row, Format::f32, first, end, quad);
      a = quad[0], b = quad[1], c = quad[2], d = quad[3];
    });
  }

  __device__ __forceinline__ void store(StateRows rows) {
    for_each_quad(rows, [](Byte* row, int first, int end, float a, float b, float c, float d) {
      store_quad<Whole>(row, Format::f32, first, end, {a, b, c, d});
    });
  }

  __device__ __forceinline__ void advance(int64_t token) {
    float k[Quads][4], q[Quads][4], written[4];
    load_quad<Whole>(call_.v.row(0, token, head_), call_.v.format, column_, value_dim_, written);
    const float k_factor = load_keys(call_.k, token, k),
                q_factor = load_keys(call_.q, token, q) * call_.scale;
    const float beta = beta_of(call_, token, head_);
    decay(token);
    float out[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (call_.beta.present()) written[j] = beta * fmaf(-k_factor, read(k, j), written[j]);
      written[j] *= k_factor;
#pragma unroll
      for (int c = 0; c < 4 * Quads; ++c) state_[c][j] = fmaf(k[c / 4][c % 4], written[j], state_[c][j]);
      out[j] = q_factor * read(q, j);
    }
    put(token, out);
  }

  __device__ __forceinline__ void put(int64_t token, const float (&out)[4]) const {
    if (lane_index() < kColumnLanes)
      store_quad<Whole>(call_.out.row(0, token, head_), call_.out.format, column_, value_dim_, out);
  }

  __device__ __forceinline__ void prefetch(int64_t token) const {
    const int64_t unit = stride_unit(call_.k.format), channel = min(lane_index() * 32, key_dim_ - 1);
    prefetch_to_l2(call_.k.row(0, token, key_head_) + channel * unit);
    prefetch_to_l2(call_.q.row(0, token, key_head_) + channel * unit);
    prefetch_to_l2(call_.v.row(0, token, head_) + min(column_, value_dim_ - 1) * unit);
  }

 private:
  TKERN_DEVICE_FN int first_key(int quad) { return 4 * (quad * KeyLanes + lane_index() / kColumnLanes); }

  template <class Move>
  __device__ __forceinline__ void for_each_quad(StateRows rows, const Move& move) {
    if (call_.transposed) {
#pragma unroll
      for (int i = 0; i < 4 * Quads; ++i) {
        const int c = i / 4 * 4, j = i % 4;
        move(rows.row(column_ + j), first_key(i / 4), column_ + j < value_dim_ ? key_dim_ : 0, state_[c][j],
             state_[c + 1][j], state_[c + 2][j], state_[c + 3][j]);
      }
    } else {
#pragma unroll
      for (int c = 0; c < 4 * Quads; ++c) {
        const int key = first_key(c / 4) + c % 4;
        move(rows.row(key), column_, key < key_dim_ ? value_dim_ : 0, state_[c][0], state_[c][1],
             state_[c][2], state_[c][3]);
      }
    }
  }

  /// Returns what the row must be multiplied by.
  __device__ __forceinline__ float load_keys(const Tensor& tensor, int64_t token,
                                             float (&row)[Quads][4]) const {
    float squares = 0.0F;
#pragma unroll
    for (int i = 0; i < Quads; ++i) {
      load_quad<Whole>(tensor.row(0, token, key_head_), tensor.format, first_key(i), key_dim_, row[i]);
#pragma unroll
      for (const float value : row[i]) squares = fmaf(value, value, squares);
    }
    return call_.normalize_qk ? rsqrtf(warp_sum<kColumnLanes>(squares) + kUnitNormEps) : 1.0F;
  }

  __device__ __forceinline__ void decay(int64_t token) {
    const float of_head = call_.decay_per_channel() ? 1.0F : expf(head_decay(call_, token, head_));
#pragma unroll
    for (int i = 0; i < Quads; ++i) {
      float kept[4] = {of_head, of_head, of_head, of_head};
      if (call_.decay_per_channel()) {
        load_quad<Whole>(call_.decay.row(0, token, head_), call_.decay.format, first_key(i), key_dim_, kept);
#pragma unroll
        for (float& value : kept) value = expf(value);
      }
#pragma unroll
      for (int e = 0; e < 16; ++e)
        state_[4 * i + e / 4][e % 4] = __fmul_rn(state_[4 * i + e / 4][e % 4], kept[e / 4]);
    }
  }

  __device__ __forceinline__ float read(const float (&row)[Quads][4], int j) const {
    float sum = 0.0F;
#pragma unroll
    for (int c = 0; c < 4 * Quads; ++c) sum = fmaf(row[c / 4][c % 4], state_[c][j], sum);
    return warp_sum<kColumnLanes>(sum);
  }

  const LinearAttentionCall& call_;
  int64_t head_, key_head_;
  int column_, key_dim_, value_dim_;
  float state_[4 * Quads][4];
};

template <class Piece>
static __global__ void __launch_bounds__(kStepWarps* kWarpSize, Piece::kResidentBlocks)
    step_states(const __grid_constant__ StateJob job) {
  constexpr int64_t kTokensAhead = 4;
  const LinearAttentionCall& call = job.call;
  const StateTables& tables = call.tables;
  await_earlier_kernels();
  const int64_t pieces = ceil_div(call.value_dim(), Piece::kColumns);
  const int64_t warp = int64_t{blockIdx.x} * kStepWarps + uniform_warp_index();
  const int64_t s = warp / pieces / call.value_heads(), head = warp / pieces % call.value_heads();
  if (s >= tables.sequences) return;
  const StateSequence sequence = state_sequence(tables, s);
  const int64_t first = job.chunked_tokens(sequence);
  if (first == sequence.length) return;
  Piece piece(call, head, static_cast<int>(warp % pieces) * Piece::kColumns);
  if (!tables.has_slot(sequence.slot)) {
    for (int64_t t = 0; t < sequence.length; ++t) piece.put(sequence.first + t, {0.0F, 0.0F, 0.0F, 0.0F});
    return;
  }
  piece.prefetch(sequence.first + first);
  piece.load(first == 0 ? starting_state(call, sequence, head) : state_rows(call.state, sequence.slot, head));
  for (int64_t t = first; t < sequence.length; ++t) {
    if (t + kTokensAhead < sequence.length) piece.prefetch(sequence.first + t + kTokensAhead);
    piece.advance(sequence.first + t);
#pragma unroll 1
    for (int own = 0; own < (t + 1 == sequence.length ? 2 : 1); ++own) {
      const int64_t slot = own != 0 ? sequence.slot : snapshot_slot(tables, sequence, t);
      if (tables.has_slot(slot)) piece.store(state_rows(call.state, slot, head));
    }
  }
}

}  // namespace tkern::detail::gpu
