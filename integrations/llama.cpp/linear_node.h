// A ggml_mul_mat node on unquantized weights as calls of tkern::linear. It needs only ggml's public headers.
#pragma once

#include <ggml.h>

#include <cstdint>

#include "tkern/core/executor.h"
#include "tkern/core/status.h"

namespace tkern::llama_cpp {

/// Whether a node multiplies f32 rows by one matrix of floats. The functions below need one that does.
bool is_projection(const ggml_tensor& node);

/// Whether the weights are f16 that ggml keeps for its AMX code but has left as they were.
bool has_unpacked_amx_weights(const ggml_tensor& node);

/// Computes the node on the executor's threads.
Status project(const ggml_tensor& node, const Executor& executor);

/// Computes one thread's run of the outputs, with no need to wait for the others. All get the same status.
Status project_share(const ggml_tensor& node, int thread, int threads);

}  // namespace tkern::llama_cpp
