// Linear attention and the causal convolution of one sequence, written as their formulas.
#pragma once

#include <cstdint>

#include "reference/values.h"

namespace reference {

/// Tokens are on the first axis of each array. decay is [token, head, 1 or key dim]; it and beta may be
/// absent.
struct Recurrence {
  Values q, k, v, decay, beta;
  double scale = 1;
  bool normalize_qk = false, tiled_heads = false;
};

/// Takes tokens [first, first + count) into `state`, [head, key dim, value dim], and into their rows of
/// `out`. With `single` every step is rounded to f32, as a plain implementation's is.
void linear_attention(const Recurrence& inputs, int64_t first, int64_t count, bool single, Values& state,
                      Values& out);

/// Takes one token into `state`, [channel, past], and into its row of `out`. `magnitude` gets the sums of
/// absolute terms.
void causal_conv(const Values& x, const Values& weight, const Values& bias, int64_t dilation, int64_t token,
                 Values& state, Values& out, Values& magnitude);

}  // namespace reference
