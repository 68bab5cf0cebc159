// Building and describing scenarios.
#include "support/scenario.h"

#include <algorithm>
#include <iterator>
#include <sstream>

namespace tkern::test {
namespace {

/// One of the places where windows and chunks go wrong, or anywhere.
int64_t random_span(int64_t keys, Random& random) {
  return std::max<int64_t>(1, random.pick<int64_t>({1, 16, 64, keys - 1, keys, random.integer(1, keys + 1),
                                                    random.integer(1, keys + 1), random.integer(1, 40)}));
}

void add_random_positions(Scenario& scenario, int64_t longest, Random& random) {
  if (random.chance(0.5)) {
    scenario.options.query_start = random.integer(-3, longest + 3);
    return;
  }
  scenario.explicit_positions = true;
  for (SequenceData& sequence : scenario.sequences) {
    for (int64_t i = 0; i < sequence.queries(); ++i) {
      sequence.positions.push_back(random.integer(-2, sequence.keys() + 2));
    }
  }
}

Array random_fp8_scales(int64_t kv_heads, Random& random) {
  return random.chance(0.3)
             ? Array()
             : Array(Format::f32, random.uniform({random.pick<int64_t>({1, kv_heads})}, 0.25, 2));
}

}  // namespace

int64_t SequenceData::keys() const {
  int64_t count = 0;
  for (const Array& part : k) count += part.extents[1];
  return count;
}

Scenario make_scenario(const Sizes& sizes, const Formats& formats, uint64_t seed) {
  Random random(seed);
  Scenario scenario;
  scenario.out_format = formats.q;
  const int64_t value_dim = sizes.value_dim > 0 ? sizes.value_dim : sizes.dim;
  for (const Lengths& lengths : sizes.lengths) {
    SequenceData& sequence = scenario.sequences.emplace_back();
    sequence.q = Array(formats.q, random.normal({sizes.heads, lengths.queries, sizes.dim}));
    sequence.k = {Array(formats.k, random.normal({sizes.kv_heads, lengths.keys, sizes.dim}))};
    sequence.v = {Array(formats.v, random.normal({sizes.kv_heads, lengths.keys, value_dim}))};
  }
  return scenario;
}

Sizes random_sizes(int64_t max_keys, Random& random) {
  constexpr int64_t kMaxProducts = 12'000'000;
  constexpr int64_t kMaxElements = 500'000;
  while (true) {
    Sizes sizes;
    sizes.kv_heads = random.pick({1, 2, 3, 8});
    sizes.heads = sizes.kv_heads * random.pick<int64_t>({1, 2, 3, 4, 8, random.integer(1, 20)});
    sizes.dim = random.pick<int64_t>({32, 64, 64, 128, random.integer(1, 40), random.integer(1, 300)});
    sizes.value_dim = random.chance(0.7) ? sizes.dim : random.integer(1, 160);
    const bool equal_queries = random.chance(0.4);
    int64_t products = 0;
    int64_t elements = 0;
    for (int64_t s = random.pick({1, 1, 2, 3, 4}); s > 0; --s) {
      int64_t queries =
          random.pick<int64_t>({1, 1, random.integer(0, 8), random.integer(0, 70), random.integer(60, 200)});
      if (equal_queries && !sizes.lengths.empty()) queries = sizes.lengths[0].queries;
      const int64_t keys = random.pick<int64_t>({queries, random.integer(0, 20), random.integer(0, max_keys),
                                                 random.integer(max_keys / 2, max_keys)});
      sizes.lengths.push_back({queries, keys});
      products += sizes.heads * queries * keys * (sizes.dim + sizes.value_dim + 32);
      elements += (sizes.kv_heads * keys + sizes.heads * queries) * (sizes.dim + sizes.value_dim);
    }
    if (products <= kMaxProducts && elements <= kMaxElements) return sizes;
  }
}

void add_random_masks(Scenario& scenario, Format format, bool for_each_head, Random& random) {
  const bool boolean = format == Format::boolean;
  const double hidden = boolean ? 0 : -kInf;
  for (SequenceData& sequence : scenario.sequences) {
    const int64_t keys = sequence.keys();
    Values mask = random.normal({for_each_head ? sequence.q.extents[0] : 1, sequence.queries(), keys});
    const double scattered = random.pick({0.0, 0.1, 0.6, 0.98});
    const int64_t hole_begin = random.pick<int64_t>({0, random.integer(0, keys)});
    const int64_t hole_end = random.integer(hole_begin, keys);
    for (int64_t row = 0; row < mask.rows(); ++row) {
      const bool empty = random.chance(0.05);
      for (int64_t key = 0; key < keys; ++key) {
        double& entry = mask[row * keys + key];
        if (boolean) entry = random.pick({1, 1, 2, 128, 255});
        if (empty || (key >= hole_begin && key < hole_end) || random.chance(scattered)) entry = hidden;
      }
    }
    sequence.mask = Array(format, mask);
  }
}

void add_random_key_indices(Scenario& scenario, int64_t width, bool for_each_head, Random& random) {
  scenario.options.mass_page_size = 0;
  for (SequenceData& sequence : scenario.sequences) {
    Values& named = sequence.key_indices;
    named = Values({for_each_head ? sequence.k[0].extents[0] : 1, sequence.queries(), width}, -1);
    const int64_t keys = sequence.keys();
    for (int64_t row = 0; keys > 0 && row < named.rows(); ++row) {
      const double padding = random.pick({0.0, 0.0, 0.0, 0.1, 0.9, 1.0});
      const auto first = named.data.begin() + row * width;
      std::generate_n(first, width,
                      [&] { return random.chance(padding) ? -1 : random.integer(0, keys - 1); });
      if (random.chance(0.2)) std::sort(first, first + width);
    }
  }
}

void put_v_inside_k(Scenario& scenario, int64_t value_dim) {
  scenario.v_inside_k = true;
  scenario.v_scales = scenario.k_scales;
  for (SequenceData& sequence : scenario.sequences) sequence.v = {sequence.k[0].slice(2, 0, value_dim)};
}

Scenario random_scenario(const Sizes& sizes, Random& random) {
  Formats formats{random.pick({Format::f32, Format::f32, Format::f16, Format::bf16})};
  formats.k = random.chance(0.3) ? formats.q : random.pick(kKvFormats);
  formats.v = random.chance(0.5) ? formats.k : random.pick(kKvFormats);
  Scenario scenario = make_scenario(sizes, formats, static_cast<uint64_t>(random.integer(0, 1 << 30)));
  int64_t longest = 0;
  for (const Lengths& lengths : sizes.lengths) longest = std::max(longest, lengths.keys);

  AttentionOptions& options = scenario.options;
  if (random.chance(0.25)) scenario.out_format = random.pick(kFloatFormats);
  options.causal = random.chance(0.6);
  if (random.chance(0.25)) options.scale = random.pick({0.0F, -0.2F, 0.05F, 0.5F, 1.0F});
  if (random.chance(0.3)) options.window = random_span(longest, random);
  if (random.chance(0.2)) options.chunk = random_span(longest, random);
  if (random.chance(0.25)) options.softcap = random.pick({0.5F, 2.0F, 50.0F});
  if (random.chance(0.25)) options.mass_page_size = random.pick({1, 5, 16, 16, 64, 100, 256});
  options.chunk_invariant = random.chance(0.15);
  if (random.chance(0.3)) add_random_positions(scenario, longest, random);
  if (random.chance(0.25)) {
    scenario.alibi_slopes = Array(random.pick(kFloatFormats), random.uniform({sizes.heads}, 0, 0.3));
  }
  if (random.chance(0.25))
    scenario.sinks = Array(random.pick(kFloatFormats), random.normal({sizes.heads}, 3));
  if (random.chance(0.35)) {
    const Format format = random.chance(0.4) ? Format::boolean : random.pick(kFloatFormats);
    add_random_masks(scenario, format, random.chance(0.4), random);
  }
  // Formats other than fp8 must ignore the scales.
  scenario.k_scales = random_fp8_scales(sizes.kv_heads, random);
  scenario.v_scales = random_fp8_scales(sizes.kv_heads, random);
  if (random.chance(0.1)) put_v_inside_k(scenario, random.integer(1, sizes.dim));
  if (random.chance(0.15)) options.window_left = random_span(longest, random) - 1;
  if (random.chance(0.15)) options.window_right = random_span(longest, random) - 1;
  return scenario;
}

Placement random_placement(Random& random) {
  return {kRoutes[random.integer(0, std::size(kRoutes) - 1)],
          random.pick({1, 3, 16, 16, 32, 48, 100, 256}),
          static_cast<uint64_t>(random.integer(1, 1 << 30)),
          random.chance(0.3),
          true,
          random.chance(0.8)};
}

std::vector<int64_t> query_positions(const Scenario& scenario, const SequenceData& sequence) {
  if (scenario.explicit_positions) return sequence.positions;
  const int64_t end = sequence.key_positions.empty() ? sequence.keys() : sequence.key_positions.back() + 1;
  std::vector<int64_t> positions(static_cast<size_t>(sequence.queries()));
  int64_t next = scenario.options.query_start.value_or(end - sequence.queries());
  for (int64_t& position : positions) position = next++;
  return positions;
}

std::string describe(const Scenario& scenario) {
  const SequenceData& first = scenario.sequences.front();
  const AttentionOptions& options = scenario.options;
  std::ostringstream text;
  text << first.q.extents[0] << "/" << first.k[0].extents[0] << " heads of " << first.q.width() << "/"
       << first.v[0].width() << "; q " << format_name(first.q.format) << ", k "
       << format_name(first.k[0].format) << ", v " << format_name(first.v[0].format) << ", out "
       << format_name(scenario.out_format) << "; queries x keys";
  for (const SequenceData& sequence : scenario.sequences)
    text << " " << sequence.queries() << "x" << sequence.keys();
  if (options.causal.value_or(false)) text << "; causal";
  if (options.scale) text << "; scale " << *options.scale;
  if (options.window > 0) text << "; window " << options.window;
  if (options.window_left) text << "; window_left " << *options.window_left;
  if (options.window_right) text << "; window_right " << *options.window_right;
  if (first.tree.present()) text << "; tree_mask";
  if (first.key_indices.present()) text << "; key_indices " << to_string(first.key_indices.shape);
  if (options.chunk > 0) text << "; chunk " << options.chunk;
  if (options.softcap > 0) text << "; softcap " << options.softcap;
  if (options.query_start) text << "; query_start " << *options.query_start;
  if (options.mass_page_size > 0) text << "; page_mass by " << options.mass_page_size;
  if (options.chunk_invariant) text << "; chunk_invariant";
  if (options.integer_query) text << "; integer_query";
  if (scenario.explicit_positions) text << "; query_positions";
  if (scenario.alibi_slopes.present()) text << "; alibi";
  if (scenario.sinks.present()) text << "; sinks";
  if (scenario.v_inside_k) text << "; v inside k";
  if (first.mask.present())
    text << "; mask " << format_name(first.mask.format) << to_string(first.mask.shape());
  return text.str();
}

std::string describe(const Placement& placement) {
  const char* const names[] = {"dense", "ragged", "paged", "csr", "csr_last_page", "listed", "blocks"};
  std::ostringstream text;
  text << names[static_cast<int>(placement.route)] << ", pages of " << placement.page_size << ", seed "
       << placement.seed << (placement.in_place ? ", in place" : "")
       << (placement.share_lists ? "" : ", a list for each token") << ", " << backend::settings().threads
       << " threads";
  return text.str();
}

}  // namespace tkern::test
