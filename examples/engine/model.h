// One forward pass over the next tokens of several sequences.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache.h"
#include "config.h"
#include "device.h"
#include "weights.h"

namespace engine {

struct ModelOptions {
  bool hadamard = false;
  bool chunk_invariant = false;
};

/// The next tokens of one sequence: a piece of its prompt, or the token just chosen.
struct Chunk {
  size_t sequence = 0;
  std::span<const int64_t> tokens;
  int64_t logit_rows = 0;    ///< How many of the last tokens need logits.
  int64_t final_length = 0;  ///< Of the sequence once its whole prompt is in, for RoPE scaling.
};

class Model {
 public:
  /// The tensors' bytes must outlive the model.
  Model(Device& device, ModelConfig config, const StoredTensors& tensors, const ModelOptions& options);

  [[nodiscard]] const ModelConfig& config() const { return config_; }

  /// Adds the chunks to the cache and returns their logits, [row, vocab], valid until the next call.
  std::span<const float> forward(std::span<const Chunk> chunks, PagedCache& cache);

 private:
  /// Device memory that is kept from step to step, and grows when it has to.
  struct Workspace {
    Buffer memory;
    size_t bytes = 0;
  };

  void* reserve(Workspace& workspace, size_t bytes);
  tkern::AnyView rows(Workspace& workspace, tkern::Format format, int64_t count, int64_t width);
  std::span<const float> logits(std::span<const Chunk> chunks, const tkern::AnyView& x);

  Device& device_;
  ModelConfig config_;
  ModelWeights weights_;
  tkern::DecoderOptions layer_options_;
  Workspace x_, normed_, logits_, scratch_;
  std::vector<float> host_logits_;
};

}  // namespace engine
