// Writing the cache, the fused pass before attention, the page steps and the merge.
#include "array.h"
#include "measure.h"
#include "tkern/tkern.h"

namespace bench {
namespace {

using tkern::Executor;
using tkern::Format;

constexpr int64_t kHeads = 32, kKvHeads = 8, kDim = 128;

/// A fused QKV projection on its way into shuffled slots.
struct Step {
  Step(int64_t tokens, Format format)
      : qkv(Format::f32, {tokens, kHeads + 2 * kKvHeads, kDim}),
        out(Format::f32, {tokens, kHeads + kKvHeads, kDim}),
        k_pages(format, {tokens / 16 + 1, kKvHeads, 16, kDim}),
        v_pages(format, {tokens / 16 + 1, kKvHeads, 16, kDim}),
        cos(Format::f32, {tokens, kDim / 2}),
        sin(Format::f32, {tokens, kDim / 2}),
        slots(shuffled(tokens), {tokens}) {}

  [[nodiscard]] tkern::Status write(const tkern::AnyView& keys, const Executor& executor) const {
    return tkern::write_kv(keys, v, *k_pages, *v_pages, *slots, {}, executor);
  }

  [[nodiscard]] tkern::Status fused(const Executor& executor) const {
    return tkern::prepare_attention(q, k, v, *cos, *sin, {}, q_out, *k_pages, *v_pages, *slots,
                                    {*gain, *gain}, executor);
  }

  [[nodiscard]] tkern::Status separate(const Executor& executor) const {
    TKERN_TRY(tkern::rms_norm(q, *gain, q_out, {}, executor));
    TKERN_TRY(tkern::rms_norm(k, *gain, k_out, {}, executor));
    const tkern::AnyView q_heads = q_out.transposed(0, 1), k_heads = k_out.transposed(0, 1);
    TKERN_TRY(tkern::rope_qk(q_heads, k_heads, *cos, *sin, {}, q_heads, k_heads, {}, executor));
    return write(k_out, executor);
  }

  Array qkv, out, k_pages, v_pages, cos, sin, slots;
  Array gain{Format::f32, {kDim}};
  tkern::AnyView q = (*qkv).slice(1, 0, kHeads), k = (*qkv).slice(1, kHeads, kKvHeads);
  tkern::AnyView v = (*qkv).slice(1, kHeads + kKvHeads, kKvHeads);
  tkern::AnyView q_out = (*out).slice(1, 0, kHeads), k_out = (*out).slice(1, kHeads, kKvHeads);
};

Case prepare(int64_t tokens) {
  const Step step(tokens, Format::f16);
  const double bytes =
      step.qkv.bytes() + static_cast<double>(tokens * kDim * (4 * kHeads + 2 * 2 * kKvHeads));
  return Case{[=](int64_t, const Executor& executor) { return step.fused(executor); }, bytes}.against(
      "separate", [=](int64_t, const Executor& executor) { return step.separate(executor); });
}

Case write(Format format) {
  constexpr int64_t kTokens = 512;
  const Step step(kTokens, format);
  return {[=](int64_t, const Executor& executor) { return step.write(step.k, executor); },
          static_cast<double>(2 * kTokens * kKvHeads * (4 * kDim + tkern::row_bytes(format, kDim)))};
}

Case conversion(Format from, Format to) {
  const Array source = cold_array(from, {65536, kDim}), target = cold_array(to, {65536, kDim});
  return {[=](int64_t turn, const Executor& executor) {
            return tkern::convert(source[turn], target[turn], {}, executor);
          },
          source.bytes() + target.bytes(), Ceiling::copy};
}

/// Pages to free ones, as in a fork; or among themselves, as beams change places.
Case copy(bool among_themselves) {
  constexpr int64_t kCopied = 512;
  const std::vector<int32_t> order = shuffled(2 * kCopied);
  const auto first_target = order.begin() + (among_themselves ? 1 : kCopied);
  const Array sources({order.begin(), order.begin() + kCopied}, {kCopied});
  const Array targets({first_target, first_target + kCopied}, {kCopied});
  const Array k = cold_array(Format::f16, {2 * kCopied, kKvHeads, 16, kDim}),
              v = cold_array(Format::f16, {2 * kCopied, kKvHeads, 16, kDim});
  return {[=](int64_t turn, const Executor& executor) {
            return tkern::copy_pages(k[turn], v[turn], *sources, *targets, executor);
          },
          k.bytes() + v.bytes(), Ceiling::copy};
}

enum class PageStep { score, mix, decode };

Case page_step(PageStep step, Format format) {
  static constexpr int64_t kPages = 64, kTokens = 64;
  const Array q(Format::f32, {1, kHeads, kDim}), out(Format::f32, {1, kHeads, kDim});
  const Array logits(Format::f32, {1, kHeads, kPages * kTokens});
  const Array k = cold_array(format, {kPages * kKvHeads, kTokens, kDim}),
              v = cold_array(format, {kPages * kKvHeads, kTokens, kDim});
  const auto kernel = [=](int64_t turn, const Executor& executor) {
    tkern::ConstAnyView keys[kPages], values[kPages];
    for (int64_t page = 0; page < kPages; ++page) {
      keys[page] = k[turn].slice(0, page * kKvHeads, kKvHeads);
      values[page] = v[turn].slice(0, page * kKvHeads, kKvHeads);
    }
    if (step == PageStep::score) return tkern::score_pages(*q, {keys, kPages}, *logits, {}, executor);
    if (step == PageStep::mix) return tkern::mix_pages(*logits, {values, kPages}, *out, {}, executor);
    return tkern::decode_step(*q, {keys, kPages}, {values, kPages}, *logits, *logits, *out, {}, executor);
  };
  return {kernel, k.bytes() * (step == PageStep::decode ? 2 : 1), Ceiling::read};
}

Case merge() {
  const Array outs(Format::f32, {8192, kHeads, kDim}, 3), sums(Format::f32, {8192, kHeads}, 3);
  const auto kernel = [=](int64_t, const Executor& executor) {
    const tkern::AttentionPart parts[] = {{outs[0], sums[0]}, {outs[1], sums[1]}};
    return tkern::merge_attention(parts, 2, outs[2], sums[2], executor);
  };
  return {kernel, 3 * (outs.bytes() + sums.bytes()), Ceiling::copy};
}

}  // namespace

void add_cache() {
  for (const int64_t tokens : {1, 64, 2048})
    add("prepare_attention/32/8x128/tokens:" + std::to_string(tokens), [=] { return prepare(tokens); });
  for (const Format format : {Format::f16, Format::bf16, Format::q8_0, Format::q4_0, Format::q4_1,
                              Format::affine3, Format::affine2, Format::fp8_e4m3}) {
    add("write_kv/8x128/512/" + name_of(format), [=] { return write(format); });
  }
  add("copy_pages/8x128/512/fork", [] { return copy(false); });
  add("copy_pages/8x128/512/reorder", [] { return copy(true); });
  add("convert/f16_to_q4_0", [] { return conversion(Format::f16, Format::q4_0); });
  add("convert/q8_0_to_f32", [] { return conversion(Format::q8_0, Format::f32); });
  for (const Format format : {Format::f16, Format::q4_0}) {
    add("score_pages/32/8x128/4096/" + name_of(format), [=] { return page_step(PageStep::score, format); });
    add("mix_pages/32/8x128/4096/" + name_of(format), [=] { return page_step(PageStep::mix, format); });
    add("decode_step/32/8x128/4096/" + name_of(format), [=] { return page_step(PageStep::decode, format); });
  }
  add("merge_attention/2x8192x32x128", merge);
}

}  // namespace bench
