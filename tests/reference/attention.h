// Attention over one sequence, with the whole score row in memory.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/encodings.h"
#include "reference/values.h"

namespace reference {

struct AttentionInput {
  Values q;     ///< [head, query, dim].
  Values k, v;  ///< [kv head, key, dim].
  std::vector<int64_t> query_positions, key_positions;
  double scale = 1;
  bool causal = false;
  int64_t window = 0;
  int64_t window_left = -1, window_right = -1;  ///< Open if negative.
  int64_t chunk = 0;
  double softcap = 0;
  Values mask;                 ///< Additive, [head, query, key].
  Values tree;                 ///< [query, query]: 0 hides that one of the last keys.
  Values named;                ///< [1 or kv head, query, key]: 0 hides the key.
  Values alibi_slopes, sinks;  ///< [head].
};

struct AttentionOutput {
  Values out;          ///< [head, query, dim].
  Values log_sum_exp;  ///< [head, query].
  Values weights;      ///< [head, query, key].
  Values score_size;   ///< [head, query]: the weighted mean magnitude of the terms that make up the scores.
  Values value_size;   ///< [head, query]: the weighted mean of each V row's largest magnitude.
};

/// Whether a query sees a key.
bool sees(const AttentionInput& input, int64_t head, int64_t query, int64_t key);

/// In float64.
AttentionOutput attention(const AttentionInput& input);

/// The same steps in f32, whose error is the measure of a kernel's. K, V and the weights are first rounded to
/// `operands`, as tensor cores do.
AttentionOutput plain_attention(AttentionInput input, Encoding operands);

/// Sums the last axis in runs of `page_size`, and pads it with zeros to `pages`.
Values page_mass(const Values& weights, int64_t page_size, int64_t pages);

}  // namespace reference
