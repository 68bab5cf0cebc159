#include "model.h"

#include <algorithm>
#include <utility>

#include "error.h"
#include "tkern/rope.h"

namespace engine {
namespace {

/// One step's tables, on the host. The page table is in CSR form.
struct StepTables {
  std::vector<int64_t> tokens, slots, pages, sequences, kv_lens, query_starts{0}, page_starts{0};
  std::vector<float> cos, sin;
};

void add_chunk(const Chunk& chunk, const ModelConfig& config, PagedCache& cache, StepTables& tables) {
  if (config.length_limit > 0 && chunk.final_length > config.length_limit) {
    fail(config.limited_by, ": a llama that sets it is supported only up to its ", config.length_limit,
         " tokens");
  }
  std::vector<int64_t> positions;
  for (const int64_t token : chunk.tokens) {
    if (token < 0 || token >= config.vocab)
      fail("token ", token, " is outside the model's vocabulary of ", config.vocab);
    positions.push_back(cache.length(chunk.sequence));
    tables.tokens.push_back(token);
    tables.slots.push_back(cache.append(chunk.sequence));
  }
  std::ranges::copy(cache.page_ids(chunk.sequence), std::back_inserter(tables.pages));
  tables.sequences.push_back(static_cast<int64_t>(chunk.sequence));
  tables.kv_lens.push_back(cache.length(chunk.sequence));
  tables.query_starts.push_back(std::ssize(tables.tokens));
  tables.page_starts.push_back(std::ssize(tables.pages));

  const auto new_rows = [&, pairs = static_cast<size_t>(config.rotary_dim / 2)](std::vector<float>& table) {
    table.resize(tables.tokens.size() * pairs);
    return tkern::view(std::span(table).last(positions.size() * pairs).data(), positions.size(), pairs);
  };
  check(tkern::rope_table(config.frequencies(chunk.final_length),
                          tkern::view(positions.data(), positions.size()), new_rows(tables.cos),
                          new_rows(tables.sin)));
}

struct StepBatches {
  tkern::DecoderBatch attention;
  tkern::StateBatch delta_net;
};

/// `memory` keeps the device's copies alive.
StepBatches share_tables(Device& device, const StepTables& tables, std::vector<ConstBuffer>& memory) {
  const auto share = [&]<class T>(const std::vector<T>& values) {
    memory.push_back(device.share(values.data(), values.size() * sizeof(T), alignof(T)));
    return tkern::view(static_cast<const T*>(memory.back().get()), values.size());
  };
  const size_t tokens = tables.tokens.size();
  const size_t pairs = tables.cos.size() / tokens;
  const tkern::DecoderBatch attention{.table = {.pages = share(tables.pages),
                                                .kv_lens = share(tables.kv_lens),
                                                .query_starts = share(tables.query_starts),
                                                .page_starts = share(tables.page_starts)},
                                      .slots = share(tables.slots),
                                      .cos = tkern::view(share(tables.cos).data, tokens, pairs),
                                      .sin = tkern::view(share(tables.sin).data, tokens, pairs)};
  return {attention, {.query_starts = attention.table.query_starts, .slots = share(tables.sequences)}};
}

}  // namespace

Model::Model(Device& device, ModelConfig config, const StoredTensors& tensors, const ModelOptions& options)
    : device_(device), config_(std::move(config)), weights_(load_weights(device, config_, tensors)) {
  if (options.chunk_invariant && std::ranges::count(config_.recurrent, true) > 0)
    fail("--chunk-invariant: the bits of a DeltaNet layer depend on its chunks");
  layer_options_.norm = {config_.eps, config_.qwen3_5 ? 1.0F : 0.0F};
  layer_options_.output_gate = config_.qwen3_5;
  layer_options_.gate.activation = config_.activation;
  layer_options_.attention.chunk_invariant = options.chunk_invariant;
  layer_options_.hadamard = options.hadamard;
}

std::span<const float> Model::forward(std::span<const Chunk> chunks, PagedCache& cache) {
  StepTables tables;
  for (const Chunk& chunk : chunks) add_chunk(chunk, config_, cache, tables);
  std::vector<ConstBuffer> table_memory;
  const StepBatches batches = share_tables(device_, tables, table_memory);
  const int64_t tokens = std::ssize(tables.tokens);

  // A GPU cannot look at the lengths, and plans for a sequence that owns every page of the table.
  const int64_t keys = std::ssize(tables.pages) * cache.page_size();
  const size_t attention_bytes = device_.scratch_bytes(
      tkern::DecoderLimits{.attention = {std::ssize(chunks), tokens, keys, config_.heads, config_.head_dim},
                           .hidden = config_.hidden,
                           .intermediate = config_.intermediate,
                           .kv_heads = config_.kv_heads});
  const DeltaNetConfig& sizes = config_.delta_net;
  const size_t scratch_bytes =
      std::max(attention_bytes, device_.scratch_bytes(tkern::DeltaNetLimits{
                                    tokens, config_.hidden, config_.intermediate, sizes.key_heads,
                                    sizes.value_heads, sizes.key_dim, sizes.value_dim}));
  const tkern::Scratch scratch{reserve(scratch_, scratch_bytes), scratch_bytes};

  const tkern::AnyView x = rows(x_, device_.activation_format(weights_.head.format), tokens, config_.hidden);
  for (int64_t row = 0; const int64_t token : tables.tokens) {
    check(device_.convert(weights_.embedding.slice(0, token, 1), x.slice(0, row++, 1)));
  }
  for (size_t layer = 0; layer < weights_.layers.size(); ++layer) {
    if (const auto* weights = std::get_if<tkern::DeltaNetWeights>(&weights_.layers[layer])) {
      check(device_.delta_net_layer(x, *weights, cache.states(layer, x.format), batches.delta_net, scratch,
                                    {layer_options_.norm, layer_options_.gate}));
      continue;
    }
    layer_options_.attention.window = config_.windows[layer];
    check(device_.decoder_layer(x, std::get<tkern::DecoderWeights>(weights_.layers[layer]),
                                cache.k_pages(layer), cache.v_pages(layer), batches.attention, scratch,
                                layer_options_));
  }
  cache.compress();
  return logits(chunks, x);
}

std::span<const float> Model::logits(std::span<const Chunk> chunks, const tkern::AnyView& x) {
  const tkern::AnyView normed = rows(normed_, x.format, x.extents[0], config_.hidden);
  int64_t end = 0;
  int64_t count = 0;
  for (const Chunk& chunk : chunks) {
    end += std::ssize(chunk.tokens);
    check(device_.rms_norm(x.slice(0, end - chunk.logit_rows, chunk.logit_rows), weights_.final_norm,
                           normed.slice(0, count, chunk.logit_rows), layer_options_.norm));
    count += chunk.logit_rows;
  }
  if (count == 0) return {};
  const tkern::AnyView logits = rows(logits_, tkern::Format::f32, count, config_.vocab);
  check(device_.linear(normed.slice(0, 0, count), weights_.head, logits));
  host_logits_.resize(static_cast<size_t>(count * config_.vocab));
  device_.download(logits.data, host_logits_.size() * sizeof(float), host_logits_.data());
  return host_logits_;
}

void* Model::reserve(Workspace& workspace, size_t bytes) {
  if (bytes > workspace.bytes) workspace = {device_.allocate(bytes), bytes};
  return workspace.memory.get();
}

tkern::AnyView Model::rows(Workspace& workspace, tkern::Format format, int64_t count, int64_t width) {
  const auto bytes = static_cast<size_t>(count * tkern::row_bytes(format, width));
  return tkern::view(reserve(workspace, bytes), format, count, width);
}

}  // namespace engine
