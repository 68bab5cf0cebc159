// What release 0.2 added on the CPU: operations, and types with their fields in order and their defaults.
#include <type_traits>

#include "tkern/activation.h"
#include "tkern/append_slots.h"
#include "tkern/attention.h"
#include "tkern/causal_conv.h"
#include "tkern/layer_norm.h"
#include "tkern/layers/delta_net.h"
#include "tkern/linear_attention.h"
#include "tkern/norm.h"
#include "tkern/page_copy.h"
#include "tkern/spec/rope_frequencies.h"

#define BACKEND tkern
#include "calls.h"

using namespace tkern;

namespace {

/// Whether an aggregate starts with these fields in this order, as positional initialization relies on.
template <class Struct, class... Fields>
bool starts_with(Fields Struct::*... fields) {
  static_assert(std::is_aggregate_v<Struct> && std::is_copy_constructible_v<Struct>);
  const Struct value{};
  size_t end = 0;
  const auto follows = [&](const void* field, size_t bytes, size_t alignment) {
    const size_t offset = (end + alignment - 1) / alignment * alignment;
    end = offset + bytes;
    return field == reinterpret_cast<const char*>(&value) + offset;
  };
  return (follows(&(value.*fields), sizeof(Fields), alignof(Fields)) && ...);
}

void added_fields() {
  using E = Executor;
  EXPECT(starts_with(&E::run, &E::context, &E::threads, &E::shortest_shared_call));
  using A = AttentionOptions;
  EXPECT(starts_with(&A::causal, &A::scale, &A::mask, &A::query_start, &A::query_positions, &A::kv_lens,
                     &A::window, &A::chunk, &A::softcap, &A::alibi_slopes, &A::sinks, &A::fp8_scales,
                     &A::log_sum_exp, &A::page_mass, &A::mass_page_size, &A::chunk_invariant, &A::trace,
                     &A::integer_query, &A::precision, &A::shared_prefix, &A::prefix_groups, &A::prefix_lens,
                     &A::window_left, &A::window_right, &A::tree_mask, &A::mask_cache, &A::key_indices));
  using L = AttentionLimits;
  EXPECT(starts_with(&L::sequences, &L::query_tokens, &L::keys, &L::heads, &L::head_dim, &L::value_dim,
                     &L::blocks, &L::key_indices));
  using R = RopeConfig;
  EXPECT(starts_with(&R::theta, &R::scaling, &R::factor, &R::max_positions, &R::original_max_positions,
                     &R::length, &R::low_freq_factor, &R::high_freq_factor, &R::beta_fast, &R::beta_slow,
                     &R::truncate, &R::attention_factor, &R::mscale, &R::mscale_all_dim, &R::short_factors,
                     &R::long_factors, &R::partial_rotary_factor, &R::alpha, &R::short_mscale,
                     &R::long_mscale));
  EXPECT(A{}.precision == Precision::exact && A{}.shared_prefix == 0 && !A{}.window_left &&
         !A{}.window_right);
  EXPECT(R{}.partial_rotary_factor == 1 && R{}.alpha == 0 && R{}.short_mscale == 0 && R{}.long_mscale == 0);
  static_assert(static_cast<int>(Precision::exact) == 0 && static_cast<int>(Precision::fast) == 1);
  static_assert(static_cast<int>(Activation::quick_gelu) == 6 &&
                static_cast<int>(Activation::relu_squared) == 7);
  static_assert(static_cast<int>(RopeScaling::proportional) == 6 && kMaxCopies >= 4096);
  static_assert(TKERN_VERSION_MAJOR * 100 + TKERN_VERSION_MINOR >= 2);
}

void added_types() {
  using N = LayerNormOptions;
  EXPECT(starts_with(&N::eps, &N::weight_offset));
  using B = StateBatch;
  EXPECT(starts_with(&B::query_starts, &B::slots, &B::snapshot_slots));
  using C = ConvOptions;
  EXPECT(starts_with(&C::bias, &C::silu, &C::dilation));
  using O = LinearAttentionOptions;
  EXPECT(starts_with(&O::decay, &O::beta, &O::scale, &O::normalize_qk, &O::tiled_heads, &O::sigmoid_beta,
                     &O::log_rate, &O::decay_bias, &O::initial_state));
  using L = LinearAttentionLimits;
  EXPECT(starts_with(&L::tokens, &L::value_heads, &L::key_dim, &L::value_dim, &L::decay_per_channel));
  EXPECT(N{}.eps == 1e-5F && N{}.weight_offset == 0 && !C{}.silu && C{}.dilation == 1);
  EXPECT(!O{}.scale && !O{}.normalize_qk && !O{}.tiled_heads && !O{}.sigmoid_beta && !L{}.decay_per_channel);
}

void layer_types() {
  using W = DeltaNetWeights;
  EXPECT(starts_with(&W::attention_norm, &W::qkv, &W::gate, &W::beta, &W::decay, &W::conv, &W::conv_bias,
                     &W::log_rate, &W::decay_bias, &W::head_norm, &W::output, &W::mlp_norm, &W::mlp));
  using S = DeltaNetStates;
  EXPECT(starts_with(&S::conv, &S::recurrent));
  using O = DeltaNetOptions;
  EXPECT(starts_with(&O::norm, &O::gate, &O::tiled_heads, &O::product));
  using L = DeltaNetLimits;
  EXPECT(starts_with(&L::tokens, &L::hidden, &L::intermediate, &L::key_heads, &L::value_heads, &L::key_dim,
                     &L::value_dim));
  EXPECT(!O{}.tiled_heads && L{}.tokens == 1);
}

}  // namespace

int main() {
  added_fields();
  added_types();
  layer_types();
  EXPECT(linear_attention_scratch_bytes({}, 2) < SIZE_MAX &&
         delta_net_scratch_bytes({1, 4, 4, 1, 1, 4, 4}, 2) < SIZE_MAX);
  Memory memory;
  const ScratchBuffer scratch(1 << 22);
  Calls<Executor> calls(memory, scratch, {}, [] {});
  calls.rows();
  calls.cache();
  calls.recurrences();
  calls.attention_options();
  calls.layer();
  calls.layer(DeltaNetOptions{}, Executor{});
}
