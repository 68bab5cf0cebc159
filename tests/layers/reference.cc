#include "layers/reference.h"

#include <algorithm>
#include <bitset>
#include <cmath>

namespace reference::layers {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double activate(int activation, double g, double u) {
  switch (activation) {
    case 0:
      return g * sigmoid(g) * u;
    case 1:
      return g * (1 + std::erf(g / std::sqrt(2.0))) / 2 * u;
    case 2:
      return g * (1 + std::tanh(std::sqrt(2 / M_PI) * (g + 0.044715 * g * g * g))) / 2 * u;
    case 3:
      return std::max(g, 0.0) * u;
    case 4:
      return sigmoid(g) * u;
    default:
      return std::min(g, 7.0) * sigmoid(1.702 * std::min(g, 7.0)) * (std::clamp(u, -7.0, 7.0) + 1);
  }
}

Values normalized(Values x, const Values& weight, const Layer& layer) {
  const int64_t width = x.width();
  for (int64_t row = 0; weight.present() && row < x.rows(); ++row) {
    double* values = &x[row * width];
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += values[i] * values[i];
    const double rms = std::sqrt(squares / static_cast<double>(width) + layer.eps);
    for (int64_t i = 0; i < width; ++i) values[i] *= (layer.weight_offset + weight[i]) / rms;
  }
  return x;
}

/// Channels [first, first + dim) of each head of [token, heads * size] rows.
Values split_heads(const Values& rows, int64_t heads, int64_t first, int64_t dim) {
  Values split({heads, rows.rows(), dim});
  for (int64_t i = 0; i < split.size(); ++i) {
    const int64_t head = i / dim / rows.rows();
    split[i] = rows(i / dim % rows.rows(), head * (rows.width() / heads) + first + i % dim);
  }
  return split;
}

Values rotated(const Values& x, const Values& cos, const Values& sin, bool neighbors) {
  Values y = x;
  for (int64_t row = 0; cos.present() && row < x.rows(); ++row) {
    const int64_t token = row % x.shape[1];
    for (int64_t pair = 0; pair < cos.width(); ++pair) {
      const int64_t a = row * x.width() + (neighbors ? 2 * pair : pair);
      const int64_t b = a + (neighbors ? 1 : cos.width());
      y[a] = x[a] * cos(token, pair) - x[b] * sin(token, pair);
      y[b] = x[b] * cos(token, pair) + x[a] * sin(token, pair);
    }
  }
  return y;
}

Values hadamard(const Values& x) {
  int64_t block = 1;
  while (x.width() % (2 * block) == 0) block *= 2;
  Values y(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    for (int64_t j = 0; j < block; ++j) {
      const bool odd = std::bitset<64>(static_cast<uint64_t>(i % block & j)).count() % 2 == 1;
      y[i] += (odd ? -1 : 1) * x[i - i % block + j] / std::sqrt(static_cast<double>(block));
    }
  }
  return y;
}

Values sum(Values a, const Values& b) {
  for (int64_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

}  // namespace

Values stored(Values x, Storage storage) {
  for (double& value : x.data) value = storage ? rounded(*storage, value) : value;
  return x;
}

Values project(const Values& x, const Projection& projection, Storage storage) {
  const int64_t outputs = projection.weight.shape[0];
  Values y({x.rows(), outputs});
  for (int64_t i = 0; i < y.size(); ++i) {
    if (projection.bias.present()) y[i] = projection.bias[i % outputs];
    for (int64_t j = 0; j < x.width(); ++j) {
      y[i] += x(i / outputs, j) * projection.weight(i % outputs, j);
      if (storage) y[i] = static_cast<float>(y[i]);
    }
  }
  return stored(y, storage);
}

Values gated_mlp(const Values& x, const Mlp& mlp, Storage storage) {
  Values gate = project(x, mlp.gate, storage);
  const Values up = project(x, mlp.up, storage);
  for (int64_t i = 0; i < gate.size(); ++i) gate[i] = activate(mlp.activation, gate[i], up[i]);
  return project(stored(gate, storage), mlp.down, storage);
}

Heads before_attention(const Values& x, const Layer& layer, const Values& cos, const Values& sin,
                       Storage storage) {
  const Values normed = stored(normalized(x, layer.attention_norm, layer), storage);
  const Values q = project(normed, layer.q, storage);
  const Values k = project(normed, layer.k, storage);
  const Values v = project(normed, layer.v, storage);
  const int64_t dim = k.width() / layer.kv_heads;
  const int64_t value_dim = v.width() / layer.kv_heads;
  const auto prepared = [&](const Values& heads, const Values& weight) {
    const Values turned = stored(
        rotated(stored(normalized(heads, weight, layer), storage), cos, sin, layer.neighbors), storage);
    return layer.hadamard ? stored(hadamard(turned), storage) : turned;
  };
  return {prepared(split_heads(q, layer.heads, 0, dim), layer.q_norm),
          layer.output_gate ? split_heads(q, layer.heads, dim, value_dim) : Values{},
          prepared(split_heads(k, layer.kv_heads, 0, dim), layer.k_norm),
          split_heads(v, layer.kv_heads, 0, value_dim)};
}

Values after_attention(const Values& x, const Layer& layer, const Values& attended, const Values& gate,
                       Storage storage) {
  const int64_t dim = attended.width();
  Values joined({x.rows(), layer.heads * dim});
  for (int64_t i = 0; i < attended.size(); ++i) {
    joined(i / dim % x.rows(), i / dim / x.rows() * dim + i % dim) =
        attended[i] * (gate.present() ? sigmoid(gate[i]) : 1);
  }
  const Values h = stored(sum(x, project(stored(joined, storage), layer.output, storage)), storage);
  const Values normed = stored(normalized(h, layer.mlp_norm, layer), storage);
  return stored(sum(h, gated_mlp(normed, layer.mlp, storage)), storage);
}

}  // namespace reference::layers
