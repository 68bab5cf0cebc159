// The runs of sequences that start with the same pages.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail {

/// The sequences [begin, end) name the same pages for their first `keys` keys, a whole number of pages.
struct PrefixGroup {
  int64_t begin, end;
  int64_t keys;
};

/// 0 if the call shares nothing. Otherwise each sequence is in exactly one group, and a group may be empty.
TKERN_SHARED_FN int64_t prefix_group_count(const AttentionCall& call) {
  if (call.prefix_groups.present()) return call.prefix_groups.width() - 1;
  return call.shared_prefix > 0 ? 1 : 0;
}

TKERN_SHARED_FN int64_t stated_prefix(const AttentionCall& call, int64_t group) {
  return call.prefix_lens.present() ? index_at(call.prefix_lens, group) : call.shared_prefix;
}

TKERN_SHARED_FN PrefixGroup prefix_group_at(const AttentionCall& call, int64_t group) {
  const int64_t keys = stated_prefix(call, group) / call.k.page_size() * call.k.page_size();
  if (!call.prefix_groups.present()) return {0, call.sequences, keys};
  return {index_at(call.prefix_groups, group), index_at(call.prefix_groups, group + 1), keys};
}

TKERN_FN Status take_shared_prefix(const AttentionOptions& options, AttentionCall& call) {
  const bool grouped = options.prefix_groups.present();
  const bool own_lengths = options.prefix_lens.present();
  if (options.shared_prefix == 0 && !grouped && !own_lengths) return {};
  TKERN_REQUIRE(call.addressing == Addressing::paged,
                "shared_prefix, prefix_groups, prefix_lens: are only for paged attention");
  TKERN_REQUIRE(options.shared_prefix >= 0 && options.shared_prefix <= kMaxSpan,
                "shared_prefix: %lld is out of range", lld(options.shared_prefix));
  call.shared_prefix = options.shared_prefix;
  TKERN_REQUIRE(grouped || !own_lengths, "prefix_lens: needs prefix_groups");
  TKERN_REQUIRE(!own_lengths || options.shared_prefix == 0,
                "prefix_lens: cannot be given together with shared_prefix");
  if (!grouped) return {};
  TKERN_TRY(make_tensor("prefix_groups", options.prefix_groups, 1, 1, kIndexFormats, call.prefix_groups));
  TKERN_REQUIRE(call.prefix_groups.width() >= 1,
                "prefix_groups: must have one entry more than there are groups");
  TKERN_TRY(make_optional_tensor("prefix_lens", options.prefix_lens, 1, 1, kIndexFormats, call.prefix_lens));
  return own_lengths ? check_shape("prefix_lens", call.prefix_lens, {prefix_group_count(call)}) : Status{};
}

/// On the host, once each sequence's own length is checked and prefix_groups is known to ascend.
TKERN_FN Status check_shared_prefix(const AttentionCall& call) {
  const int64_t groups = prefix_group_count(call);
  const Tensor& starts = call.prefix_groups;
  TKERN_REQUIRE(!starts.present() || (index_at(starts, 0) == 0 && index_at(starts, groups) == call.sequences),
                "prefix_groups: must run from 0 to the %lld sequences", lld(call.sequences));
  TKERN_TRY(check_indices("prefix_lens", call.prefix_lens, 0, kMaxSpan));
  const char* name = call.prefix_lens.present() ? "prefix_lens" : "shared_prefix";
  for (int64_t g = 0; g < groups; ++g) {
    const PrefixGroup group = prefix_group_at(call, g);
    const int64_t pages = group.keys / call.k.page_size();
    for (int64_t s = group.begin; s < group.end; ++s) {
      const Sequence sequence = sequence_at(call, s);
      TKERN_REQUIRE(stated_prefix(call, g) <= sequence.keys, "%s: is %lld, but sequence %lld has %lld keys",
                    name, lld(stated_prefix(call, g)), lld(s), lld(sequence.keys));
      const Byte* leader = sequence_at(call, group.begin).pages;
      for (int64_t i = 0; i < pages; ++i) {
        TKERN_REQUIRE(
            index_at(sequence.pages, call.pages.format, i) == index_at(leader, call.pages.format, i),
            "%s: sequences %lld and %lld name different pages at entry %lld", name, lld(group.begin), lld(s),
            lld(i));
      }
    }
  }
  return {};
}

}  // namespace tkern::detail
