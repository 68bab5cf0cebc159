#include <numeric>

#include "demo.h"
#include "tkern/layers/decoder.h"

namespace demo {
namespace {

Matrix random_weight(int outputs, int inputs) { return {outputs, inputs, tkern::Format::bf16, 0.04F}; }

struct Layer {
  Matrix attention_norm{1, kHidden}, mlp_norm{1, kHidden};
  Matrix q = random_weight(kHeads * kDim, kHidden);
  Matrix k = random_weight(kKvHeads * kDim, kHidden);
  Matrix v = random_weight(kKvHeads * kDim, kHidden);
  Matrix output = random_weight(kHidden, kHeads* kDim);
  Matrix gate = random_weight(kIntermediate, kHidden);
  Matrix up = random_weight(kIntermediate, kHidden);
  Matrix down = random_weight(kHidden, kIntermediate);

  tkern::DecoderWeights weights() {
    tkern::DecoderWeights result;
    result.attention_norm = attention_norm.view(kHidden);
    result.q = {q.view()}, result.k = {k.view()}, result.v = {v.view()}, result.output = {output.view()};
    result.mlp_norm = mlp_norm.view(kHidden);
    result.mlp = {{gate.view()}, {up.view()}, {down.view()}};
    return result;
  }

  reference::Values in_double(const reference::Values& x) {
    using namespace reference;
    Values normed = rms_norm(x, attention_norm.values());
    const Values queries = rope(linear(normed, q.values(), kHidden), kHeads, kDim);
    const Values keys = rope(linear(normed, k.values(), kHidden), kKvHeads, kDim);
    const Values mixed =
        attention(queries, keys, linear(normed, v.values(), kHidden), kHeads, kKvHeads, kDim);
    const Values hidden = add(x, linear(mixed, output.values(), kHidden));
    normed = rms_norm(hidden, mlp_norm.values());
    const Values gated = swiglu(linear(normed, gate.values(), kHidden), linear(normed, up.values(), kHidden));
    return add(hidden, linear(gated, down.values(), kIntermediate));
  }
};

}  // namespace

void show_layer(const tkern::Executor& executor) {
  constexpr int kPages = kTokens / kPageSize;
  Layer layer;
  const tkern::DecoderWeights weights = layer.weights();
  Matrix x(kTokens, kHidden), cos(kTokens, kDim / 2), sin(kTokens, kDim / 2);
  Matrix k_pages(kTokens, kKvHeads * kDim), v_pages(kTokens, kKvHeads * kDim);
  check(tkern::rope_table(tkern::RopeConfig{}, {}, cos.view(), sin.view()));
  const tkern::ScratchBuffer scratch(tkern::decoder_scratch_bytes(
      {{1, kTokens, kTokens, kHeads, kDim}, kHidden, kIntermediate, kKvHeads}, executor.threads));
  std::vector<int> counting(kTokens);
  std::iota(counting.begin(), counting.end(), 0);
  const reference::Values expected = layer.in_double(x.values());

  // The whole prompt, and then its last token again, on the cache that the prompt left.
  for (const int tokens : {kTokens, 1}) {
    const int first = kTokens - tokens, query_starts[] = {0, tokens};
    tkern::DecoderBatch batch;
    batch.table = {tkern::view(counting.data(), 1, kPages), tkern::view(&kTokens, 1),
                   tkern::view(query_starts, 2)};
    batch.slots = batch.positions = tkern::view(counting.data() + first, tokens);
    batch.cos = cos.view(), batch.sin = sin.view();
    Matrix y(tokens, kHidden);
    const auto run = [&] {
      return tkern::decoder_layer(
          x.view().slice(0, first, tokens), weights, k_pages.view(kPages, kKvHeads, kPageSize, kDim),
          v_pages.view(kPages, kKvHeads, kPageSize, kDim), batch, y.view(), scratch, {}, executor);
    };
    report(tokens == 1 ? "decoder_layer, decode" : "decoder_layer, prefill of 256 tokens", run, y,
           {expected.begin() + first * kHidden, expected.end()}, {static_cast<double>(tokens), "tokens/s"});
  }
}

}  // namespace demo
