// tkern's attention as nodes of a ggml graph, for a program that links a ggml built without tkern.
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

  /// Returns a node with the value of `attention`, a result of ggml_flash_attn_ext; or `attention` itself if
  /// tkern cannot serve it. `threads` is the most that the op will use.
  ggml_tensor* replace(ggml_context* context, ggml_tensor* attention, int threads);

  /// Of the last computation. If it is a failure, the result was not written.
  [[nodiscard]] const tkern::Status& status() const { return status_; }

 private:
  tkern::Status plan(const ggml_tensor* scratch);

  const ggml_tensor *attention_ = nullptr, *out_ = nullptr;
  int threads_ = 1;
  tkern::AttentionPlan plan_;
  tkern::Status status_;
};
