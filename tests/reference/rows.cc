#include "reference/rows.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>

namespace reference {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

template <class Function>
Values mapped(Values x, Function function) {
  for (double& value : x.data) value = function(value);
  return x;
}

double logistic(double z) { return 1 / (1 + std::exp(-z)); }

/// x * weight, where a weight that has fallen to 0 wins over an x of -inf.
double weighted(double x, double weight) { return weight == 0 ? 0 : x * weight; }

}  // namespace

Values add(const Values& a, const Values& b) {
  Values sum = a;
  for (int64_t i = 0; i < sum.size(); ++i) sum[i] += b[i];
  return sum;
}

Values multiply(const Values& a, const Values& b) {
  Values product = a;
  for (int64_t i = 0; i < product.size(); ++i) product[i] *= b[i];
  return product;
}

Values absolute(const Values& x) {
  return mapped(x, [](double value) { return std::abs(value); });
}

Values rms_norm(const Values& x, const Values& weight, double eps, double weight_offset) {
  Values y = x;
  const int64_t width = x.width();
  for (int64_t start = 0; start < x.size(); start += width) {
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += x[start + i] * x[start + i];
    const double rms = std::sqrt(squares / static_cast<double>(width) + eps);
    for (int64_t i = 0; i < width; ++i) y[start + i] = x[start + i] / rms * (weight_offset + weight[i]);
  }
  return y;
}

Values layer_norm(const Values& x, const Values& weight, const Values& bias, double eps,
                  double weight_offset) {
  Values y = x;
  const int64_t width = x.width();
  for (int64_t start = 0; start < x.size(); start += width) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < width; ++i) sum += x[start + i];
    const double mean = sum / static_cast<double>(width);
    for (int64_t i = 0; i < width; ++i) squares += (x[start + i] - mean) * (x[start + i] - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(width) + eps);
    for (int64_t i = 0; i < width; ++i) {
      const double gain = weight.present() ? weight_offset + weight[i] : 1;
      y[start + i] = (x[start + i] - mean) / deviation * gain + (bias.present() ? bias[i] : 0);
    }
  }
  return y;
}

Values silu(const Values& x) {
  return mapped(x, [](double g) { return weighted(g, logistic(g)); });
}

Values gelu_erf(const Values& x) {
  return mapped(x, [](double g) { return weighted(g, std::erfc(-g / std::sqrt(2.0)) / 2); });
}

Values gelu_tanh(const Values& x) {
  // (1 + tanh z) / 2 is logistic(2z), which keeps its digits in the negative tail.
  return mapped(x, [](double g) {
    return weighted(g, logistic(2 * std::sqrt(2 / M_PI) * (g + 0.044715 * g * g * g)));
  });
}

Values quick_gelu(const Values& x) {
  return mapped(x, [](double g) { return weighted(g, logistic(1.702 * g)); });
}

Values relu(const Values& x) {
  return mapped(x, [](double g) { return g < 0 ? 0 : g; });
}

Values sigmoid(const Values& x) { return mapped(x, logistic); }

Values clamped_gate(const Values& gate, const Values& up, double alpha, double limit) {
  Values y = gate;
  for (int64_t i = 0; i < y.size(); ++i) {
    const double x = std::min(gate[i], limit);
    y[i] = weighted(x, logistic(alpha * x)) * (std::clamp(up[i], -limit, limit) + 1);
  }
  return y;
}

Values softmax(const Values& scores, const Values& bias, double scale, bool causal) {
  Values y = scores;
  const int64_t heads = scores.shape[1], queries = scores.shape[2], keys = scores.shape[3];
  for (int64_t row = 0; row < scores.rows(); ++row) {
    const int64_t query = row % queries;
    double* logits = &y[row * keys];
    double largest = -kInf;
    for (int64_t key = 0; key < keys; ++key) {
      const double added =
          bias.present() ? bias(row / queries / heads, row / queries % heads, query, key) : 0;
      const bool hidden = added == -kInf || (causal && key > query + keys - queries);
      logits[key] = hidden ? -kInf : scale * logits[key] + added;
      largest = std::max(largest, logits[key]);
    }
    double sum = 0;
    for (int64_t key = 0; key < keys; ++key) {
      logits[key] = logits[key] == -kInf ? 0 : std::exp(logits[key] - largest);
      sum += logits[key];
    }
    for (int64_t key = 0; sum != 0 && key < keys; ++key) logits[key] /= sum;
  }
  return y;
}

Values hadamard(const Values& x, int64_t block) {
  Values y(x.shape);
  for (int64_t start = 0; start < x.size(); start += block) {
    for (int64_t i = 0; i < block; ++i) {
      for (int64_t j = 0; j < block; ++j) {
        const bool odd = std::bitset<16>(static_cast<uint64_t>(i & j)).count() % 2 == 1;
        y[start + i] += odd ? -x[start + j] : x[start + j];
      }
      y[start + i] /= std::sqrt(static_cast<double>(block));
    }
  }
  return y;
}

Values linear(const Values& x, const Values& weight, const Values& bias) {
  const int64_t outputs = weight.shape[0], inputs = weight.shape[1];
  Shape shape = x.shape;
  shape.back() = outputs;
  Values y(shape);
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t j = 0; j < outputs; ++j) {
      double sum = bias.present() ? bias[j] : 0;
      for (int64_t i = 0; i < inputs; ++i) sum += x[row * inputs + i] * weight[j * inputs + i];
      y[row * outputs + j] = sum;
    }
  }
  return y;
}

}  // namespace reference
