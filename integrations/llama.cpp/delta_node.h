// A ggml_gated_delta_net node as calls of tkern::linear_attention. It needs only ggml's public header.
#pragma once

#include <ggml.h>

#include <cstddef>

#include "tkern/core/executor.h"
#include "tkern/core/scratch.h"
#include "tkern/core/status.h"

namespace tkern::llama_cpp {

/// Whether tkern can serve a node, by its types and shapes. The functions below need one that it can.
Status check_delta_net(const ggml_tensor& node);

/// The memory that run_delta_net needs.
size_t delta_net_work_bytes(const ggml_tensor& node, int threads);

/// Writes the node's outputs and, behind them, its last states, the newest first. Its sources stay as they
/// are.
Status run_delta_net(const ggml_tensor& node, Scratch work, const Executor& executor);

}  // namespace tkern::llama_cpp
