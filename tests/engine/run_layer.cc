// Runs tkern::decoder_layer on one sequence, for comparison with transformers' modules.
//
// Usage: tkern_run_layer FOLDER SETTINGS. Its model.safetensors holds a transformers decoder layer's f32
// state, `x` and `positions`; the settings are JSON. All tokens but the last three are one chunk, and those
// go one by one. The output goes to standard output as raw f32.
#include <cstdio>
#include <cstring>
#include <numeric>

#include "checkpoint.h"
#include "json.h"
#include "tkern/layers/decoder.h"
#include "tkern/rope.h"

namespace {

using engine::field;

tkern::ConstAnyView find_tensor(const engine::StoredTensors& tensors, const std::string& name) {
  if (!tensors.contains(name)) return {};
  const engine::StoredTensor& tensor = tensors.at(name);
  const tkern::Format format = tensor.dtype == "I64" ? tkern::Format::i64 : tkern::Format::f32;
  if (tensor.shape.size() == 1) return tkern::view(tensor.bytes.data(), format, tensor.shape[0]);
  return tkern::view(tensor.bytes.data(), format, tensor.shape[0], tensor.shape[1]);
}

tkern::DecoderWeights find_weights(const engine::StoredTensors& tensors) {
  const auto gain = [&](const std::string& name) { return find_tensor(tensors, name + ".weight"); };
  const auto projection = [&](const std::string& name) {
    return tkern::Projection{gain(name), find_tensor(tensors, name + ".bias")};
  };
  return {.attention_norm = gain("input_layernorm"),
          .q = projection("self_attn.q_proj"),
          .k = projection("self_attn.k_proj"),
          .v = projection("self_attn.v_proj"),
          .q_norm = gain("self_attn.q_norm"),
          .k_norm = gain("self_attn.k_norm"),
          .output = projection("self_attn.o_proj"),
          .mlp_norm = gain("post_attention_layernorm"),
          .mlp = {projection("mlp.gate_proj"), projection("mlp.up_proj"), projection("mlp.down_proj")}};
}

void run_layer(const engine::StoredTensors& tensors, const engine::Json& settings) {
  const tkern::DecoderWeights weights = find_weights(tensors);
  const tkern::ConstAnyView x = find_tensor(tensors, "x");
  const tkern::ConstAnyView positions = find_tensor(tensors, "positions");
  const int64_t tokens = x.extents[0];
  const int64_t hidden = x.extents[1];
  const auto dim = field<int64_t>(settings, "head_dim");
  const auto pairs = field(settings, "rotary_dim", dim) / 2;
  const int64_t kv_heads = weights.k.weight.extents[0] / dim;

  tkern::DecoderOptions options;
  options.norm = {settings["eps"], settings.value("weight_offset", 0.0F)};
  options.output_gate = field(settings, "output_gate", false);
  std::ranges::copy(settings.value("sections", std::vector<int32_t>()), options.rope.sections);
  options.rope.interleaved_sections = true;

  constexpr int64_t kPositions = 256;
  const auto floats = [](int64_t count) { return std::vector<float>(static_cast<size_t>(count)); };
  auto cos = floats(kPositions * pairs), sin = cos, k = floats(kv_heads * tokens * dim), v = k,
       y = floats(tokens * hidden);
  const auto cos_table = tkern::view(cos.data(), kPositions, pairs);
  const auto sin_table = tkern::view(sin.data(), kPositions, pairs);
  engine::check(tkern::rope_table(tkern::RopeConfig{.theta = settings["theta"]}, {}, cos_table, sin_table));
  const tkern::ScratchBuffer scratch(
      tkern::decoder_scratch_bytes({{1, tokens, tokens, weights.output.weight.extents[1] / dim, dim},
                                    hidden,
                                    weights.mlp.down.weight.extents[1]}));
  std::vector<int64_t> slots(static_cast<size_t>(tokens));
  std::iota(slots.begin(), slots.end(), 0);

  for (int64_t first = 0, end = tokens - 3; first < tokens; first = end++) {
    const int64_t count = end - first;
    const int64_t starts[] = {0, count};
    const tkern::DecoderBatch batch{
        {tkern::view(slots.data(), 1, 1), tkern::view(&end, 1), tkern::view(starts, 2)},
        tkern::view(slots.data() + first, count),
        cos_table,
        sin_table,
        positions.slice(positions.rank - 1, first, count)};
    engine::check(tkern::decoder_layer(
        x.slice(0, first, count), weights, tkern::view(k.data(), 1, kv_heads, tokens, dim),
        tkern::view(v.data(), 1, kv_heads, tokens, dim), batch,
        tkern::view(y.data() + first * hidden, count, hidden), scratch, options));
  }
  std::fwrite(y.data(), sizeof(float), y.size(), stdout);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  run_layer(engine::open_checkpoint(argv[1]).tensors, engine::parse_object(argv[2]));
}
