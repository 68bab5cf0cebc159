// One pipeline for rows of a head's size: decode, normalize, rotate, Hadamard, encode, each if asked for. It
// serves the pass before attention, the cache write, conversion and the Hadamard rotation.
//
// Up to a warp holds a row in shared memory, rounded after each step as the separate calls would round it.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/encode.cuh"
#include "tkern/cuda/rows/rope.cuh"
#include "tkern/cuda/rows/teams.cuh"
#include "tkern/spec/prepare.h"

namespace tkern::detail::gpu {

inline constexpr int kHeadThreads = 128;
inline constexpr int kRowGap = 4;  // floats between rows in shared memory, which moves them to other banks
inline constexpr int64_t kManyRows = 8192;  // from which fewer instructions matter more than short threads

/// One tensor's way through the pipeline. Rows wider than a head, which only conversion has, go in segments.
struct HeadJob {
  RowNumbers rows;
  Divisor segments;
  int lane_bits;       ///< log2 of the lanes that share a row, which are 4 to 32.
  int pitch;           ///< Floats of shared memory for a row.
  uint32_t end_block;  ///< Its blocks follow those of the job before.
  bool whole_halves;   ///< The source is aligned f16 or bf16 in whole octets.
  bool rotates;        ///< By RoPE and Hadamard, if the call has them.
  bool cached;         ///< Rows of [1, token, head] go to their tokens' slots, else to the same index.
  Tensor source, source_scales, norm_weight;
  KvStore target;
};

struct HeadJobs {
  int count;
  bool hadamard, whole_tables;
  NormOptions norm;
  Tensor slots;
  RopeTables tables;
  HeadJob jobs[3];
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
      float squares = 0.0F;
      for (int first = (lane & ((1 << bits) - 1)) * kOctet; first < dim; first += kOctet << bits) {
        float octet[kOctet];
        read_octet(first, octet);
        squares = __fadd_rn(squares, sum_of_squares(octet, scale.prescale));
      }
      settled = scale.settle(reduce_lanes(bits, squares, Plus{}), width, options.eps);
    } while (!__all_sync(kWholeWarp, settled));
    __syncwarp();
    for (int first = lane * kOctet; first < dim; first += lanes * kOctet) {
      float octet[kOctet], weights[kOctet];
      read_octet(first, octet);
      load_octet(weight.data, weight.format, first, dim, 1.0F, weights);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) octet[i] = scale.apply(octet[i], weights[i], options.weight_offset);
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

/// The slot of `token`, or -1 if a later token has it too. A whole block calls it, for rows of the tokens
/// `first` to `last`, and reads the later slots once for all of them.
TKERN_DEVICE_FN int64_t final_slot(const Tensor& slots, int first, int last, int token) {
  __shared__ int64_t own[kHeadThreads / 4];
  __shared__ int taken[kHeadThreads / 4];
  if (slots.width() == 1) return index_at(slots, 0);
  const int thread = static_cast<int>(threadIdx.x);
  if (thread <= last - first) own[thread] = index_at(slots, first + thread), taken[thread] = 0;
  __syncthreads();
  // Slots that differ in their low halves differ, which settles nearly all.
  const auto low = static_cast<int>(own[min(lane_index(), last - first)]);
  const int lowest = warp_lowest(max(low, -INT32_MAX)), highest = warp_highest(low);
  const int count = static_cast<int>(slots.width()), step = slots.format == Format::i32 ? 1 : 2;
#pragma unroll 8
  for (int later = first + 1 + thread; later < count; later += kHeadThreads) {
    const int half = max(reinterpret_cast<const int*>(slots.data)[int64_t{later} * step], -INT32_MAX);
    if (half < lowest || half > max(highest, lowest)) continue;
#pragma unroll 1
    for (int i = 0; i <= min(last, later - 1) - first; ++i) {
      if (own[i] == index_at(slots, later)) atomicOr(&taken[i], 1);
    }
  }
  __syncthreads();
  return taken[token - first] != 0 ? -1 : own[token - first];
}

/// Where a row goes; null if nowhere. A whole block calls it, with the number of its first row.
TKERN_DEVICE_FN KvRows target_row(const HeadJobs& all, const HeadJob& job, const RowIndex& index,
                                  uint32_t first_row) {
  if (!job.cached) return {index.in(job.target.pool), 0, job.target.pool.format};
  const uint32_t last_row = min(first_row + (kHeadThreads >> job.lane_bits), job.rows.count) - 1;
  const int64_t slot = final_slot(all.slots, job.rows.at(first_row).i1, job.rows.at(last_row).i1, index.i1);
  if (slot < 0) return {};
  return rows_at(job.target, slot / job.target.page_size(), index.i2, slot % job.target.page_size());
}

template <int Threads>
static __global__ void __launch_bounds__(Threads) process_heads(const __grid_constant__ HeadJobs all) {
  extern __shared__ __align__(16) float head_rows[];
  const int which =
      (blockIdx.x >= all.jobs[0].end_block ? 1 : 0) + (blockIdx.x >= all.jobs[1].end_block ? 1 : 0);
  const HeadJob& job = all.jobs[which];
  const int team = static_cast<int>(threadIdx.x >> job.lane_bits), lanes = 1 << job.lane_bits;
  const uint32_t first_number =
      (blockIdx.x - (which == 0 ? 0 : all.jobs[which - 1].end_block)) * (Threads >> job.lane_bits);
  uint32_t number = first_number + team;
  const int start = job.segments.split(number) * static_cast<int>(kMaxHeadDim);
  const bool exists = number < job.rows.count;
  const RowIndex index = job.rows.at(min(number, job.rows.count - 1));
  const int dim =
      exists ? min(static_cast<int>(job.source.width()) - start, static_cast<int>(kMaxHeadDim)) : 0;
  const HeadRow row{head_rows + team * (job.pitch + kRowGap), dim,
                    static_cast<int>(threadIdx.x) & (lanes - 1), lanes, job.source.format};
  await_earlier_kernels();

  const Byte* source = index.in(job.source) + row_bytes(job.source.format, start);
  const float source_scale = fp8_scale_at(job.source_scales, index.i1);
  if (job.whole_halves)
    row.fill_from_halves(source, job.pitch);
  else
    row.fill(source, source_scale, job.pitch);
  __syncwarp();
  if (job.norm_weight.present()) row.normalize(job.norm_weight, all.norm);
  if (job.rotates && all.tables.cos.present()) row.rotate(all.tables, all.whole_tables, index.i1);
  if (job.rotates && all.hadamard) row.hadamard(static_cast<int>(hadamard_block(job.source.width())));

  const KvRows target = target_row(all, job, index, first_number);
  const bool grouped = __any_sync(kWholeWarp, group_bytes(target.format) != 0);
  const float padding = is_affine(target.format) ? row.values[max(dim - 1, 0)] : 0.0F;
  const float target_scale = fp8_scale_at(job.target.fp8_scales, job.cached ? index.i2 : index.i1);
  Byte* bytes = target.data == nullptr || !exists ? nullptr : target.data + row_bytes(target.format, start);
  if (bytes != nullptr && !is_float(target.format) && target.format == job.source.format &&
      (target.format != Format::fp8_e4m3 || source_scale == target_scale)) {
    for (int i = row.lane; i < row_bytes(target.format, dim); i += lanes) bytes[i] = source[i];
    bytes = nullptr;
  }
  for (int first = row.lane * kOctet; first < job.pitch; first += lanes * kOctet) {
    float octet[kOctet];
    row.read_octet(first, octet);
    if (first + kOctet > dim) {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) octet[i] = first + i < dim ? octet[i] : padding;
    }
    encode_octet(bytes, target.format, grouped, first, dim, target_scale, octet);
  }
}

TKERN_FN HeadJob& add_job(HeadJobs& all, const Tensor& source, const KvStore& target, bool cached) {
  HeadJob& job = all.jobs[all.count++];
  job.source = source, job.target = target, job.cached = cached;
  return job;
}

template <FormatSet Set>
TKERN_FN Status launch_heads(HeadJobs& all, cudaStream_t stream) {
  LaunchShape shape{0, kHeadThreads};
  for (HeadJob& job : all.jobs) {
    const int64_t segments = ceil_div(job.source.width(), kMaxHeadDim);
    TKERN_TRY(check_countable(job.source.rows() * segments, job.source.width()));
    const int dim = static_cast<int>(min_of(job.source.width(), kMaxHeadDim));
    job.lane_bits = 2;
    const int lane_channels = kOctet * (job.source.rows() >= kManyRows ? kThreadOctets : 1);
    while (job.lane_bits < 5 && lane_channels << job.lane_bits < dim) ++job.lane_bits;
    job.whole_halves = stride_unit(job.source.format) == 2 && are_whole(job.source);
    job.pitch = round_up(dim, kOctet << job.lane_bits);
    job.rows = row_numbers(job.source);
    job.segments = divisor_of(segments);
    const int block_rows = kHeadThreads >> job.lane_bits;
    shape.blocks += ceil_div(job.source.rows() * segments, block_rows);
    shape.shared_bytes = max_of(shape.shared_bytes, 4 * block_rows * (job.pitch + kRowGap));
    job.end_block = static_cast<uint32_t>(shape.blocks);
  }
  return launch<process_heads<kHeadThreads>>(shape, stream, all);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const PrepareCall& call, cudaStream_t stream) {
  HeadJobs all{
      0,         call.hadamard,    call.tables.axes() == 1 && are_whole(call.tables.cos, call.tables.sin),
      call.norm, call.write.slots, call.tables,
      {}};
  HeadJob& q = add_job(all, call.q, {call.q_out, nullptr, {}}, false);
  HeadJob& k = add_job(all, call.write.k.rows, call.write.k.store, true);
  add_job(all, call.write.v.rows, call.write.v.store, true);
  q.rotates = k.rotates = true;
  q.norm_weight = call.q_norm_weight, k.norm_weight = call.k_norm_weight;
  return launch_heads<Set>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const KvWriteCall& call, cudaStream_t stream) {
  HeadJobs all{};
  all.slots = call.slots;
  add_job(all, call.k.rows, call.k.store, true);
  add_job(all, call.v.rows, call.v.store, true);
  return launch_heads<Set>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const ConvertCall& call, cudaStream_t stream) {
  HeadJobs all{};
  add_job(all, call.source, {call.target, nullptr, call.target_scales}, false).source_scales =
      call.source_scales;
  return launch_heads<Set>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const HadamardCall& call, cudaStream_t stream) {
  HeadJobs all{};
  all.hadamard = true;
  add_job(all, call.x, {call.y, nullptr, {}}, false).rotates = true;
  return launch_heads<Set>(all, stream);
}

}  // namespace tkern::detail::gpu
