// Masks and ALiBi, on a slab of scores whose first row is `first_row` of its task.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// Bit 2 * b + i stands for this thread's column 8 * b + i of one row.
using KeptKeys = uint32_t;

TKERN_DEVICE_FN constexpr KeptKeys bit_of(int column) { return KeptKeys{1} << (column / 8 * 2 + column % 2); }

TKERN_DEVICE_FN const Byte* mask_row(const Problem& problem, const Task& task, int row) {
  const QueryRow query = query_row(problem, task, row);
  return problem.call.mask.row(task.sequence.batch, query.head, query.token);
}

template <int Keys, class Bits>
TKERN_DEVICE_FN KeptKeys keys_other_than(Bits excluded, const Byte* row, int own_key, const KeySpan& seen) {
  const auto* values = reinterpret_cast<const Bits*>(row);
  KeptKeys kept = 0;
#pragma unroll
  for (int i = 0; i < Keys / 4; ++i) {
    const int column = i / 2 * 8 + i % 2;
    const int nearest =
        max(min(own_key + column, seen.end - 1), seen.begin);  // so that no load needs a branch
    kept |= (values[nearest] != excluded) & (nearest == own_key + column) ? bit_of(column) : 0;
  }
  return kept;
}

/// The keys of a tile that a row both sees and keeps. Read before the product, so that a warp whose rows keep
/// none can skip it.
template <int Keys>
TKERN_DEVICE_FN KeptKeys read_kept_keys(const Problem& problem, const Task& task, int row,
                                        const KeySpan& seen, int first_key) {
  static_assert(Keys <= 128);
  if (seen.begin == seen.end) return 0;
  const Byte* values = mask_row(problem, task, row);
  const int own_key = first_key + slab_column();
  const Format format = problem.call.mask.format;
  if (format == Format::boolean) return keys_other_than<Keys, uint8_t>(0, values, own_key, seen);
  // These are the bits of -inf.
  if (format == Format::f32) return keys_other_than<Keys, uint32_t>(0xFF800000U, values, own_key, seen);
  return keys_other_than<Keys, uint16_t>(format == Format::f16 ? 0xFC00 : 0xFF80, values, own_key, seen);
}

/// Some row of the task must see a key.
template <int Blocks>
TKERN_DEVICE_FN void apply_mask(const Problem& problem, const Task& task, int first_row, int first_key,
                                const KeptKeys (&kept)[2], float (&scores)[Blocks][4]) {
  const Format format = problem.call.mask.format;
  if (format != Format::boolean) {
    const int own_key = first_key + slab_column();
    const int last_key = task.live.end - 1;
    const Byte* rows[2] = {mask_row(problem, task, first_row + slab_row(0)),
                           mask_row(problem, task, first_row + slab_row(1))};
    const auto add = [&](Format known_format) {
      for_each_element(scores, [&](float& score, int half, int column) {
        score += load_float(rows[half], known_format, min(own_key + column, last_key));
      });
    };
    if (format == Format::f32) {
      add(Format::f32);
    } else if (format == Format::f16) {
      add(Format::f16);
    } else {
      add(Format::bf16);
    }
  }
  for_each_element(scores, [&](float& score, int half, int column) {
    score = (kept[half] & bit_of(column)) != 0 ? score : -kInfinity;
  });
}

template <int Blocks>
TKERN_DEVICE_FN void apply_alibi(const Problem& problem, const Task& task, int first_row, int first_key,
                                 float (&scores)[Blocks][4]) {
  const AttentionCall& call = problem.call;
  float slope[2];
  float distance[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow row = query_row(problem, task, first_row + slab_row(half));
    slope[half] = load_float(call.alibi_slopes.data, call.alibi_slopes.format, row.head);
    distance[half] =
        static_cast<float>(query_position(call, task.sequence, row.query) - first_key - slab_column());
  }
  for_each_element(scores, [&](float& score, int half, int column) {
    score = fmaf(-slope[half], fabsf(distance[half] - static_cast<float>(column)), score);
  });
}

}  // namespace tkern::detail::gpu::prefill
