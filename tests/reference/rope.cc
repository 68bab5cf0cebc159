#include "reference/rope.h"

#include <algorithm>
#include <cmath>

namespace reference {

Frequencies plain_frequencies(int64_t rotary_dim, double theta) {
  Frequencies frequencies;
  for (int64_t i = 0; i < rotary_dim; i += 2) {
    frequencies.push_back(1 / std::pow(theta, static_cast<double>(i) / static_cast<double>(rotary_dim)));
  }
  return frequencies;
}

Frequencies llama3_frequencies(int64_t rotary_dim, double theta, double factor, double original, double low,
                               double high) {
  Frequencies frequencies = plain_frequencies(rotary_dim, theta);
  for (double& f : frequencies) {
    const double wavelength = 2 * M_PI / f;
    if (wavelength > original / low) {
      f /= factor;
    } else if (wavelength > original / high) {
      const double t = (original / wavelength - low) / (high - low);
      f = (1 - t) * f / factor + t * f;
    }
  }
  return frequencies;
}

Frequencies yarn_frequencies(int64_t rotary_dim, double theta, double factor, double original,
                             bool truncate) {
  const auto r = static_cast<double>(rotary_dim);
  double low = r * std::log(original / (2 * M_PI * 32)) / (2 * std::log(theta));
  double high = r * std::log(original / (2 * M_PI)) / (2 * std::log(theta));
  low = std::max(truncate ? std::floor(low) : low, 0.0);
  high = std::min(truncate ? std::ceil(high) : high, r - 1);
  Frequencies frequencies = plain_frequencies(rotary_dim, theta);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double t = std::clamp((static_cast<double>(i) - low) / (high - low), 0.0, 1.0);
    frequencies[i] *= 1 - t + t / factor;
  }
  return frequencies;
}

RopeTables rope_tables(const Frequencies& frequencies, const std::vector<int64_t>& positions,
                       double magnitude) {
  const Shape shape = {static_cast<int64_t>(positions.size()), static_cast<int64_t>(frequencies.size())};
  RopeTables tables{{shape, std::vector<double>{}}, {shape, std::vector<double>{}}};
  for (const int64_t position : positions) {
    for (const double frequency : frequencies) {
      tables.cos.data.push_back(magnitude * std::cos(static_cast<double>(position) * frequency));
      tables.sin.data.push_back(magnitude * std::sin(static_cast<double>(position) * frequency));
    }
  }
  return tables;
}

Rotated rope(const Values& x, const RopeTables& tables, const Values& positions, bool neighbors,
             const std::vector<int64_t>& axes) {
  Rotated result{x, Values(x.shape)};
  const int64_t pairs = tables.cos.width(), tokens = x.shape[2];
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t axis = axes.empty() ? 0 : axes[static_cast<size_t>(i)];
      const auto position = static_cast<int64_t>(positions(axis, row / tokens / x.shape[1], row % tokens));
      const double cos = tables.cos(position, i), sin = tables.sin(position, i);
      const int64_t a = row * x.width() + (neighbors ? 2 * i : i);
      const int64_t b = a + (neighbors ? 1 : pairs);
      result.values[a] = x[a] * cos - x[b] * sin;
      result.values[b] = x[b] * cos + x[a] * sin;
      result.magnitudes[a] = result.magnitudes[b] = std::hypot(result.values[a], result.values[b]);
    }
  }
  return result;
}

}  // namespace reference
