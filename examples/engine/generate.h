// Greedy generation for a batch of prompts. A sequence starts to decode while others still prefill.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "cache.h"
#include "model.h"

namespace engine {

struct Request {
  std::vector<std::vector<int64_t>> prompts;
  int64_t new_tokens = 1;
  int64_t chunk = 512;  ///< The most tokens of one prompt that a step takes.
  bool stop_at_end = false;
  /// Keeps the logits of this many of each prompt's last tokens, and then of every step. 0 keeps none.
  int64_t prompt_logits = 0;
};

struct Report {
  double prefill_seconds = 0;  ///< Of the steps that held any prompt tokens.
  double decode_seconds = 0;
  int64_t decode_steps = 0;
  std::vector<std::vector<float>> logits;  ///< For each sequence, [row, vocab].
};

/// Appends prompt i, and all but the last of the tokens chosen after it, to the cache's sequence i.
Report generate(Model& model, PagedCache& cache, const Request& request,
                const std::function<void(size_t sequence, int64_t token)>& on_token);

}  // namespace engine
