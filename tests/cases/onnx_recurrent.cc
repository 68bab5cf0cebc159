// ONNX 1.24's cases of LinearAttention and CausalConvWithState.
#include "support/backend_recurrent.h"
#include "support/onnx.h"
#include "support/state_batch.h"
#include "support/test.h"

namespace tkern::test {
namespace {

Array starts_of(int64_t sequences, int64_t tokens) {
  std::vector<int64_t> starts;
  for (int64_t s = 0; s <= sequences; ++s) starts.push_back(s * tokens);
  return indices(starts);
}

/// [row, wanted, width] from rows of `heads` heads, each repeated to make up the number.
Array repeated(const Array& x, int64_t rows, int64_t heads, int64_t wanted, int64_t width) {
  const Values given = x.values();
  Values result({rows, wanted, width});
  for (int64_t i = 0; i < result.size(); ++i)
    result[i] =
        given[(i / width / wanted * heads + i / width % wanted / (wanted / heads)) * width + i % width];
  return {x.format, result};
}

/// ONNX also lets several query heads read one state. Here each gets a copy of it.
void check_linear_attention(const OnnxCase& onnx) {
  const Array query = onnx.input("query"), past = onnx.input("past_state");
  const Array decay = onnx.input("decay"), beta = onnx.input("beta");
  const Array& present = onnx.tensors.at("output.present_state");
  const int64_t batch = query.extents[0], length = query.extents[1], tokens = batch * length;
  const auto q_heads = static_cast<int64_t>(onnx.attribute("q_num_heads", 0));
  const auto k_heads = static_cast<int64_t>(onnx.attribute("kv_num_heads", 0));
  const int64_t v_heads = present.extents[1], key_dim = present.extents[2], value_dim = present.extents[3];
  const int64_t heads = std::max(q_heads, v_heads);
  const bool has_trajectory = onnx.tensors.count("output.states") != 0;

  const Array pool = filled(Format::f32, {batch + tokens, heads, key_dim, value_dim}, 0),
              state = pool.slice(0, 0, batch);
  if (past.present()) state.assign(repeated(past, batch, v_heads, heads, key_dim * value_dim).values());
  Values snapshots({batch, has_trajectory ? length : 0});
  for (int64_t i = 0; i < snapshots.size(); ++i) snapshots[i] = static_cast<double>(batch + i);
  Array decays, betas;
  if (decay.present()) decays = repeated(decay, tokens, v_heads, heads, decay.width() / v_heads);
  if (decay.present() && decays.width() == 1) decays = decays.reshaped({tokens, heads});
  if (beta.present()) betas = repeated(beta, tokens, beta.width(), heads, 1).reshaped({tokens, heads});
  LinearAttentionOptions options{decays, betas};
  if (onnx.attribute("scale", 0) != 0) options.scale = static_cast<float>(onnx.attribute("scale", 0));

  const Array out(query.format, Shape{tokens, heads, value_dim});
  ASSERT_OK(backend::linear_attention(repeated(query, tokens, q_heads, q_heads, key_dim),
                                      repeated(onnx.input("key"), tokens, k_heads, q_heads, key_dim),
                                      repeated(onnx.input("value"), tokens, v_heads, heads, value_dim), pool,
                                      {starts_of(batch, length), {}, Array(Format::i32, snapshots)}, out,
                                      options));
  EXPECT_TRUE(onnx.matches(out, "output", 1));  // sums that cancel depend on their order
  Array one_of_each = state;
  one_of_each.extents[1] = v_heads, one_of_each.strides[1] *= heads / v_heads;
  EXPECT_TRUE(onnx.matches(one_of_each, "present_state", 1));
  EXPECT_TRUE(!has_trajectory || onnx.matches(pool.slice(0, batch, tokens), "states", 1));
}

void check_causal_conv(const OnnxCase& onnx) {
  const Array input = onnx.input("input"), past = onnx.input("past_state");
  const int64_t batch = input.extents[0], channels = input.extents[1], length = input.extents[2];
  const Array x = stored(input.format, input.values(), true).transposed(1, 2), out(x.format, x.shape());
  const Array state =
      past.present() ? past : filled(x.format, onnx.tensors.at("output.present_state").shape(), 0);
  const ConvOptions options{onnx.input("bias"), onnx.text_attribute("activation", "none") != "none",
                            static_cast<int64_t>(onnx.attribute("dilation", 1))};
  const Shape rows{batch * length, channels};
  ASSERT_OK(backend::causal_conv(x.reshaped(rows), onnx.input("weight").at(1, 0), state,
                                 {starts_of(batch, length)}, out.reshaped(rows), options));
  EXPECT_TRUE(onnx.matches(out.transposed(1, 2), "output"));
  EXPECT_TRUE(onnx.matches(state, "present_state"));
}

TEST_F(Onnx, LinearAttentionCasesPass) { expect_cases("LinearAttention", 25, check_linear_attention); }
TEST_F(Onnx, CausalConvCasesPass) { expect_cases("CausalConvWithState", 17, check_causal_conv); }

}  // namespace
}  // namespace tkern::test
