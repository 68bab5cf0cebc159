#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace reference {
namespace {

int64_t at(const std::vector<int64_t>& positions, int64_t index) { return positions.begin()[index]; }

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

template <class Real>
struct Score {
  int64_t key;
  Real value;
  double size;  ///< Of the terms that were added, on which its rounding error depends.
};

template <class Real>
Score<Real> score_of(const AttentionInput& in, int64_t head, int64_t kv_head, int64_t query, int64_t key) {
  const double* q = &in.q(head, query, 0);
  const double* k = &in.k(kv_head, key, 0);
  Real score = 0;
  for (int64_t i = 0, dim = in.q.width(); i < dim; ++i) score += Real(q[i]) * Real(k[i]);
  score *= Real(in.scale);
  if (in.softcap > 0) score = Real(in.softcap) * std::tanh(score / Real(in.softcap));
  const auto distance = Real(std::abs(at(in.query_positions, query) - at(in.key_positions, key)));
  const Real alibi = in.alibi_slopes.present() ? -Real(in.alibi_slopes[head]) * distance : 0;
  const Real mask = in.mask.present() ? Real(in.mask(head, query, key)) : 0;
  return {key, score + alibi + mask, double{std::abs(score)} + std::abs(alibi) + std::abs(mask)};
}

template <class Real>
void attend_row(const AttentionInput& in, int64_t head, int64_t query, Encoding operands,
                AttentionOutput& result) {
  const int64_t kv_head = head / (in.q.shape[0] / in.k.shape[0]);
  const int64_t dim = in.v.width();
  std::vector<Score<Real>> scores;
  for (int64_t key = 0; key < in.k.shape[1]; ++key) {
    if (sees(in, head, query, key)) scores.push_back(score_of<Real>(in, head, kv_head, query, key));
  }
  const Real sink = in.sinks.present() ? Real(in.sinks[head]) : -Real(HUGE_VAL);
  result.log_sum_exp(head, query) = sink;
  if (scores.empty()) return;

  Real largest = sink;
  for (const Score<Real>& score : scores) largest = std::max(largest, score.value);
  Real total = std::exp(sink - largest);
  for (const Score<Real>& score : scores) total += std::exp(score.value - largest);
  result.log_sum_exp(head, query) = largest + std::log(total);

  std::vector<Real> sums(static_cast<size_t>(dim));
  for (const Score<Real>& score : scores) {
    Real unscaled = std::exp(score.value - largest);
    const double weight = result.weights(head, query, score.key) = unscaled / total;
    if (operands != Encoding::f32) unscaled = Real(rounded(operands, unscaled));
    const double* v = &in.v(kv_head, score.key, 0);
    double peak = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += unscaled * Real(v[i]);
      peak = std::max(peak, std::abs(v[i]));
    }
    result.score_size(head, query) += weight * score.size;
    result.value_size(head, query) += weight * peak;
  }
  for (int64_t i = 0; i < dim; ++i) result.out(head, query, i) = sums.begin()[i] / total;
}

template <class Real>
AttentionOutput attend(const AttentionInput& in, Encoding operands) {
  const int64_t heads = in.q.shape[0];
  const int64_t queries = in.q.shape[1];
  const Values rows({heads, queries});
  AttentionOutput result{Values({heads, queries, in.v.width()}), rows,
                         Values({heads, queries, in.k.shape[1]}), rows, rows};
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t query = 0; query < queries; ++query) attend_row<Real>(in, head, query, operands, result);
  }
  return result;
}

}  // namespace

bool sees(const AttentionInput& input, int64_t head, int64_t query, int64_t key) {
  const int64_t q = at(input.query_positions, query);
  const int64_t k = at(input.key_positions, key);
  if (input.causal && k > q) return false;
  if (input.window > 0 && std::abs(q - k) >= input.window) return false;
  if (input.window_left >= 0 && q - k > input.window_left) return false;
  if (input.window_right >= 0 && k - q > input.window_right) return false;
  const int64_t draft = input.q.shape[1] - (input.k.shape[1] - key);
  if (input.tree.present() && draft >= 0 && input.tree(query, draft) == 0) return false;
  const int64_t kv_head = head / (input.q.shape[0] / input.k.shape[0]);
  if (input.named.present() && input.named(kv_head, query, key) == 0) return false;
  if (input.chunk > 0 && floor_divide(q, input.chunk) != floor_divide(k, input.chunk)) return false;
  return !input.mask.present() || input.mask(head, query, key) != -HUGE_VAL;
}

AttentionOutput attention(const AttentionInput& input) { return attend<double>(input, Encoding::f32); }

AttentionOutput plain_attention(AttentionInput input, Encoding operands) {
  if (operands != Encoding::f32) {
    for (double& value : input.k.data) value = rounded(operands, value);
    for (double& value : input.v.data) value = rounded(operands, value);
  }
  return attend<float>(input, operands);
}

Values page_mass(const Values& weights, int64_t page_size, int64_t pages) {
  Shape shape = weights.shape;
  shape.back() = pages;
  Values mass(shape);
  for (int64_t i = 0; i < weights.size(); ++i) {
    mass[i / weights.width() * pages + i % weights.width() / page_size] += weights[i];
  }
  return mass;
}

}  // namespace reference
