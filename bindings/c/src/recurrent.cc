#include "call.h"

namespace tkern::c {

Status translate(const tkern_state_batch& given, StateBatch& batch) {
  batch = {from(given.query_starts), from(given.slots), from(given.snapshot_slots)};
  return {};
}

Status translate(const tkern_linear_attention_options& given, LinearAttentionOptions& options) {
  options.decay = from(given.decay), options.beta = from(given.beta);
  options.log_rate = from(given.log_rate), options.decay_bias = from(given.decay_bias);
  options.initial_state = from(given.initial_state);
  if (given.has_scale != 0) options.scale = given.scale;
  options.normalize_qk = given.normalize_qk != 0;
  options.tiled_heads = given.tiled_heads != 0;
  options.sigmoid_beta = given.sigmoid_beta != 0;
  return {};
}

Status translate(const tkern_conv_options& given, ConvOptions& options) {
  options = {from(given.bias), given.silu != 0, given.dilation};
  return {};
}

}  // namespace tkern::c

using namespace tkern;
using namespace tkern::c;

void tkern_state_batch_init(tkern_state_batch* batch, size_t size) { init(batch, size, {}); }

void tkern_linear_attention_options_init(tkern_linear_attention_options* options, size_t size) {
  init(options, size, {});
}

size_t tkern_linear_attention_scratch_bytes(int64_t tokens, int64_t value_heads, int64_t key_dim,
                                            int64_t value_dim, int32_t decay_per_channel,
                                            const tkern_executor* executor) {
  size_t bytes = SIZE_MAX;
  call(executor, [&](const auto& backend) {
    bytes = seam::linear_attention_scratch(backend,
                                           {tokens, value_heads, key_dim, value_dim, decay_per_channel != 0});
    return Status{};
  });
  return bytes;
}

tkern_status tkern_linear_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view state,
                                    const tkern_state_batch* batch, tkern_view out, tkern_scratch scratch,
                                    const tkern_linear_attention_options* options,
                                    const tkern_executor* executor) {
  return call<LinearAttentionOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    StateBatch sequences;
    TKERN_TRY(read("batch", batch, sequences));
    return seam::linear_attention(backend, from(q), from(k), from(v), from(state), sequences, from(out),
                                  from(scratch), settings);
  });
}

void tkern_conv_options_init(tkern_conv_options* options, size_t size) {
  init(options, size, {0, {}, ConvOptions{}.dilation, 0, 0});
}

tkern_status tkern_causal_conv(tkern_view x, tkern_view weight, tkern_view state,
                               const tkern_state_batch* batch, tkern_view out,
                               const tkern_conv_options* options, const tkern_executor* executor) {
  return call<ConvOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    StateBatch sequences;
    TKERN_TRY(read("batch", batch, sequences));
    return seam::causal_conv(backend, from(x), from(weight), from(state), sequences, from(out), settings);
  });
}
