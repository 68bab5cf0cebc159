// tkern's attention as nodes of a ggml graph, on ggml's own threads and tensors.
#pragma once

#include <ggml.h>

#include "tkern/attention_plan.h"

/// Stands in for one ggml_flash_attn_ext node. It must outlive the graph's computations.
///
/// A custom op gets no scratch and no barrier, but ggml puts a barrier between nodes. So there are three: one
/// plans, and its own tensor is the scratch; one runs; one merges the partial results in place.
class AttentionOp {
 public:
  AttentionOp() = default;
  AttentionOp(const AttentionOp&) = delete;
  AttentionOp& operator=(const AttentionOp&) = delete;

  /// Takes ggml_flash_attn_ext's tensors and gives its result, f32 [V's head size, head, token, batch]. K and
  /// V may be f32, f16, bf16, q8_0, q4_0 or q4_1, with any strides. `mask` may be null. `threads` is the most
  /// that the op will use.
  ggml_tensor* build(ggml_context* context, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v, ggml_tensor* mask,
                     const tkern::AttentionOptions& options, int threads);

  /// Of the last computation. If it is a failure, the result was not written.
  [[nodiscard]] const tkern::Status& status() const { return status_; }

 private:
  tkern::Status plan(const ggml_tensor* scratch);

  tkern::AttentionOptions options_;
  int threads_ = 1;
  const ggml_tensor* out_ = nullptr;
  tkern::AttentionPlan plan_;
  tkern::Status status_;
};
