// Writes a finished slab straight from registers: normalized and with its log-sum-exp, or as a split's part.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/softmax.cuh"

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
  return {__fdividef(share, sum), peak + logf(sum)};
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

/// Predicated, so that the shuffles of several chunks can be in flight together.
TKERN_DEVICE_FN void store_if(bool wanted, Byte* target, const uint32_t (&words)[4]) {
  asm volatile(
      "{ .reg .pred wanted;\n"
      "setp.ne.s32 wanted, %0, 0;\n"
      "@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(static_cast<int>(wanted)),
      "l"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/// Where one of a thread's two rows goes.
struct RowTarget {
  Byte* data;
  int dim;  ///< The channels from `data` on; 0 for a row past the task's last.
  float factor;
};

template <Format F, int Blocks>
TKERN_DEVICE_FN void store_chunks(const float (&output)[Blocks][4], const RowTarget (&rows)[2]) {
  const int own_block = lane_index() % 4;
  constexpr int kQuads = ceil_div(Blocks, 4);
  uint32_t words[2][kQuads][4] = {};
#pragma unroll
  for (int i = 0; i < 2 * Blocks; ++i) {
    const int half = i / Blocks;
    const int b = i % Blocks;
    words[half][b / 4][b % 4] =
        pack_pair<F>(output[b][2 * half] * rows[half].factor, output[b][2 * half + 1] * rows[half].factor);
  }
#pragma unroll
  for (int i = 0; i < 2 * kQuads; ++i) {
    const int half = i / kQuads;
    const int first = i % kQuads * 4;
    uint32_t(&chunk)[4] = words[half][first / 4];
    transpose_quad(chunk);
    store_if(first * kChunkChannels < rows[half].dim - own_block * kChunkChannels,
             rows[half].data + 16 * own_block + 16 * first, chunk);
  }
}

template <class Element, int Blocks, class Round>
TKERN_DEVICE_FN void store_elements(float (&output)[Blocks][4], const RowTarget (&rows)[2],
                                    const bool (&empty)[2], const Round& round) {
  for_each_element(output, [&](float x, int half, int column) {
    const Element value = round(empty[half] ? 0.0F : x * rows[half].factor);
    Element* own = reinterpret_cast<Element*>(rows[half].data) + slab_column();
    if (column < rows[half].dim - slab_column()) own[column] = value;
  });
}

/// Which channels of V a slab holds, and what its sums must be multiplied by.
struct SlabValues {
  int first_channel = 0;
  float scale = 1.0F;
};

template <int Blocks>
TKERN_DEVICE_FN void store_parts(const Problem& problem, const Task& task, int first_row,
                                 const RowTotals& totals, const SlabValues& values,
                                 const float (&output)[Blocks][4]) {
  const Parts& parts = problem.parts;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + slab_row(half);
    const QueryRow query = query_row(problem, task, row);
    const int64_t part = first_part(parts, problem.call, split_sequence(task.sequence, task.s, task.splits),
                                    query.query, query.head) +
                         task.split;
    const int channel = values.first_channel + slab_column();
    const int channels = row < task.rows ? parts.pitch - channel : 0;
    if (channel == 0 && channels > 0) parts.tallies[part] = {totals.peak[half], totals.sum[half]};
    auto* pairs = reinterpret_cast<float2*>(parts.values + part * parts.pitch + channel);
    const auto scaled = [&](float x) { return totals.sum[half] == 0.0F ? 0.0F : x * values.scale; };
#pragma unroll
    for (int b = 0; b < Blocks; ++b) {
      if (8 * b < channels) pairs[4 * b] = {scaled(output[b][2 * half]), scaled(output[b][2 * half + 1])};
    }
  }
  __syncwarp();
}

template <Format F, int Blocks>
TKERN_DEVICE_FN void store_slab(const Problem& problem, const Task& task, int first_row, RowTotals totals,
                                float (&output)[Blocks][4], const SlabValues& values = {}) {
  const AttentionCall& call = problem.call;
  float(&sums)[2] = totals.sum;
  sums[0] = warp_sum<1, 4>(sums[0]), sums[1] = warp_sum<1, 4>(sums[1]);
  if (rarely(task.splits > 1)) return store_parts(problem, task, first_row, totals, values, output);
  const int channels = min(static_cast<int>(call.value_dim()) - values.first_channel, 8 * Blocks);
  QueryRow queries[2];
  RowTarget rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + slab_row(half);
    queries[half] = query_row(problem, task, row);
    rows[half] = {call.out.row(task.sequence.batch, queries[half].head, queries[half].token) +
                      values.first_channel * (call.out.format == Format::f32 ? 4 : 2),
                  row < task.rows ? max(channels, 0) : 0, __fdividef(values.scale, sums[half])};
  }
  if (rarely(call.sinks.present() | call.log_sum_exp.present())) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRow& query = queries[half];
      const RowTotal total = total_of(call.sinks, query.head, totals.peak[half], sums[half]);
      rows[half].factor = total.factor * values.scale;
      if (call.log_sum_exp.present() && rows[half].dim != 0 && values.first_channel + slab_column() == 0) {
        *reinterpret_cast<float*>(call.log_sum_exp.row(task.sequence.batch, query.head, query.token)) =
            total.log_sum_exp;
      }
    }
  }
  const bool empty[2] = {sums[0] == 0.0F, sums[1] == 0.0F};
  if (!rarely(!problem.stores_chunks | __any_sync(kWholeWarp, empty[0] | empty[1]))) {
    store_chunks<F>(output, rows);
  } else if (call.out.format == Format::f32) {
    store_elements<float>(output, rows, empty, [](float x) { return x; });
  } else {
    store_elements<uint16_t>(output, rows, empty, [&](float x) {
      return static_cast<uint16_t>(call.out.format == Format::f16 ? pack_pair<Format::f16>(x, 0.0F)
                                                                  : pack_pair<Format::bf16>(x, 0.0F));
    });
  }
  __syncwarp();
}

}  // namespace tkern::detail::gpu::prefill
