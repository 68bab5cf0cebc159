// A decoder layer call on random data, and its comparison with the reference.
#pragma once

#include <cstdint>
#include <vector>

#include "layers/backend_layers.h"
#include "layers/reference.h"
#include "support/test.h"

namespace tkern::test {

struct LayerSequence {
  int64_t cached, tokens;
};

struct LayerSettings {
  std::vector<LayerSequence> sequences = {{9, 5}, {0, 18}, {40, 1}};
  /// 6 over 2 heads, since 4 over 2 hides a wrong head mapping.
  int64_t hidden = 40, intermediate = 52, heads = 6, kv_heads = 2, head_dim = 16, value_dim = 16;
  int64_t page_size = 8, pairs = 8;
  Format activations = Format::f32, weights = Format::f32;
  /// Pages take these in turn; more than one needs `listed`.
  std::vector<Format> k_formats = {Format::f32}, v_formats = {Format::f32};
  bool listed = false, biases = false, head_norms = false, fused = false, mask = false,
       sinks_and_slopes = false;
  DecoderOptions options;
  uint64_t seed = 1;
};

/// Copies share their arrays.
struct LayerProblem {
  explicit LayerProblem(const LayerSettings& chosen);

  Status run() const;
  /// Whether the new K and V are in their slots and `y` is right, given what the cache now holds.
  [[nodiscard]] AssertionResult accurate() const;

  LayerSettings settings;
  reference::layers::Layer layer;
  Values x_values;
  Array x, y, k_pool, v_pool, cos, sin, positions, slots, page_table, kv_lens, mask, sinks, slopes;
  std::vector<Array> k_pages, v_pages, kept;
  DecoderWeights weights;
  DecoderBatch batch;
  DecoderOptions options;
  DecoderLimits limits;
};

/// The contract's bound: twice the worst error of `plain`, plus four roundings of the largest value,
/// as for attention. `plain` rounds a norm or an activation once, where any f32 code rounds it several times.
double allowed_error(const Values& want, const Values& plain, Format format);

}  // namespace tkern::test
