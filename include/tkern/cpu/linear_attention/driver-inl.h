// Linear attention: a task takes its sequence's first tokens in chunks, and the others one at a time.

// clang-format off
#include "tkern/cpu/linear_attention/token-inl.h"
#include "tkern/cpu/linear_attention/step-inl.h"
#include "tkern/cpu/linear_attention/chunk-inl.h"
// clang-format on

HWY_INLINE void copy_floats(const float* from, int64_t count, float* to) {
  memcpy(to, from, static_cast<size_t>(count) * sizeof(float));
}

/// Calls `visit(row, bytes)` for what a token reads.
template <class Visit>
HWY_INLINE void for_each_input(const LinearAttentionCall& call, const StateTask& task, int64_t t,
                               const Visit& visit) {
  const int64_t token = task.sequence.first + t, key_head = call.key_head(task.head);
  const int64_t unit = stride_unit(call.v.format);
  visit(call.q.row(0, token, key_head), call.key_dim() * unit);
  visit(call.k.row(0, token, key_head), call.key_dim() * unit);
  visit(value_row(call.v, task, t), task.columns * unit);
  if (call.decay_per_channel())
    visit(call.decay.row(0, token, task.head), call.key_dim() * stride_unit(call.decay.format));
}

HWY_INLINE void prefetch_first_token(const LinearAttentionCall& call, const StateTask& task) {
  const auto fetch = [](const Byte* row, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(row + i, 0, 2);
  };
  for_each_input(call, task, 0, fetch);
  fetch(value_row(call.out, task, 0), task.columns * stride_unit(call.out.format));
}

HWY_MAYBE_UNUSED HWY_NOINLINE void run_chunks(const LinearAttentionCall& call, const StateTask& task,
                                              int64_t tokens, StateRows from, StateRows to, void* memory,
                                              TokenRows& token) {
  Arena arena(memory);
  Chunk chunk;
  chunk.memory = take_chunk_memory(arena, call.key_dim(), task.columns);
  chunk.key_dim = call.key_dim(), chunk.key_row = key_row_floats(chunk.key_dim);
  chunk.value_row = round_up(task.columns, kColumnStep), chunk.has_delta = call.beta.present();
  memset(memory, 0, arena.bytes());  // padding is computed with, though never used
  for_each_run(chunk, from, task.columns, call.transposed,
               [](float* panel, const float* state, int64_t count) { copy_floats(state, count, panel); });
  for (int64_t first = 0; first < tokens; first += kChunkTokens) {
    const int64_t count = min_of(kChunkTokens, tokens - first);
    float* const values = chunk.memory.values;
    chunk.tokens = 0;
    RowsAhead ahead;
    for (int64_t t = first; t < first + count; ++t) {
      ahead.add(value_row(call.out, task, t), task.columns * stride_unit(call.out.format));
      if (t + kChunkTokens < tokens)
        for_each_input(call, task, t + kChunkTokens,
                       [&](const Byte* row, int64_t bytes) { ahead.add(row, bytes); });
      load_row(value_row(call.v, task, t), call.v.format, task.columns, 1.0F,
               values + chunk.tokens * chunk.value_row);
      load_token(call, task.sequence.first + t, task.head, token);
      append_token(token, chunk);
    }
    for (int64_t column = 0; column < task.columns; column += kPanelColumns)
      advance_panel(chunk, chunk.memory.state + column * round_up(chunk.key_dim, 4), values + column, ahead);
    for (int64_t i = 0; i < count; ++i) {
      store_row(values + i * chunk.value_row, task.columns, 1.0F, value_row(call.out, task, first + i),
                call.out.format);
    }
  }
  for_each_run(chunk, to, task.columns, call.transposed,
               [](const float* panel, float* state, int64_t count) { copy_floats(panel, count, state); });
}

HWY_INLINE void keep_snapshot(const LinearAttentionCall& call, const StateTask& task, int64_t t,
                              StateRows state) {
  const int64_t slot = snapshot_slot(call.tables, task.sequence, t);
  if (slot < 0) return;
  const StateRows to = task_rows(call, task, state_rows(call.state, slot, task.head));
  const int64_t rows = call.transposed ? task.columns : call.key_dim();
  for (int64_t i = 0; i < rows; ++i)
    copy_floats(as<float>(state.row(i)), call.transposed ? call.key_dim() : task.columns,
                as<float>(to.row(i)));
}

HWY_MAYBE_UNUSED HWY_NOINLINE void run_state_task(const LinearAttentionCall& call, const StateTask& task,
                                                  const StateTask* next, void* memory) {
  const StateSequence& sequence = task.sequence;
  const StateRows state = task_rows(call, task, state_rows(call.state, sequence.slot, task.head));
  const StateRows start = task_rows(call, task, starting_state(call, sequence, task.head));
  TokenRows token;
  HWY_ALIGN float values[kMaxStateDim];
  const int64_t chunked = chunked_tokens(call.tables, sequence);
  if (chunked > 0) run_chunks(call, task, chunked, start, state, memory, token);
  for (int64_t t = chunked; t < sequence.length; ++t) {
    load_token(call, sequence.first + t, task.head, token);
    load_row(value_row(call.v, task, t), call.v.format, task.columns, 1.0F, values);
    StateAhead ahead{reinterpret_cast<uintptr_t>(values), 0};
    if (next != nullptr && t + 1 == sequence.length) {
      const Byte* following = task_rows(call, *next, starting_state(call, next->sequence, next->head)).data;
      ahead = {reinterpret_cast<uintptr_t>(following), UINTPTR_MAX};
      prefetch_first_token(call, *next);
    }
    const StateStep step{token,        t == 0 ? start : state, state, call.key_dim(),
                         task.columns, call.beta.present(),    values};
    call.transposed ? step_value_rows(step, ahead) : step_key_rows(step, ahead);
    store_row(values, task.columns, 1.0F, value_row(call.out, task, t), call.out.format);
    keep_snapshot(call, task, t, state);
  }
}

template <class AnyFormats>
void run_kernel(Target, AnyFormats, const LinearAttentionCall& call, const Executor& executor) {
  const StatePlan plan(call, executor);
  const bool has_memory = limits_of(call).tokens >= kFewestChunkedTokens;
  const size_t bytes = has_memory ? chunk_memory_bytes(call.key_dim(), call.value_dim()) : 0;
  for_each_worker(executor, plan.workers(), [&](int64_t worker) {
    Byte* const memory = static_cast<Byte*>(call.scratch.data) + bytes * static_cast<size_t>(worker);
    without_subnormals([&] {
      plan.for_each_task(worker, [&](const StateTask& task, const StateTask* next) {
        run_state_task(call, task, next, memory);
      });
    });
  });
}
