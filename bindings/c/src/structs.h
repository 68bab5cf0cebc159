// Reading and filling the structs that start with their size, whichever release's header declared them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "tkern/c.h"
#include "tkern/core/status.h"

namespace tkern::c {

/// A struct's size in the release that brought it, from the field that was then its last.
template <class Struct>
inline constexpr size_t kFirstSize = Struct::no_first_size_is_declared;
#define TKERN_FIRST_ENDED_WITH(Struct, field) \
  template <>                                 \
  inline constexpr size_t kFirstSize<Struct> = (offsetof(Struct, field) + sizeof(Struct::field))
// NOLINTBEGIN(bugprone-sizeof-expression): some of these fields are pointers
TKERN_FIRST_ENDED_WITH(tkern_executor, reserved);
TKERN_FIRST_ENDED_WITH(tkern_norm_options, weight_offset);
TKERN_FIRST_ENDED_WITH(tkern_layer_norm_options, weight_offset);
TKERN_FIRST_ENDED_WITH(tkern_gate_options, interleaved);
TKERN_FIRST_ENDED_WITH(tkern_softmax_options, mask);
TKERN_FIRST_ENDED_WITH(tkern_rope_config, long_factors);
TKERN_FIRST_ENDED_WITH(tkern_rope_options, sections);
TKERN_FIRST_ENDED_WITH(tkern_linear_options, bias);
TKERN_FIRST_ENDED_WITH(tkern_pages, dim);
TKERN_FIRST_ENDED_WITH(tkern_kv_write_options, fp8_scales);
TKERN_FIRST_ENDED_WITH(tkern_prepare_options, reserved);
TKERN_FIRST_ENDED_WITH(tkern_convert_options, target_scales);
TKERN_FIRST_ENDED_WITH(tkern_page_step_options, trace);
TKERN_FIRST_ENDED_WITH(tkern_attention_options, trace);
TKERN_FIRST_ENDED_WITH(tkern_attention_limits, blocks);
TKERN_FIRST_ENDED_WITH(tkern_page_table, last_page_lens);
TKERN_FIRST_ENDED_WITH(tkern_state_batch, snapshot_slots);
TKERN_FIRST_ENDED_WITH(tkern_linear_attention_options, reserved);
TKERN_FIRST_ENDED_WITH(tkern_conv_options, reserved);
// NOLINTEND(bugprone-sizeof-expression)
#undef TKERN_FIRST_ENDED_WITH

template <class Struct, class = void>
inline constexpr bool kHasReserved = false;
template <class Struct>
inline constexpr bool kHasReserved<Struct, std::void_t<decltype(Struct::reserved)>> = true;

/// Fills the caller's `size` bytes with the defaults, and with zeros where its struct is the newer one.
template <class Struct>
void init(Struct* target, size_t size, Struct defaults) {
  if (target == nullptr) return;
  defaults.size = size;
  std::memset(target, 0, size);
  std::memcpy(target, &defaults, std::min(size, sizeof(Struct)));
}

/// Copies the caller's struct into one of this release. A field that was added later has zero as its default,
/// so an older struct gets zeros for the rest, and a newer one will do if all that it adds is zero.
template <class Struct>
Status load(const char* name, const Struct* given, Struct& current) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  size_t size = 0;
  std::memcpy(&size, bytes, sizeof(size));
  TKERN_REQUIRE(
      size >= kFirstSize<Struct> && size <= 4096 && (size > sizeof(Struct) || size % alignof(Struct) == 0),
      "%s: size is %zu; set it to the struct's sizeof, %zu", name, size, sizeof(Struct));
  const size_t known = std::min(size, sizeof(Struct));
  current = {};
  std::memcpy(&current, bytes, known);
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; }))
    return detail::failure(StatusCode::unsupported, "%s: sets a field that is newer than this library", name);
  if constexpr (kHasReserved<Struct>) {
    if (current.reserved != 0)
      return detail::failure(StatusCode::unsupported, "%s: reserved must be 0 in this library", name);
  }
  return {};
}

}  // namespace tkern::c
