// The binary layout of release 0.1's structs on 64-bit targets, and the numbers of its constants.
#include <stdio.h>

#include "tkern/c.h"

static int failures = 0;

static void expect(int holds, int line, const char* what) {
  if (!holds) printf("line %d: %s has changed\n", line, what), ++failures;
}

#define FIXED(size) expect(sizeof s == (size), __LINE__, "the size")
#define GROWS(size) expect(sizeof s >= (size), __LINE__, "the size")
#define AT(field, offset) expect((char*)&s.field - (char*)&s == (offset), __LINE__, #field)
#define IS(constant, number) expect((constant) == (number), __LINE__, #constant)

int main(void) {
  // clang-format off
  { tkern_status s; FIXED(192); AT(code, 0); AT(message, 4); }
  { tkern_view s; FIXED(80); AT(data, 0); AT(format, 8); AT(rank, 12); AT(extents, 16); AT(strides, 48); }
  { tkern_scratch s; FIXED(16); AT(data, 0); AT(bytes, 8); }
  { tkern_executor s; GROWS(32); AT(size, 0); AT(run, 8); AT(context, 16); AT(threads, 24); }
  { tkern_trace s; FIXED(128); AT(payload_bytes, 0); AT(metadata_bytes, 8); AT(pages_visited, 16);
    AT(pages_skipped, 24); AT(peak_scratch_bytes, 32); }
  { tkern_norm_options s; GROWS(16); AT(size, 0); AT(eps, 8); AT(weight_offset, 12); }
  { tkern_gate_options s; GROWS(24); AT(size, 0); AT(activation, 8); AT(alpha, 12); AT(limit, 16);
    AT(interleaved, 20); }
  { tkern_softmax_options s; GROWS(96); AT(size, 0); AT(scale, 8); AT(causal, 12); AT(mask, 16); }
  { tkern_rope_config s; GROWS(272); AT(size, 0); AT(theta, 8); AT(scaling, 16); AT(truncate, 20);
    AT(factor, 24); AT(max_positions, 32); AT(original_max_positions, 40); AT(length, 48);
    AT(low_freq_factor, 56); AT(high_freq_factor, 64); AT(beta_fast, 72); AT(beta_slow, 80);
    AT(attention_factor, 88); AT(mscale, 96); AT(mscale_all_dim, 104); AT(short_factors, 112);
    AT(long_factors, 192); }
  { tkern_rope_options s; GROWS(32); AT(size, 0); AT(pairing, 8); AT(interleaved_sections, 12);
    AT(sections, 16); }
  { tkern_linear_options s; GROWS(88); AT(size, 0); AT(bias, 8); }
  { tkern_page s; FIXED(16); AT(data, 0); AT(format, 8); }
  { tkern_pages s; GROWS(128); AT(size, 0); AT(pool, 8); AT(list, 88); AT(count, 96); AT(kv_heads, 104);
    AT(page_size, 112); AT(dim, 120); }
  { tkern_fp8_scales s; FIXED(160); AT(k, 0); AT(v, 80); }
  { tkern_kv_write_options s; GROWS(168); AT(size, 0); AT(fp8_scales, 8); }
  { tkern_prepare_options s; GROWS(352); AT(size, 0); AT(q_norm_weight, 8); AT(k_norm_weight, 88);
    AT(norm, 168); AT(rope, 176); AT(fp8_scales, 184); AT(hadamard, 344); }
  { tkern_convert_options s; GROWS(168); AT(size, 0); AT(source_scales, 8); AT(target_scales, 88); }
  { tkern_page_views s; FIXED(16); AT(views, 0); AT(count, 8); }
  { tkern_page_step_options s; GROWS(200); AT(size, 0); AT(has_scale, 8); AT(scale, 12); AT(fp8_scales, 16);
    AT(known_logits, 176); AT(trace, 192); }
  { tkern_attention_options s; GROWS(800); AT(size, 0); AT(causal, 8); AT(has_scale, 12); AT(scale, 16);
    AT(softcap, 20); AT(chunk_invariant, 24); AT(integer_query, 28); AT(has_query_start, 36);
    AT(query_start, 40); AT(window, 48); AT(chunk, 56); AT(mask, 64); AT(query_positions, 144);
    AT(kv_lens, 224); AT(alibi_slopes, 304); AT(sinks, 384); AT(fp8_scales, 464); AT(log_sum_exp, 624);
    AT(page_mass, 704); AT(mass_page_size, 784); AT(trace, 792); }
  { tkern_attention_limits s; GROWS(64); AT(size, 0); AT(sequences, 8); AT(query_tokens, 16); AT(keys, 24);
    AT(heads, 32); AT(head_dim, 40); AT(value_dim, 48); AT(blocks, 56); }
  { tkern_page_table s; GROWS(408); AT(size, 0); AT(pages, 8); AT(kv_lens, 88); AT(query_starts, 168);
    AT(page_starts, 248); AT(last_page_lens, 328); }
  { tkern_kv_block s; FIXED(48); AT(k, 0); AT(v, 8); AT(first_position, 16); AT(length, 24); AT(capacity, 32);
    AT(k_format, 40); AT(v_format, 44); }
  { tkern_block_list s; FIXED(24); AT(blocks, 0); AT(count, 8); AT(position, 16); }
  { tkern_attention_part s; FIXED(160); AT(out, 0); AT(log_sum_exp, 80); }
  IS(TKERN_OK, 0); IS(TKERN_INVALID_ARGUMENT, 1); IS(TKERN_SCRATCH_TOO_SMALL, 2); IS(TKERN_UNSUPPORTED, 3);
  IS(TKERN_F32, 0); IS(TKERN_F16, 1); IS(TKERN_BF16, 2); IS(TKERN_Q8_0, 3); IS(TKERN_Q4_0, 4);
  IS(TKERN_Q4_1, 5); IS(TKERN_AFFINE3, 6); IS(TKERN_AFFINE2, 7); IS(TKERN_FP8_E4M3, 8); IS(TKERN_BOOLEAN, 16);
  IS(TKERN_I32, 17); IS(TKERN_I64, 18); IS(TKERN_SILU, 0); IS(TKERN_GELU_ERF, 1); IS(TKERN_GELU_TANH, 2);
  IS(TKERN_RELU, 3); IS(TKERN_SIGMOID, 4); IS(TKERN_CLAMPED_SILU, 5); IS(TKERN_ROPE_UNSCALED, 0);
  IS(TKERN_ROPE_LINEAR, 1); IS(TKERN_ROPE_DYNAMIC, 2); IS(TKERN_ROPE_LLAMA3, 3); IS(TKERN_ROPE_YARN, 4);
  IS(TKERN_ROPE_LONGROPE, 5); IS(TKERN_ROPE_HALVES, 0); IS(TKERN_ROPE_NEIGHBORS, 1);
  // clang-format on
  return failures != 0;
}
