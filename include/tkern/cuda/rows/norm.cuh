// RMSNorm, alone, after a residual, or before a gate.
#pragma once

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/teams.cuh"

namespace tkern::detail::gpu {

/// One thread's share of a row.
template <Format T, bool Whole>
struct NormShare {
  const NormCall& call;
  const Teams& teams;
  RowIndex row;
  int width;  ///< 0 for the teams past the last row.
  Octet<T> xs[kThreadOctets];

  __device__ __forceinline__ void load(int batch) {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i)
      xs[i] = load_packed<T, Whole>(row.in(call.x), teams.first(batch, i), width);
    if (!call.update.present()) return;
    Octet<T> updates[kThreadOctets];
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i)
      updates[i] = load_packed<T, Whole>(row.in(call.update), teams.first(batch, i), width);
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      float x[kOctet], update[kOctet];
      xs[i].unpack(x), updates[i].unpack(update);
#pragma unroll
      for (int j = 0; j < kOctet; ++j) x[j] += update[j];
      xs[i] = Octet<T>::pack(x);
    }
  }

  [[nodiscard]] __device__ __forceinline__ float squares(float prescale) const {
    float sum = 0.0F;
#pragma unroll
    for (const Octet<T>& octet : xs) {
      float x[kOctet];
      octet.unpack(x);
      sum = __fadd_rn(sum, sum_of_squares(x, prescale));
    }
    return sum;
  }

  __device__ __forceinline__ void store(int batch, const NormScale& scale) const {
    Byte* y = row.in(call.y);
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      const int first = teams.first(batch, i);
      if (first >= width) return;
      float x[kOctet], factors[kOctet];
      xs[i].unpack(x);
      load_floats<Whole>(call.weight.data, call.weight.format, first, width, factors);
#pragma unroll
      for (int j = 0; j < kOctet; ++j) x[j] = scale.apply(x[j], factors[j], call.options.weight_offset);
      if (call.gate.present()) {
        load_packed<T, Whole>(row.in(call.gate), first, width).unpack(factors);
#pragma unroll
        for (int j = 0; j < kOctet; ++j) x[j] *= silu(factors[j]);
      }
      if (call.sum.present()) store_packed<T, Whole>(row.in(call.sum), first, width, xs[i]);
      store_packed<T, Whole>(y, first, width, Octet<T>::pack(x));
    }
  }

  /// Brings the weights near while the row is on its way.
  __device__ __forceinline__ void prefetch_weights() const {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      const int first = teams.first(0, i);
      if (first < width)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(
            call.weight.data + (first << (call.weight.format == Format::f32 ? 2 : 1))));
    }
  }
};

template <Format T, bool Whole>
static __global__ void __launch_bounds__(kLargestTeam, T == Format::f32 || !Whole ? 1 : 2)
    normalize_rows(const __grid_constant__ Teams teams, const __grid_constant__ NormCall call) {
  const uint32_t number = teams.row_number();
  NormShare<T, Whole> share{
      call, teams, teams.rows.at(number), number < teams.rows.count ? teams.width : 0, {}};
  await_earlier_kernels();
  if (teams.rows.count <= 1024) share.prefetch_weights();
  NormScale scale;
  bool settled = false;
  do {
    float squares = 0.0F;
#pragma unroll 1
    for (int batch = 0; batch < teams.batches; ++batch) {
      share.load(batch);
      squares = __fadd_rn(squares, share.squares(scale.prescale));
    }
    settled = scale.settle(reduce_team(teams.bits, squares, Plus{}), teams.width, call.options.eps);
  } while (!__all_sync(kWholeWarp, settled));
#pragma unroll 1
  for (int batch = teams.batches - 1;; share.load(--batch)) {
    share.store(batch, scale);
    if (batch == 0) break;
  }
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const NormCall& call, cudaStream_t stream) {
  if (call.x.empty()) return {};
  TKERN_TRY(check_countable(call.x.rows(), call.x.width()));
  const Teams teams = teams_for(call.x);
  return with_layout<Set>(call.x.format,
                          are_whole(call.x, call.update, call.gate, call.weight, call.sum, call.y),
                          [&](auto format, auto whole) {
                            return launch<normalize_rows<decltype(format)::value, decltype(whole)::value>>(
                                teams.shape(), stream, teams, call);
                          });
}

}  // namespace tkern::detail::gpu
