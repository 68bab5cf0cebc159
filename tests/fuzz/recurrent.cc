// Fuzzes the operations of tkern/c/recurrent.h.
#include <algorithm>
#include <utility>

#include "call.h"

namespace fuzz {
namespace {

struct Batch {
  int64_t sequences = 0, tokens = 0, pool = 0;
  tkern_state_batch* tables = nullptr;
};

Batch draw_batch(Call& call) {
  Batch batch{call.count(4), 0, 0, call.sized(tkern_state_batch_init)};
  const int64_t snapshots = call.between(0, 2);
  batch.tokens = batch.sequences, batch.pool = batch.sequences * (1 + snapshots) + call.between(0, 2);
  if (call.flag()) {
    std::vector<int64_t> starts{batch.tokens = 0};
    for (int64_t s = 0; s < batch.sequences; ++s) starts.push_back(batch.tokens += call.size(40) - 1);
    batch.tables->query_starts = call.table(starts);
  }
  std::vector<int64_t> slots, snapshot_slots;
  for (int64_t s = batch.sequences; s > 0; --s) slots.push_back(s - 1);
  for (int64_t i = 0; i < batch.sequences * snapshots; ++i)
    snapshot_slots.push_back(call.flag() ? batch.sequences + i : -1);
  if (call.flag()) batch.tables->slots = call.table(slots);
  if (snapshots > 0) batch.tables->snapshot_slots = call.table(snapshot_slots, {batch.sequences, snapshots});
  return batch;
}

tkern_view states(Call& call, int32_t format, Shape shape, bool transposed, Use use) {
  const auto last = static_cast<int32_t>(shape.size()) - 1;
  if (transposed) std::iter_swap(shape.end() - 2, shape.end() - 1);
  tkern_view view = call.array(format, shape, use);
  // Damage to the last stride leaves an array without memory, though as a transposed state it could be valid.
  if (view.rank == last + 1 && view.extents[last] != 1 && view.strides[last] != 1) view.data = nullptr;
  return transposed ? tkern_transposed(view, last - 1, last) : view;
}

void linear_attention(Call& call) {
  const Batch batch = draw_batch(call);
  const int64_t key_heads = call.count(2), heads = key_heads * call.size(3);
  const int64_t key_dim = call.count(70), value_dim = call.count(70);
  const int32_t format = call.float_format();
  const bool transposed = call.flag() && key_dim > 1 && value_dim > 1, per_channel = call.flag();
  const tkern_view q = call.input(format, {batch.tokens, key_heads, key_dim});
  const tkern_view k = call.input(format, {batch.tokens, key_heads, key_dim});
  const tkern_view v = call.input(format, {batch.tokens, heads, value_dim});
  const tkern_view out = call.output_or_in_place(v, format, {batch.tokens, heads, value_dim});
  const tkern_view state =
      states(call, TKERN_F32, {batch.pool, heads, key_dim, value_dim}, transposed, Use::output);
  auto* options = call.sized(tkern_linear_attention_options_init);
  const auto floats = [&](const Shape& shape) { return call.input(call.float_format(), shape); };
  if (per_channel) {
    options->decay = floats({batch.tokens, heads, key_dim});
  } else if (call.flag()) {
    options->decay = floats({batch.tokens, heads});
    if (call.flag()) options->log_rate = floats({heads}), options->decay_bias = floats({heads});
  }
  if (call.flag()) options->beta = floats({batch.tokens, heads}), options->sigmoid_beta = call.enumerator(1);
  if (call.flag())
    options->initial_state =
        states(call, TKERN_F32, {batch.sequences, heads, key_dim, value_dim}, transposed, Use::input);
  options->has_scale = call.enumerator(call.between(0, 1)), options->scale = call.single(0.5F);
  options->normalize_qk = call.enumerator(call.between(0, 1)),
  options->tiled_heads = call.enumerator(call.between(0, 1));
  const tkern_executor* executor = call.executor(static_cast<int32_t>(call.between(1, 4)));
  const tkern_scratch scratch = call.scratch(tkern_linear_attention_scratch_bytes(
      batch.tokens, heads, key_dim, value_dim, per_channel ? 1 : 0, executor));
  call.run(
      [&] { return tkern_linear_attention(q, k, v, state, batch.tables, out, scratch, options, executor); });
}

void causal_conv(Call& call) {
  const Batch batch = draw_batch(call);
  const int64_t channels = call.count(700), width = call.size(6), dilation = call.size(3);
  const int64_t past = (width - 1) * dilation + call.between(0, 2);
  const int32_t format = call.float_format();
  const tkern_view x = call.input(format, {batch.tokens, channels}),
                   out = call.output(format, {batch.tokens, channels});
  const tkern_view weight = call.input(call.float_format(), {channels, width});
  const tkern_view state = states(call, format, {batch.pool, channels, past}, call.flag(), Use::output);
  auto* options = call.sized(tkern_conv_options_init);
  if (call.flag()) options->bias = call.input(call.float_format(), {channels});
  options->dilation = call.integer(dilation), options->silu = call.enumerator(call.between(0, 1));
  const tkern_executor* executor = call.executor(static_cast<int32_t>(call.between(1, 4)));
  call.run([&] { return tkern_causal_conv(x, weight, state, batch.tables, out, options, executor); });
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  fuzz::Call call(bytes, count);
  call.flag() ? fuzz::linear_attention(call) : fuzz::causal_conv(call);
  return 0;
}
