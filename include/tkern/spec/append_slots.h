// Where each sequence's next tokens go: the argument checks, and the rule that both back ends apply.
#pragma once

#include <cstdint>

#include "tkern/spec/overlap.h"

namespace tkern::detail {

struct AppendCall {
  int64_t pages = 0, page_size = 0;
  int64_t capacity = 0;  ///< The slots of one sequence.
  Tensor table, kv_lens, slots, positions, new_lens;
};

TKERN_SHARED_FN void set_index(Byte* row, Format format, int64_t i, int64_t value) {
  void* start = row;
  if (format == Format::i32) {
    static_cast<int32_t*>(start)[i] = static_cast<int32_t>(value);
  } else {
    static_cast<int64_t*>(start)[i] = value;
  }
}

TKERN_SHARED_FN int64_t page_of(const AppendCall& call, int64_t s, int64_t entry) {
  return call.table.present() ? index_at(call.table.row(0, 0, s), call.table.format, entry) : s;
}

/// Unchecked lengths must not reach another sequence's slots, so a token that has no room is skipped.
TKERN_SHARED_FN void place_token(const AppendCall& call, int64_t s, int64_t length, int64_t token) {
  const int64_t position = length + token;
  const bool has_room = position >= 0 && position < call.capacity;
  const int64_t page = has_room ? page_of(call, s, position / call.page_size) : -1;
  const bool has_page = page >= 0 && page < call.pages;
  set_index(call.slots.row(0, 0, s), call.slots.format, token,
            has_page ? page * call.page_size + position % call.page_size : -1);
  if (call.positions.present())
    set_index(call.positions.row(0, 0, s), call.positions.format, token, has_room ? position : 0);
}

TKERN_SHARED_FN void set_new_length(const AppendCall& call, int64_t s, int64_t length) {
  if (!call.new_lens.present()) return;
  set_index(call.new_lens.data, call.new_lens.format, s,
            clamp_to(length + call.slots.width(), 0, call.capacity));
}

TKERN_FN Status check_room(const AppendCall& call, int64_t s) {
  const int64_t length = index_at(call.kv_lens, s), tokens = call.slots.width();
  TKERN_REQUIRE(length >= 0, "kv_lens: sequence %lld has the negative length %lld", lld(s), lld(length));
  TKERN_REQUIRE(length <= call.capacity - tokens,
                "kv_lens: the %lld tokens of sequence %lld and %lld new ones do not fit in its %lld slots",
                lld(length), lld(s), lld(tokens), lld(call.capacity));
  if (tokens == 0) return {};
  for (int64_t entry = length / call.page_size; entry * call.page_size < length + tokens; ++entry) {
    const int64_t page = page_of(call, s, entry);
    TKERN_REQUIRE(page >= 0 && page < call.pages,
                  "block table: sequence %lld names page %lld at entry %lld, but there are %lld pages",
                  lld(s), lld(page), lld(entry), lld(call.pages));
  }
  return {};
}

struct AppendArguments {
  int64_t pages, page_size;
  ConstAnyView table, kv_lens;
  AnyView slots, positions, new_lens;
};

TKERN_FN Status check_append_outputs(const AppendCall& call) {
  const int64_t largest = max_of(call.pages * call.page_size, call.capacity);
  const Neighbor outputs[] = {
      {"slots", call.slots}, {"positions", call.positions}, {"new_lens", call.new_lens}};
  for (const Neighbor& output : outputs) {
    TKERN_REQUIRE(output.tensor.format != Format::i32 || largest <= INT32_MAX,
                  "%s: must be i64, since the cache has %lld slots", output.name, lld(largest));
    const Alias with_lengths = &output.tensor == &call.new_lens ? Alias::in_place : Alias::never;
    TKERN_TRY(check_output(output.name, output.tensor,
                           {{"block table", call.table}, {"kv_lens", call.kv_lens, with_lengths}}));
    for (const Neighbor* other = outputs; other != &output; ++other)
      TKERN_TRY(check_output(output.name, output.tensor, {*other}));
  }
  return {};
}

TKERN_FN Status make_append_call(const AppendArguments& given, Memory memory, AppendCall& call) {
  TKERN_REQUIRE(given.page_size > 0, "page_size: must be positive, not %lld", lld(given.page_size));
  TKERN_REQUIRE(given.pages >= 0 && product_fits(max_of(given.pages, 1), given.page_size),
                "pages: %lld of %lld slots are out of range", lld(given.pages), lld(given.page_size));
  call.pages = given.pages, call.page_size = given.page_size;
  TKERN_TRY(make_tensor("kv_lens", given.kv_lens, 1, 1, kIndexFormats, call.kv_lens));
  const int64_t sequences = call.kv_lens.width();
  TKERN_TRY(make_optional_tensor("block table", given.table, 2, 2, kIndexFormats, call.table));
  const int64_t entries = call.table.present() ? call.table.width() : 1;
  if (call.table.present()) TKERN_TRY(check_shape("block table", call.table, {sequences, entries}));
  TKERN_REQUIRE(call.table.present() || sequences <= call.pages,
                "kv_lens: has %lld sequences, but without a block table each needs one of the %lld pages",
                lld(sequences), lld(call.pages));
  TKERN_REQUIRE(product_fits(entries, call.page_size), "block table: its length in keys overflows");
  call.capacity = entries * call.page_size;
  TKERN_TRY(make_tensor("slots", given.slots, 2, 2, kIndexFormats, call.slots));
  TKERN_TRY(check_shape("slots", call.slots, {sequences, call.slots.width()}));
  TKERN_TRY(make_optional_tensor("positions", given.positions, 2, 2, kIndexFormats, call.positions));
  if (call.positions.present()) TKERN_TRY(check_shape("positions", call.positions, call.slots));
  TKERN_TRY(make_optional_tensor("new_lens", given.new_lens, 1, 1, kIndexFormats, call.new_lens));
  if (call.new_lens.present()) TKERN_TRY(check_shape("new_lens", call.new_lens, call.kv_lens));
  TKERN_TRY(check_append_outputs(call));
  for (int64_t s = 0; memory == Memory::host && s < sequences; ++s) TKERN_TRY(check_room(call, s));
  return {};
}

}  // namespace tkern::detail
