// Teams of threads that reduce over one row, which they keep in registers if it has up to 16384 elements.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

inline constexpr int kThreadOctets = 4;  // 64 bytes of 16-bit values in flight for each thread
inline constexpr int kLargestTeam = 512;
inline constexpr int kSharedBlockThreads = 128;  // of a block that holds several teams

/// log2 of the threads in the team for a row.
TKERN_SHARED_FN int team_bits(int64_t width) {
  int bits = 0;
  while (1 << bits < kLargestTeam && int64_t{kThreadOctets * kOctet} << bits < width) ++bits;
  return bits;
}

/// Rows up to this wide are best loaded an octet to a lane, which makes each of a warp's loads one run.
inline constexpr int kNarrowWidth = kWarpSize * kOctet;

/// log2 of the lanes for such a row.
TKERN_FN int narrow_bits(int64_t width) { return team_bits(width * kThreadOctets); }

/// A team larger than a warp is a block.
struct Teams {
  RowNumbers rows;
  int bits;
  int width;
  uint32_t rows_ahead;  ///< How far on the rows are that a team prefetches.
  int batches;          ///< Loads of kThreadOctets that each thread needs for its row.

  [[nodiscard]] TKERN_HOST_MEMBER LaunchShape shape() const {
    const int threads = 1 << bits > kWarpSize ? 1 << bits : kSharedBlockThreads;
    return {ceil_div(int64_t{rows.count}, threads >> bits), threads};
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t row_number() const {
    return blockIdx.x * (blockDim.x >> bits) + (threadIdx.x >> bits);
  }

  /// Brings this thread's share of a later row into L2, since registers allow too few loads in flight.
  template <Format T>
  __device__ __forceinline__ void prefetch(const Tensor& tensor) const {
    const int element = first(0, 0) * kThreadOctets;
    if (row_number() + rows_ahead >= rows.count || element >= width) return;
    prefetch_to_l2(rows.at(row_number() + rows_ahead).in(tensor) + element * Octet<T>::kUnit);
  }

  /// The first element of one of this thread's octets.
  [[nodiscard]] __device__ __forceinline__ int first(int batch, int octet) const {
    return (((batch * kThreadOctets + octet) << bits) + static_cast<int>(threadIdx.x & ((1U << bits) - 1))) *
           kOctet;
  }
};

TKERN_FN Teams teams_for(const Tensor& tensor) {
  const int bits = team_bits(tensor.width());
  return {row_numbers(tensor), bits, static_cast<int>(tensor.width()),
          static_cast<uint32_t>(ceil_div(kBytesAhead, row_bytes(tensor.format, tensor.width()))),
          static_cast<int>(ceil_div(tensor.width(), kThreadOctets * kOctet << bits))};
}

/// Combines the values of aligned runs of 2^bits lanes, the furthest apart first. A whole warp calls it.
template <class Combine>
TKERN_DEVICE_FN float reduce_lanes(int bits, float value, const Combine& combine) {
#pragma unroll
  for (int bit = 4; bit >= 0; --bit) {
    const float other = __shfl_xor_sync(kWholeWarp, value, 1 << bit);
    value = bit < bits ? combine(value, other) : value;
  }
  return value;
}

/// Combines a team's values, with the same result in all its threads. A whole block calls it.
template <class Combine>
TKERN_DEVICE_FN float reduce_team(int bits, float value, const Combine& combine) {
  __shared__ float warp_values[kLargestTeam / kWarpSize];
  value = reduce_lanes(bits, value, combine);
  if (bits <= 5) return value;
  __syncthreads();
  if (lane_index() == 0) warp_values[warp_index()] = value;
  __syncthreads();
  return reduce_lanes(bits - 5, warp_values[lane_index() & ((1 << (bits - 5)) - 1)], combine);
}

/// A thread's octets in the order of reduce_lanes. A row of up to 1024 elements thus has one sum, whether a
/// lane holds one of its octets or four.
TKERN_DEVICE_FN float add_octets(const float (&sums)[kThreadOctets]) {
  return __fadd_rn(__fadd_rn(sums[0], sums[2]), __fadd_rn(sums[1], sums[3]));
}

struct Plus {
  __device__ __forceinline__ float operator()(float a, float b) const { return __fadd_rn(a, b); }
};

/// Normalizes a row that 2^bits lanes hold an octet each of. A whole warp calls it.
TKERN_DEVICE_FN void normalize_lanes(int bits, int width, const float (&weights)[kOctet],
                                     const NormOptions& options, float (&x)[kOctet]) {
  NormScale scale;
  const bool settled = scale.settle(reduce_lanes(bits, sum_of_squares(x, 1.0F), Plus{}), width, options.eps);
  if (__all_sync(kWholeWarp, settled))
    return NormScale{1.0F, scale.inverse}.apply(x, weights, options.weight_offset);
  scale.settle(reduce_lanes(bits, sum_of_squares(x, scale.prescale), Plus{}), width, options.eps);
  scale.apply(x, weights, options.weight_offset);
}

}  // namespace tkern::detail::gpu
