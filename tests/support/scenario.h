// An attention problem apart from where its keys lie, so that one case can take every route to the kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reference/attention.h"
#include "support/backend_attention.h"
#include "support/checks.h"
#include "support/random.h"

namespace tkern::test {

struct SequenceData {
  Array q;  ///< [head, query, dim].
  /// Runs of [kv head, key, dim]. Runs in different formats need Route::listed or Route::blocks, and the
  /// former needs them to be whole pages.
  std::vector<Array> k, v;
  Array mask;                          ///< [1 or head, query, key]; in all sequences or in none.
  Array tree;                          ///< Boolean [query, query]; in all sequences or in none.
  std::vector<int64_t> positions;      ///< Of the queries, with Scenario::explicit_positions.
  std::vector<int64_t> key_positions;  ///< Ascending; 0, 1, 2... if empty. Only for Route::blocks.
  Values key_indices = {};             ///< [1 or kv head, query, k]; in all sequences or in none.

  [[nodiscard]] int64_t queries() const { return q.extents[1]; }
  [[nodiscard]] int64_t keys() const;
};

struct Scenario {
  std::vector<SequenceData> sequences;
  /// Only its numbers and its trace count. Unset `causal` is false, and `mass_page_size` asks for page_mass.
  AttentionOptions options;
  Array alibi_slopes, sinks, k_scales, v_scales;
  Format out_format = Format::f32;
  bool explicit_positions = false;
  bool v_inside_k = false;  ///< Each V is a slice of its K, and stays one where the route allows.

  [[nodiscard]] SequenceData& first() { return sequences.front(); }
};

struct Lengths {
  int64_t queries, keys;
};

struct Sizes {
  std::vector<Lengths> lengths;
  int64_t heads = 1, kv_heads = 1, dim = 1;
  int64_t value_dim = 0;  ///< 0 means dim.
};

struct Formats {
  Format q = Format::f32, k = Format::f32, v = Format::f32;
};

/// Random q, K and V, no option, and out in q's format.
Scenario make_scenario(const Sizes& sizes, const Formats& formats = {}, uint64_t seed = 1);
/// Any formats and any mix of options.
Scenario random_scenario(const Sizes& sizes, Random& random);
/// Up to four sequences that are cheap enough for the reference, with at most `max_keys` keys each.
Sizes random_sizes(int64_t max_keys, Random& random);
/// Gives every sequence a mask with scattered holes, long holes and empty rows.
void add_random_masks(Scenario& scenario, Format format, bool for_each_head, Random& random);
/// Gives each query `width` key_indices, some of them repeats and padding, and drops page_mass. Not for
/// blocks.
void add_random_key_indices(Scenario& scenario, int64_t width, bool for_each_head, Random& random);
/// Makes V the first `value_dim` channels of K.
void put_v_inside_k(Scenario& scenario, int64_t value_dim);

/// The positions of a sequence's queries, however the scenario gives them.
std::vector<int64_t> query_positions(const Scenario& scenario, const SequenceData& sequence);
reference::AttentionInput reference_input(const Scenario& scenario, const SequenceData& sequence);

enum class Route { dense, ragged, paged, csr, csr_last_page, listed, blocks };

inline constexpr Route kRoutes[] = {Route::dense,         Route::ragged, Route::paged, Route::csr,
                                    Route::csr_last_page, Route::listed, Route::blocks};

struct Placement {
  Route route = Route::dense;
  int64_t page_size = 16;   ///< For blocks, the largest length.
  uint64_t seed = 0;        ///< Chooses strides, axis orders, index types, and the order of pages and blocks.
  bool in_place = false;    ///< `out` is `q`, if their formats and sizes allow.
  bool share_lists = true;  ///< For blocks: the tokens of a sequence name one array of blocks.
  bool with_log_sum_exp = true;
  bool free_unseen = false;  ///< For pages: the table has -1 for each that no query sees.
};

Placement random_placement(Random& random);

/// One sequence's outputs, each [head, query, ...].
struct Result {
  Array out, log_sum_exp, page_mass;
};

using Results = std::vector<Result>;

/// Lays the scenario out, with markers in every unused slot, and calls the back end. The test fails, and the
/// results are NaN, on an error; it also fails if the call writes outside its outputs.
Results run(const Scenario& scenario, const Placement& placement = {});

/// The worst error against float64 may be twice that of plain f32 attention, plus four roundings of the
/// scores and values and the one rounding of the store.
AssertionResult accurate(const Scenario& scenario, const Results& results);
AssertionResult same_bits(const Result& a, const Result& b);
AssertionResult same_bits(const Results& a, const Results& b);

std::string describe(const Scenario& scenario);
std::string describe(const Placement& placement);

}  // namespace tkern::test
