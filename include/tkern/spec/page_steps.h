// Options and argument checks of the page steps: scoring, mixing, and the decode step made of both.
#pragma once

#include <cstdint>
#include <optional>

#include "tkern/core/trace.h"
#include "tkern/spec/attention_checks.h"

namespace tkern {

/// A host array of views, one for each page.
struct PageViews {
  const ConstAnyView* views = nullptr;
  int64_t count = 0;
};

struct PageStepOptions {
  /// Multiplies q . k. Unset: 1 / sqrt(head size).
  std::optional<float> scale = {};
  Fp8Scales fp8_scales = {};
  /// For decode_step: none, or one entry for each page. A present entry is that page's logits, f32
  /// [query, head, token], which are used as they are while its keys go unread.
  PageViews known_logits = {};
  Trace* trace = nullptr;
};

namespace detail {

/// Tensors are [1, query, head, ...]. Scoring has q and logits; mixing has weights and an f32 out that it
/// adds to; the decode step has all four.
struct PageStepCall {
  Tensor q, logits, weights, out;
  PageViews key_pages, value_pages, known_logits;
  int64_t kv_heads = 0;  ///< 0 if there is no page.
  int64_t tokens = 0;
  float scale = 1.0F;
  Tensor k_scales, v_scales;
  Trace* trace = nullptr;
};

struct PageStepArguments {
  ConstAnyView q;
  PageViews key_pages, value_pages;
  AnyView logits;
  ConstAnyView weights;
  AnyView out;
};

TKERN_FN Status check_page_views(const char* name, const PageViews& pages) {
  TKERN_REQUIRE(pages.count >= 0, "%s: count must not be negative", name);
  TKERN_REQUIRE(pages.views != nullptr || pages.count == 0, "%s: views is null", name);
  return {};
}

/// `input` must be apart from what the call writes.
TKERN_FN Status check_step_input(const PageStepCall& call, const char* name, const Tensor& input) {
  TKERN_REQUIRE(!overlaps(call.logits, input), "logits: overlaps %s", name);
  TKERN_REQUIRE(!call.q.present() || !overlaps(call.weights, input), "weights: overlaps %s", name);
  TKERN_REQUIRE(!overlaps(call.out, input), "out: overlaps %s", name);
  return {};
}

/// Checks one side's pages, and sets the call's head and token counts from them.
TKERN_FN Status take_step_pages(const char* name, const PageViews& pages, int64_t dim, PageStepCall& call) {
  TKERN_TRY(check_page_views(name, pages));
  TKERN_TRY(check_head_dim(name, dim));
  call.tokens = 0;
  for (int64_t i = 0; i < pages.count; ++i) {
    Tensor page;
    TKERN_TRY(make_tensor(name, pages.views[i], 3, 3, kKvFormats, page));
    if (call.kv_heads == 0) call.kv_heads = max_of(page.extents[1], 1);
    TKERN_REQUIRE(page.extents[1] == call.kv_heads && page.width() == dim,
                  "%s: page %lld has shape %s, but must have %lld heads of size %lld", name, lld(i),
                  shape_phrase(page).text, lld(call.kv_heads), lld(dim));
    call.tokens += page.extents[2];
    TKERN_REQUIRE(call.tokens <= kMaxSpan, "%s: their length overflows", name);
    TKERN_TRY(check_step_input(call, name, page));
  }
  return {};
}

TKERN_FN Status check_decode_pages(const PageStepCall& call) {
  const int64_t count = call.key_pages.count;
  TKERN_REQUIRE(call.value_pages.count == count, "value_pages: there are %lld, but %lld key pages",
                lld(call.value_pages.count), lld(count));
  TKERN_TRY(check_page_views("known_logits", call.known_logits));
  TKERN_REQUIRE(call.known_logits.count == 0 || call.known_logits.count == count,
                "known_logits: there are %lld, but %lld pages", lld(call.known_logits.count), lld(count));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t tokens = call.key_pages.views[i].extents[1];
    TKERN_REQUIRE(call.value_pages.views[i].extents[1] == tokens,
                  "value_pages: page %lld has %lld tokens, but its key page has %lld", lld(i),
                  lld(call.value_pages.views[i].extents[1]), lld(tokens));
    if (call.known_logits.count == 0 || !call.known_logits.views[i].present()) continue;
    Tensor known;
    TKERN_TRY(make_tensor("known_logits", call.known_logits.views[i], 3, 3, set_of(Format::f32), known));
    TKERN_TRY(check_shape("known_logits", known, {call.q.extents[1], call.q.extents[2], tokens}));
    TKERN_TRY(check_step_input(call, "known_logits", known));
  }
  return {};
}

enum class PageStep { score, mix, decode };

TKERN_FN Status make_page_step_call(PageStep step, const PageStepArguments& arguments,
                                    const PageStepOptions& options, Memory memory, PageStepCall& call) {
  constexpr FormatSet kF32 = set_of(Format::f32);
  const bool scores = step != PageStep::mix;
  const bool mixes = step != PageStep::score;
  TKERN_REQUIRE(step == PageStep::decode || options.known_logits.count == 0,
                "known_logits: is only for decode_step");
  call.key_pages = arguments.key_pages;
  call.value_pages = arguments.value_pages;
  call.known_logits = options.known_logits;
  call.trace = options.trace;
  if (scores) {
    TKERN_TRY(make_tensor("q", arguments.q, 3, 3, kFloatFormats, call.q));
    TKERN_TRY(make_tensor("logits", arguments.logits, 3, 3, kF32, call.logits));
  }
  if (mixes) {
    TKERN_TRY(make_tensor("weights", arguments.weights, 3, 3, kF32, call.weights));
    TKERN_TRY(make_tensor("out", arguments.out, 3, 3, kF32, call.out));
  }
  const int64_t queries = (scores ? call.q : call.weights).extents[1];
  const int64_t heads = (scores ? call.q : call.weights).extents[2];
  if (scores) {
    TKERN_TRY(take_step_pages("key_pages", call.key_pages, call.q.width(), call));
    TKERN_TRY(check_shape("logits", call.logits, {queries, heads, call.tokens}));
    TKERN_TRY(make_scale(options.scale, call.q.width(), call.scale));
  }
  if (mixes) {
    TKERN_TRY(take_step_pages("value_pages", call.value_pages, call.out.width(), call));
    if (scores) TKERN_TRY(check_decode_pages(call));
    TKERN_TRY(check_shape("weights", call.weights, {queries, heads, call.tokens}));
    TKERN_TRY(check_shape("out", call.out, {queries, heads, call.out.width()}));
  }
  if (call.kv_heads > 0) {
    TKERN_REQUIRE(heads % call.kv_heads == 0, "%s: its %lld heads must be a multiple of the %lld KV heads",
                  scores ? "q" : "weights", lld(heads), lld(call.kv_heads));
    TKERN_TRY(make_fp8_scales("fp8_scales.k", options.fp8_scales.k, call.kv_heads, memory, call.k_scales));
    TKERN_TRY(make_fp8_scales("fp8_scales.v", options.fp8_scales.v, call.kv_heads, memory, call.v_scales));
  }
  TKERN_TRY(check_step_input(call, "q", call.q));
  TKERN_TRY(check_step_input(call, "fp8_scales.k", call.k_scales));
  TKERN_TRY(check_step_input(call, "fp8_scales.v", call.v_scales));
  TKERN_TRY(
      check_output("logits", call.logits, {{"weights", call.weights, Alias::in_place}, {"out", call.out}}));
  if (scores) TKERN_TRY(check_output("weights", call.weights, {}));
  return check_output("out", call.out, {{"weights", call.weights}});
}

}  // namespace detail
}  // namespace tkern
