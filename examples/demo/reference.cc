#include "reference.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <numeric>

namespace reference {
namespace {

double dot(const double* a, const double* b, size_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

}  // namespace

Values add(Values x, const Values& update) {
  for (size_t i = 0; i < x.size(); ++i) x[i] += update[i];
  return x;
}

Values rms_norm(Values x, const Values& weight) {
  const size_t width = weight.size();
  for (size_t row = 0; row < x.size(); row += width) {
    const double rms = std::sqrt(dot(&x[row], &x[row], width) / static_cast<double>(width) + 1e-6);
    for (size_t i = 0; i < width; ++i) x[row + i] *= weight[i] / rms;
  }
  return x;
}

Values swiglu(Values gate, const Values& up) {
  for (size_t i = 0; i < gate.size(); ++i) gate[i] *= up[i] / (1.0 + std::exp(-gate[i]));
  return gate;
}

Values softmax(Values scores, size_t width) {
  for (double* row = scores.data(); row != scores.data() + scores.size(); row += width) {
    const double largest = *std::max_element(row, row + width);
    for (size_t i = 0; i < width; ++i) row[i] = std::exp(row[i] - largest);
    const double sum = std::accumulate(row, row + width, 0.0);
    for (size_t i = 0; i < width; ++i) row[i] /= sum;
  }
  return scores;
}

Values hadamard(const Values& x, size_t dim) {
  Values y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t j = 0; j < dim; ++j)
      y[i] += (std::bitset<16>(i % dim & j).count() % 2 == 0 ? 1 : -1) * x[i - i % dim + j];
    y[i] /= std::sqrt(static_cast<double>(dim));
  }
  return y;
}

Values linear(const Values& x, const Values& weight, size_t inputs) {
  Values y;
  for (size_t row = 0; row < x.size(); row += inputs) {
    for (size_t output = 0; output < weight.size(); output += inputs)
      y.push_back(dot(&x[row], &weight[output], inputs));
  }
  return y;
}

Values rope(Values x, size_t heads, size_t dim) {
  for (size_t row = 0; row < x.size() / dim; ++row) {
    const size_t position = row / heads;
    for (size_t i = 0; i < dim / 2; ++i) {
      const double angle = static_cast<double>(position) *
                           std::pow(10000.0, -2.0 * static_cast<double>(i) / static_cast<double>(dim));
      const double a = x[row * dim + i], b = x[row * dim + i + dim / 2];
      x[row * dim + i] = a * std::cos(angle) - b * std::sin(angle);
      x[row * dim + i + dim / 2] = b * std::cos(angle) + a * std::sin(angle);
    }
  }
  return x;
}

Values attention(const Values& q, const Values& k, const Values& v, size_t heads, size_t kv_heads,
                 size_t dim) {
  const size_t tokens = q.size() / heads / dim, keys = k.size() / kv_heads / dim;
  Values out(q.size());
  for (size_t row = 0; row < tokens * heads; ++row) {
    const size_t kv_head = row % heads / (heads / kv_heads), visible = keys - tokens + row / heads + 1;
    Values scores(visible);
    for (size_t key = 0; key < visible; ++key) {
      scores[key] =
          dot(&q[row * dim], &k[(key * kv_heads + kv_head) * dim], dim) / std::sqrt(static_cast<double>(dim));
    }
    const Values weights = softmax(scores, visible);
    for (size_t key = 0; key < visible; ++key) {
      for (size_t i = 0; i < dim; ++i)
        out[row * dim + i] += weights[key] * v[(key * kv_heads + kv_head) * dim + i];
    }
  }
  return out;
}

}  // namespace reference
