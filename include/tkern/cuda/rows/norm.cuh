// RMSNorm, alone, after a residual, or before a gate.
#pragma once

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/teams.cuh"

namespace tkern::detail::gpu {

template <Format T>
TKERN_DEVICE_FN Octet<T> add_update(const Octet<T>& stored, const Octet<T>& stored_update) {
  float x[kOctet], update[kOctet];
  stored.unpack(x), stored_update.unpack(update);
#pragma unroll
  for (int i = 0; i < kOctet; ++i) x[i] += update[i];
  return Octet<T>::pack(x);
}

/// Where loads of a weight or a bias end: at once if it is absent, which gives zeros.
TKERN_DEVICE_FN int end_of(const Tensor& channel_values) { return static_cast<int>(channel_values.width()); }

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
    for (int i = 0; i < kThreadOctets; ++i) xs[i] = add_update(xs[i], updates[i]);
  }

  [[nodiscard]] __device__ __forceinline__ float squares(float prescale) const {
    float sums[kThreadOctets];
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      float x[kOctet];
      xs[i].unpack(x);
      sums[i] = sum_of_squares(x, prescale);
    }
    return add_octets(sums);
  }

  __device__ __forceinline__ void store(int batch, const NormScale& scale) const {
    Byte* y = row.in(call.y);
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      const int first = teams.first(batch, i);
      if (first >= width) return;
      float x[kOctet], factors[kOctet];
      xs[i].unpack(x);
      load_floats<Whole>(call.weight.data, call.weight.format, first, end_of(call.weight), factors);
      scale.apply(x, factors, call.options.weight_offset);
      if (call.gate.present()) {
        load_packed<T, Whole>(row.in(call.gate), first, width).unpack(factors);
#pragma unroll
        for (int j = 0; j < kOctet; ++j) x[j] *= silu<T>(factors[j]);
      }
      if (call.sum.present()) store_packed<T, Whole>(row.in(call.sum), first, width, xs[i]);
      store_packed<T, Whole>(y, first, width, Octet<T>::pack(x));
    }
  }

  /// For weights in format T and no gate, with the row in registers: everything is loaded before it is
  /// needed.
  __device__ __forceinline__ void normalize_at_once() {
    load(0);
    teams.prefetch<T>(call.x);
    Octet<T> weights[kThreadOctets];
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i)
      weights[i] = load_packed<T, Whole>(call.weight.data, teams.first(0, i), end_of(call.weight));
    NormScale scale;
    const bool settled =
        scale.settle(reduce_team(teams.bits, squares(1.0F), Plus{}), teams.width, call.options.eps);
    if (!__all_sync(kWholeWarp, settled)) {
      load(0);  // again, or the compiler would keep the row both packed and unpacked, and spill
      scale.settle(reduce_team(teams.bits, squares(scale.prescale), Plus{}), teams.width, call.options.eps);
    }
    if (call.sum.present()) {
#pragma unroll
      for (int i = 0; i < kThreadOctets; ++i)
        store_packed<T, Whole>(row.in(call.sum), teams.first(0, i), width, xs[i]);
    }
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      if (teams.first(0, i) >= width) return;
      float x[kOctet], factors[kOctet];
      xs[i].unpack(x), weights[i].unpack(factors);
      scale.apply(x, factors, call.options.weight_offset);
      store_packed<T, Whole>(row.in(call.y), teams.first(0, i), width, Octet<T>::pack(x));
    }
  }

  __device__ __forceinline__ void normalize_in_batches() {
    NormScale scale;
    bool settled = false;
    do {
      float sum = 0.0F;
#pragma unroll 1
      for (int batch = 0; batch < teams.batches; ++batch) {
        load(batch);
        sum = __fadd_rn(sum, squares(scale.prescale));
      }
      settled = scale.settle(reduce_team(teams.bits, sum, Plus{}), teams.width, call.options.eps);
    } while (!__all_sync(kWholeWarp, settled));
#pragma unroll 1
    for (int batch = teams.batches - 1;; load(--batch)) {
      store(batch, scale);
      if (batch == 0) break;
    }
  }
};

template <Format T, bool Whole, bool AtOnce>
static __global__ void __launch_bounds__(kLargestTeam, T == Format::f32 || !Whole ? 1 : 2)
    normalize_rows(const __grid_constant__ Teams teams, const __grid_constant__ NormCall call) {
  const uint32_t number = teams.row_number();
  NormShare<T, Whole> share{
      call, teams, teams.rows.at(number), number < teams.rows.count ? teams.width : 0, {}};
  await_earlier_kernels();
  if constexpr (AtOnce)
    share.normalize_at_once();
  else
    share.normalize_in_batches();
}

inline constexpr int kNarrowThreads = 128, kNarrowRows = 2;

/// For whole rows up to kNarrowWidth and no gate. A thread has one octet of kNarrowRows rows.
template <Format T, bool Adds>
static __global__ void __launch_bounds__(kNarrowThreads, T == Format::f32 ? 6 : 8)
    normalize_narrow_rows(const __grid_constant__ Teams teams, const __grid_constant__ NormCall call) {
  const uint32_t block_teams = blockDim.x >> teams.bits;
  const uint32_t number = blockIdx.x * block_teams * kNarrowRows + (threadIdx.x >> teams.bits);
  const int first = teams.first(0, 0);
  const auto prefetch = [&](uint32_t row) {
    row += threadIdx.x % kNarrowRows * block_teams;
    if (threadIdx.x % 8 < kNarrowRows && row < teams.rows.count && first < teams.width)
      prefetch_to_l2(teams.rows.at(row).in(call.x) + first * Octet<T>::kUnit);
  };
  if (number < teams.rows_ahead) prefetch(number);
  await_earlier_kernels();
  RowIndex rows[kNarrowRows];
  int widths[kNarrowRows];
  Octet<T> xs[kNarrowRows], updates[kNarrowRows];
#pragma unroll
  for (int i = 0; i < kNarrowRows; ++i) {
    rows[i] = teams.rows.at(number + i * block_teams);
    widths[i] = number + i * block_teams < teams.rows.count ? teams.width : 0;
    xs[i] = load_packed<T, true>(rows[i].in(call.x), first, widths[i]);
    if (Adds) updates[i] = load_packed<T, true>(rows[i].in(call.update), first, widths[i]);
  }
  prefetch(number + teams.rows_ahead);
  float weights[kOctet];
  load_floats<true>(call.weight.data, call.weight.format, first, end_of(call.weight), weights);
#pragma unroll
  for (int i = 0; i < kNarrowRows; ++i) {
    if (Adds) xs[i] = add_update(xs[i], updates[i]);
    if (Adds && call.sum.present()) store_packed<T, true>(rows[i].in(call.sum), first, widths[i], xs[i]);
    float x[kOctet];
    xs[i].unpack(x);
    normalize_lanes(teams.bits, teams.width, weights, call.options, x);
    store_packed<T, true>(rows[i].in(call.y), first, widths[i], Octet<T>::pack(x));
  }
}

template <Format T>
TKERN_FN Status launch_narrow_norm(Teams teams, const NormCall& call, cudaStream_t stream) {
  teams.bits = narrow_bits(teams.width);
  const LaunchShape shape{ceil_div(int64_t{teams.rows.count}, kNarrowRows * kNarrowThreads >> teams.bits),
                          kNarrowThreads};
  if (!call.update.present()) return launch<normalize_narrow_rows<T, false>>(shape, stream, teams, call);
  teams.rows_ahead /= 2;  // half of the bytes are the update's
  return launch<normalize_narrow_rows<T, true>>(shape, stream, teams, call);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const NormCall& call, cudaStream_t stream) {
  if (call.x.empty()) return {};
  TKERN_TRY(check_countable(call.x.rows(), call.x.width()));
  const Teams teams = teams_for(call.x);
  return with_layout<Set>(
      call.x.format, are_whole(call.x, call.update, call.gate, call.weight, call.sum, call.y),
      [&](auto format, auto whole) {
        constexpr Format kFormat = decltype(format)::value;
        if (whole && teams.width <= kNarrowWidth && !call.gate.present())
          return launch_narrow_norm<kFormat>(teams, call, stream);
        const bool has_like_weight = !call.weight.present() || call.weight.format == kFormat;
        if (whole && teams.batches == 1 && has_like_weight && !call.gate.present()) {
          return launch<normalize_rows<kFormat, true, true>>(teams.shape(), stream, teams, call);
        }
        return launch<normalize_rows<kFormat, decltype(whole)::value, false>>(teams.shape(), stream, teams,
                                                                              call);
      });
}

}  // namespace tkern::detail::gpu
