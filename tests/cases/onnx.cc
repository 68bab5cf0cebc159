// ONNX's cases for these operations: 99 of release 1.22, and LayerNorm's of 1.24. They are tiny, and check
// conventions.
#include "support/onnx.h"

#include "support/backend_attention.h"
#include "support/backend_rows.h"
#include "support/test.h"

namespace tkern::test {
namespace {

/// [batch, head, token, dim], from that or from [batch, token, head * dim].
Array by_head(const Array& x, double heads) {
  if (x.rank == 4) return x;
  const auto count = static_cast<int64_t>(heads);
  return x.reshaped({x.extents[0], x.extents[1], count, x.width() / count}).transposed(1, 2);
}

Array after_past(const Array& past, const Array& present) {
  if (!past.present()) return present;
  Shape shape = past.shape();
  shape[2] += present.extents[2];
  const Array all(past.format, shape);
  all.slice(2, 0, past.extents[2]).assign_bytes(past.bytes());
  all.slice(2, past.extents[2], present.extents[2]).assign_bytes(present.bytes());
  return all;
}

void check_attention(const OnnxCase& onnx) {
  const double heads = onnx.attribute("q_num_heads", 0);
  const double kv_heads = onnx.attribute("kv_num_heads", 0);
  const Array past = onnx.input("past_key");
  const Array mask = onnx.input("attn_mask");
  const Array k = after_past(past, by_head(onnx.input("K"), kv_heads));
  const Array v = after_past(onnx.input("past_value"), by_head(onnx.input("V"), kv_heads));
  const int64_t keys = mask.present() ? mask.width() : k.extents[2];  // a short mask excludes the rest

  AttentionOptions options;
  options.mask = mask;
  options.kv_lens = onnx.input("nonpad_kv_seqlen");
  options.causal = onnx.attribute("is_causal", 0) != 0;
  options.query_start = past.present() ? past.extents[2] : 0;
  options.softcap = static_cast<float>(onnx.attribute("softcap", 0));
  if (onnx.attributes.count("scale") != 0) options.scale = static_cast<float>(onnx.attribute("scale", 0));
  const Array y(k.format, onnx.tensors.at("output.Y").shape());
  ASSERT_OK(backend::attention(by_head(onnx.input("Q"), heads), k.slice(2, 0, keys), v.slice(2, 0, keys),
                               by_head(y, heads), options));
  EXPECT_TRUE(onnx.matches(y, "Y"));
}

void check_rope(const OnnxCase& onnx) {
  const double heads = onnx.attribute("num_heads", 0);
  const Array x = onnx.input("input");
  const Array y(x.format, x.shape());
  const RopePairing pairing =
      onnx.attribute("interleaved", 0) != 0 ? RopePairing::neighbors : RopePairing::halves;
  ASSERT_OK(backend::rope(by_head(x, heads), onnx.input("cos_cache"), onnx.input("sin_cache"),
                          onnx.input("position_ids"), by_head(y, heads), {pairing}));
  EXPECT_TRUE(onnx.matches(y, "output"));
}

void check_norm(const OnnxCase& onnx) {
  const Array x = onnx.input("X");
  const Array y(x.format, x.shape());
  // The weight has the shape of all the normalized axes.
  const int64_t width = reference::count_of(onnx.input("W").shape());
  const Shape rows{reference::count_of(x.shape()) / width, width};
  ASSERT_OK(backend::rms_norm(x.reshaped(rows), onnx.input("W").reshaped({width}), y.reshaped(rows),
                              {static_cast<float>(onnx.attribute("epsilon", 1e-5))}));
  EXPECT_TRUE(onnx.matches(y, "Y"));
}

void check_layer_norm(const OnnxCase& onnx) {
  const Array x = onnx.input("X");
  const Array y(x.format, x.shape());
  const int64_t width = reference::count_of(onnx.input("W").shape());
  const Shape rows{reference::count_of(x.shape()) / width, width};
  ASSERT_OK(backend::layer_norm(x.reshaped(rows), onnx.input("W").reshaped({width}),
                                onnx.input("B").reshaped({width}), y.reshaped(rows),
                                {static_cast<float>(onnx.attribute("epsilon", 1e-5))}));
  EXPECT_TRUE(onnx.matches(y, "Y"));
}

void check_softmax(const OnnxCase& onnx) {
  const Array x = onnx.input("x");
  const int axis = (static_cast<int>(onnx.attribute("axis", -1)) + x.rank) % x.rank;
  // With one more axis of extent 1, any other can be moved last but for it, and copied.
  const Array moved = x.with_axis(x.rank).transposed(axis, x.rank - 1).copy();
  ASSERT_OK(backend::softmax(moved.at(x.rank, 0), moved.at(x.rank, 0)));
  EXPECT_TRUE(onnx.matches(moved.transposed(axis, x.rank - 1), "y"));
}

void check_swish(const OnnxCase& onnx) {
  const Array x = onnx.input("x");
  const Array y(x.format, x.shape());
  ASSERT_EQ(onnx.attribute("alpha", 1), 1);
  ASSERT_OK(backend::activate(x, y, Activation::silu));
  EXPECT_TRUE(onnx.matches(y, "y"));
}

TEST_F(Onnx, AttentionCasesPass) { expect_cases("Attention", 64, check_attention); }
TEST_F(Onnx, RotaryEmbeddingCasesPass) { expect_cases("RotaryEmbedding", 8, check_rope); }
TEST_F(Onnx, RmsNormalizationCasesPass) { expect_cases("RMSNormalization", 19, check_norm); }
TEST_F(Onnx, LayerNormalizationCasesPass) { expect_cases("LayerNormalization", 19, check_layer_norm); }
TEST_F(Onnx, SoftmaxCasesPass) { expect_cases("Softmax", 7, check_softmax); }
TEST_F(Onnx, SwishCasePasses) { expect_cases("Swish", 1, check_swish); }

}  // namespace
}  // namespace tkern::test
