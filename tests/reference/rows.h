// The row operations and linear in float64, written as their formulas.
#pragma once

#include "reference/values.h"

namespace reference {

Values add(const Values& a, const Values& b);
Values multiply(const Values& a, const Values& b);
Values absolute(const Values& x);

Values rms_norm(const Values& x, const Values& weight, double eps, double weight_offset = 0);
/// weight and bias may be absent.
Values layer_norm(const Values& x, const Values& weight, const Values& bias, double eps,
                  double weight_offset = 0);

Values silu(const Values& x);
Values gelu_erf(const Values& x);
Values gelu_tanh(const Values& x);
Values relu(const Values& x);
Values quick_gelu(const Values& x);
Values sigmoid(const Values& x);
Values clamped_gate(const Values& gate, const Values& up, double alpha, double limit);

/// scores is [batch, head, query, key]. bias is absent or broadcasts to that shape; -inf excludes.
Values softmax(const Values& scores, const Values& bias, double scale, bool causal);

Values hadamard(const Values& x, int64_t block);

/// x is [..., inputs] and weight [outputs, inputs]; bias may be absent.
Values linear(const Values& x, const Values& weight, const Values& bias);

}  // namespace reference
