// The functions that release 0.2 added to the C interface. Structs carry the sizes that they had then.
#include <stdio.h>
#include <stdlib.h>

#include "tkern/c.h"

static const float kOnes[8] = {1, 1, 1, 1, 1, 1, 1, 1};
static const int32_t kNumbers[2] = {0, 1};
static const tkern_view kAbsent;
static float result[8], other[8], state[16], past[4];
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

static tkern_view number(int value) { return tkern_view_1d(kNumbers + value, TKERN_I32, 1); }

static void rows(void) {
  const tkern_view x = row(kOnes, 1), y = row(result, 1);
  tkern_layer_norm_options norm;
  tkern_layer_norm_options_init(&norm, 16);
  expect(norm.eps == 1e-5F, __LINE__, "another default");
  GIVES(1, tkern_layer_norm(x, x, x, y, &norm, &executor));
  GIVES(2, tkern_add_layer_norm(x, x, kAbsent, kAbsent, y, row(other, 1), &norm, &executor));
  GIVES(1, tkern_rms_norm(x, kAbsent, y, NULL, &executor));
  GIVES(0.8457958F, tkern_activate(x, y, TKERN_QUICK_GELU, &executor));
}

static void cache(void) {
  const tkern_pages k = {.size = 128, .pool = tkern_view_4d(result, TKERN_F32, 2, 1, 1, 4)};
  const tkern_pages v = {.size = 128, .pool = tkern_view_4d(other, TKERN_F32, 2, 1, 1, 4)};
  result[4] = 3;
  GIVES(3, tkern_copy_pages(&k, &v, number(1), number(0), &executor));
  GIVES(3, tkern_copy_slots(&k, &v, number(1), number(0), &executor));
  int32_t slot = -1;
  const tkern_status status = tkern_append_slots(
      1, 2, kAbsent, number(1), tkern_view_2d(&slot, TKERN_I32, 1, 1), kAbsent, kAbsent, &executor);
  expect(status.code == TKERN_OK && slot == 1, __LINE__, status.message);
}

static void recurrences(void) {
  const tkern_view x = row(kOnes, 3);
  tkern_state_batch batch;
  tkern_linear_attention_options linear;
  tkern_conv_options conv;
  tkern_state_batch_init(&batch, 248);
  tkern_linear_attention_options_init(&linear, 432);
  tkern_conv_options_init(&conv, 104);
  batch.slots = number(0);
  const size_t bytes = tkern_linear_attention_scratch_bytes(1, 1, 4, 4, 0, &executor);
  const tkern_scratch scratch = {malloc(bytes), bytes};
  GIVES(2, tkern_linear_attention(x, x, x, tkern_view_4d(state, TKERN_F32, 1, 1, 4, 4), &batch,
                                  row(result, 3), scratch, &linear, &executor));
  GIVES(1,
        tkern_causal_conv(row(kOnes, 2), tkern_view_2d(kOnes, TKERN_F32, 4, 2),
                          tkern_view_3d(past, TKERN_F32, 1, 4, 1), &batch, row(result, 2), &conv, &executor));
  free(scratch.data);
}

static void devices(void) {
  tkern_attention_limits limits;
  tkern_attention_limits_init(&limits, 72);
  limits.keys = limits.key_indices = 1;
  limits.head_dim = 4;
  expect((tkern_cuda_attention_scratch_bytes(&limits) < SIZE_MAX) == (tkern_built_with_cuda() != 0), __LINE__,
         "another size");
  tkern_executor device;
  tkern_cuda_executor_init(&device, 32, NULL);
  tkern_table_checker_init(&device, 32);
  const tkern_view x = row(kOnes, 4);
  const tkern_scratch none = {NULL, 0};
  tkern_attention_options options;
  tkern_attention_options_init(&options, 1240);
  options.precision = TKERN_FAST;
  options.key_indices = tkern_view_3d(kNumbers, TKERN_I32, 1, 1, 1);
  result[0] = 7;  // which a check leaves alone
  GIVES(7, tkern_attention(x, x, x, row(result, 4), none, &options, &device));
}

int main(void) {
  expect(tkern_version() >= 200, __LINE__, "another number");
  rows();
  cache();
  recurrences();
  devices();
  return 0;
}
