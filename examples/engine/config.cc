#include "config.h"

#include <algorithm>
#include <map>
#include <string>

#include "json.h"

namespace engine {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 24;

int64_t size_field(const Json& json, const char* key, int64_t fallback = 0, int64_t largest = kLargestSize) {
  const int64_t size = fallback > 0 ? field(json, key, fallback) : field<int64_t>(json, key);
  if (size < 1 || size > largest) fail(key, " must be 1 to ", largest, ", not ", size);
  return size;
}

template <class T>
T choose(const char* key, const std::string& name, const std::map<std::string, T>& choices) {
  if (choices.contains(name)) return choices.at(name);
  std::string known;
  for (const auto& choice : choices) known += (known.empty() ? "" : ", ") + choice.first;
  fail(key, " \"", name, "\" is not supported; use one of ", known);
}

std::vector<int64_t> end_tokens(const Json& json) {
  if (!has(json, "eos_token_id")) return {};
  const Json& tokens = json["eos_token_id"];
  return as<std::vector<int64_t>>(tokens.is_array() ? tokens : Json::array({tokens}), "eos_token_id");
}

/// transformers 4 saves rope_theta beside rope_scaling; transformers 5 saves everything in rope_parameters.
void parse_rope(const Json& json, ModelConfig& config) {
  using tkern::RopeScaling;
  Json fields = Json::object();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!has(json, key)) continue;
    if (!json[key].is_object()) fail(key, " must be an object or null, not ", json[key].dump());
    if (!json[key].empty()) fields = json[key];
  }
  for (const Json& value : fields) {
    if (value.is_object()) fail("rope_parameters for each layer type are not supported");
  }
  tkern::RopeConfig& rope = config.rope;
  const auto type = field(fields, "rope_type", field<std::string>(fields, "type", "default"));
  rope.scaling = choose<RopeScaling>("rope_type", type,
                                     {{"default", RopeScaling::none},
                                      {"linear", RopeScaling::linear},
                                      {"dynamic", RopeScaling::dynamic},
                                      {"llama3", RopeScaling::llama3},
                                      {"yarn", RopeScaling::yarn},
                                      {"longrope", RopeScaling::longrope},
                                      {"proportional", RopeScaling::proportional}});
  const double rotated = field(fields, "partial_rotary_factor",
                               field(json, "partial_rotary_factor", config.qwen3_5 ? 0.25 : 1.0));
  config.rotary_dim = config.head_dim;
  if (rope.scaling == RopeScaling::proportional) {
    rope.partial_rotary_factor = rotated;
  } else if (config.qwen3_5) {
    if (rotated <= 0.0 || rotated > 1.0)
      fail("partial_rotary_factor must be above 0 and at most 1, not ", rotated);
    config.rotary_dim = static_cast<int64_t>(static_cast<double>(config.head_dim) * rotated);
  } else if (rotated != 1.0) {
    fail("partial_rotary_factor must be 1: Llama and Qwen3 rotate the whole head");
  }
  const Json none = Json::object();
  const double saved_theta =
      field(has(json, "rope_parameters") ? json["rope_parameters"] : none, "rope_theta", 0.0);
  if (saved_theta != 0.0 && !has(fields, "rope_theta") && !has(json, "rope_theta")) {
    fail("rope_scaling hides the rope_theta of rope_parameters; move its fields into rope_parameters");
  }
  rope.theta = field(fields, "rope_theta", field(json, "rope_theta", rope.theta));
  rope.factor = field(fields, "factor", rope.factor);
  rope.original_max_positions = field(json, "original_max_position_embeddings",
                                      field(fields, "original_max_position_embeddings", rope.max_positions));
  rope.low_freq_factor = field(fields, "low_freq_factor", rope.low_freq_factor);
  rope.high_freq_factor = field(fields, "high_freq_factor", rope.high_freq_factor);
  if (field(fields, "beta_fast", 0.0) != 0.0) rope.beta_fast = field<double>(fields, "beta_fast");
  if (field(fields, "beta_slow", 0.0) != 0.0) rope.beta_slow = field<double>(fields, "beta_slow");
  rope.truncate = field(fields, "truncate", !fields.contains("truncate"));  // null is false to transformers
  rope.attention_factor = field(fields, "attention_factor", rope.attention_factor);
  rope.mscale = field(fields, "mscale", rope.mscale);
  rope.mscale_all_dim = field(fields, "mscale_all_dim", rope.mscale_all_dim);
  if (rope.scaling == RopeScaling::longrope) {
    for (const double factor : field<std::vector<double>>(fields, "short_factor"))
      config.short_factors.push_back(static_cast<float>(factor));
    for (const double factor : field<std::vector<double>>(fields, "long_factor"))
      config.long_factors.push_back(static_cast<float>(factor));
  }
  static_cast<void>(config.frequencies(1));  // to throw now if a setting is wrong
}

/// Whether each layer is of the `other` type than full attention, if layer_types says.
std::vector<bool> layers_of_type(const Json& json, int64_t layers, const char* other) {
  std::vector<bool> found;
  for (const std::string& type : field<std::vector<std::string>>(json, "layer_types", {}))
    found.push_back(choose<bool>("layer_types", type, {{"full_attention", false}, {other, true}}));
  if (!found.empty() && std::ssize(found) != layers) fail("layer_types must have one entry for each layer");
  return found;
}

void parse_delta_net(const Json& json, ModelConfig& config) {
  DeltaNetConfig& sizes = config.delta_net;
  sizes = {size_field(json, "linear_num_key_heads", 16), size_field(json, "linear_num_value_heads", 32),
           size_field(json, "linear_key_head_dim", 128, 1024),
           size_field(json, "linear_value_head_dim", 128, 1024),
           size_field(json, "linear_conv_kernel_dim", 4, 128)};
  if (sizes.value_heads % sizes.key_heads != 0)
    fail("linear_num_value_heads must be a multiple of linear_num_key_heads");
  if (config.activation != tkern::Activation::silu) fail("hidden_act must be silu for Qwen3.5's convolution");
  config.recurrent = layers_of_type(json, config.layers, "linear_attention");
  if (!config.recurrent.empty()) return;
  const int64_t interval = size_field(json, "full_attention_interval", 4);
  for (int64_t layer = 1; layer <= config.layers; ++layer) config.recurrent.push_back(layer % interval != 0);
}

void parse_qwen3_windows(const Json& json, ModelConfig& config) {
  const std::vector<bool> slides = layers_of_type(json, config.layers, "sliding_attention");
  const bool unset = json.contains("sliding_window") && json["sliding_window"].is_null();
  if (!field(json, "use_sliding_window", false) || unset) {
    if (std::ranges::count(slides, true) > 0)
      fail("layer_types has sliding_attention, which needs use_sliding_window and sliding_window");
    return;
  }
  const int64_t window = size_field(json, "sliding_window", 4096);
  const auto first = field<int64_t>(json, "max_window_layers", 28);
  for (size_t layer = 0; layer < config.windows.size(); ++layer) {
    if (slides.empty() ? static_cast<int64_t>(layer) >= first : slides[layer]) config.windows[layer] = window;
  }
}

/// transformers' Llama ignores these in its mask but obeys them in its cache, so past them its output depends
/// on how a text is fed in. Up to them they change nothing.
void parse_llama_length_limit(const Json& json, ModelConfig& config) {
  const std::vector<bool> slides = layers_of_type(json, config.layers, "sliding_attention");
  if (!slides.empty() && std::ranges::count(slides, true) == 0) return;
  const bool chunked = slides.empty() && !has(json, "sliding_window");
  config.limited_by = chunked ? "attention_chunk_size" : "sliding_window";
  if (!chunked || has(json, config.limited_by)) config.length_limit = size_field(json, config.limited_by);
}

/// Settings that transformers applies to any model.
void refuse_unsupported(const Json& json) {
  if (has(json, "quantization_config")) fail("quantization_config: quantized weights are not supported");
  if (json.contains("is_causal") && !field(json, "is_causal", false))
    fail("is_causal: must be true to generate text");
  if (field(json, "rope_interleaved", false)) fail("rope_interleaved: is not supported");
  if (field<int64_t>(json, "num_kv_shared_layers", 0) != 0) fail("num_kv_shared_layers: is not supported");
  for (const char* key : {"per_layer_config", "kv_sharing_modes"}) {
    if (has(json, key) && !json[key].empty()) fail(key, ": is not supported");
  }
}

/// What a model type decides. 0 stands for a size that follows from others.
struct Family {
  int64_t head_dim, kv_heads, max_positions;
  void (*parse_layers)(const Json&, ModelConfig&);
  bool qwen, qwen3_5;
};

constexpr Family kLlama{0, 0, 2048, parse_llama_length_limit, false, false};
constexpr Family kQwen3{128, 0, 32768, parse_qwen3_windows, true, false};
constexpr Family kQwen35{256, 4, 32768, parse_delta_net, true, true};

std::string weights_file(const Json& json) {
  std::string name = field<std::string>(json, "transformers_weights", "");
  if (name.empty()) return name;
  if (!name.ends_with(".safetensors") && !name.ends_with(".safetensors.index.json"))
    fail("transformers_weights must name a safetensors file or index, not \"", name, "\"");
  const std::filesystem::path path = std::filesystem::path(name).lexically_normal();
  if (path.is_absolute() || *path.begin() == "..")
    fail("transformers_weights must lie inside the model's folder, not at \"", name, "\"");
  return name;
}

}  // namespace

tkern::RopeFrequencies ModelConfig::frequencies(int64_t length) const {
  tkern::RopeConfig settings = rope;
  settings.length = length;
  settings.short_factors = tkern::view(short_factors.data(), short_factors.size());
  settings.long_factors = tkern::view(long_factors.data(), long_factors.size());
  tkern::RopeFrequencies result;
  const tkern::Status status = tkern::rope_frequencies(settings, rotary_dim, result);
  if (!status.ok()) fail("RoPE ", status.message());
  return result;
}

ModelConfig parse_config(std::string_view text) {
  using tkern::Activation;
  const Json whole = parse_object(text);
  const std::string type = field<std::string>(whole, "model_type");
  const Family family =
      choose<Family>("model_type", type,
                     {{"llama", kLlama}, {"qwen3", kQwen3}, {"qwen3_5", kQwen35}, {"qwen3_5_text", kQwen35}});
  const bool nested = type == "qwen3_5";
  if (nested && !(has(whole, "text_config") && whole["text_config"].is_object()))
    fail("text_config must be an object");
  const Json& json = nested ? whole["text_config"] : whole;
  refuse_unsupported(whole), refuse_unsupported(json);

  // Where a field may be left out, the fallback is that of transformers.
  ModelConfig config;
  config.vocab = size_field(json, "vocab_size");
  config.hidden = size_field(json, "hidden_size");
  config.intermediate = size_field(json, "intermediate_size");
  config.layers = size_field(json, "num_hidden_layers", 0, 4096);
  config.heads = size_field(json, "num_attention_heads");
  config.kv_heads =
      size_field(json, "num_key_value_heads", family.kv_heads > 0 ? family.kv_heads : config.heads);
  config.head_dim = size_field(json, "head_dim",
                               family.head_dim > 0 ? family.head_dim : config.hidden / config.heads, 1024);
  if (config.heads % config.kv_heads != 0) {
    fail("num_attention_heads (", config.heads, ") must be a multiple of num_key_value_heads (",
         config.kv_heads, ")");
  }
  config.tied_embeddings =
      field(json, "tie_word_embeddings", false) || field(whole, "tie_word_embeddings", false);
  config.attention_bias = field(json, "attention_bias", false);
  config.mlp_bias = !family.qwen && field(json, "mlp_bias", false);
  config.head_norms = family.qwen, config.qwen3_5 = family.qwen3_5;
  const double eps = field(json, "rms_norm_eps", 1e-6);
  if (eps < 0.0 || eps > 1.0) fail("rms_norm_eps must be 0 to 1, not ", eps);
  config.eps = static_cast<float>(eps);
  config.activation = choose<Activation>("hidden_act", field<std::string>(json, "hidden_act", "silu"),
                                         {{"silu", Activation::silu},
                                          {"swish", Activation::silu},
                                          {"gelu", Activation::gelu_erf},
                                          {"gelu_new", Activation::gelu_tanh},
                                          {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                          {"relu", Activation::relu}});
  config.end_tokens = end_tokens(has(whole, "eos_token_id") ? whole : json);
  config.rope.max_positions = field<int64_t>(json, "max_position_embeddings", family.max_positions);
  parse_rope(json, config);
  config.windows.resize(static_cast<size_t>(config.layers));
  config.recurrent.resize(config.windows.size());
  family.parse_layers(json, config);
  config.weights_file = weights_file(whole);
  return config;
}

ModelConfig read_config(const std::filesystem::path& folder) {
  ModelConfig config = parse_file(folder / "config.json", parse_config);
  if (std::filesystem::exists(folder / "adapter_config.json"))
    fail(folder.string(), ": has an adapter_config.json; merge the adapter into the weights first");
  const std::filesystem::path generation = folder / "generation_config.json";
  if (std::filesystem::exists(generation)) {
    const auto tokens =
        parse_file(generation, [](std::string_view text) { return end_tokens(parse_object(text)); });
    if (!tokens.empty()) config.end_tokens = tokens;
  }
  return config;
}

}  // namespace engine
