// A ggml_flash_attn_ext node as calls of tkern. It needs only ggml's public header.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include "tkern/attention_plan.h"

namespace tkern::llama_cpp {

/// Parts of a node that only some versions of ggml have. One that is set but not known refuses the node.
struct NodeLayout {
  bool has_kv_rows = false;    ///< Source 5 lists each slice's rows of K and V.
  bool has_key_bound = false;  ///< Parameter 4 bounds the keys that a row sees, as a hint.
};

/// Whether tkern can serve a node, by its types and shapes. The functions below need one that it can.
Status check_attention(const ggml_tensor& node, NodeLayout layout);

/// The memory that plan_call needs.
size_t work_bytes(const ggml_tensor& node, int threads);

/// One, or else one for each slice of q, where the strides or the mask keep the slices apart.
int64_t call_count(const ggml_tensor& node);

/// Plans one of the node's calls, once its tensors have their addresses and values. Writes only to `work`.
/// `quantized` is the precision on a quantized cache, where ggml itself rounds q to 8 bits.
Status plan_call(const ggml_tensor& node, int64_t call, Scratch work, int threads, AttentionPlan& plan,
                 Precision quantized = Precision::fast);

}  // namespace tkern::llama_cpp
