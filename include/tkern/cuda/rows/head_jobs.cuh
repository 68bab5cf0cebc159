// One pipeline for rows of a head's size: decode, normalize, rotate, Hadamard, encode, each if asked for. It
// serves the pass before attention, the cache write, conversion and the Hadamard rotation. This is what its
// two kernels share. Both round after each step, as the separate calls would.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/octets.cuh"
#include "tkern/spec/prepare.h"

namespace tkern::detail::gpu {

inline constexpr int kHeadThreads = 128;
inline constexpr int64_t kManyRows = 8192;  // from which fewer instructions matter more than short threads

/// One tensor's way through the pipeline.
struct HeadJob {
  bool rotates;  ///< By RoPE and Hadamard, if the call has them.
  bool cached;   ///< Rows of [1, token, head] go to their tokens' slots, else to the same index.
  Tensor source, source_scales, norm_weight;
  KvStore target;
};

inline constexpr int kMostHeadJobs = 3;

struct HeadJobs {
  int count;
  bool hadamard, whole_tables;
  NormOptions norm;
  Tensor slots;
  RopeTables tables;
  Divisor by_page_size;
  HeadJob jobs[kMostHeadJobs];
};

/// The slots of a block's tokens, which are up to kHeadThreads, with -1 where a later token has the same
/// slot.
class BlockSlots {
 public:
  /// A whole block calls it.
  __device__ __forceinline__ void settle(const Tensor& slots, int first, int last) {
    const int thread = static_cast<int>(threadIdx.x), count = static_cast<int>(slots.width());
    if (count <= 1) return;
    const int64_t own = thread <= last - first ? index_at(slots, first + thread) : -1;
    slots_[thread] = own, taken_[thread] = 0, filter_[thread] = filter_[thread + kHeadThreads] = 0;
    __syncthreads();
    if (own >= 0) atomicOr(&word_of(static_cast<uint32_t>(own)), 1U << own % 32);
    __syncthreads();
    const auto* lows = reinterpret_cast<const uint32_t*>(slots.data);
    const int step = slots.format == Format::i32 ? 1 : 2;
    for (int start = first + 1 + thread; start < count; start += kBatch * kHeadThreads) {
      uint32_t suspects = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint32_t low =
            lows[static_cast<uint32_t>(min(start + i * kHeadThreads, count - 1) * int64_t{step})];
        suspects |= (word_of(low) >> low % 32 & 1U) << i;
      }
      for (; suspects != 0; suspects &= suspects - 1) {
        const int later = start + (__ffs(static_cast<int>(suspects)) - 1) * kHeadThreads;
        for (int i = 0; later < count && i <= min(last, later - 1) - first; ++i) {
          if (slots_[i] == index_at(slots, later)) atomicOr(&taken_[i], 1);
        }
      }
    }
    __syncthreads();
  }

  [[nodiscard]] __device__ __forceinline__ int64_t at(const Tensor& slots, int first, int token) const {
    if (slots.width() == 1) return index_at(slots, 0);
    return taken_[token - first] != 0 ? -1 : slots_[token - first];
  }

 private:
  static constexpr int kBatch = 8;  // loads in flight

  __device__ __forceinline__ uint32_t& word_of(uint32_t low) {
    return filter_[low / 32 % (2 * kHeadThreads)];
  }

  int64_t slots_[kHeadThreads];
  int taken_[kHeadThreads];
  uint32_t
      filter_[2 * kHeadThreads];  ///< A bit for the low bits of each slot, which clears nearly all others.
};

/// A head's row in the cache; null for slot -1.
TKERN_DEVICE_FN KvRows cached_row(const HeadJobs& all, const HeadJob& job, int64_t slot, int head) {
  if (slot < 0) return {};
  const int64_t size = job.target.page_size();
  const int64_t page = slot <= INT32_MAX ? all.by_page_size.divide(static_cast<uint32_t>(slot)) : slot / size;
  return rows_at(job.target, page, head, slot - page * size);
}

}  // namespace tkern::detail::gpu
