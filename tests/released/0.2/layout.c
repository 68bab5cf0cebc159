// The binary layout on 64-bit targets of what release 0.2 added, and the numbers of its new constants.
#include <stdio.h>

#include "tkern/c.h"

static int failures = 0;

static void expect(int holds, int line, const char* what) {
  if (!holds) printf("line %d: %s has changed\n", line, what), ++failures;
}

#define GROWS(size) expect(sizeof s >= (size), __LINE__, "the size")
#define AT(field, offset) expect((char*)&s.field - (char*)&s == (offset), __LINE__, #field)
#define IS(constant, number) expect((constant) == (number), __LINE__, #constant)

int main(void) {
  // clang-format off
  { tkern_attention_options s; GROWS(1240); AT(shared_prefix, 800); AT(prefix_groups, 808);
    AT(prefix_lens, 888); AT(precision, 968); AT(has_window_left, 976); AT(has_window_right, 980);
    AT(window_left, 984); AT(window_right, 992); AT(tree_mask, 1000); AT(mask_cache, 1080);
    AT(key_indices, 1160); }
  { tkern_attention_limits s; GROWS(72); AT(key_indices, 64); }
  { tkern_rope_config s; GROWS(304); AT(partial_rotary_factor, 272); AT(alpha, 280); AT(short_mscale, 288);
    AT(long_mscale, 296); }
  { tkern_layer_norm_options s; GROWS(16); AT(size, 0); AT(eps, 8); AT(weight_offset, 12); }
  { tkern_state_batch s; GROWS(248); AT(size, 0); AT(query_starts, 8); AT(slots, 88);
    AT(snapshot_slots, 168); }
  { tkern_linear_attention_options s; GROWS(432); AT(size, 0); AT(decay, 8); AT(beta, 88);
    AT(log_rate, 168); AT(decay_bias, 248); AT(initial_state, 328); AT(has_scale, 408); AT(scale, 412);
    AT(normalize_qk, 416); AT(tiled_heads, 420); AT(sigmoid_beta, 424); }
  { tkern_conv_options s; GROWS(104); AT(size, 0); AT(bias, 8); AT(dilation, 88); AT(silu, 96); }
  IS(TKERN_EXACT, 0); IS(TKERN_FAST, 1); IS(TKERN_QUICK_GELU, 6); IS(TKERN_RELU_SQUARED, 7);
  IS(TKERN_ROPE_PROPORTIONAL, 6); IS(TKERN_DEVICE_ERROR, 4);
  // clang-format on
  return failures != 0;
}
