#include "weights.h"

#include <string>
#include <utility>

#include "error.h"

namespace engine {
namespace {

struct Loader {
  Device& device;
  StoredTensors unused;
  std::vector<ConstBuffer>& memory;

  template <class... Extents>
  tkern::ConstAnyView take(const std::string& name, Extents... extents) {
    const auto entry = unused.extract(name);
    if (!entry) fail(name, ": is missing from the checkpoint");
    const StoredTensor& tensor = entry.mapped();
    const tkern::Format format = checked_format(name, tensor, {extents...});
    const auto alignment = static_cast<size_t>(tkern::row_bytes(format, 1));
    memory.push_back(device.share_weights(tensor.bytes.data(), tensor.bytes.size(), alignment));
    return tkern::view(memory.back().get(), format, extents...);
  }

  tkern::Projection projection(const std::string& name, int64_t outputs, int64_t inputs, bool bias) {
    return {take(name + ".weight", outputs, inputs),
            bias ? take(name + ".bias", outputs) : tkern::ConstAnyView()};
  }
};

void load_mixer(Loader& loader, const ModelConfig& config, const std::string& prefix,
                tkern::DecoderWeights& layer) {
  const int64_t q_width = config.heads * config.head_dim;
  const int64_t kv_width = config.kv_heads * config.head_dim;
  const int64_t hidden = config.hidden;
  layer.q = loader.projection(prefix + "self_attn.q_proj", (config.qwen3_5 ? 2 : 1) * q_width, hidden,
                              config.attention_bias);
  layer.k = loader.projection(prefix + "self_attn.k_proj", kv_width, hidden, config.attention_bias);
  layer.v = loader.projection(prefix + "self_attn.v_proj", kv_width, hidden, config.attention_bias);
  layer.output = loader.projection(prefix + "self_attn.o_proj", hidden, q_width, config.attention_bias);
  if (config.head_norms) {
    layer.q_norm = loader.take(prefix + "self_attn.q_norm.weight", config.head_dim);
    layer.k_norm = loader.take(prefix + "self_attn.k_norm.weight", config.head_dim);
  }
}

void load_mixer(Loader& loader, const ModelConfig& config, const std::string& prefix,
                tkern::DeltaNetWeights& layer) {
  const DeltaNetConfig& sizes = config.delta_net;
  const std::string name = prefix + "linear_attn.";
  layer.qkv = loader.projection(name + "in_proj_qkv", sizes.channels(), config.hidden, false);
  layer.gate = loader.projection(name + "in_proj_z", sizes.values(), config.hidden, false);
  layer.beta = loader.projection(name + "in_proj_b", sizes.value_heads, config.hidden, false);
  layer.decay = loader.projection(name + "in_proj_a", sizes.value_heads, config.hidden, false);
  const tkern::ConstAnyView conv =
      loader.take(name + "conv1d.weight", sizes.channels(), int64_t{1}, sizes.conv_width);
  layer.conv = tkern::view(conv.data, conv.format, sizes.channels(), sizes.conv_width);
  layer.log_rate = loader.take(name + "A_log", sizes.value_heads);
  layer.decay_bias = loader.take(name + "dt_bias", sizes.value_heads);
  layer.head_norm = loader.take(name + "norm.weight", sizes.value_dim);
  layer.output = loader.projection(name + "out_proj", config.hidden, sizes.values(), false);
}

template <class Layer>
Layer load_layer(Loader& loader, const ModelConfig& config, const std::string& prefix) {
  const int64_t hidden = config.hidden;
  Layer layer;
  layer.attention_norm = loader.take(prefix + "input_layernorm.weight", hidden);
  load_mixer(loader, config, prefix, layer);
  layer.mlp_norm = loader.take(prefix + "post_attention_layernorm.weight", hidden);
  layer.mlp.gate = loader.projection(prefix + "mlp.gate_proj", config.intermediate, hidden, config.mlp_bias);
  layer.mlp.up = loader.projection(prefix + "mlp.up_proj", config.intermediate, hidden, config.mlp_bias);
  layer.mlp.down = loader.projection(prefix + "mlp.down_proj", hidden, config.intermediate, config.mlp_bias);
  return layer;
}

/// Early Llama checkpoints hold their RoPE frequencies, which follow from the config. Qwen3.5's hold a vision
/// tower and a drafting head, which text does not pass through.
bool may_go_unused(const ModelConfig& config, const std::string& name) {
  return name.ends_with("rotary_emb.inv_freq") ||
         (config.qwen3_5 && (name.starts_with("model.visual.") || name.starts_with("mtp.")));
}

}  // namespace

ModelWeights load_weights(Device& device, const ModelConfig& config, const StoredTensors& tensors) {
  const bool nested = config.qwen3_5 && tensors.contains("model.language_model.norm.weight");
  const std::string root = nested ? "model.language_model." : "model.";
  const std::string embedding = root + "embed_tokens.weight";
  const std::string head = "lm_head.weight";
  ModelWeights weights;
  Loader loader{device, tensors, weights.memory};
  // A tied pair is saved under either name, or under both.
  const bool only_head = config.tied_embeddings && !tensors.contains(embedding) && tensors.contains(head);
  weights.embedding = loader.take(only_head ? head : embedding, config.vocab, config.hidden);
  const bool shared = config.tied_embeddings && !loader.unused.contains(head);
  weights.head = shared ? weights.embedding : loader.take(head, config.vocab, config.hidden);
  weights.final_norm = loader.take(root + "norm.weight", config.hidden);
  for (const bool recurrent : config.recurrent) {
    const std::string prefix = root + "layers." + std::to_string(weights.layers.size()) + ".";
    if (recurrent) {
      weights.layers.emplace_back(load_layer<tkern::DeltaNetWeights>(loader, config, prefix));
    } else {
      weights.layers.emplace_back(load_layer<tkern::DecoderWeights>(loader, config, prefix));
    }
  }
  for (const auto& [name, tensor] : loader.unused) {
    if (!may_go_unused(config, name))
      fail(name, ": is in the checkpoint, but config.json has no place for it");
  }
  return weights;
}

}  // namespace engine
