// Which calls multiply bytes or bf16 numbers, and on which target.
#pragma once

#include "tkern/cpu/attention/operands.h"
#include "tkern/cpu/simd/dot_targets.h"
#include "tkern/spec/attention.h"

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_DOT_TARGETS)
#define TKERN_KERNEL_FILE "tkern/cpu/attention/panel-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_BYTE_DOT_TARGET)
#define TKERN_KERNEL_FILE "tkern/cpu/attention/fast-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_BF16_DOT_TARGET)
#define TKERN_KERNEL_FILE "tkern/cpu/attention/bf16_panel-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#ifndef TKERN_PRECOMPILED
namespace tkern::detail::cpu {

template <int64_t Own, FormatSet Keys, FormatSet Values>
TKERN_FN DotProducts dot_products_for(const AttentionCall& call) {
  DotProducts dots{};
  const bool fast = call.precision == Precision::fast;
  if (fast) {
    dots = with_dot_target<TKERN_BYTE_DOT_TARGET, Own, kByteDotCpu>(
        [](auto target) { return byte_products(target, Formats<Keys, Values>{}); });
  }
  if (fast || call.q.format == Format::bf16) {
    with_dot_target<TKERN_BF16_DOT_TARGET, Own>(
        [&](auto target) { use_bf16_products(target, Formats<Keys, Values>{}, fast, dots); });
  }
  if (call.chunk_invariant) dots.wide_formats = 0;  // they do not have the narrow kernel's bits
  return dots;
}

}  // namespace tkern::detail::cpu
#endif
