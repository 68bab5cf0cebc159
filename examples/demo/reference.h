// The operations as plain loops in double, on compact rows.
#pragma once

#include <cstddef>
#include <vector>

namespace reference {

using Values = std::vector<double>;

Values add(Values x, const Values& update);
Values rms_norm(Values x, const Values& weight);
Values swiglu(Values gate, const Values& up);
Values softmax(Values scores, size_t width);
Values hadamard(const Values& x, size_t dim);
Values linear(const Values& x, const Values& weight, size_t inputs);
/// x is [token, head, dim], and token t is at position t.
Values rope(Values x, size_t heads, size_t dim);
/// Causal, with the queries last. q is [token, head, dim]; k and v are [key, kv head, dim].
Values attention(const Values& q, const Values& k, const Values& v, size_t heads, size_t kv_heads,
                 size_t dim);

}  // namespace reference
