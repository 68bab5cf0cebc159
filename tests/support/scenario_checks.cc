// Judging a scenario's results.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/scenario.h"

namespace tkern::test {
namespace {

using reference::Encoding;
using ::testing::AssertionFailure;
using ::testing::AssertionSuccess;

constexpr double kFloorRoundings = 4;

/// The runs, decoded and joined into [kv head, key, dim].
Values decoded(const std::vector<Array>& runs, int64_t keys, const Array& fp8_scales) {
  const int64_t kv_heads = runs[0].extents[0];
  const Values scales = fp8_scales.present() ? fp8_scales.values() : Values({1}, 1);
  Values all({kv_heads, keys, runs[0].width()});
  auto next = all.data.begin();
  for (int64_t head = 0; head < kv_heads; ++head) {
    for (const Array& part : runs) {
      const double scale = part.format == Format::fp8_e4m3 ? scales(head) : 1;
      for (const double value : part.at(0, head).values().data) *next++ = value * scale;
    }
  }
  return all;
}

double worst_error(const Values& got, const Values& want) {
  double worst = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (std::isfinite(got[i] - want[i])) worst = std::max(worst, std::abs(got[i] - want[i]));
  }
  return worst;
}

/// `floors` has one entry for each row of attention.
AssertionResult as_good_as_plain(const Array& got, const Values& want, const Values& plain,
                                 const Values& floors) {
  const double allowed = 2 * worst_error(plain, want);
  Values tolerance = want;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(want[i])) continue;
    const double error = allowed + floors[i / (want.size() / floors.size())];
    tolerance[i] = error + ulp(encoding_of(got.format), std::abs(want[i]) + error) / 2;
  }
  return near(got, want, tolerance);
}

AssertionResult sequence_is_accurate(const Scenario& scenario, const SequenceData& sequence,
                                     const Result& result) {
  const Encoding operands =
      backend::rounds_operands(sequence.q.format) ? encoding_of(sequence.q.format) : Encoding::f32;
  const reference::AttentionInput input = reference_input(scenario, sequence);
  const reference::AttentionOutput want = reference::attention(input);
  const reference::AttentionOutput plain = reference::plain_attention(input, operands);

  Values weight_floors = want.score_size;
  Values out_floors = want.value_size;
  for (int64_t i = 0; i < out_floors.size(); ++i) {
    weight_floors[i] = kFloorRoundings * 0x1p-24 * (1 + want.score_size[i]);
    if (operands != Encoding::f32) weight_floors[i] += ulp(operands, 0.5);
    out_floors[i] *= weight_floors[i];
  }
  AssertionResult verdict = as_good_as_plain(result.out, want.out, plain.out, out_floors) << " in out";
  if (verdict && result.log_sum_exp.present()) {
    Values floors = weight_floors;
    for (int64_t i = 0; i < floors.size(); ++i) floors[i] += 0x1p-23 * std::abs(want.log_sum_exp[i]);
    verdict = as_good_as_plain(result.log_sum_exp, want.log_sum_exp, plain.log_sum_exp, floors)
              << " in log_sum_exp";
  }
  if (verdict && result.page_mass.present()) {
    const int64_t size = scenario.options.mass_page_size;
    const int64_t pages = result.page_mass.width();
    verdict = as_good_as_plain(result.page_mass, reference::page_mass(want.weights, size, pages),
                               reference::page_mass(plain.weights, size, pages), weight_floors)
              << " in page_mass";
  }
  return verdict;
}

}  // namespace

reference::AttentionInput reference_input(const Scenario& scenario, const SequenceData& sequence) {
  const AttentionOptions& options = scenario.options;
  reference::AttentionInput input;
  input.q = sequence.q.values();
  input.k = decoded(sequence.k, sequence.keys(), scenario.k_scales);
  input.v = decoded(sequence.v, sequence.keys(), scenario.v_scales);
  input.query_positions = query_positions(scenario, sequence);
  input.key_positions = sequence.key_positions;
  if (input.key_positions.empty()) {
    input.key_positions.resize(static_cast<size_t>(sequence.keys()));
    std::iota(input.key_positions.begin(), input.key_positions.end(), 0);
  }
  input.scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(sequence.q.width()));
  input.causal = options.causal.value_or(false);
  input.window = options.window;
  input.window_left = options.window_left.value_or(-1);
  input.window_right = options.window_right.value_or(-1);
  input.tree = sequence.tree.values();
  if (const Values& lists = sequence.key_indices; lists.present()) {
    input.named = Values({lists.shape[0], sequence.queries(), sequence.keys()});
    for (int64_t i = 0; i < lists.size(); ++i) {
      if (lists[i] >= 0)
        input.named[i / lists.width() * sequence.keys() + static_cast<int64_t>(lists[i])] = 1;
    }
  }
  input.chunk = options.chunk;
  input.softcap = options.softcap;
  input.mask = sequence.mask.values();
  if (sequence.mask.format == Format::boolean) {
    for (double& entry : input.mask.data) entry = entry != 0 ? 0 : -kInf;
  }
  input.alibi_slopes = scenario.alibi_slopes.values();
  input.sinks = scenario.sinks.values();
  return input;
}

AssertionResult accurate(const Scenario& scenario, const Results& results) {
  for (size_t s = 0; s < scenario.sequences.size(); ++s) {
    AssertionResult verdict = sequence_is_accurate(scenario, scenario.sequences[s], results.at(s));
    if (!verdict) return verdict << " of sequence " << s << " (" << describe(scenario) << ")";
  }
  return AssertionSuccess();
}

AssertionResult same_bits(const Result& a, const Result& b) {
  AssertionResult verdict = same_bits(a.out, b.out) << " in out";
  if (verdict && a.log_sum_exp.present() && b.log_sum_exp.present()) {
    verdict = same_bits(a.log_sum_exp, b.log_sum_exp) << " in log_sum_exp";
  }
  if (verdict && a.page_mass.present() && b.page_mass.present()) {
    const int64_t pages = std::min(a.page_mass.width(), b.page_mass.width());
    verdict = same_bits(a.page_mass.slice(2, 0, pages), b.page_mass.slice(2, 0, pages)) << " in page_mass";
  }
  return verdict;
}

AssertionResult same_bits(const Results& a, const Results& b) {
  if (a.size() != b.size()) return AssertionFailure() << "the counts of sequences differ";
  for (size_t s = 0; s < a.size(); ++s) {
    AssertionResult verdict = same_bits(a[s], b[s]);
    if (!verdict) return verdict << " of sequence " << s;
  }
  return AssertionSuccess();
}

}  // namespace tkern::test
