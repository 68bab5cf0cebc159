#include "twin.h"

namespace tkern::c_test {
namespace {

class CRecurrent : public ::testing::Test {
 protected:
  CRecurrent() { batch.query_starts = starts.c, batch.slots = slots.c, batch.snapshot_slots = snapshots.c; }

  Array starts{{0, 8, 9}, 3}, slots{{2, 0}, 2}, snapshots{{3, -1, -1, 1}, 2, 2};
  tkern_state_batch batch = initialized(tkern_state_batch_init);
  StateBatch same_batch{starts.cpp, slots.cpp, snapshots.cpp};
};

TEST_F(CRecurrent, LinearAttentionMatchesCpp) {
  Array q(9, 2, 5), k(9, 2, 5), v(9, 4, 7), out(9, 4, 7), state(9, 4, 5, 7), initial(2, 4, 5, 7);
  Array decay(9, 4), beta(9, 4), log_rate(4), decay_bias(4);
  EXPECT_SAME(tkern_linear_attention(q.c, k.c, v.c, state.c, nullptr, out.c, {}, nullptr, nullptr),
              linear_attention(q.cpp, k.cpp, v.cpp, state.cpp, {}, out.cpp, {}), &out, &state);
  auto options = initialized(tkern_linear_attention_options_init);
  options.decay = decay.c, options.beta = beta.c, options.log_rate = log_rate.c,
  options.decay_bias = decay_bias.c;
  options.initial_state = initial.c, options.has_scale = 1, options.scale = 3.0F;
  options.normalize_qk = options.tiled_heads = options.sigmoid_beta = 1;
  const LinearAttentionOptions same{decay.cpp, beta.cpp,     3.0F,           true,       true,
                                    true,      log_rate.cpp, decay_bias.cpp, initial.cpp};
  std::vector<char> memory(tkern_linear_attention_scratch_bytes(9, 4, 5, 7, 0, nullptr));
  EXPECT_EQ(memory.size(), linear_attention_scratch_bytes({9, 4, 5, 7}));
  EXPECT_EQ(tkern_linear_attention_scratch_bytes(-1, 4, 5, 7, 0, nullptr), SIZE_MAX);
  EXPECT_SAME(tkern_linear_attention(q.c, k.c, v.c, state.c, &batch, out.c, {memory.data(), memory.size()},
                                     &options, nullptr),
              linear_attention(q.cpp, k.cpp, v.cpp, state.cpp, same_batch, out.cpp,
                               {memory.data(), memory.size()}, same),
              &out, &state);
}

TEST_F(CRecurrent, CausalConvMatchesCpp) {
  Array x(9, 5), out(9, 5), weight(5, 3), bias(5), state(9, 5, 4);
  auto options = initialized(tkern_conv_options_init);
  EXPECT_SAME(tkern_causal_conv(x.c, weight.c, state.c, nullptr, out.c, &options, nullptr),
              causal_conv(x.cpp, weight.cpp, state.cpp, {}, out.cpp), &out, &state);
  options.bias = bias.c, options.silu = 1, options.dilation = 2;
  EXPECT_SAME(tkern_causal_conv(x.c, weight.c, state.c, &batch, out.c, &options, nullptr),
              causal_conv(x.cpp, weight.cpp, state.cpp, same_batch, out.cpp, {bias.cpp, true, 2}), &out,
              &state);
}

}  // namespace
}  // namespace tkern::c_test
