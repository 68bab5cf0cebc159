// LayerNorm, alone or after a residual, on RMSNorm's teams.
#pragma once

#include "tkern/cuda/rows/norm.cuh"
#include "tkern/spec/layer_norm.h"

namespace tkern::detail::gpu {

/// Sums of a row's values and of their squares.
struct Moments {
  float sum, squares;
};

/// reduce_team for both sums, behind one pair of barriers.
TKERN_DEVICE_FN Moments reduce_moments(int bits, Moments own) {
  __shared__ Moments warp_moments[kLargestTeam / kWarpSize];
  own = {reduce_lanes(bits, own.sum, Plus{}), reduce_lanes(bits, own.squares, Plus{})};
  if (bits <= 5) return own;
  __syncthreads();
  if (lane_index() == 0) warp_moments[warp_index()] = own;
  __syncthreads();
  own = warp_moments[lane_index() & ((1 << (bits - 5)) - 1)];
  return {reduce_lanes(bits - 5, own.sum, Plus{}), reduce_lanes(bits - 5, own.squares, Plus{})};
}

/// Of the batch that `share` holds. With `Plain`, the zeros past the row's end add nothing by themselves.
template <bool Plain, Format T, bool Whole>
TKERN_DEVICE_FN Moments moments_of(const NormShare<T, Whole>& share, int batch,
                                   const Standardizer& standardizer) {
  float sums[kThreadOctets] = {}, squares[kThreadOctets] = {};
#pragma unroll
  for (int i = 0; i < kThreadOctets; ++i) {
    const int count = share.width - share.teams.first(batch, i);
    float x[kOctet];
    share.xs[i].unpack(x);
#pragma unroll
    for (int j = 0; j < kOctet; ++j) {
      if constexpr (!Plain)
        x[j] = (Whole ? 0 : j) < count ? fmaf(x[j], standardizer.prescale, -standardizer.shift) : 0.0F;
      sums[i] = __fadd_rn(sums[i], x[j]);
      squares[i] = fmaf(x[j], x[j], squares[i]);
    }
  }
  return {add_octets(sums), add_octets(squares)};
}

/// One pass over the row, which leaves its last batch in `share`. True once the whole warp has settled.
template <bool Plain, Format T, bool Whole>
TKERN_DEVICE_FN bool settle_row(NormShare<T, Whole>& share, int batches, Standardizer& standardizer) {
  Moments total{};
#pragma unroll 1
  for (int batch = 0; batch < batches; ++batch) {
    share.load(batch);
    if (Plain && batch == 0) share.teams.template prefetch<T>(share.call.x);
    const Moments part = moments_of<Plain>(share, batch, standardizer);
    total = {__fadd_rn(total.sum, part.sum), __fadd_rn(total.squares, part.squares)};
  }
  total = reduce_moments(share.teams.bits, total);
  const auto count = static_cast<float>(share.teams.width);
  return __all_sync(kWholeWarp,
                    standardizer.settle(total.sum / count, total.squares / count, share.call.options.eps));
}

template <Format T, bool Whole>
TKERN_DEVICE_FN void store_standardized(const NormShare<T, Whole>& share, int batch,
                                        const Standardizer& standardizer, const Tensor& bias) {
  const NormCall& call = share.call;
#pragma unroll
  for (int i = 0; i < kThreadOctets; ++i) {
    const int first = share.teams.first(batch, i);
    if (first >= share.width) return;
    float x[kOctet], weights[kOctet], biases[kOctet];
    load_floats<Whole>(call.weight.data, call.weight.format, first, end_of(call.weight), weights);
    load_floats<Whole>(bias.data, bias.format, first, end_of(bias), biases);
    share.xs[i].unpack(x);
#pragma unroll
    for (int j = 0; j < kOctet; ++j) {
      const float centered =
          __fsub_rn(fmaf(x[j], standardizer.prescale, -standardizer.shift), standardizer.mean);
      x[j] = fmaf(__fmul_rn(centered, standardizer.inverse),
                  __fadd_rn(weights[j], call.options.weight_offset), biases[j]);
    }
    if (call.sum.present()) store_packed<T, Whole>(share.row.in(call.sum), first, share.width, share.xs[i]);
    store_packed<T, Whole>(share.row.in(call.y), first, share.width, Octet<T>::pack(x));
  }
}

template <Format T, bool Whole, bool OneBatch>
static __global__ void __launch_bounds__(kLargestTeam, T == Format::f32 || !OneBatch ? 1 : 2)
    standardize_rows(const __grid_constant__ Teams teams, const __grid_constant__ LayerNormCall call) {
  const uint32_t number = teams.row_number();
  const int batches = OneBatch ? 1 : teams.batches;
  NormShare<T, Whole> share{
      call.norm, teams, teams.rows.at(number), number < teams.rows.count ? teams.width : 0, {}};
  await_earlier_kernels();
  Standardizer standardizer;
  bool settled = settle_row<true>(share, batches, standardizer);
  while (!settled) settled = settle_row<false>(share, batches, standardizer);
#pragma unroll 1
  for (int batch = batches - 1;; share.load(--batch)) {
    store_standardized(share, batch, standardizer, call.bias);
    if (batch == 0) break;
  }
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const LayerNormCall& call, cudaStream_t stream) {
  const NormCall& norm = call.norm;
  if (norm.x.empty()) return {};
  TKERN_TRY(check_countable(norm.x.rows(), norm.x.width()));
  const Teams teams = teams_for(norm.x);
  const bool is_whole = are_whole(norm.x, norm.update, norm.weight, call.bias, norm.sum, norm.y);
  return with_layout<Set>(norm.x.format, is_whole, [&](auto format, auto whole) {
    constexpr Format kFormat = decltype(format)::value;
    if (whole && teams.batches == 1)
      return launch<standardize_rows<kFormat, true, true>>(teams.shape(), stream, teams, call);
    return launch<standardize_rows<kFormat, decltype(whole)::value, false>>(teams.shape(), stream, teams,
                                                                            call);
  });
}

}  // namespace tkern::detail::gpu
