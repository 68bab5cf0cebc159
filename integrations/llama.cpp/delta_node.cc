#include "delta_node.h"

#include <algorithm>
#include <cstdint>

#include "tensors.h"
#include "tkern/linear_attention.h"

namespace tkern::llama_cpp {
namespace {

/// The sources and the parameter of a node. ggml lists axes innermost first.
struct DeltaNode {
  const ggml_tensor *q, *k, *v;     ///< [dim, head, token, sequence].
  const ggml_tensor *decay, *beta;  ///< The same, with a dim of 1 unless the decay is for each channel.
  const ggml_tensor* state;         ///< [key dim, value dim, head, sequence].
  int64_t kept_states;

  explicit DeltaNode(const ggml_tensor& node)
      : q(node.src[0]),
        k(node.src[1]),
        v(node.src[2]),
        decay(node.src[3]),
        beta(node.src[4]),
        state(node.src[5]),
        kept_states(node.op_params[0]) {}

  [[nodiscard]] int64_t dim() const { return v->ne[0]; }
  [[nodiscard]] int64_t heads() const { return v->ne[1]; }
  [[nodiscard]] int64_t tokens() const { return v->ne[2]; }
  [[nodiscard]] int64_t sequences() const { return v->ne[3]; }
  /// Including the last state, which is not a snapshot to tkern.
  [[nodiscard]] int64_t snapshots() const { return kept_states > 1 ? std::min(kept_states, tokens()) : 0; }
};

struct DeltaMemory {
  int64_t *query_starts, *slots, *snapshot_slots;
  Scratch scratch;
};

DeltaMemory take_delta_memory(detail::Arena& arena, const DeltaNode& node, int threads) {
  const size_t bytes = linear_attention_scratch_bytes(
      {node.sequences() * node.tokens(), node.heads(), node.dim(), node.dim(), node.decay->ne[0] > 1},
      threads);
  return {arena.take<int64_t>(node.sequences() + 1),
          arena.take<int64_t>(node.sequences()),
          arena.take<int64_t>(node.sequences() * node.snapshots()),
          {arena.take<detail::Byte>(static_cast<int64_t>(bytes)), bytes}};
}

bool lies_end_to_end(const ggml_tensor* rows, const DeltaNode& node) {
  return rows->ne[3] == node.sequences() &&
         (node.tokens() == 1 || rows->nb[3] == rows->nb[2] * static_cast<size_t>(node.tokens()));
}

/// Runs `count` sequences from `first` on. Several must lie end to end.
Status run_sequences(const ggml_tensor& node, int64_t first, int64_t count, const DeltaMemory& memory,
                     const Executor& executor) {
  const DeltaNode parts(node);
  const int64_t tokens = parts.tokens(), sequences = parts.sequences(), snapshots = parts.snapshots();
  const auto rows_of = [&](const ggml_tensor* tensor) {
    const AnyView all = view_of(*tensor);
    AnyView rows = entry(all, first / (sequences / tensor->ne[3]));
    rows.extents[0] = count * tokens, rows.strides[0] = all.strides[tokens == 1 ? 0 : 1];
    return rows;
  };
  const auto by_head = [](AnyView rows) { return rows.rank -= rows.extents[2] == 1 ? 1 : 0, rows; };

  memory.query_starts[0] = 0;
  for (int64_t s = 0; s < count; ++s) {
    memory.query_starts[s + 1] = (s + 1) * tokens;
    memory.slots[s] = first + s;
    for (int64_t back = 0; back < snapshots; ++back)
      memory.snapshot_slots[(s + 1) * snapshots - 1 - back] = back == 0 ? -1 : back * sequences + first + s;
  }
  StateBatch batch{view(memory.query_starts, count + 1), view(memory.slots, count)};
  if (snapshots > 1) batch.snapshot_slots = view(memory.snapshot_slots, count, snapshots);

  LinearAttentionOptions options;
  options.decay = by_head(rows_of(parts.decay));
  options.beta = by_head(rows_of(parts.beta));
  options.tiled_heads = true;
  options.initial_state = view_of(*parts.state).slice(0, first, count).transposed(2, 3);
  const int64_t heads = parts.heads(), dim = parts.dim();
  auto* const outputs = static_cast<float*>(node.data);
  const auto out = view(outputs, sequences * tokens, heads, dim).slice(0, first * tokens, count * tokens);
  const auto states =
      view(outputs + sequences * tokens * heads * dim, parts.kept_states * sequences, heads, dim, dim);
  return linear_attention(rows_of(parts.q), rows_of(parts.k), rows_of(parts.v), states.transposed(2, 3),
                          batch, out, memory.scratch, options, executor);
}

}  // namespace

Status check_delta_net(const ggml_tensor& node) {
  TKERN_TRY(check_nothing_is_new(node, 6, 1));
  for (int i = 0; i < 6; ++i) {
    TKERN_REQUIRE(node.src[i] != nullptr && node.src[i]->type == GGML_TYPE_F32, "source %d: is not f32", i);
    TKERN_TRY(check_rows("a source", node.src[i]));
  }
  const DeltaNode parts(node);
  // Earlier versions have no such parameter, and other shapes for the states.
  TKERN_REQUIRE(
      parts.kept_states >= 1 && parts.state->ne[3] == parts.sequences() && node.type == GGML_TYPE_F32 &&
          ggml_is_contiguous(&node) &&
          ggml_nelements(&node) == ggml_nelements(parts.v) + parts.kept_states * ggml_nelements(parts.state),
      "state: has another layout in this version of ggml");
  TKERN_REQUIRE(parts.dim() <= detail::kMaxStateDim, "v: its heads are too large");
  for (const ggml_tensor* rows : {parts.q, parts.k, parts.decay, parts.beta}) {
    TKERN_REQUIRE(rows->ne[2] == parts.tokens() && rows->ne[3] > 0 && parts.sequences() % rows->ne[3] == 0,
                  "a source: has other tokens than v");
  }
  return {};
}

size_t delta_net_work_bytes(const ggml_tensor& node, int threads) {
  detail::Arena sizing;
  take_delta_memory(sizing, DeltaNode(node), threads);
  return sizing.bytes();
}

Status run_delta_net(const ggml_tensor& node, Scratch work, const Executor& executor) {
  const DeltaNode parts(node);
  TKERN_TRY(detail::check_scratch_size(work, delta_net_work_bytes(node, executor.threads)));
  detail::Arena arena(work.data);
  const DeltaMemory memory = take_delta_memory(arena, parts, executor.threads);
  const bool together = std::all_of(node.src, node.src + 5,
                                    [&](const ggml_tensor* rows) { return lies_end_to_end(rows, parts); });
  const int64_t count = together ? parts.sequences() : 1;
  for (int64_t first = 0; first < parts.sequences(); first += count)
    TKERN_TRY(run_sequences(node, first, count, memory, executor));
  return {};
}

}  // namespace tkern::llama_cpp
