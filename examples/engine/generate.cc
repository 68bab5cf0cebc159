#include "generate.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "error.h"

namespace engine {
namespace {

struct Progress {
  std::span<const int64_t> pending;  ///< Not yet in the cache: the rest of the prompt, or `chosen`.
  int64_t chosen = 0;
  int64_t generated = 0;
};

void check_request(const Request& request, const PagedCache& cache) {
  if (request.prompts.size() != cache.sequences())
    fail("give one prompt for each of the ", cache.sequences(), " sequences");
  if (std::ranges::any_of(request.prompts, &std::vector<int64_t>::empty)) fail("the prompt is empty");
  if (request.new_tokens < 1) fail("the number of new tokens must be positive, not ", request.new_tokens);
  if (request.chunk < 1) fail("chunk must be positive, not ", request.chunk);
}

std::vector<Chunk> next_chunks(const std::vector<Progress>& sequences, const Request& request,
                               const PagedCache& cache) {
  std::vector<Chunk> chunks;
  for (size_t sequence = 0; sequence < sequences.size(); ++sequence) {
    const std::span<const int64_t> pending = sequences[sequence].pending;
    const int64_t count = std::min(std::ssize(pending), request.chunk);
    if (count == 0) continue;
    const int64_t wanted = std::max<int64_t>(request.prompt_logits, 1) - (std::ssize(pending) - count);
    chunks.push_back({.sequence = sequence,
                      .tokens = pending.first(static_cast<size_t>(count)),
                      .logit_rows = std::clamp<int64_t>(wanted, 0, count),
                      .final_length = cache.length(sequence) + std::ssize(pending)});
  }
  return chunks;
}

void check_finite(std::span<const float> logits) {
  // Without an early exit this vectorizes.
  if (std::ranges::count_if(logits, [](float logit) { return !std::isfinite(logit); }) > 0)
    fail("the logits are not finite: the weights are damaged, or overflow the KV format");
}

int64_t likeliest(std::span<const float> logits) { return std::ranges::max_element(logits) - logits.begin(); }

}  // namespace

Report generate(Model& model, PagedCache& cache, const Request& request,
                const std::function<void(size_t sequence, int64_t token)>& on_token) {
  using Clock = std::chrono::steady_clock;
  check_request(request, cache);
  const ModelConfig& config = model.config();
  std::vector<Progress> sequences;
  sequences.reserve(request.prompts.size());
  for (const std::vector<int64_t>& prompt : request.prompts) sequences.push_back({.pending = prompt});
  Report report;
  report.logits.resize(sequences.size());

  for (std::vector<Chunk> chunks; !(chunks = next_chunks(sequences, request, cache)).empty();) {
    const Clock::time_point start = Clock::now();
    const bool decoding =
        std::ranges::all_of(sequences, [](const Progress& each) { return each.generated > 0; });
    std::span<const float> logits = model.forward(chunks, cache);
    check_finite(logits);
    for (const Chunk& chunk : chunks) {
      const std::span<const float> rows = logits.first(static_cast<size_t>(chunk.logit_rows * config.vocab));
      logits = logits.subspan(rows.size());
      std::vector<float>& kept = report.logits[chunk.sequence];
      if (request.prompt_logits > 0) kept.insert(kept.end(), rows.begin(), rows.end());

      Progress& progress = sequences[chunk.sequence];
      progress.pending = progress.pending.subspan(chunk.tokens.size());
      if (!progress.pending.empty()) continue;
      progress.chosen = likeliest(rows.last(static_cast<size_t>(config.vocab)));
      on_token(chunk.sequence, progress.chosen);
      const bool ended = request.stop_at_end && std::ranges::count(config.end_tokens, progress.chosen) > 0;
      if (++progress.generated < request.new_tokens && !ended) progress.pending = {&progress.chosen, 1};
    }
    (decoding ? report.decode_seconds : report.prefill_seconds) +=
        std::chrono::duration<double>(Clock::now() - start).count();
    report.decode_steps += decoding ? 1 : 0;
  }
  return report;
}

}  // namespace engine
