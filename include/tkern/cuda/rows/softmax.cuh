// Scaled, masked softmax.
#pragma once

#include "tkern/cuda/rows/teams.cuh"
#include "tkern/spec/softmax.h"

namespace tkern::detail::gpu {

/// One thread's share of a row: logits, and then their exponentials.
template <Format T, bool Whole>
struct SoftmaxShare {
  const SoftmaxCall& call;
  const Teams& teams;
  RowIndex row;
  int width, visible;  ///< 0 for the teams past the last row.
  float values[kThreadOctets][kOctet];

  /// A boolean mask becomes 0 and -inf.
  __device__ __forceinline__ void load_biases(int first, float (&biases)[kOctet]) const {
    const Byte* mask = row.in(call.mask);
    if (call.mask.width() == 1) {
      const float bias = first < visible ? first_bias(call.mask, mask) : 0.0F;
#pragma unroll
      for (int j = 0; j < kOctet; ++j) biases[j] = bias;
      return;
    }
    if (call.mask.format != Format::boolean)
      return load_floats<Whole>(mask, call.mask.format, first, visible, biases);
    const uint64_t keeps = Whole && first < visible ? *reinterpret_cast<const uint64_t*>(mask + first) : 0;
#pragma unroll
    for (int j = 0; j < kOctet; ++j) {
      const bool kept = Whole ? (keeps >> 8 * j & 0xFFU) != 0 : first + j < visible && mask[first + j] != 0;
      biases[j] = kept ? 0.0F : -kInfinity;
    }
  }

  __device__ __forceinline__ void load(int batch) {
    Octet<T> scores[kThreadOctets];
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i)
      scores[i] = load_packed<T, Whole>(row.in(call.scores), teams.first(batch, i), visible);
    if (!call.mask.present() || (call.mask.format == T && call.mask.width() > 1)) {
      Octet<T> masks[kThreadOctets];
#pragma unroll
      for (int i = 0; i < kThreadOctets; ++i)
        masks[i] = load_packed<T, Whole>(row.in(call.mask), teams.first(batch, i),
                                         call.mask.present() ? visible : 0);
#pragma unroll
      for (int i = 0; i < kThreadOctets; ++i) masks[i].unpack(values[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kThreadOctets; ++i) load_biases(teams.first(batch, i), values[i]);
    }
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      float score[kOctet];
      scores[i].unpack(score);
#pragma unroll
      for (int j = 0; j < kOctet; ++j) {
        if (values[i][j] != -kInfinity) values[i][j] = fmaf(score[j], call.scale, values[i][j]);
      }
      const int left = visible - teams.first(batch, i);
      if (left >= kOctet) continue;
#pragma unroll
      for (int j = 0; j < kOctet; ++j) values[i][j] = j < left ? values[i][j] : -kInfinity;
    }
  }

  [[nodiscard]] __device__ __forceinline__ float peak() const {
    float highest = -kInfinity;
#pragma unroll
    for (int i = 0; i < kThreadOctets * kOctet; ++i) highest = fmaxf(highest, values[i / kOctet][i % kOctet]);
    return highest;
  }

  /// Returns the sum. The 16-bit formats have no use for the last bits that expf would add.
  __device__ __forceinline__ float exponentiate(float row_peak) {
    const float shift = row_peak == -kInfinity ? 0.0F : row_peak;
    float total = 0.0F;
#pragma unroll
    for (auto& octet : values) {
      float sum = 0.0F;
#pragma unroll
      for (float& value : octet)
        sum += value = T == Format::f32 ? expf(value - shift) : exp2f((value - shift) * kLog2E);
      total += sum;
    }
    return total;
  }

  __device__ __forceinline__ void store(int batch, float factor) {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
#pragma unroll
      for (float& value : values[i]) value *= factor;
      store_packed<T, Whole>(row.in(call.y), teams.first(batch, i), width, Octet<T>::pack(values[i]));
    }
  }
};

/// Three passes: peak, sum and store. A row in registers is read by the first alone. `Simple` promises
/// such rows, aligned and of whole octets.
template <Format T, bool Simple>
static __global__ void __launch_bounds__(kLargestTeam, T != Format::f32 && Simple ? 2 : 1)
    softmax_rows(const __grid_constant__ Teams teams, const __grid_constant__ SoftmaxCall call) {
  const bool exists = teams.row_number() < teams.rows.count;
  const RowIndex row = teams.rows.at(teams.row_number());
  SoftmaxShare<T, Simple> share{
      call, teams, row, exists ? teams.width : 0, exists ? static_cast<int>(visible_keys(call, row.i2)) : 0,
      {}};
  await_earlier_kernels();

  const bool kept = Simple || teams.batches == 1;
  float peak = -kInfinity, sum = 0.0F;
#pragma unroll(Simple ? 3 : 1)
  for (int pass = 0; pass < 3; ++pass) {
#pragma unroll 1
    for (int batch = 0; batch < (Simple ? 1 : teams.batches); ++batch) {
      if (pass == 0 || !kept) share.load(batch);
      if (pass == 0) peak = fmaxf(peak, share.peak());
      const float batch_sum = pass == 1 || (pass == 2 && !kept) ? share.exponentiate(peak) : 0.0F;
      if (pass == 1) sum += batch_sum;
      if (pass == 2) share.store(batch, sum == 0.0F ? 0.0F : 1.0F / sum);
    }
    if (pass == 0) peak = reduce_team(teams.bits, peak, [](float a, float b) { return fmaxf(a, b); });
    if (pass == 1) sum = reduce_team(teams.bits, sum, Plus{});
  }
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const SoftmaxCall& call, cudaStream_t stream) {
  if (call.y.empty()) return {};
  TKERN_TRY(check_countable(call.y.rows(), call.y.width()));
  const Teams teams = teams_for(call.y);
  const bool simple = teams.batches == 1 && are_whole(call.scores, call.mask, call.y);
  return with_layout<Set>(call.y.format, simple, [&](auto format, auto whole) {
    return launch<softmax_rows<decltype(format)::value, decltype(whole)::value>>(teams.shape(), stream, teams,
                                                                                 call);
  });
}

}  // namespace tkern::detail::gpu
