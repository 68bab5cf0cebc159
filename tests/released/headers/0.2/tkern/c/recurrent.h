// Linear attention and the causal convolution, which carry a state for each sequence.
#ifndef TKERN_C_RECURRENT_H
#define TKERN_C_RECURRENT_H

#include "tkern/c/types.h"

/// NULL, or all absent: each token is a sequence, and sequence s has slot s.
typedef struct tkern_state_batch {
  size_t size;
  tkern_view query_starts;    ///< [sequence + 1]
  tkern_view slots;           ///< [sequence]
  tkern_view snapshot_slots;  ///< [sequence, n]: for the states after the last n tokens; -1 keeps none.
} tkern_state_batch;

TKERN_API void tkern_state_batch_init(tkern_state_batch* batch, size_t size);

typedef struct tkern_linear_attention_options {
  size_t size;
  tkern_view decay;
  tkern_view beta;
  tkern_view log_rate;
  tkern_view decay_bias;
  tkern_view initial_state;
  int32_t has_scale;  ///< If not, the scale is 1 / sqrt(key dim).
  float scale;
  int32_t normalize_qk;
  int32_t tiled_heads;
  int32_t sigmoid_beta;
  int32_t reserved;
} tkern_linear_attention_options;

TKERN_API void tkern_linear_attention_options_init(tkern_linear_attention_options* options, size_t size);

/// Scratch for any call of up to this size on `executor`, which may be CUDA's. SIZE_MAX for bad arguments.
TKERN_API size_t tkern_linear_attention_scratch_bytes(int64_t tokens, int64_t value_heads, int64_t key_dim,
                                                      int64_t value_dim, int32_t decay_per_channel,
                                                      const tkern_executor* executor);

TKERN_API tkern_status tkern_linear_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view state,
                                              const tkern_state_batch* batch, tkern_view out,
                                              tkern_scratch scratch,
                                              const tkern_linear_attention_options* options,
                                              const tkern_executor* executor);

typedef struct tkern_conv_options {
  size_t size;
  tkern_view bias;
  int64_t dilation;  ///< 1
  int32_t silu;
  int32_t reserved;
} tkern_conv_options;

TKERN_API void tkern_conv_options_init(tkern_conv_options* options, size_t size);

TKERN_API tkern_status tkern_causal_conv(tkern_view x, tkern_view weight, tkern_view state,
                                         const tkern_state_batch* batch, tkern_view out,
                                         const tkern_conv_options* options, const tkern_executor* executor);

#endif
