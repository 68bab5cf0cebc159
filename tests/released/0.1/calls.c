// Every function of release 0.1's C interface. Structs carry the sizes that they had then, as they do in a
// program that was compiled against its headers.
#include <stdio.h>
#include <stdlib.h>

#include "tkern/c.h"

static const float kOnes[8] = {1, 1, 1, 1, 1, 1, 1, 1};
static const int32_t kStarts[2] = {0, 1};
static const tkern_view kAbsent;
static float result[8], other[8], third[8];
static tkern_executor executor = {.size = 32, .threads = 1};

static void expect(int holds, int line, const char* message) {
  if (!holds) printf("line %d: %s\n", line, message), exit(1);
}

static void expect_result(float value, tkern_status status, int line) {
  expect(status.code == TKERN_OK, line, status.message);
  expect(result[0] > value - 1e-4F && result[0] < value + 1e-4F, line, "another result");
  result[0] = -1;
}

/// Checks a call's status and the first value that it wrote.
#define GIVES(value, call) expect_result(value, call, __LINE__)

/// One row of four values, in rank 1 to 4.
static tkern_view row(const float* data, int rank) {
  if (rank == 1) return tkern_view_1d(data, TKERN_F32, 4);
  if (rank == 2) return tkern_view_2d(data, TKERN_F32, 1, 4);
  return rank == 3 ? tkern_view_3d(data, TKERN_F32, 1, 1, 4) : tkern_view_4d(data, TKERN_F32, 1, 1, 1, 4);
}

static tkern_view narrow(const float* data, int rank, int64_t width) {
  return tkern_slice(row(data, rank), rank - 1, 0, width);
}

static void rows(void) {
  const tkern_view x = row(kOnes, 1), y = row(result, 1);
  tkern_norm_options norm;
  tkern_gate_options gate;
  tkern_softmax_options softmax;
  tkern_linear_options linear;
  tkern_norm_options_init(&norm, 16);
  tkern_gate_options_init(&gate, 24);
  tkern_softmax_options_init(&softmax, 96);
  tkern_linear_options_init(&linear, 88);
  GIVES(1, tkern_rms_norm(x, x, y, &norm, &executor));
  GIVES(2, tkern_add_rms_norm(x, x, x, y, row(other, 1), &norm, &executor));
  GIVES(0.7310586F, tkern_gated_rms_norm(x, x, x, y, &norm, &executor));
  GIVES(2, tkern_add(x, x, y, &executor));
  GIVES(0.7310586F, tkern_gated_activation(x, x, y, &gate, &executor));
  GIVES(0.7310586F, tkern_swiglu(x, x, y, &executor));
  GIVES(0.25F, tkern_softmax(x, y, &softmax, &executor));
  GIVES(2, tkern_hadamard(x, y, &executor));
  GIVES(4, tkern_linear(x, row(kOnes, 2), narrow(result, 1, 1), &linear, &executor));
}

static void rotation(void) {
  const tkern_view x = row(kOnes, 2), table = narrow(kOnes, 2, 2);
  const tkern_view cos = narrow(result, 2, 2), sin = narrow(other, 2, 2);
  tkern_rope_config config;
  tkern_rope_options options;
  double frequencies[2], magnitude = 0;
  tkern_rope_config_init(&config, 272);
  tkern_rope_options_init(&options, 32);
  expect(tkern_rope_frequencies(&config, 4, frequencies, &magnitude).code == TKERN_OK, __LINE__, "refused");
  GIVES(1, tkern_rope_table(&config, kAbsent, cos, sin, &executor));
  GIVES(1, tkern_rope_table_from_frequencies(frequencies, 2, magnitude, kAbsent, cos, sin, &executor));
  GIVES(0, tkern_rope(x, table, table, kAbsent, row(result, 2), &options, &executor));
  GIVES(0, tkern_rope_qk(x, x, table, table, kAbsent, row(result, 2), row(other, 2), &options, &executor));
}

static void cache(void) {
  const tkern_view token = row(kOnes, 3), slot = tkern_view_1d(kStarts, TKERN_I32, 1);
  const tkern_page page = {other, TKERN_F32};
  const tkern_pages k = {.size = 128, .pool = tkern_transposed(row(result, 4), 1, 2)};
  const tkern_pages v = {.size = 128, .list = &page, .count = 1, .kv_heads = 1, .page_size = 1, .dim = 4};
  const tkern_page_views pages = {&token, 1};
  tkern_kv_write_options write;
  tkern_prepare_options prepare;
  tkern_convert_options convert;
  tkern_page_step_options step;
  tkern_kv_write_options_init(&write, 168);
  tkern_prepare_options_init(&prepare, 352);
  tkern_convert_options_init(&convert, 168);
  tkern_page_step_options_init(&step, 200);
  GIVES(1, tkern_write_kv(token, token, &k, &v, slot, &write, &executor));
  GIVES(1, tkern_prepare_attention(token, token, token, kAbsent, kAbsent, kAbsent, row(third, 3), &k, &v,
                                   slot, &prepare, &executor));
  GIVES(1, tkern_convert(token, row(result, 3), &convert, &executor));
  GIVES(2, tkern_score_pages(token, pages, narrow(result, 3, 1), &step, &executor));
  GIVES(0, tkern_mix_pages(narrow(kOnes, 3, 1), pages, row(result, 3), &step, &executor));
  GIVES(1, tkern_decode_step(token, pages, pages, narrow(other, 3, 1), narrow(third, 3, 1), row(result, 3),
                             &step, &executor));
}

static tkern_status run(tkern_status planned, const tkern_attention_plan* plan) {
  tkern_run_attention(plan, 0, 1);
  tkern_finish_attention(plan, 0, 1);
  return planned;
}

static void attention(tkern_scratch scratch, tkern_attention_plan* plan) {
  const tkern_view dense = row(kOnes, 4), q = row(kOnes, 3), out = row(result, 3);
  const tkern_view starts = tkern_view_1d(kStarts, TKERN_I32, 2);
  const tkern_pages pool = {.size = 128, .pool = dense};
  const tkern_page_table table = {
      .size = 408, .pages = tkern_view_2d(kStarts, TKERN_I32, 1, 1), .kv_lens = tkern_slice(starts, 0, 1, 1)};
  const tkern_kv_block block = {kOnes, kOnes, 0, 1, 1, TKERN_F32, TKERN_F32};
  const tkern_block_list list = {&block, 1, 0};
  const tkern_attention_part part = {row(kOnes, 2), narrow(kOnes, 1, 1)};
  tkern_attention_options options;
  tkern_attention_options_init(&options, 800);
  GIVES(1, tkern_attention(dense, dense, dense, row(result, 4), scratch, &options, &executor));
  GIVES(1, tkern_ragged_attention(q, q, q, starts, starts, out, scratch, &options, &executor));
  GIVES(1, tkern_paged_attention(q, &pool, &pool, &table, out, scratch, &options, &executor));
  GIVES(1, tkern_block_attention(q, &list, 1, 1, out, scratch, &options, &executor));
  GIVES(1, tkern_merge_attention(&part, 1, row(result, 2), kAbsent, &executor));
  GIVES(1, run(tkern_plan_attention(dense, dense, dense, row(result, 4), scratch, &options, 1, plan), plan));
  GIVES(1, run(tkern_plan_ragged_attention(q, q, q, starts, starts, out, scratch, &options, 1, plan), plan));
  GIVES(1, run(tkern_plan_paged_attention(q, &pool, &pool, &table, out, scratch, &options, 1, plan), plan));
  GIVES(1, run(tkern_plan_block_attention(q, &list, 1, 1, out, scratch, &options, 1, plan), plan));
}

int main(void) {
  expect(tkern_version() >= 100 && tkern_row_bytes(TKERN_Q8_0, 40) == 68, __LINE__, "another number");
  expect(tkern_set_simd_target(tkern_simd_target()).code == TKERN_OK, __LINE__, "refused");
  rows();
  rotation();
  cache();

  tkern_attention_limits limits;
  tkern_attention_limits_init(&limits, 64);
  limits.keys = limits.blocks = 1;
  limits.head_dim = 4;
  const size_t bytes = tkern_attention_scratch_bytes(&limits, 1);
  const tkern_scratch scratch = {malloc(bytes), bytes};
  tkern_attention_plan* plan = tkern_attention_plan_create();
  attention(scratch, plan);
  tkern_attention_plan_destroy(plan);
  free(scratch.data);
  return 0;
}
