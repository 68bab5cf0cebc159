#include <functional>
#include <string>
#include <vector>

#include "layers/problem.h"

namespace tkern::test {
namespace {

void expect_accurate(const LayerSettings& settings) {
  const LayerProblem problem(settings);
  ASSERT_OK(problem.run());
  EXPECT_TRUE(problem.accurate());
}

LayerSettings qwen35_settings() {
  LayerSettings settings;
  settings.head_dim = settings.value_dim = 32;
  settings.head_norms = settings.options.output_gate = true;
  settings.options.norm.weight_offset = 1;
  settings.options.rope = {RopePairing::halves, {3, 3, 2}, true};
  return settings;
}

LayerSettings random_settings(uint64_t seed) {
  Random random(seed);
  LayerSettings s;
  s.seed = seed;
  s.sequences.resize(static_cast<size_t>(random.integer(1, 3)));
  for (LayerSequence& sequence : s.sequences)
    sequence = {random.integer(0, 70), random.pick<int64_t>({0, 1, 1, 4, 35})};
  s.hidden = random.integer(17, 70), s.intermediate = random.integer(1, 90);
  s.kv_heads = random.integer(1, 3), s.heads = s.kv_heads * random.integer(1, 3);
  s.head_dim = random.pick<int64_t>({16, 24, 32, 40}), s.value_dim = random.chance(0.7) ? s.head_dim : 20;
  s.page_size = random.pick<int64_t>({1, 7, 16}), s.pairs = random.pick<int64_t>({0, 6, s.head_dim / 2});
  s.activations = random.chance(0.6) ? Format::f32 : random.pick(kFloatFormats);
  s.weights = backend::is_device() ? s.activations : random.pick(kFloatFormats);  // as cuBLAS needs
  s.k_formats = {random.pick(kKvFormats), random.pick(kKvFormats)};
  s.v_formats = {random.pick(kKvFormats), random.pick(kKvFormats)};
  DecoderOptions& options = s.options;
  for (bool* choice : {&s.listed, &s.biases, &s.head_norms, &s.fused, &s.mask, &s.sinks_and_slopes,
                       &options.output_gate, &options.hadamard, &options.attention.chunk_invariant}) {
    *choice = random.chance(0.5);
  }
  options.norm = {random.pick({1e-6F, 0.1F}), random.pick({0.0F, 1.0F})};
  options.rope.pairing = random.pick({RopePairing::halves, RopePairing::neighbors});
  if (s.pairs == 6) options.rope = {options.rope.pairing, {3, 2, 1}, random.chance(0.5)};
  options.gate.activation = static_cast<Activation>(random.integer(0, 5));
  options.gate.interleaved = s.fused && random.chance(0.5);
  options.attention.window = random.pick<int64_t>({0, 0, 11});
  options.attention.chunk = random.pick<int64_t>({0, 0, 20});
  options.attention.softcap = random.pick({0.0F, 2.0F});
  if (random.chance(0.3)) options.attention.scale = 0.1F;
  if (random.chance(0.2)) options.attention.causal = false;
  return s;
}

/// Its weights are indices into a list that only it knows, as a host's packed weights would be.
struct HostProduct {
  std::vector<const reference::layers::Projection*> projections;

  static Status run(void* context, const ConstAnyView& x, const Projection& projection, const AnyView& y) {
    const auto index = static_cast<size_t>(projection.weight.strides[0]);
    const int64_t inputs = x.extents[1];
    for (int64_t token = 0; token < x.extents[0]; ++token) {
      const auto* row = static_cast<const float*>(x.slice(0, token, 1).data);
      const Values result =
          reference::layers::project(Values({1, inputs}, std::vector<double>(row, row + inputs)),
                                     *static_cast<HostProduct*>(context)->projections[index]);
      auto* out = static_cast<float*>(y.slice(0, token, 1).data);
      for (int64_t i = 0; i < y.extents[1]; ++i) out[i] = static_cast<float>(result[i]);
    }
    return {};
  }

  void take_over(Projection& projection, const reference::layers::Projection& values) {
    projection.weight.data = nullptr;
    projection.weight.strides[0] = static_cast<int64_t>(projections.size());
    projections.push_back(&values);
  }
};

TEST(GatedMlp, MatchesTheReferenceOnRandomSettings) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const LayerProblem problem(random_settings(seed));
    const Array& y = seed % 2 == 0 ? problem.y : problem.x;
    ASSERT_OK(backend::gated_mlp(problem.x, problem.weights.mlp, y, {problem.options.gate}));
    const Values want = reference::layers::gated_mlp(problem.x_values, problem.layer.mlp);
    const Values plain =
        reference::layers::gated_mlp(problem.x_values, problem.layer.mlp, encoding_of(y.format));
    EXPECT_TRUE(near(y, want, allowed_error(want, plain, y.format)));
  }
}

TEST(GatedMlp, BadArgumentsWriteNothing) {
  const LayerProblem p({});
  const MlpWeights& good = p.weights.mlp;
  EXPECT_REJECTED("up: must have shape", backend::gated_mlp(p.x, {good.gate, good.down, good.down}, p.y, {}));
  EXPECT_REJECTED("gate (fused with up): must have shape [104, 40]",
                  backend::gated_mlp(p.x, {good.gate, {}, good.down}, p.y, {}));
  EXPECT_REJECTED("y: must have shape", backend::gated_mlp(p.x, good, p.y.slice(0, 0, 3), {}));
  EXPECT_REJECTED("interleaved", backend::gated_mlp(p.x, good, p.y, {{Activation::silu, 1, 1, true}}));
  backend::settings().scratch_bytes = 1000;
  EXPECT_TRUE(
      Snapshot().rejected(backend::gated_mlp(p.x, good, p.y, {}), "scratch", StatusCode::scratch_too_small));
}

TEST(DecoderLayer, LlamaMatchesTheReference) { expect_accurate({}); }

TEST(DecoderLayer, Qwen3MatchesTheReference) {
  LayerSettings settings;
  settings.head_norms = true;
  expect_accurate(settings);
}

TEST(DecoderLayer, Qwen35MatchesTheReference) { expect_accurate(qwen35_settings()); }

TEST(DecoderLayer, MatchesTheReferenceOnRandomSettings) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    expect_accurate(random_settings(seed));
  }
}

TEST(DecoderLayer, HasTheSameBitsInPlaceAndOnAnyThreadsAndWritesOnlyItsSlots) {
  const LayerProblem apart(qwen35_settings());
  std::vector<Array> outputs = {apart.y};
  for (const double slot : apart.slots.values().data) {
    for (const Array& pool : {apart.k_pool, apart.v_pool}) {
      outputs.push_back(pool.at(0, static_cast<int64_t>(slot) / 8).at(1, static_cast<int64_t>(slot) % 8));
    }
  }
  const Snapshot before;
  ASSERT_OK(apart.run());
  EXPECT_TRUE(before.unchanged(outputs));

  LayerProblem in_place(qwen35_settings());
  in_place.y = in_place.x;
  backend::settings().threads = 1;
  ASSERT_OK(in_place.run());
  EXPECT_TRUE(same_bits(apart.y, in_place.y));
}

TEST(DecoderLayer, ScratchForLargerLimitsServesASmallerCall) {
  LayerProblem problem(qwen35_settings());
  problem.limits = {{8, 100, 4096, 8, 64}, 64, 128};
  ASSERT_OK(problem.run());
  EXPECT_TRUE(problem.accurate());
}

TEST(DecoderLayer, TakesEveryProjectionFromTheHostsProduct) {
  if (backend::is_device()) GTEST_SKIP() << "this product reads host memory";
  LayerProblem problem(qwen35_settings());
  HostProduct host;
  host.take_over(problem.weights.q, problem.layer.q);
  host.take_over(problem.weights.k, problem.layer.k);
  host.take_over(problem.weights.v, problem.layer.v);
  host.take_over(problem.weights.output, problem.layer.output);
  host.take_over(problem.weights.mlp.gate, problem.layer.mlp.gate);
  host.take_over(problem.weights.mlp.up, problem.layer.mlp.up);
  host.take_over(problem.weights.mlp.down, problem.layer.mlp.down);
  problem.options.product = {HostProduct::run, &host};
  ASSERT_OK(problem.run());
  EXPECT_TRUE(problem.accurate());

  problem.options.product.run = [](void*, const ConstAnyView&, const Projection&, const AnyView&) {
    return Status(StatusCode::unsupported, "the host's reason");
  };
  EXPECT_TRUE(Snapshot().rejected(problem.run(), "the host's reason", StatusCode::unsupported));
}

// Most of these are first used after the cache write.
TEST(DecoderLayer, BadArgumentsWriteNothing) {
  using P = LayerProblem;
  const std::vector<std::pair<std::string, std::function<void(P&)>>> faults = {
      {"x: must have rank 2", [](P& p) { p.x = p.x.with_axis(0); }},
      {"y: overlaps x", [](P& p) { p.y = p.x.slice(0, 1, 23), p.x = p.x.slice(0, 0, 23); }},
      {"attention_norm: must have rank", [](P& p) { p.weights.attention_norm = {}; }},
      {"q: must have shape [192, 40], not [96, 40]", [](P& p) { p.options.output_gate = true; }},
      {"v: must have rank 2", [](P& p) { p.weights.v = {}; }},
      {"k_norm: must have shape [16]", [](P& p) { p.weights.k_norm = p.weights.mlp_norm; }},
      {"output: its 80 inputs must be a multiple", [](P& p) { p.weights.output.weight.extents[1] = 80; }},
      {"output: data is null", [](P& p) { p.weights.output.weight.data = nullptr; }},
      {"mlp_norm: must have shape [40]", [](P& p) { p.weights.mlp_norm.extents[0] = 39; }},
      {"down: must have shape [40, 52]", [](P& p) { p.weights.mlp.down.weight.extents[0] = 39; }},
      {"down: must have rank 2", [](P& p) { p.weights.mlp.down.weight = p.weights.mlp_norm; }},
      {"down: cannot have -1 inputs", [](P& p) { p.weights.mlp.down.weight.extents[1] = -1; }},
      {"up.bias: is given, but its weight is absent",
       [](P& p) {
         p.weights.mlp.up = {{}, p.weights.mlp_norm};
       }},
      {"k.bias, v.bias: are given",
       [](P& p) {
         p.weights.k = p.weights.v = {{}, p.weights.mlp_norm};
       }},
      {"up.bias: must have shape [52]", [](P& p) { p.weights.mlp.up.bias = p.weights.mlp_norm; }},
      {"activation", [](P& p) { p.options.gate.activation = static_cast<Activation>(9); }},
      {"eps", [](P& p) { p.options.norm.eps = -1; }},
      {"window", [](P& p) { p.options.attention.window = -1; }},
      {"mask: has 40 keys", [](P& p) { p.options.attention.mask = p.mask = filled(Format::f32, {40}, 0); }},
      {"slots: holds 9999", [](P& p) { p.slots.fill(9999); }},
      {"positions: holds 50", [](P& p) { p.positions.fill(50); }},
      {"block table", [](P& p) { p.page_table.fill(9999); }},
      {"kv_lens", [](P& p) { p.kv_lens.fill(49); }},
      {"y: overlaps mlp_norm", [](P& p) { p.weights.mlp_norm = p.y.at(0, 3); }},
      {"v_pages",
       [](P& p) {
         p.options.attention.sinks =
             p.v_pages[static_cast<size_t>(p.slots.values()[0] / 8)].at(0, 0).at(0, 0).slice(0, 0, 6);
       }},
  };
  for (const bool listed : {false, true}) {
    for (const auto& [cause, spoil] : faults) {
      if (listed && cause == "v_pages" && backend::is_device()) continue;  // the list is in device memory
      LayerSettings settings;
      settings.listed = listed;
      LayerProblem problem(settings);
      spoil(problem);
      EXPECT_REJECTED(cause, problem.run());
    }
  }
}

TEST(DecoderLayer, AnyScratchGivesTheRightResultOrWritesNothing) {
  const LayerProblem problem({});
  for (size_t bytes = 0;; bytes += 1 + bytes / 8) {
    backend::settings().scratch_bytes = bytes;
    const Snapshot before;
    const Status status = problem.run();
    if (status.ok()) break;
    ASSERT_TRUE(before.rejected(status, "scratch", StatusCode::scratch_too_small));
  }
  EXPECT_TRUE(problem.accurate());
}

}  // namespace
}  // namespace tkern::test
