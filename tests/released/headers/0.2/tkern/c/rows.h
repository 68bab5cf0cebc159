// Norms, gates, softmax, RoPE, the Hadamard rotation and the linear projection.
#ifndef TKERN_C_ROWS_H
#define TKERN_C_ROWS_H

#include "tkern/c/types.h"

typedef struct tkern_norm_options {
  size_t size;
  float eps;            ///< 1e-6
  float weight_offset;  ///< The gain is weight_offset + weight.
} tkern_norm_options;

TKERN_API void tkern_norm_options_init(tkern_norm_options* options, size_t size);

/// In each of these an absent `weight` is a gain of 1.
TKERN_API tkern_status tkern_rms_norm(tkern_view x, tkern_view weight, tkern_view y,
                                      const tkern_norm_options* options, const tkern_executor* executor);
/// `sum` may be absent.
TKERN_API tkern_status tkern_add_rms_norm(tkern_view x, tkern_view update, tkern_view weight, tkern_view sum,
                                          tkern_view y, const tkern_norm_options* options,
                                          const tkern_executor* executor);
TKERN_API tkern_status tkern_gated_rms_norm(tkern_view x, tkern_view gate, tkern_view weight, tkern_view y,
                                            const tkern_norm_options* options,
                                            const tkern_executor* executor);
TKERN_API tkern_status tkern_add(tkern_view x, tkern_view update, tkern_view sum,
                                 const tkern_executor* executor);

typedef struct tkern_layer_norm_options {
  size_t size;
  float eps;            ///< 1e-5
  float weight_offset;  ///< The gain is weight_offset + weight.
} tkern_layer_norm_options;

TKERN_API void tkern_layer_norm_options_init(tkern_layer_norm_options* options, size_t size);

/// `weight` and `bias` may be absent.
TKERN_API tkern_status tkern_layer_norm(tkern_view x, tkern_view weight, tkern_view bias, tkern_view y,
                                        const tkern_layer_norm_options* options,
                                        const tkern_executor* executor);
/// So may `sum`.
TKERN_API tkern_status tkern_add_layer_norm(tkern_view x, tkern_view update, tkern_view weight,
                                            tkern_view bias, tkern_view sum, tkern_view y,
                                            const tkern_layer_norm_options* options,
                                            const tkern_executor* executor);

enum tkern_activation {
  TKERN_SILU = 0,
  TKERN_GELU_ERF = 1,
  TKERN_GELU_TANH = 2,
  TKERN_RELU = 3,
  TKERN_SIGMOID = 4,
  TKERN_CLAMPED_SILU = 5,
  TKERN_QUICK_GELU = 6,
  TKERN_RELU_SQUARED = 7
};

/// `activation` is any tkern_activation but TKERN_CLAMPED_SILU.
TKERN_API tkern_status tkern_activate(tkern_view x, tkern_view y, int32_t activation,
                                      const tkern_executor* executor);

typedef struct tkern_gate_options {
  size_t size;
  int32_t activation;   ///< TKERN_SILU
  float alpha;          ///< 1.702, for TKERN_CLAMPED_SILU
  float limit;          ///< 7, for TKERN_CLAMPED_SILU
  int32_t interleaved;  ///< In one fused tensor, gate and up alternate instead of being its halves.
} tkern_gate_options;

TKERN_API void tkern_gate_options_init(tkern_gate_options* options, size_t size);

/// With `up` absent, `gate` is a fused projection that holds both.
TKERN_API tkern_status tkern_gated_activation(tkern_view gate, tkern_view up, tkern_view y,
                                              const tkern_gate_options* options,
                                              const tkern_executor* executor);
TKERN_API tkern_status tkern_swiglu(tkern_view gate, tkern_view up, tkern_view y,
                                    const tkern_executor* executor);

typedef struct tkern_softmax_options {
  size_t size;
  float scale;  ///< 1
  int32_t causal;
  tkern_view mask;
} tkern_softmax_options;

TKERN_API void tkern_softmax_options_init(tkern_softmax_options* options, size_t size);

TKERN_API tkern_status tkern_softmax(tkern_view scores, tkern_view y, const tkern_softmax_options* options,
                                     const tkern_executor* executor);

enum tkern_rope_scaling {
  TKERN_ROPE_UNSCALED = 0,
  TKERN_ROPE_LINEAR = 1,
  TKERN_ROPE_DYNAMIC = 2,
  TKERN_ROPE_LLAMA3 = 3,
  TKERN_ROPE_YARN = 4,
  TKERN_ROPE_LONGROPE = 5,
  TKERN_ROPE_PROPORTIONAL = 6
};

/// The fields of a Hugging Face rope_parameters dict, as tkern::RopeConfig describes them.
typedef struct tkern_rope_config {
  size_t size;
  double theta;  ///< 10000
  int32_t scaling;
  int32_t truncate;  ///< 1
  double factor;
  int64_t max_positions;
  int64_t original_max_positions;
  int64_t length;
  double low_freq_factor;   ///< 1
  double high_freq_factor;  ///< 4
  double beta_fast;         ///< 32
  double beta_slow;         ///< 1
  double attention_factor;
  double mscale;
  double mscale_all_dim;
  tkern_view short_factors;
  tkern_view long_factors;
  double partial_rotary_factor;  ///< 0 means 1.
  double alpha;
  double short_mscale;
  double long_mscale;
} tkern_rope_config;

TKERN_API void tkern_rope_config_init(tkern_rope_config* config, size_t size);

/// Writes rotary_dim / 2 frequencies, and what cos and sin are multiplied by.
TKERN_API tkern_status tkern_rope_frequencies(const tkern_rope_config* config, int64_t rotary_dim,
                                              double* frequencies, double* magnitude);
/// With `positions` absent, row i is for position i.
TKERN_API tkern_status tkern_rope_table(const tkern_rope_config* config, tkern_view positions, tkern_view cos,
                                        tkern_view sin, const tkern_executor* executor);
TKERN_API tkern_status tkern_rope_table_from_frequencies(const double* frequencies, int64_t pairs,
                                                         double magnitude, tkern_view positions,
                                                         tkern_view cos, tkern_view sin,
                                                         const tkern_executor* executor);

enum tkern_rope_pairing { TKERN_ROPE_HALVES = 0, TKERN_ROPE_NEIGHBORS = 1 };

typedef struct tkern_rope_options {
  size_t size;
  int32_t pairing;
  int32_t interleaved_sections;
  int32_t sections[4];  ///< M-RoPE: how many pairs take their position from each axis.
} tkern_rope_options;

TKERN_API void tkern_rope_options_init(tkern_rope_options* options, size_t size);

TKERN_API tkern_status tkern_rope(tkern_view x, tkern_view cos, tkern_view sin, tkern_view positions,
                                  tkern_view y, const tkern_rope_options* options,
                                  const tkern_executor* executor);
TKERN_API tkern_status tkern_rope_qk(tkern_view q, tkern_view k, tkern_view cos, tkern_view sin,
                                     tkern_view positions, tkern_view q_out, tkern_view k_out,
                                     const tkern_rope_options* options, const tkern_executor* executor);

TKERN_API tkern_status tkern_hadamard(tkern_view x, tkern_view y, const tkern_executor* executor);

typedef struct tkern_linear_options {
  size_t size;
  tkern_view bias;
} tkern_linear_options;

TKERN_API void tkern_linear_options_init(tkern_linear_options* options, size_t size);

TKERN_API tkern_status tkern_linear(tkern_view x, tkern_view weight, tkern_view y,
                                    const tkern_linear_options* options, const tkern_executor* executor);

#endif
