// A model's settings, from its Hugging Face config.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tkern/layers/arguments.h"

namespace engine {

/// The sizes of the Gated DeltaNet layers.
struct DeltaNetConfig {
  int64_t key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0, conv_width = 0;

  [[nodiscard]] int64_t values() const { return value_heads * value_dim; }
  [[nodiscard]] int64_t channels() const { return 2 * key_heads * key_dim + values(); }
};

struct ModelConfig {
  int64_t vocab = 0, hidden = 0, intermediate = 0, layers = 0, heads = 0, kv_heads = 0, head_dim = 0;
  bool tied_embeddings = false, attention_bias = false, mlp_bias = false, head_norms = false;
  /// Its norms' gains are 1 + weight, its attention has an output gate, and a checkpoint may hold other
  /// parts.
  bool qwen3_5 = false;
  int64_t rotary_dim = 0;
  float eps = 0.0F;
  tkern::Activation activation = tkern::Activation::silu;
  std::vector<int64_t> windows;  ///< For each layer; 0 for full attention.
  std::vector<bool> recurrent;   ///< For each layer, whether it is a DeltaNet one.
  DeltaNetConfig delta_net;
  std::vector<int64_t> end_tokens;  ///< Any of these ends a text.
  std::string weights_file;         ///< If the config names one.
  /// If positive, the longest sequence that can be served, and the setting that makes it so.
  int64_t length_limit = 0;
  const char* limited_by = "";
  tkern::RopeConfig rope;
  std::vector<float> short_factors, long_factors;

  /// For a sequence of `length` tokens, on which dynamic and longrope scaling depend.
  [[nodiscard]] tkern::RopeFrequencies frequencies(int64_t length) const;
};

/// Throws for anything that would make the model compute something other than this engine does.
ModelConfig parse_config(std::string_view text);

/// config.json, and the end tokens of generation_config.json if there is one.
ModelConfig read_config(const std::filesystem::path& folder);

}  // namespace engine
