// RoPE: building the tables, and rotating with them.
#pragma once

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/octets.cuh"
#include "tkern/spec/rope.h"

namespace tkern::detail::gpu {

inline constexpr int kRopeThreads = 128;
inline constexpr int kRopeRunTokens = 16;
inline constexpr int kRopeHeads = 2;  // share one read of the tables, which are twice a 16-bit head's bytes

struct RopePlace {
  int batch, first_head, token, piece;
  bool is_q;
};

/// A thread has 16 channels of one token in up to kRopeHeads heads. The pieces of a head that rotate come
/// first.
struct RopeJob {
  Divisor pieces, run_tokens, head_groups,
      runs;  ///< From the fastest. All heads take a run of tokens in turn, so that its table rows stay in L2.
  int rotating_pieces, q_groups;
  uint32_t threads;
  RopeCall call;

  [[nodiscard]] __device__ __forceinline__ RopePlace place_of(uint32_t thread) const {
    const int piece = pieces.split(thread), token_in_run = run_tokens.split(thread),
              group = head_groups.split(thread);
    const int token = runs.split(thread) * static_cast<int>(run_tokens.value) + token_in_run;
    const bool is_q = group < q_groups;
    return {static_cast<int>(thread), (is_q ? group : group - q_groups) * kRopeHeads, token, piece, is_q};
  }
};

/// The threads of a token's heads bring them into L2, a cache line each.
template <Format T>
TKERN_DEVICE_FN void prefetch_heads(const RopeJob& job, uint32_t thread) {
  if (thread >= job.threads) return;
  const RopePlace place = job.place_of(thread);
  const Tensor& source = place.is_q ? job.call.q : job.call.k;
  const int head = place.first_head + place.piece % kRopeHeads, offset = place.piece / kRopeHeads * 128;
  if (place.token < source.extents[2] && head < source.extents[1] &&
      offset / Octet<T>::kUnit < source.width())
    prefetch_to_l2(source.row(place.batch, head, place.token) + offset);
}

/// cos and sin of one pair of one token.
[[maybe_unused]] __device__ __noinline__ static float2 turn_of(const RopeTables& tables, int batch, int token,
                                                               int pair) {
  const int64_t row = rope_row(tables, tables.axes() == 1 ? 0 : rope_axis(tables, pair), batch, token);
  return {load_float(tables.cos.row(0, batch, row), tables.cos.format, pair),
          load_float(tables.sin.row(0, batch, row), tables.sin.format, pair)};
}

/// Eight pairs from `first` on.
template <bool Whole>
TKERN_DEVICE_FN void load_turns(const RopeTables& tables, int batch, int token, int first,
                                float (&cos)[kOctet], float (&sin)[kOctet]) {
  const int pairs = static_cast<int>(tables.pairs());
  if (Whole || tables.axes() == 1) {
    const int64_t row = rope_row(tables, 0, batch, token);
    load_floats<Whole>(tables.cos.row(0, batch, row), tables.cos.format, first, pairs, cos);
    load_floats<Whole>(tables.sin.row(0, batch, row), tables.sin.format, first, pairs, sin);
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const float2 turn = turn_of(tables, batch, token, min(first + i, pairs - 1));
      cos[i] = turn.x, sin[i] = turn.y;
    }
  }
}

template <Format T>
TKERN_DEVICE_FN void rotate_octets(Octet<T> (&octets)[2], bool halves, const float (&cos)[kOctet],
                                   const float (&sin)[kOctet]) {
  float x[2][kOctet];
  octets[0].unpack(x[0]), octets[1].unpack(x[1]);
  if (halves) {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) rotate_pair(x[0][i], x[1][i], cos[i], sin[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      rotate_pair(x[i / 4][i % 4 * 2], x[i / 4][i % 4 * 2 + 1], cos[i], sin[i]);
  }
  octets[0] = Octet<T>::pack(x[0]), octets[1] = Octet<T>::pack(x[1]);
}

/// `Whole` also promises that positions have one axis.
template <Format T, bool Whole>
static __global__ void __launch_bounds__(kRopeThreads) rotate_heads(const __grid_constant__ RopeJob job) {
  const RopeCall& call = job.call;
  const uint32_t number = blockIdx.x * kRopeThreads + threadIdx.x;
  constexpr uint32_t kThreadsAhead = kBytesAhead / 2 / (2 * kRopeHeads * sizeof(Octet<T>));
  if (number < kThreadsAhead) prefetch_heads<T>(job, number);
  await_earlier_kernels();
  const auto [batch, first_head, token, piece, is_q] = job.place_of(number);
  if (number >= job.threads || token >= call.q.extents[2]) return;
  const Tensor& source = is_q ? call.q : call.k;
  const Tensor& target = is_q ? call.q_out : call.k_out;
  const int heads = static_cast<int>(source.extents[1]) - first_head;

  const int pairs = static_cast<int>(call.tables.pairs());
  const bool rotates = piece < job.rotating_pieces;
  const bool halves = rotates && call.tables.options.pairing == RopePairing::halves;
  const int start = rotates ? piece * (halves ? kOctet : 2 * kOctet)
                            : 2 * pairs + (piece - job.rotating_pieces) * 2 * kOctet;
  const int end = rotates ? 2 * pairs : static_cast<int>(source.width());
  const int firsts[] = {start, start + (halves ? pairs : kOctet)}, ends[] = {halves ? pairs : end, end};

  Octet<T> octets[kRopeHeads][2];
  const Byte* input = source.row(batch, first_head, token);
#pragma unroll
  for (int i = 0; i < 2 * kRopeHeads; ++i) {
    octets[i / 2][i % 2] = load_packed<T, Whole>(input + i / 2 * source.strides[1], firsts[i % 2],
                                                 i / 2 < heads ? ends[i % 2] : 0);
  }
  prefetch_heads<T>(job, number + kThreadsAhead);
  if (rotates) {
    float cos[kOctet], sin[kOctet];
    load_turns<Whole>(call.tables, batch, token, piece * kOctet, cos, sin);
#pragma unroll
    for (auto& head : octets) rotate_octets(head, halves, cos, sin);
  }
  Byte* output = target.row(batch, first_head, token);
#pragma unroll
  for (int i = 0; i < 2 * kRopeHeads; ++i) {
    store_packed<T, Whole>(output + i / 2 * target.strides[1], firsts[i % 2], i / 2 < heads ? ends[i % 2] : 0,
                           octets[i / 2][i % 2]);
  }
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const RopeCall& call, cudaStream_t stream) {
  if (call.q.empty() && call.k.empty()) return {};
  const RopeTables& tables = call.tables;
  const bool in_place = call.q.data == call.q_out.data && call.k.data == call.k_out.data;
  const int64_t rotating = ceil_div(tables.pairs(), kOctet);
  const int64_t pieces =
      rotating + (in_place ? 0 : ceil_div(call.q.width() - 2 * tables.pairs(), 2 * kOctet));
  const int64_t q_groups = ceil_div(call.q.extents[1], kRopeHeads);
  const int64_t groups = q_groups + ceil_div(call.k.extents[1], kRopeHeads);
  const int64_t runs = ceil_div(call.q.extents[2], kRopeRunTokens);
  const int64_t run_tokens = min_of(call.q.extents[2], kRopeRunTokens);
  const int64_t threads = call.q.extents[0] * runs * groups * run_tokens * pieces;
  TKERN_TRY(check_countable(threads, call.q.width()));
  const RopeJob job{divisor_of(pieces),
                    divisor_of(run_tokens),
                    divisor_of(groups),
                    divisor_of(runs),
                    static_cast<int>(rotating),
                    static_cast<int>(q_groups),
                    static_cast<uint32_t>(threads),
                    call};
  const bool simple =
      tables.axes() == 1 && are_whole(call.q, call.k, call.q_out, call.k_out, tables.cos, tables.sin);
  return with_layout<Set>(call.q.format, simple, [&](auto format, auto whole) {
    return launch<rotate_heads<decltype(format)::value, decltype(whole)::value>>(
        {ceil_div(threads, kRopeThreads), kRopeThreads}, stream, job);
  });
}

/// Some of a table's columns. All of them would pass the 4 KB of arguments that CUDA 12.0 allows a kernel.
struct RopeColumns {
  static constexpr int64_t kMost = 256;
  int64_t first, count;
  double magnitude, frequencies[kMost];
};

template <int Threads>
static __global__ void __launch_bounds__(Threads)
    fill_rope_table(const __grid_constant__ RopeTableCall call, const __grid_constant__ RopeColumns columns) {
  await_earlier_kernels();
  const int64_t item = int64_t{blockIdx.x} * Threads + threadIdx.x;
  const int64_t row = item / columns.count, column = item % columns.count, pair = columns.first + column;
  if (row >= call.cos.extents[2]) return;
  const int64_t position = call.positions.present() ? index_at(call.positions, row) : row;
  double sin = 0.0, cos = 0.0;
  sincos(static_cast<double>(position) * columns.frequencies[column], &sin, &cos);
  reinterpret_cast<float*>(call.cos.row(0, 0, row))[pair] = static_cast<float>(columns.magnitude * cos);
  reinterpret_cast<float*>(call.sin.row(0, 0, row))[pair] = static_cast<float>(columns.magnitude * sin);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const RopeTableCall& call, cudaStream_t stream) {
  const RopeFrequencies& all = *call.frequencies;
  for (int64_t first = 0; first < all.pairs; first += RopeColumns::kMost) {
    RopeColumns columns{first, min_of(all.pairs - first, RopeColumns::kMost), all.magnitude, {}};
    for (int64_t i = 0; i < columns.count; ++i) columns.frequencies[i] = all.values[first + i];
    const int64_t blocks = ceil_div(call.cos.rows() * columns.count, kRopeThreads);
    TKERN_TRY(launch<fill_rope_table<kRopeThreads>>({blocks, kRopeThreads}, stream, call, columns));
  }
  return {};
}

}  // namespace tkern::detail::gpu
