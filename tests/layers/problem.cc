#include "layers/problem.h"

#include <algorithm>
#include <cmath>

#include "reference/attention.h"

namespace tkern::test {
namespace {

namespace layers = reference::layers;

constexpr int64_t kTableRows = 50;

/// The rows of `parts` one after another, or taking turns.
Values joined(const std::vector<Values>& parts, bool interleaved) {
  Values all = parts[0];
  if (!all.present()) return all;
  const int64_t row = all.shape.size() == 1 ? 1 : all.width();
  for (size_t i = 1; i < parts.size(); ++i) {
    all.shape[0] += parts[i].shape[0];
    all.data.insert(all.data.end(), parts[i].data.begin(), parts[i].data.end());
  }
  for (int64_t i = 0; interleaved && i < all.size(); ++i) {
    all[i] = parts[static_cast<size_t>(i / row % 2)][i / row / 2 * row + i % row];
  }
  return all;
}

void make_weights(LayerProblem& problem, Random& random) {
  const LayerSettings& s = problem.settings;
  const auto stored = [&](const Values& values) {
    return values.present() ? problem.kept.emplace_back(s.weights, values, random.layout()) : Array();
  };
  const auto gain = [&](int64_t width, ConstAnyView& view) {
    const double offset = s.options.norm.weight_offset;
    const Array weight = stored(random.uniform({width}, 0.5 - offset, 1.5 - offset));
    view = weight;
    return weight.values();
  };
  const auto draw = [&](int64_t outputs, int64_t inputs) -> layers::Projection {
    return {Array(s.weights, random.normal({outputs, inputs}, 1 / std::sqrt(static_cast<double>(inputs))))
                .values(),
            s.biases ? Array(s.weights, random.normal({outputs}, 0.5)).values() : Values{}};
  };
  const auto place = [&](const std::vector<layers::Projection>& parts,
                         bool interleaved = false) -> Projection {
    std::vector<Values> matrices;
    std::vector<Values> biases;
    for (const layers::Projection& part : parts) matrices.push_back(part.weight), biases.push_back(part.bias);
    return {stored(joined(matrices, interleaved)), stored(joined(biases, interleaved))};
  };

  layers::Layer& layer = problem.layer;
  DecoderWeights& weights = problem.weights;
  layer.attention_norm = gain(s.hidden, weights.attention_norm);
  layer.mlp_norm = gain(s.hidden, weights.mlp_norm);
  if (s.head_norms) layer.q_norm = gain(s.head_dim, weights.q_norm);
  if (s.head_norms) layer.k_norm = gain(s.head_dim, weights.k_norm);
  layer.q = draw(s.heads * (s.head_dim + (s.options.output_gate ? s.value_dim : 0)), s.hidden);
  layer.k = draw(s.kv_heads * s.head_dim, s.hidden);
  layer.v = draw(s.kv_heads * s.value_dim, s.hidden);
  layer.output = draw(s.hidden, s.heads * s.value_dim);
  layer.mlp = {draw(s.intermediate, s.hidden), draw(s.intermediate, s.hidden), draw(s.hidden, s.intermediate),
               static_cast<int>(s.options.gate.activation)};
  weights.output = place({layer.output});
  weights.mlp.down = place({layer.mlp.down});
  if (s.fused) {
    weights.q = place({layer.q, layer.k, layer.v});
    weights.mlp.gate = place({layer.mlp.gate, layer.mlp.up}, s.options.gate.interleaved);
  } else {
    weights.q = place({layer.q}), weights.k = place({layer.k}), weights.v = place({layer.v});
    weights.mlp.gate = place({layer.mlp.gate}), weights.mlp.up = place({layer.mlp.up});
  }
  layer.eps = s.options.norm.eps, layer.weight_offset = s.options.norm.weight_offset;
  layer.heads = s.heads, layer.kv_heads = s.kv_heads;
  layer.output_gate = s.options.output_gate, layer.hadamard = s.options.hadamard;
  layer.neighbors = s.options.rope.pairing == RopePairing::neighbors;
}

std::vector<Array> make_pages(const LayerSettings& s, int64_t count, const std::vector<Format>& formats,
                              int64_t dim, Array& pool, Random& random) {
  if (!s.listed)
    pool = Array(formats[0], random.normal({count, s.kv_heads, s.page_size, dim}), random.layout());
  std::vector<Array> pages;
  for (int64_t page = 0; page < count; ++page) {
    const Format format = formats[static_cast<size_t>(page) % formats.size()];
    pages.push_back(s.listed ? Array(format, random.normal({s.kv_heads, s.page_size, dim}))
                             : pool.at(0, page));
  }
  return pages;
}

void make_cache(LayerProblem& problem, int64_t keys, Random& random) {
  const LayerSettings& s = problem.settings;
  const auto sequences = static_cast<int64_t>(s.sequences.size());
  const int64_t width = (keys + s.page_size - 1) / s.page_size;
  const std::vector<int64_t> ids = random.permutation(sequences * width);
  std::vector<int64_t> slots;
  std::vector<int64_t> lengths;
  std::vector<int64_t> starts = {0};
  for (const LayerSequence& sequence : s.sequences) {
    const int64_t* own = ids.data() + static_cast<int64_t>(lengths.size()) * width;
    lengths.push_back(sequence.cached + sequence.tokens);
    starts.push_back(starts.back() + sequence.tokens);
    for (int64_t key = sequence.cached; key < lengths.back(); ++key) {
      slots.push_back(own[key / s.page_size] * s.page_size + key % s.page_size);
    }
  }
  problem.k_pages = make_pages(s, sequences * width, s.k_formats, s.head_dim, problem.k_pool, random);
  problem.v_pages = make_pages(s, sequences * width, s.v_formats, s.value_dim, problem.v_pool, random);
  problem.batch.slots = problem.slots = indices(slots);
  problem.batch.table.pages = problem.page_table = indices(ids).reshaped({sequences, width});
  problem.batch.table.kv_lens = problem.kv_lens = indices(lengths);
  problem.batch.table.query_starts = problem.kept.emplace_back(indices(starts));
}

/// Any angles will do, and random rows show a position taken from the wrong token or axis.
void make_rope(LayerProblem& problem, int64_t tokens, Random& random) {
  Values cos = random.uniform({kTableRows, problem.settings.pairs}, -3, 3);
  Values sin = cos;
  for (int64_t i = 0; i < cos.size(); ++i) cos[i] = std::cos(cos[i]), sin[i] = std::sin(sin[i]);
  const bool sections = problem.options.rope.sections[0] > 0;
  std::vector<int64_t> rows(static_cast<size_t>(sections ? 3 * tokens : tokens));
  for (int64_t& row : rows) row = random.integer(0, kTableRows - 1);
  problem.batch.cos = problem.cos = Array(Format::f32, cos);
  problem.batch.sin = problem.sin = Array(Format::f32, sin);
  problem.batch.positions = problem.positions =
      sections ? indices(rows).reshaped({3, tokens}) : indices(rows);
}

/// The [token, pairs] values that tokens from `first` on take from a table.
Values table_rows(const LayerProblem& problem, const Array& table, int64_t first, int64_t tokens) {
  if (!table.present()) return {};
  const RopeOptions& rope = problem.options.rope;
  const Values all = table.values();
  const Values positions = problem.positions.values();
  Values rows({tokens, all.width()});
  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t pair = i % all.width();
    int64_t axis = pair < rope.sections[0] ? 0 : (pair < rope.sections[0] + rope.sections[1] ? 1 : 2);
    if (rope.interleaved_sections) axis = pair / 3 < rope.sections[pair % 3] ? pair % 3 : 0;
    if (rope.sections[0] == 0) axis = 0;
    rows[i] = all(static_cast<int64_t>(positions[axis * positions.width() + first + i / all.width()]), pair);
  }
  return rows;
}

/// The error of storing a row whose largest magnitude is 1.
double storage_error(Format format) {
  if (format == Format::f32) return 0;
  constexpr double kSteps[] = {0, 0x1p-11, 0x1p-8, 0.005, 0.13, 0.07, 0.145, 0.34, 0x1p-4};
  return kSteps[static_cast<int>(format)];
}

/// Reads a sequence's [kv head, key, dim] from the cache; its last keys must be `fresh` as their pages store
/// them.
AssertionResult read_cache(const LayerProblem& problem, const std::vector<Array>& pages, int64_t sequence,
                           const Values& fresh, const Values& plain, Values& all) {
  const LayerSettings& s = problem.settings;
  const int64_t cached = s.sequences[static_cast<size_t>(sequence)].cached;
  const int64_t dim = fresh.width();
  const Values table = problem.page_table.values();
  const double allowed = allowed_error(fresh, plain, s.activations);
  all = Values({s.kv_heads, cached + fresh.shape[1], dim});
  for (int64_t row = 0; row < all.rows(); ++row) {
    const int64_t head = row / all.shape[1];
    const int64_t key = row % all.shape[1];
    const Array stored =
        pages[static_cast<size_t>(table(sequence, key / s.page_size))].at(0, head).at(0, key % s.page_size);
    std::copy_n(stored.values().data.begin(), dim, &all[row * dim]);
    if (key < cached) continue;
    const std::vector<double> want(&fresh(head, key - cached, 0), &fresh(head, key - cached, 0) + dim);
    const auto [low, high] = std::minmax_element(want.begin(), want.end());
    AssertionResult result =
        near(stored, want, allowed + storage_error(stored.format) * std::max(-*low, *high));
    if (!result) return result << " in the cache, at key " << key << " of sequence " << sequence;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

double allowed_error(const Values& want, const Values& plain, Format format) {
  double worst = 0, largest = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    worst = std::max(worst, std::abs(plain[i] - want[i]));
    largest = std::max(largest, std::abs(want[i]));
  }
  return 2 * worst + 2 * reference::ulp(encoding_of(format), largest);
}

LayerProblem::LayerProblem(const LayerSettings& chosen) : settings(chosen), options(chosen.options) {
  Random random(chosen.seed);
  int64_t tokens = 0;
  int64_t keys = 1;
  for (const LayerSequence& sequence : chosen.sequences) {
    tokens += sequence.tokens;
    keys = std::max(keys, sequence.cached + sequence.tokens);
  }
  make_weights(*this, random);
  make_cache(*this, keys, random);
  if (chosen.pairs > 0) make_rope(*this, tokens, random);
  x = Array(chosen.activations, random.normal({tokens, chosen.hidden}), random.layout());
  y = Array(chosen.activations, x.shape(), random.layout());
  x_values = x.values();
  if (chosen.mask) {
    Values additive = random.normal({tokens, keys});
    for (double& value : additive.data) value = random.chance(0.3) ? -kInf : value;
    options.attention.mask = mask = Array(Format::f32, additive);
  }
  if (chosen.sinks_and_slopes) {
    options.attention.sinks = sinks = Array(Format::f32, random.normal({chosen.heads}));
    options.attention.alibi_slopes = slopes = Array(Format::f32, random.uniform({chosen.heads}, 0, 0.2));
  }
  limits = {{kv_lens.width(), tokens, page_table.width() * chosen.page_size, chosen.heads, chosen.head_dim,
             chosen.value_dim},
            chosen.hidden,
            chosen.intermediate,
            chosen.kv_heads};
}

Status LayerProblem::run() const {
  if (!settings.listed) return backend::decoder_layer(x, weights, k_pool, v_pool, batch, y, limits, options);
  std::vector<Page> k;
  std::vector<Page> v;
  for (size_t page = 0; page < k_pages.size(); ++page) {
    k.push_back({k_pages[page].data, k_pages[page].format});
    v.push_back({v_pages[page].data, v_pages[page].format});
  }
  const auto list = [&](const std::vector<Page>& pages, int64_t dim) {
    return PageList{pages.data(), static_cast<int64_t>(pages.size()), settings.kv_heads, settings.page_size,
                    dim};
  };
  return backend::decoder_layer(x, weights, list(k, settings.head_dim), list(v, settings.value_dim), batch, y,
                                limits, options);
}

AssertionResult LayerProblem::accurate() const {
  int64_t first = 0;
  for (int64_t s = 0; s < kv_lens.width(); ++s) {
    const auto [cached, tokens] = settings.sequences[static_cast<size_t>(s)];
    if (tokens == 0) continue;
    const double* rows = &x_values[first * settings.hidden];
    const Values input({tokens, settings.hidden}, {rows, rows + tokens * settings.hidden});
    const Values cos_rows = table_rows(*this, cos, first, tokens),
                 sin_rows = table_rows(*this, sin, first, tokens);
    const reference::Encoding storage = encoding_of(settings.activations);
    const layers::Heads heads = layers::before_attention(input, layer, cos_rows, sin_rows);
    const layers::Heads plain_heads = layers::before_attention(input, layer, cos_rows, sin_rows, storage);

    reference::AttentionInput attention;
    attention.q = heads.q;
    AssertionResult result = read_cache(*this, k_pages, s, heads.k, plain_heads.k, attention.k);
    if (result) result = read_cache(*this, v_pages, s, heads.v, plain_heads.v, attention.v);
    if (!result) return result;
    for (int64_t key = 0; key < cached + tokens; ++key) attention.key_positions.push_back(key);
    attention.query_positions.assign(attention.key_positions.begin() + cached, attention.key_positions.end());
    attention.scale = options.attention.scale.value_or(1 / std::sqrt(static_cast<float>(settings.head_dim)));
    attention.causal = options.attention.causal.value_or(true);
    attention.window = options.attention.window;
    attention.chunk = options.attention.chunk;
    attention.softcap = options.attention.softcap;
    attention.sinks = sinks.values();
    attention.alibi_slopes = slopes.values();
    if (mask.present())
      attention.mask = mask.slice(0, first, tokens).slice(1, 0, cached + tokens).with_axis(0).values();

    const Values want =
        layers::after_attention(input, layer, reference::attention(attention).out, heads.gate);
    attention.q = plain_heads.q;
    const Values attended =
        reference::plain_attention(attention, backend::is_device() ? storage : reference::Encoding::f32).out;
    const Values plain =
        layers::after_attention(input, layer, layers::stored(attended, storage), plain_heads.gate, storage);
    result = near(y.slice(0, first, tokens), want, allowed_error(want, plain, settings.activations));
    if (!result) return result << " in sequence " << s;
    first += tokens;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tkern::test
