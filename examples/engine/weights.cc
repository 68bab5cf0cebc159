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

tkern::DecoderWeights load_layer(Loader& loader, const ModelConfig& config, const std::string& prefix) {
  const int64_t q_width = config.heads * config.head_dim;
  const int64_t kv_width = config.kv_heads * config.head_dim;
  const int64_t hidden = config.hidden;
  tkern::DecoderWeights layer;
  layer.attention_norm = loader.take(prefix + "input_layernorm.weight", hidden);
  layer.q = loader.projection(prefix + "self_attn.q_proj", q_width, hidden, config.attention_bias);
  layer.k = loader.projection(prefix + "self_attn.k_proj", kv_width, hidden, config.attention_bias);
  layer.v = loader.projection(prefix + "self_attn.v_proj", kv_width, hidden, config.attention_bias);
  layer.output = loader.projection(prefix + "self_attn.o_proj", hidden, q_width, config.attention_bias);
  if (config.head_norms) {
    layer.q_norm = loader.take(prefix + "self_attn.q_norm.weight", config.head_dim);
    layer.k_norm = loader.take(prefix + "self_attn.k_norm.weight", config.head_dim);
  }
  layer.mlp_norm = loader.take(prefix + "post_attention_layernorm.weight", hidden);
  layer.mlp.gate = loader.projection(prefix + "mlp.gate_proj", config.intermediate, hidden, config.mlp_bias);
  layer.mlp.up = loader.projection(prefix + "mlp.up_proj", config.intermediate, hidden, config.mlp_bias);
  layer.mlp.down = loader.projection(prefix + "mlp.down_proj", hidden, config.intermediate, config.mlp_bias);
  return layer;
}

}  // namespace

ModelWeights load_weights(Device& device, const ModelConfig& config, const StoredTensors& tensors) {
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  ModelWeights weights;
  Loader loader{device, tensors, weights.memory};
  // A tied pair is saved under either name, or under both.
  const bool only_head = config.tied_embeddings && !tensors.contains(embedding) && tensors.contains(head);
  weights.embedding = loader.take(only_head ? head : embedding, config.vocab, config.hidden);
  const bool shared = config.tied_embeddings && !loader.unused.contains(head);
  weights.head = shared ? weights.embedding : loader.take(head, config.vocab, config.hidden);
  weights.final_norm = loader.take("model.norm.weight", config.hidden);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    weights.layers.push_back(load_layer(loader, config, "model.layers." + std::to_string(layer) + "."));
  }
  for (const auto& [name, tensor] : loader.unused) {
    // Early Llama checkpoints hold their RoPE frequencies, which follow from the config.
    if (!name.ends_with("rotary_emb.inv_freq"))
      fail(name, ": is in the checkpoint, but config.json has no place for it");
  }
  return weights;
}

}  // namespace engine
