// Copies of pages and slots within a cache. A block takes the same piece of every pair, so it alone decides
// the order in which those bytes are read and written.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/launch.cuh"
#include "tkern/spec/page_copy.h"

namespace tkern::detail::gpu {

inline constexpr int kCopyThreads = 256;
/// The words that a block moves if it can choose: four in flight for each thread.
inline constexpr int kCopyBlockWords = 4 * kCopyThreads;

struct CopyGrid {
  int lanes;                   ///< The words in a piece.
  int64_t k_pieces, v_pieces;  ///< In a run.
};

template <class Word>
static __global__ void __launch_bounds__(kCopyThreads)
    copy_pieces(const __grid_constant__ PageCopyCall call, const CopyGrid grid) {
  extern __shared__ uint4 copy_stage[];
  Word* stage = reinterpret_cast<Word*>(copy_stage);
  const int64_t k_blocks = call.k.runs * grid.k_pieces;
  const bool is_k = blockIdx.x < k_blocks;
  const CopiedStore& side = is_k ? call.k : call.v;
  const auto block = static_cast<uint32_t>(is_k ? blockIdx.x : blockIdx.x - k_blocks);
  const auto pieces = static_cast<uint32_t>(is_k ? grid.k_pieces : grid.v_pieces);
  const int64_t word = int64_t{block % pieces} * grid.lanes + threadIdx.x % grid.lanes;
  const int words = static_cast<int>(call.targets.width()) * grid.lanes;
  const auto for_each_word = [&](const Tensor& indices, auto move) {
#pragma unroll 4
    for (int i = static_cast<int>(threadIdx.x); i < words; i += kCopyThreads) {
      if (index_at(call.targets, i / grid.lanes) < 0) continue;
      const ByteRun run = run_at(side, call.unit, index_at(indices, i / grid.lanes), block / pieces);
      if (word * int64_t{sizeof(Word)} < run.bytes) move(reinterpret_cast<Word*>(run.data)[word], stage[i]);
    }
  };
  await_earlier_kernels();
  for_each_word(call.sources, [](const Word& own, Word& staged) { staged = own; });
  __syncthreads();
  for_each_word(call.targets, [](Word& own, const Word& staged) { own = staged; });
}

/// The bits that some run's address or size has set. Listed pages may lie anywhere.
TKERN_FN uint64_t address_bits(const CopiedStore& side) {
  if (side.store.list != nullptr) return 1;
  const Tensor& pool = side.store.pool;
  const int64_t between_rows = side.run_rows == 1 ? pool.strides[2] : 0;
  return reinterpret_cast<uintptr_t>(pool.data) |
         static_cast<uint64_t>(pool.strides[0] | pool.strides[1] | between_rows | side.widest_run);
}

template <class Word>
TKERN_FN Status launch_copy(const PageCopyCall& call, cudaStream_t stream) {
  constexpr int64_t kWordBytes = sizeof(Word);
  const int64_t pairs = call.targets.width();
  const int64_t longest = max_of(call.k.widest_run, call.v.widest_run) / kWordBytes;
  int lanes = 1;  // a power of two, so that a thread keeps its lane
  while (lanes < min_of(longest, kCopyThreads) && 2 * lanes * pairs * kWordBytes <= kCopyStageBytes &&
         (2 * lanes * pairs <= kCopyBlockWords || lanes * kWordBytes < 64))
    lanes *= 2;
  const CopyGrid grid{lanes, ceil_div(call.k.widest_run, lanes * kWordBytes),
                      ceil_div(call.v.widest_run, lanes * kWordBytes)};
  return launch<copy_pieces<Word>>({call.k.runs * grid.k_pieces + call.v.runs * grid.v_pieces, kCopyThreads,
                                    static_cast<int>(pairs * lanes * kWordBytes)},
                                   stream, call, grid);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const PageCopyCall& call, cudaStream_t stream) {
  if (call.targets.empty()) return {};
  const uint64_t bits = address_bits(call.k) | address_bits(call.v);
  if (bits % 16 == 0) return launch_copy<uint4>(call, stream);
  return bits % 2 == 0 ? launch_copy<uint16_t>(call, stream) : launch_copy<uint8_t>(call, stream);
}

}  // namespace tkern::detail::gpu
