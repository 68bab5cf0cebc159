// Normalizes a finished slab and writes it, straight from registers, with its log-sum-exp.
#pragma once

#include <cstdint>

#include "tkern/cuda/prefill/softmax.cuh"

namespace tkern::detail::gpu::prefill {

struct RowTotal {
  float factor;  ///< What the row's output is multiplied by.
  float log_sum_exp;
};

/// `sum` is of weights relative to the score `peak`.
TKERN_DEVICE_FN RowTotal total_of(const Tensor& sinks, int head, float peak, float sum) {
  float share = 1.0F;
  if (sinks.present()) {
    const float sink = load_float(sinks.data, sinks.format, head);
    const float top = fmaxf(peak, sink);
    share = weight_of(peak, top);
    sum = fmaf(sum, share, weight_of(sink, top));
    peak = top;
  }
  return {__fdividef(share, sum), peak + __logf(sum)};
}

/// Transposes four words across a quad, so that each lane has 16 neighboring bytes.
TKERN_DEVICE_FN void transpose_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const uint32_t received = __shfl_xor_sync(kWholeWarp, upper ? words[low] : words[low | bit], bit);
      words[low] = upper ? received : words[low];
      words[low | bit] = upper ? words[low | bit] : received;
    }
  }
}

/// Writes the first `dim` channels of the row `half`.
template <Format F, int Blocks>
TKERN_DEVICE_FN void store_chunks(const float (&output)[Blocks][4], int half, float factor, int dim,
                                  Byte* row) {
  const int own_block = lane_index() % 4;
#pragma unroll
  for (int first = 0; first < Blocks; first += 4) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words[i] = pack_pair<F>(output[first + i][2 * half] * factor, output[first + i][2 * half + 1] * factor);
    }
    transpose_quad(words);
    if (first * kChunkChannels < dim - own_block * kChunkChannels) {
      reinterpret_cast<uint4*>(row)[first + own_block] = {words[0], words[1], words[2], words[3]};
    }
  }
}

template <class Element, int Blocks, class Round>
TKERN_DEVICE_FN void store_elements(const float (&output)[Blocks][4], int half, int dim, Byte* row,
                                    const Round& round) {
  Element* own = reinterpret_cast<Element*>(row) + slab_column();
#pragma unroll
  for (int i = 0; i < 2 * Blocks; ++i) {
    const int column = i / 2 * 8 + i % 2;
    const Element value = round(output[i / 2][2 * half + i % 2]);
    if (column < dim - slab_column()) own[column] = value;
  }
}

template <Format F, int Blocks>
TKERN_DEVICE_FN void store_slab(const Problem& problem, const Task& task, int first_row,
                                const Softmax& softmax, float (&output)[Blocks][4]) {
  const AttentionCall& call = problem.call;
  const float sums[2] = {warp_sum<1, 4>(softmax.sum[0]), warp_sum<1, 4>(softmax.sum[1])};
  if (__any_sync(kWholeWarp, sums[0] == 0.0F || sums[1] == 0.0F)) {
    for_each_element(output, [&](float& x, int half, int) { x = sums[half] == 0.0F ? 0.0F : x; });
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow query = query_row(problem, task, first_row + slab_row(half));
    const RowTotal total =
        total_of(call.sinks, query.head, softmax.peak[half] * problem.rule.unit, sums[half]);
    const float factor = sums[half] == 0.0F ? 0.0F : total.factor;
    const bool exists = first_row + slab_row(half) < task.rows;
    const int dim = exists ? static_cast<int>(call.value_dim()) : 0;
    Byte* row = call.out.row(task.sequence.batch, query.head, query.token);
    if (problem.stores_chunks) {
      store_chunks<F>(output, half, factor, dim, row);
    } else if (call.out.format == Format::f32) {
      store_elements<float>(output, half, dim, row, [&](float x) { return x * factor; });
    } else {
      store_elements<uint16_t>(output, half, dim, row, [&](float x) {
        return static_cast<uint16_t>(call.out.format == Format::f16
                                         ? pack_pair<Format::f16>(x * factor, 0.0F)
                                         : pack_pair<Format::bf16>(x * factor, 0.0F));
      });
    }
    if (call.log_sum_exp.present() && exists && slab_column() == 0) {
      *reinterpret_cast<float*>(call.log_sum_exp.row(task.sequence.batch, query.head, query.token)) =
          total.log_sum_exp;
    }
  }
}

}  // namespace tkern::detail::gpu::prefill
