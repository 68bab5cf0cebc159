// One decode step in C99: write three tokens into a q8_0 paged cache, then attend from the last.
#include <stdio.h>
#include <stdlib.h>
#include <tkern/c.h>

enum { PAGES = 4, PAGE_SIZE = 2, HEADS = 4, KV_HEADS = 2, DIM = 64, TOKENS = 3 };

static void check(tkern_status status) {
  if (status.code == TKERN_OK) return;
  fprintf(stderr, "%s\n", status.message);
  exit(1);
}

static tkern_pages q8_0_pages(void* memory) {
  return (tkern_pages){.size = sizeof(tkern_pages),
                       .pool = tkern_view_4d(memory, TKERN_Q8_0, PAGES, KV_HEADS, PAGE_SIZE, DIM)};
}

int main(void) {
  // The sequence owns pages 3 and 1. Every value of token t is t.
  const int32_t page_ids[] = {3, 1}, slots[TOKENS] = {6, 7, 2}, length = TOKENS;
  static float tokens[TOKENS * KV_HEADS * DIM], q[HEADS * DIM], out[HEADS * DIM];
  for (int i = 0; i < TOKENS * KV_HEADS * DIM; ++i) {
    const int token = i / (KV_HEADS * DIM);
    tokens[i] = (float)token;
  }

  const size_t pool_bytes = (size_t)tkern_row_bytes(TKERN_Q8_0, DIM) * PAGES * KV_HEADS * PAGE_SIZE;
  void *k_memory = malloc(pool_bytes), *v_memory = malloc(pool_bytes);
  const tkern_pages k_pages = q8_0_pages(k_memory), v_pages = q8_0_pages(v_memory);
  const tkern_view kv = tkern_view_3d(tokens, TKERN_F32, TOKENS, KV_HEADS, DIM);
  check(tkern_write_kv(kv, kv, &k_pages, &v_pages, tkern_view_1d(slots, TKERN_I32, TOKENS), NULL, NULL));

  tkern_attention_limits limits;
  tkern_attention_limits_init(&limits, sizeof limits);
  limits.keys = PAGES * PAGE_SIZE, limits.heads = HEADS, limits.head_dim = DIM;
  const size_t scratch_bytes = tkern_attention_scratch_bytes(&limits, 1);
  const tkern_scratch scratch = {malloc(scratch_bytes), scratch_bytes};

  tkern_attention_options options;
  tkern_attention_options_init(&options, sizeof options);
  options.window = 2;
  const tkern_page_table table = {.size = sizeof table,
                                  .pages = tkern_view_2d(page_ids, TKERN_I32, 1, 2),
                                  .kv_lens = tkern_view_1d(&length, TKERN_I32, 1)};
  check(tkern_paged_attention(tkern_view_3d(q, TKERN_F32, 1, HEADS, DIM), &k_pages, &v_pages, &table,
                              tkern_view_3d(out, TKERN_F32, 1, HEADS, DIM), scratch, &options, NULL));

  // With q = 0, the output is the mean of the tokens in the window: 1.50.
  printf("%s %.2f\n", tkern_simd_target(), out[0]);
  free(scratch.data);
  free(k_memory);
  free(v_memory);
  return 0;
}
