// Fuzzes the operations of tkern/c/rows.h, and those that encode rows.
#include <algorithm>

#include "call.h"

namespace fuzz {
namespace {

Shape row_shape(Call& call) {
  Shape shape(static_cast<size_t>(call.between(0, 3)));
  for (int64_t& extent : shape) extent = call.extent(shape.size() == 1 ? 40 : 5);
  shape.push_back(call.extent(call.between(0, 7) == 7 ? 9000 : 200));
  return shape;
}

Shape with_width(Shape shape, int64_t width) {
  shape.back() = width;
  return shape;
}

const tkern_executor* any_executor(Call& call) {
  return call.executor(static_cast<int32_t>(call.between(1, 4)));
}

const tkern_norm_options* norm_options(Call& call) {
  auto* options = call.sized(tkern_norm_options_init);
  options->eps = call.single(call.flag() ? 0.0F : 1e-5F);
  options->weight_offset = call.single(1.0F);
  return options;
}

/// A weight or a bias, which may be absent.
tkern_view channel_values(Call& call, const Shape& shape) {
  return call.between(0, 3) == 3 ? tkern_view{} : call.input(call.float_format(), {shape.back()});
}

void norms(Call& call) {
  const Shape shape = row_shape(call);
  const int32_t format = call.float_format();
  const tkern_view x = call.input(format, shape);
  const tkern_view other = call.input(format, shape);
  const tkern_view weight = channel_values(call, shape);
  const tkern_view y = call.output_or_in_place(x, format, shape);
  const tkern_norm_options* options = norm_options(call);
  const tkern_executor* executor = any_executor(call);
  const int64_t kind = call.between(0, 3);
  const tkern_view sum =
      kind == 3 && call.flag() ? call.output_or_in_place(other, format, shape) : tkern_view{};
  call.run([&] {
    if (kind == 0) return tkern_rms_norm(x, weight, y, options, executor);
    if (kind == 1) return tkern_gated_rms_norm(x, other, weight, y, options, executor);
    if (kind == 2) return tkern_add(x, other, y, executor);
    return tkern_add_rms_norm(x, other, weight, sum, y, options, executor);
  });
}

void layer_norms(Call& call) {
  const Shape shape = row_shape(call);
  const int32_t format = call.float_format();
  const bool adds = call.flag();
  const tkern_view x = call.input(format, shape);
  const tkern_view update = adds ? call.input(format, shape) : tkern_view{};
  const tkern_view weight = channel_values(call, shape), bias = channel_values(call, shape);
  const tkern_view y = call.output_or_in_place(x, format, shape);
  const tkern_view sum = adds && call.flag() ? call.output_or_in_place(update, format, shape) : tkern_view{};
  auto* options = call.sized(tkern_layer_norm_options_init);
  options->eps = call.single(call.flag() ? 0.0F : 1e-5F);
  options->weight_offset = call.single(1.0F);
  const tkern_executor* executor = any_executor(call);
  call.run([&] {
    if (adds) return tkern_add_layer_norm(x, update, weight, bias, sum, y, options, executor);
    return tkern_layer_norm(x, weight, bias, y, options, executor);
  });
}

void activate(Call& call) {
  const Shape shape = row_shape(call);
  const int32_t format = call.float_format();
  const int64_t drawn = call.between(TKERN_SILU, TKERN_RELU_SQUARED);
  const int32_t activation = call.enumerator(drawn == TKERN_CLAMPED_SILU ? 0 : drawn);
  const tkern_view x = call.input(format, shape);
  const tkern_view y = call.output_or_in_place(x, format, shape);
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_activate(x, y, activation, executor); });
}

void gates(Call& call) {
  const Shape shape = row_shape(call);
  const int32_t format = call.float_format();
  const bool fused = call.flag();
  auto* options = call.sized(tkern_gate_options_init);
  options->activation = call.enumerator(call.between(TKERN_SILU, TKERN_RELU_SQUARED));
  options->alpha = call.single(options->alpha);
  options->limit = call.single(options->limit);
  options->interleaved = call.enumerator(fused && call.flag());
  const auto fused_width = static_cast<int64_t>(2 * static_cast<uint64_t>(shape.back()));
  const tkern_view gate = call.input(format, fused ? with_width(shape, fused_width) : shape);
  const tkern_view up = fused ? tkern_view{} : call.input(format, shape);
  const tkern_view y = fused ? call.output(format, shape) : call.output_or_in_place(up, format, shape);
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_gated_activation(gate, up, y, options, executor); });
}

void softmax(Call& call) {
  const Shape shape = row_shape(call);
  const int32_t format = call.float_format();
  auto* options = call.sized(tkern_softmax_options_init);
  options->scale = call.single(0.5F);
  options->causal = call.flag();
  Shape mask(shape.begin() + call.between(0, std::ssize(shape) - 1), shape.end());
  if (mask.size() > 1 && call.flag()) mask[0] = 1;
  if (call.flag()) options->mask = call.mask(mask);
  const tkern_view scores = call.input(format, shape);
  const tkern_view y = call.output_or_in_place(scores, format, shape);
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_softmax(scores, y, options, executor); });
}

void hadamard(Call& call) {
  const Shape shape =
      with_width(row_shape(call), call.flag() ? call.size(16) << call.between(0, 6) : call.extent(1024));
  const int32_t format = call.float_format();
  const tkern_view x = call.input(format, shape);
  const tkern_view y = call.output_or_in_place(x, format, shape);
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_hadamard(x, y, executor); });
}

void linear(Call& call) {
  const Shape shape = row_shape(call);
  const int64_t outputs = call.extent(70);
  auto* options = call.sized(tkern_linear_options_init);
  if (call.flag()) options->bias = call.input(call.float_format(), {outputs});
  const tkern_view x = call.input(call.float_format(), shape);
  const tkern_view weight = call.input(call.float_format(), {outputs, shape.back()});
  const tkern_view y = call.output(call.float_format(), with_width(shape, outputs));
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_linear(x, weight, y, options, executor); });
}

void rope_table(Call& call) {
  const int64_t rows = call.extent(20);
  const int64_t pairs = call.extent(70);
  auto* config = call.sized(tkern_rope_config_init);
  config->scaling = call.enumerator(call.between(TKERN_ROPE_UNSCALED, TKERN_ROPE_PROPORTIONAL));
  config->factor = 4;
  for (double* field : {&config->theta, &config->factor, &config->low_freq_factor, &config->high_freq_factor,
                        &config->beta_fast, &config->beta_slow, &config->attention_factor, &config->mscale,
                        &config->mscale_all_dim, &config->partial_rotary_factor, &config->alpha,
                        &config->short_mscale, &config->long_mscale})
    *field = call.real(*field);
  config->max_positions = call.integer(4096);
  config->original_max_positions = call.integer(1024);
  config->length = call.integer(call.between(0, 9000));
  const tkern_view ones = tkern_view_1d(call.keep(std::vector<float>(512, 1.0F)), TKERN_F32, 512);
  for (tkern_view* factors : {&config->short_factors, &config->long_factors})
    *factors = call.damage() ? call.input(call.float_format(), {pairs}) : tkern_slice(ones, 0, 0, pairs);
  const tkern_view positions = call.flag() ? call.indices({rows}, -9, INT32_MAX) : tkern_view{};
  const tkern_view cos = call.output(TKERN_F32, {rows, pairs});
  const tkern_view sin = call.output(TKERN_F32, {rows, pairs});
  const tkern_executor* executor = any_executor(call);
  const double* frequencies = call.flag() ? call.keep(std::vector<double>(512, call.real(0.25))) : nullptr;
  const double magnitude = call.real(1.0);
  call.run([&] {
    if (frequencies == nullptr) return tkern_rope_table(config, positions, cos, sin, executor);
    return tkern_rope_table_from_frequencies(frequencies, pairs, magnitude, positions, cos, sin, executor);
  });
}

struct Rotation {
  tkern_view cos, sin, positions;
  const tkern_rope_options* options;
};

/// A `batch` of 0 stands for tensors without that axis.
Rotation rotation(Call& call, int64_t batch, int64_t tokens, int64_t dim) {
  const int64_t pairs = call.integer(call.between(0, std::clamp<int64_t>(dim / 2, 0, 512)));
  auto* options = call.sized(tkern_rope_options_init);
  options->pairing = call.enumerator(call.flag());
  options->interleaved_sections = call.flag();
  Shape positions{tokens};
  if (batch != 0 && call.flag()) positions.insert(positions.begin(), batch);
  const bool sections = pairs >= 3 && pairs <= 512 && call.flag();
  if (sections) {
    options->sections[0] = call.enumerator(pairs - 2 * (pairs / 3));
    options->sections[1] = options->sections[2] = call.enumerator(pairs / 3);
    positions.insert(positions.begin(), 3);
  }
  const bool listed = sections || call.flag();
  const int64_t rows = listed ? call.size(20) : tokens;
  const Shape table = batch != 0 && call.flag() ? Shape{batch, rows, pairs} : Shape{rows, pairs};
  const int32_t format = call.float_format();
  return {call.input(format, table), call.input(format, table),
          listed ? call.indices(positions, 0, rows - 1) : tkern_view{}, options};
}

void rope(Call& call) {
  const Shape shape{call.extent(3), call.extent(5), call.extent(20), call.extent(200)};
  const Shape k_shape{shape[0], call.count(3), shape[2], shape[3]};
  const int32_t format = call.float_format();
  const Rotation by = rotation(call, shape[0], shape[2], shape[3]);
  const tkern_view q = call.input(format, shape);
  const tkern_view q_out = call.output_or_in_place(q, format, shape);
  const tkern_executor* executor = any_executor(call);
  if (call.flag())
    return call.run([&] { return tkern_rope(q, by.cos, by.sin, by.positions, q_out, by.options, executor); });
  const tkern_view k = call.input(format, k_shape);
  const tkern_view k_out = call.output_or_in_place(k, format, k_shape);
  call.run(
      [&] { return tkern_rope_qk(q, k, by.cos, by.sin, by.positions, q_out, k_out, by.options, executor); });
}

void convert(Call& call) {
  const Shape shape = row_shape(call);
  const int64_t heads = shape.size() >= 3 ? shape[shape.size() - 3] : 1;
  auto* options = call.sized(tkern_convert_options_init);
  options->source_scales = call.scales(heads);
  options->target_scales = call.scales(heads);
  const tkern_view source = call.input(call.kv_format(), shape);
  const tkern_view target = call.output_or_in_place(source, call.kv_format(), shape);
  const tkern_executor* executor = any_executor(call);
  call.run([&] { return tkern_convert(source, target, options, executor); });
}

void write_or_prepare(Call& call) {
  const int64_t tokens = call.extent(20), kv_heads = call.extent(3);
  const int64_t dim = call.extent(200), value_dim = call.extent(200);
  const int64_t pages = call.count(4), page_size = call.count(20);
  const int32_t format = call.float_format();
  const bool with_v = !call.flag();
  const tkern_view k = call.input(format, {tokens, kv_heads, dim});
  const tkern_view v = with_v ? call.input(format, {tokens, kv_heads, value_dim}) : tkern_view{};
  const tkern_pages* k_pages = call.pages({pages, kv_heads, page_size, dim}, Use::output);
  const tkern_pages* v_pages =
      with_v ? call.pages({pages, kv_heads, page_size, value_dim}, Use::output) : nullptr;
  const tkern_view slots = call.indices({tokens}, -1, pages * page_size - 1);
  const tkern_fp8_scales scales{call.scales(kv_heads), call.scales(kv_heads)};
  const tkern_executor* executor = any_executor(call);
  if (call.flag()) {
    auto* options = call.sized(tkern_kv_write_options_init);
    options->fp8_scales = scales;
    return call.run([&] { return tkern_write_kv(k, v, k_pages, v_pages, slots, options, executor); });
  }
  const Shape q_shape{tokens, call.extent(6), dim};
  const tkern_view q = call.input(format, q_shape);
  const tkern_view q_out = call.output_or_in_place(q, format, q_shape);
  const Rotation by = call.flag() ? rotation(call, 0, tokens, dim) : Rotation{};
  auto* options = call.sized(tkern_prepare_options_init);
  if (call.flag()) options->q_norm_weight = call.input(call.float_format(), {dim});
  if (call.flag()) options->k_norm_weight = call.input(call.float_format(), {dim});
  options->norm = norm_options(call);
  options->rope = by.options;
  options->fp8_scales = scales;
  options->hadamard = with_v ? call.flag() : call.damage();
  call.run([&] {
    return tkern_prepare_attention(q, k, v, by.cos, by.sin, by.positions, q_out, k_pages, v_pages, slots,
                                   options, executor);
  });
}

void append_slots(Call& call) {
  const int64_t sequences = call.count(5), pages = sequences + call.size(4), page_size = call.size(20);
  const int64_t entries = call.flag() ? call.size(4) : 0,
                capacity = std::max<int64_t>(entries, 1) * page_size;
  const int64_t tokens = call.between(0, capacity);
  const tkern_view table = entries == 0 ? tkern_view{} : call.indices({sequences, entries}, 0, pages - 1);
  const tkern_view lengths = call.indices({sequences}, 0, capacity - tokens);
  const tkern_view slots = call.output(TKERN_I32, {sequences, tokens});
  const tkern_view positions = call.flag() ? call.output(TKERN_I64, {sequences, tokens}) : tkern_view{};
  const tkern_view new_lens =
      call.flag() ? call.output_or_in_place(lengths, TKERN_I32, {sequences}) : tkern_view{};
  const int64_t given_pages = call.integer(pages), given_size = call.integer(page_size);
  call.run([&] {
    return tkern_append_slots(given_pages, given_size, table, lengths, slots, positions, new_lens, nullptr);
  });
}

void copy_within_cache(Call& call) {
  const int64_t pages = call.size(6), heads = call.size(3), page_size = call.size(20);
  const tkern_pages* k = call.pages({pages, heads, page_size, call.size(140)}, Use::output);
  const tkern_pages* v =
      call.flag() ? call.pages({pages, heads, page_size, call.size(140)}, Use::output) : nullptr;
  // The pages of a list differ in format, so only its first page's slots can change places.
  const bool listed = (k != nullptr && k->list != nullptr) || (v != nullptr && v->list != nullptr);
  const bool whole = !listed && call.flag();
  const int64_t count = whole ? pages : (listed ? 1 : pages) * page_size;
  std::vector<int64_t> order(static_cast<size_t>(call.between(0, count)));
  for (size_t i = 0; i < order.size(); ++i) order[i] = call.flag() ? static_cast<int64_t>(i) : -1;
  const tkern_view sources = call.indices({std::ssize(order)}, 0, count - 1), targets = call.table(order);
  const tkern_executor* executor = call.executor(static_cast<int32_t>(call.between(1, 4)));
  call.run([&] { return (whole ? tkern_copy_pages : tkern_copy_slots)(k, v, sources, targets, executor); });
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  using namespace fuzz;
  constexpr void (*kOperations[])(Call&) = {
      norms,   layer_norms,      activate,          gates,       softmax, hadamard, linear, rope_table, rope,
      convert, write_or_prepare, copy_within_cache, append_slots};
  Call call(bytes, count);
  kOperations[call.between(0, std::ssize(kOperations) - 1)](call);
  return 0;
}
