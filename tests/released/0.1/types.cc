// Every public type of release 0.1: its fields in their order, its defaults and its numbers.
#include <cstring>
#include <initializer_list>
#include <utility>

#include "expect.h"
#include "tkern/tkern.h"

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

template <class Enum>
bool numbered_from(int number, std::initializer_list<Enum> values) {
  bool in_order = true;
  for (const Enum value : values) in_order = in_order && static_cast<int>(value) == number++;
  return in_order;
}

struct HostHalf {
  uint16_t bits;
};

}  // namespace

template <>
struct tkern::FormatOf<HostHalf> : tkern::FormatIs<tkern::Format::f16> {};

namespace {

Status passes_on(const Status& status) {
  TKERN_TRY(status);
  return {};
}

void core() {
  static_assert(TKERN_VERSION_MAJOR * 10000 + TKERN_VERSION_MINOR * 100 + TKERN_VERSION_PATCH >= 100);
  static_assert(kMaxRank >= 4 && kGroupSize == 32 && kMaxRopeAxes >= 4 && kMaxRopePairs >= 512);
  static_assert(format_of<const HostHalf> == Format::f16 && format_of<bool> == Format::boolean);
  static_assert(format_of<uint8_t> == Format::boolean && format_of<int64_t> == Format::i64);
  static_assert(row_bytes(Format::q8_0, 40) == 68 && Status::kMaxLength >= 187);
  EXPECT(numbered_from(0, {Format::f32, Format::f16, Format::bf16, Format::q8_0, Format::q4_0, Format::q4_1,
                           Format::affine3, Format::affine2, Format::fp8_e4m3}));
  EXPECT(numbered_from(16, {Format::boolean, Format::i32, Format::i64}));
  EXPECT(std::strcmp(format_name(Format::q4_1), "q4_1") == 0);
  EXPECT(to_f16(1.0F).bits == 0x3C00 && to_bf16(1.0F).bits == 0x3F80);
  EXPECT(to_float(f16{0x3C00}) + to_float(bf16{0x3F80}) + to_float(1.0F) == 3.0F);

  EXPECT(numbered_from(0, {StatusCode::ok, StatusCode::invalid_argument, StatusCode::scratch_too_small,
                           StatusCode::unsupported, StatusCode::device_error}));
  const Status failed = passes_on({StatusCode::unsupported, "why"});
  EXPECT(!failed.ok() && failed.code() == StatusCode::unsupported && failed.message()[0] == 'w');

  ScratchBuffer buffer;
  buffer.reserve(8);
  const ScratchBuffer moved = std::move(buffer);
  EXPECT(Scratch(moved).bytes == 8 && starts_with(&Scratch::data, &Scratch::bytes));
  static_assert(std::is_same_v<decltype(Executor::run), void (*)(void*, int, Executor::Task, void*)>);
  static_assert(std::is_same_v<Executor::Task, void (*)(void*, int)>);
  EXPECT(starts_with(&Executor::run, &Executor::context, &Executor::threads) && Executor{}.threads == 1);
  EXPECT(starts_with(&Trace::payload_bytes, &Trace::metadata_bytes, &Trace::pages_visited,
                     &Trace::pages_skipped, &Trace::peak_scratch_bytes, &Trace::cache_hits,
                     &Trace::cache_misses, &Trace::cache_evictions, &Trace::uploaded_bytes));
  EXPECT(set_simd_target("").ok() && simd_target()[0] != '\0' && kSimdTargets[0][0] != '\0');
}

void views() {
  float data[12] = {};
  const View<float, 2> matrix = view(data, 3, 4);
  const View<const float, 2> column = view(data, {3, 1}, {4, 1}).slice(0, 1, 2).transposed(0, 1);
  EXPECT(column.data == data + 4 && column.extents[1] == 2 && column.strides[1] == 4);
  EXPECT(starts_with(&View<float, 2>::data, &View<float, 2>::extents, &View<float, 2>::strides));
  const AnyView any = matrix;
  const ConstAnyView constant = any.slice(0, 1, 2).transposed(0, 1);
  EXPECT(constant.present() && !AnyView{}.present() && constant.data == data + 4);
  EXPECT(constant.format == Format::f32 && constant.rank == 2 && constant.extents[1] == 2);
  EXPECT(view(data, Format::q4_0, 2, 32).strides[0] == 18);
}

void row_options() {
  EXPECT(starts_with(&NormOptions::eps, &NormOptions::weight_offset));
  EXPECT(NormOptions{}.eps == 1e-6F && NormOptions{}.weight_offset == 0);
  EXPECT(numbered_from(0, {Activation::silu, Activation::gelu_erf, Activation::gelu_tanh, Activation::relu,
                           Activation::sigmoid, Activation::clamped_silu}));
  using G = GateOptions;
  EXPECT(starts_with(&G::activation, &G::alpha, &G::limit, &G::interleaved));
  EXPECT(G{}.activation == Activation::silu && G{}.alpha == 1.702F && G{}.limit == 7 && !G{}.interleaved);
  EXPECT(starts_with(&SoftmaxOptions::scale, &SoftmaxOptions::mask, &SoftmaxOptions::causal));
  EXPECT(SoftmaxOptions{}.scale == 1 && !SoftmaxOptions{}.causal && starts_with(&LinearOptions::bias));

  EXPECT(numbered_from(0, {RopePairing::halves, RopePairing::neighbors}));
  EXPECT(starts_with(&RopeOptions::pairing, &RopeOptions::sections, &RopeOptions::interleaved_sections));
  EXPECT(numbered_from(0, {RopeScaling::none, RopeScaling::linear, RopeScaling::dynamic, RopeScaling::llama3,
                           RopeScaling::yarn, RopeScaling::longrope}));
  using R = RopeConfig;
  EXPECT(starts_with(&R::theta, &R::scaling, &R::factor, &R::max_positions, &R::original_max_positions,
                     &R::length, &R::low_freq_factor, &R::high_freq_factor, &R::beta_fast, &R::beta_slow,
                     &R::truncate, &R::attention_factor, &R::mscale, &R::mscale_all_dim, &R::short_factors,
                     &R::long_factors));
  EXPECT(R{}.theta == 1e4 && R{}.low_freq_factor == 1 && R{}.high_freq_factor == 4 && R{}.beta_fast == 32 &&
         R{}.beta_slow == 1 && R{}.truncate && RopeOptions{}.pairing == RopePairing::halves);
  EXPECT(starts_with(&RopeFrequencies::pairs, &RopeFrequencies::magnitude, &RopeFrequencies::values));
}

void cache_types() {
  EXPECT(starts_with(&Page::data, &Page::format) && starts_with(&Fp8Scales::k, &Fp8Scales::v));
  EXPECT(starts_with(&PageList::pages, &PageList::count, &PageList::kv_heads, &PageList::page_size,
                     &PageList::dim));
  using T = PageTable;
  EXPECT(starts_with(&T::pages, &T::kv_lens, &T::query_starts, &T::page_starts, &T::last_page_lens));
  EXPECT(starts_with(&RaggedBatch::query_starts, &RaggedBatch::key_starts));
  using B = KvBlock<f16, bf16>;
  EXPECT(starts_with(&B::k, &B::v, &B::first_position, &B::length, &B::capacity, &B::k_format, &B::v_format));
  EXPECT(B{}.k_format == Format::f16 && B{}.v_format == Format::bf16);
  EXPECT(starts_with(&BlockList<void>::blocks, &BlockList<void>::count, &BlockList<void>::position));
  EXPECT(starts_with(&KvWriteOptions::fp8_scales));
  EXPECT(starts_with(&ConvertOptions::source_scales, &ConvertOptions::target_scales));
  using P = PrepareOptions;
  EXPECT(starts_with(&P::q_norm_weight, &P::k_norm_weight, &P::norm, &P::rope, &P::hadamard, &P::fp8_scales));
}

void attention_types() {
  using A = AttentionOptions;
  EXPECT(starts_with(&A::causal, &A::scale, &A::mask, &A::query_start, &A::query_positions, &A::kv_lens,
                     &A::window, &A::chunk, &A::softcap, &A::alibi_slopes, &A::sinks, &A::fp8_scales,
                     &A::log_sum_exp, &A::page_mass, &A::mass_page_size, &A::chunk_invariant, &A::trace,
                     &A::integer_query));
  EXPECT(!A{}.causal.has_value() && !A{}.scale.has_value() && !A{}.query_start.has_value());
  using L = AttentionLimits;
  EXPECT(starts_with(&L::sequences, &L::query_tokens, &L::keys, &L::heads, &L::head_dim, &L::value_dim,
                     &L::blocks));
  EXPECT(L{}.sequences == 1 && L{}.query_tokens == 1 && L{}.heads == 1);
  EXPECT(starts_with(&AttentionPart::out, &AttentionPart::log_sum_exp));
  using S = PageStepOptions;
  EXPECT(starts_with(&PageViews::views, &PageViews::count));
  EXPECT(starts_with(&S::scale, &S::fp8_scales, &S::known_logits, &S::trace));
}

void layer_types() {
  EXPECT(starts_with(&Projection::weight, &Projection::bias));
  static_assert(std::is_same_v<decltype(MatrixProduct::run),
                               Status (*)(void*, const ConstAnyView&, const Projection&, const AnyView&)>);
  EXPECT(starts_with(&MatrixProduct::run, &MatrixProduct::context));
  EXPECT(starts_with(&MlpWeights::gate, &MlpWeights::up, &MlpWeights::down));
  EXPECT(starts_with(&MlpOptions::gate, &MlpOptions::product));
  EXPECT(starts_with(&MlpLimits::tokens, &MlpLimits::intermediate) && MlpLimits{}.tokens == 1);
  using W = DecoderWeights;
  EXPECT(starts_with(&W::attention_norm, &W::q, &W::k, &W::v, &W::q_norm, &W::k_norm, &W::output,
                     &W::mlp_norm, &W::mlp));
  using B = DecoderBatch;
  EXPECT(starts_with(&B::table, &B::slots, &B::cos, &B::sin, &B::positions));
  using O = DecoderOptions;
  EXPECT(
      starts_with(&O::norm, &O::rope, &O::attention, &O::gate, &O::output_gate, &O::hadamard, &O::product));
  using L = DecoderLimits;
  EXPECT(starts_with(&L::attention, &L::hidden, &L::intermediate, &L::kv_heads));
}

}  // namespace

int main() {
  core();
  views();
  row_options();
  cache_types();
  attention_types();
  layer_types();
}
