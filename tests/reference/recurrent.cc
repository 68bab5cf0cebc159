#include "reference/recurrent.h"

#include <cmath>
#include <vector>

namespace reference {
namespace {

template <class Real>
std::vector<Real> key_row(const Values& x, int64_t token, int64_t head, bool normalize) {
  std::vector<Real> row(&x(token, head, 0), &x(token, head, 0) + x.width());
  Real squares = 0;
  for (const Real value : row) squares += value * value;
  for (Real& value : row) value /= normalize ? std::sqrt(squares + static_cast<Real>(1e-6)) : 1;
  return row;
}

template <class Real>
void step(const Recurrence& in, int64_t token, int64_t head, Values& state, Values& out) {
  const int64_t key_heads = in.k.shape[1], heads = in.v.shape[1];
  const int64_t key_head = in.tiled_heads ? head % key_heads : head / (heads / key_heads);
  const std::vector<Real> q = key_row<Real>(in.q, token, key_head, in.normalize_qk);
  const std::vector<Real> k = key_row<Real>(in.k, token, key_head, in.normalize_qk);
  std::vector<Real> kept(k.size(), 1), column(k.size());
  for (size_t c = 0; in.decay.present() && c < k.size(); ++c)
    kept[c] = std::exp(static_cast<Real>(in.decay(token, head, static_cast<int64_t>(c))));
  for (int64_t j = 0; j < in.v.width(); ++j) {
    Real recalled = 0, read = 0;
    for (size_t c = 0; c < k.size(); ++c) {
      column[c] = static_cast<Real>(state(head, static_cast<int64_t>(c), j)) * kept[c];
      recalled += k[c] * column[c];
    }
    auto written = static_cast<Real>(in.v(token, head, j));
    if (in.beta.present()) written = static_cast<Real>(in.beta(token, head)) * (written - recalled);
    for (size_t c = 0; c < k.size(); ++c) {
      column[c] += k[c] * written;
      read += q[c] * column[c];
      state(head, static_cast<int64_t>(c), j) = column[c];
    }
    out(token, head, j) = static_cast<Real>(in.scale) * read;
  }
}

}  // namespace

void linear_attention(const Recurrence& inputs, int64_t first, int64_t count, bool single, Values& state,
                      Values& out) {
  for (int64_t head = 0; head < inputs.v.shape[1]; ++head) {
    for (int64_t token = first; token < first + count; ++token)
      (single ? step<float> : step<double>)(inputs, token, head, state, out);
  }
}

void causal_conv(const Values& x, const Values& weight, const Values& bias, int64_t dilation, int64_t token,
                 Values& state, Values& out, Values& magnitude) {
  const int64_t past = state.width(), width = weight.width();
  for (int64_t c = 0; c < x.width(); ++c) {
    out(token, c) = bias.present() ? bias[c] : 0;
    magnitude(token, c) = std::abs(out(token, c));
    for (int64_t tap = 0; tap < width; ++tap) {
      const int64_t lag = (width - 1 - tap) * dilation;
      const double term = weight(c, tap) * (lag == 0 ? x(token, c) : state(c, past - lag));
      out(token, c) += term, magnitude(token, c) += std::abs(term);
    }
    for (int64_t age = 0; age < past; ++age) state(c, age) = age + 1 < past ? state(c, age + 1) : x(token, c);
  }
}

}  // namespace reference
