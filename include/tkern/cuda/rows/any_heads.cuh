// The head pipeline for any format, width and alignment. Up to a warp holds a row in shared memory.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/encode.cuh"
#include "tkern/cuda/rows/head_jobs.cuh"
#include "tkern/cuda/rows/rope.cuh"
#include "tkern/cuda/rows/teams.cuh"

namespace tkern::detail::gpu {

inline constexpr int kRowGap = 4;  // floats between rows in shared memory, which moves them to other banks

/// How a job's rows are dealt out. Rows wider than a head, which only conversion has, go in segments.
struct RowShape {
  RowNumbers rows;
  Divisor segments;
  int lane_bits;       ///< log2 of the lanes that share a row, which are 4 to 32.
  int pitch;           ///< Floats of shared memory for a row.
  uint32_t end_block;  ///< Its blocks follow those of the job before.
  bool whole_halves;   ///< The source is aligned f16 or bf16 in whole octets.
};

struct RowShapes {
  RowShape of[kMostHeadJobs];
};

/// A row in shared memory, as one of its lanes sees it. Every lane of the warp takes each step.
struct HeadRow {
  float* values;
  int dim;  ///< 0 past the last row.
  int lane, lanes;
  Format format;

  [[nodiscard]] __device__ __forceinline__ float rounded(float value) const {
    if (format == Format::f32) return value;
    return format == Format::f16 ? __half2float(__float2half_rn(value))
                                 : __bfloat162float(__float2bfloat16_rn(value));
  }

  __device__ __forceinline__ void read_octet(int first, float (&octet)[kOctet]) const {
    load_aligned_octet(reinterpret_cast<const Byte*>(values + first), Format::f32, octet);
  }

  /// Rounds to the format first.
  __device__ __forceinline__ void write_octet(int first, float (&octet)[kOctet]) const {
    if (format == Format::f16) Octet<Format::f16>::pack(octet).unpack(octet);
    if (format == Format::bf16) Octet<Format::bf16>::pack(octet).unpack(octet);
    store_packed<Format::f32, true>(reinterpret_cast<Byte*>(values + first), 0, kOctet,
                                    Octet<Format::f32>::pack(octet));
  }

  /// With zeros up to `pitch`.
  __device__ __forceinline__ void fill(const Byte* source, float fp8_scale, int pitch) const {
    for (int first = lane * kOctet; first < pitch; first += lanes * kOctet) {
      float octet[kOctet];
      load_octet(source, format, first, dim, fp8_scale, octet);
      store_packed<Format::f32, true>(reinterpret_cast<Byte*>(values), first, pitch,
                                      Octet<Format::f32>::pack(octet));
    }
  }

  /// The same from aligned f16 or bf16 octets, with all of a lane's loads in flight together.
  __device__ __forceinline__ void fill_from_halves(const Byte* source, int pitch) const {
    Octet<Format::f16> packed[kThreadOctets];
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i)
      packed[i] = load_packed<Format::f16, true>(source, (lane + i * lanes) * kOctet, dim);
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
      const int first = (lane + i * lanes) * kOctet;
      if (first >= pitch) return;
      float octet[kOctet];
      if (format == Format::f16)
        packed[i].unpack(octet);
      else
        unpack_octet<Format::bf16>(packed[i].chunks[0], octet);
      store_packed<Format::f32, true>(reinterpret_cast<Byte*>(values), first, pitch,
                                      Octet<Format::f32>::pack(octet));
    }
  }

  /// Sums the squares in the order of normalize_rows, whose team for this width is the first lanes here.
  __device__ __forceinline__ void normalize(const Tensor& weight, const NormOptions& options) const {
    const int width = static_cast<int>(weight.width());
    const int bits = team_bits(width);
    NormScale scale;
    bool settled = false;
    do {
      float sums[kThreadOctets] = {};
#pragma unroll
      for (int i = 0; i < kThreadOctets; ++i) {
        const int first = ((i << bits) + (lane & ((1 << bits) - 1))) * kOctet;
        if (first >= dim) break;
        float octet[kOctet];
        read_octet(first, octet);
        sums[i] = sum_of_squares(octet, scale.prescale);
      }
      settled = scale.settle(reduce_lanes(bits, add_octets(sums), Plus{}), width, options.eps);
    } while (!__all_sync(kWholeWarp, settled));
    __syncwarp();
    for (int first = lane * kOctet; first < dim; first += lanes * kOctet) {
      float octet[kOctet], weights[kOctet];
      read_octet(first, octet);
      load_octet(weight.data, weight.format, first, dim, 1.0F, weights);
      scale.apply(octet, weights, options.weight_offset);
      write_octet(first, octet);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void rotate(const RopeTables& tables, bool whole_tables, int token) const {
    const int pairs = dim == 0 ? 0 : static_cast<int>(tables.pairs());
    const bool halves = tables.options.pairing == RopePairing::halves;
    for (int first = lane * kOctet; first < pairs; first += lanes * kOctet) {
      float cos[kOctet], sin[kOctet];
      if (whole_tables)
        load_turns<true>(tables, 0, token, first, cos, sin);
      else
        load_turns<false>(tables, 0, token, first, cos, sin);
      if (halves && pairs % kOctet == 0) {
        float low[kOctet], high[kOctet];
        read_octet(first, low), read_octet(first + pairs, high);
#pragma unroll
        for (int i = 0; i < kOctet; ++i) rotate_pair(low[i], high[i], cos[i], sin[i]);
        write_octet(first, low), write_octet(first + pairs, high);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        if (first + i >= pairs) break;
        float& a = values[halves ? first + i : 2 * (first + i)];
        float& b = (&a)[halves ? pairs : 1];
        float x = a, y = b;
        rotate_pair(x, y, cos[i], sin[i]);
        a = rounded(x), b = rounded(y);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void hadamard(int block) const {
    for (int span = 1; span < block; span *= 2) {
      for (int pair = lane; pair < dim / 2; pair += lanes) {
        float* low = values + pair + (pair & -span);
        const float a = low[0], b = low[span];
        low[0] = a + b, low[span] = a - b;
      }
      __syncwarp();
    }
    const float scale = __frsqrt_rn(static_cast<float>(block));
    for (int i = lane; i < dim; i += lanes) values[i] = rounded(values[i] * scale);
    __syncwarp();
  }
};

template <int Threads>
static __global__ void __launch_bounds__(Threads)
    process_any_heads(const __grid_constant__ HeadJobs all, const __grid_constant__ RowShapes shapes) {
  __shared__ BlockSlots slots;
  extern __shared__ __align__(16) float head_rows[];
  const int which =
      (blockIdx.x >= shapes.of[0].end_block ? 1 : 0) + (blockIdx.x >= shapes.of[1].end_block ? 1 : 0);
  const HeadJob& job = all.jobs[which];
  const RowShape& shape = shapes.of[which];
  const int team = static_cast<int>(threadIdx.x >> shape.lane_bits), lanes = 1 << shape.lane_bits;
  const uint32_t first_number =
      (blockIdx.x - (which == 0 ? 0 : shapes.of[which - 1].end_block)) * (Threads >> shape.lane_bits);
  uint32_t number = first_number + team;
  const int start = shape.segments.split(number) * static_cast<int>(kMaxHeadDim);
  const bool exists = number < shape.rows.count;
  const RowIndex index = shape.rows.at(min(number, shape.rows.count - 1));
  const int dim =
      exists ? min(static_cast<int>(job.source.width()) - start, static_cast<int>(kMaxHeadDim)) : 0;
  const HeadRow row{head_rows + team * (shape.pitch + kRowGap), dim,
                    static_cast<int>(threadIdx.x) & (lanes - 1), lanes, job.source.format};
  await_earlier_kernels();

  const Byte* source = index.in(job.source) + row_bytes(job.source.format, start);
  const float source_scale = fp8_scale_at(job.source_scales, index.i1);
  if (shape.whole_halves)
    row.fill_from_halves(source, shape.pitch);
  else
    row.fill(source, source_scale, shape.pitch);
  __syncwarp();
  if (job.norm_weight.present()) row.normalize(job.norm_weight, all.norm);
  if (job.rotates && all.tables.cos.present()) row.rotate(all.tables, all.whole_tables, index.i1);
  if (job.rotates && all.hadamard) row.hadamard(static_cast<int>(hadamard_block(job.source.width())));

  KvRows target{index.in(job.target.pool), 0, job.target.pool.format};
  if (job.cached) {
    const uint32_t last_number = min(first_number + (Threads >> shape.lane_bits), shape.rows.count) - 1;
    const int first_token = shape.rows.at(first_number).i1;
    slots.settle(all.slots, first_token, shape.rows.at(last_number).i1);
    target = cached_row(all, job, slots.at(all.slots, first_token, index.i1), index.i2);
  }
  const float padding = is_affine(target.format) ? row.values[max(dim - 1, 0)] : 0.0F;
  const float target_scale = fp8_scale_at(job.target.fp8_scales, job.cached ? index.i2 : index.i1);
  Byte* bytes = target.data == nullptr || !exists ? nullptr : target.data + row_bytes(target.format, start);
  if (bytes != nullptr && !is_float(target.format) && target.format == job.source.format &&
      (target.format != Format::fp8_e4m3 || source_scale == target_scale)) {
    for (int i = row.lane; i < row_bytes(target.format, dim); i += lanes) bytes[i] = source[i];
    bytes = nullptr;
  }
  for (int first = row.lane * kOctet; first < shape.pitch; first += lanes * kOctet) {
    float octet[kOctet];
    row.read_octet(first, octet);
    if (first + kOctet > dim) {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) octet[i] = first + i < dim ? octet[i] : padding;
    }
    encode_octet(bytes, target.format, first, dim, target_scale, octet);
  }
}

template <int Threads = kHeadThreads>
TKERN_FN Status launch_any_heads(const HeadJobs& all, cudaStream_t stream) {
  LaunchShape grid{0, Threads};
  RowShapes shapes{};
  for (int j = 0; j < kMostHeadJobs; ++j) {
    const HeadJob& job = all.jobs[j];
    RowShape& shape = shapes.of[j];
    const int64_t segments = ceil_div(job.source.width(), kMaxHeadDim);
    TKERN_TRY(check_countable(job.source.rows() * segments, job.source.width()));
    const int dim = static_cast<int>(min_of(job.source.width(), kMaxHeadDim));
    shape.lane_bits = 2;
    const int lane_channels = kOctet * (job.source.rows() >= kManyRows ? kThreadOctets : 1);
    while (shape.lane_bits < 5 && lane_channels << shape.lane_bits < dim) ++shape.lane_bits;
    shape.whole_halves = stride_unit(job.source.format) == 2 && are_whole(job.source);
    shape.pitch = round_up(dim, kOctet << shape.lane_bits);
    shape.rows = row_numbers(job.source);
    shape.segments = divisor_of(segments);
    const int block_rows = Threads >> shape.lane_bits;
    grid.blocks += ceil_div(job.source.rows() * segments, block_rows);
    grid.shared_bytes = max_of(grid.shared_bytes, 4 * block_rows * (shape.pitch + kRowGap));
    shape.end_block = static_cast<uint32_t>(grid.blocks);
  }
  return launch<process_any_heads<Threads>>(grid, stream, all, shapes);
}

}  // namespace tkern::detail::gpu
