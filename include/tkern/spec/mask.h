// A mask's rows: how they broadcast over keys, and where their runs of equal entries end.
#pragma once

#include <cstdint>

#include "tkern/spec/tensor.h"

namespace tkern::detail {

/// As make_tensor. A last axis of stride 0 becomes one of width 1, which stands for every key.
TKERN_FN Status make_mask(ConstAnyView view, int max_rank, Tensor& mask) {
  if (view.rank >= 1 && view.rank <= max_rank && view.strides[view.rank - 1] == 0) {
    view.extents[view.rank - 1] = min_of(view.extents[view.rank - 1], 1);
  }
  return make_tensor("mask", view, 1, max_rank, kMaskFormats, mask);
}

/// Whether a mask that make_mask accepted has one entry for all keys, or one for each of exactly `keys`.
TKERN_FN bool broadcasts_to(const ConstAnyView& mask, int64_t keys) {
  return mask.extents[mask.rank - 1] == 1 || mask.extents[mask.rank - 1] == keys;
}

/// The entries of a mask's axis that differ.
TKERN_FN int64_t own_extent(const Tensor& mask, int axis) {
  return mask.strides[axis] == 0 ? 1 : mask.extents[axis];
}

TKERN_FN Status make_mask_cache(const AnyView& view, const Tensor& mask, Tensor& cache) {
  if (!view.present()) return {};
  TKERN_REQUIRE(mask.present(), "mask_cache: needs a mask");
  TKERN_TRY(make_tensor("mask_cache", view, 1, 1, set_of(Format::i32), cache));
  const int64_t rows = own_extent(mask, 0) * own_extent(mask, 1) * own_extent(mask, 2);
  const int64_t words = 128 + 5 * rows * ceil_div(mask.width(), 64);
  TKERN_REQUIRE(cache.width() >= words, "mask_cache: has %lld words, but this mask needs %lld",
                lld(cache.width()), lld(words));
  return {};
}

/// The entry of a mask's row that holds `key`.
TKERN_SHARED_FN int64_t mask_column(const Tensor& mask, int64_t key) { return mask.width() == 1 ? 0 : key; }

/// What a row of a mask adds for every key if it has width 1, or else for the first: -inf if it hides it.
TKERN_SHARED_FN float first_bias(const Tensor& mask, const Byte* row) {
  if (mask.format == Format::boolean) return row[0] != 0 ? 0.0F : -kInfinity;
  return float_at(row, mask.format, 0);
}

/// Eight bytes of entries that hide their keys.
TKERN_FN uint64_t hiding_word(Format format) {
  if (format == Format::f32) return 0xFF800000FF800000U;
  if (format == Format::boolean) return 0;
  return format == Format::f16 ? 0xFC00FC00FC00FC00U : 0xFF80FF80FF80FF80U;
}

template <int Words>
TKERN_FN bool repeats(const Byte* bytes, uint64_t word) {
  uint64_t differences = 0;
  for (int64_t i = 0; i < Words; ++i) differences |= read_as<uint64_t>(bytes + 8 * i) ^ word;
  return differences == 0;
}

/// The first key in [begin, end) whose entry is not the one that `word` repeats, or else `end`.
TKERN_FN int64_t run_end(const Tensor& mask, const Byte* row, uint64_t word, int64_t begin, int64_t end) {
  if (begin >= end) return end;
  const bool broadcast = mask.width() == 1;
  const int64_t unit = stride_unit(mask.format);
  const int64_t last = broadcast ? unit : end * unit;
  int64_t at = broadcast ? 0 : begin * unit;
  while (at + 128 <= last && repeats<16>(row + at, word)) at += 128;
  while (at + 8 <= last && repeats<1>(row + at, word)) at += 8;
  while (at < last && row[at] == static_cast<Byte>(word >> at % 8 * 8)) ++at;
  return at == last ? end : max_of(at / unit, begin);
}

/// The first key in [begin, end) that a row keeps, or else `end`.
TKERN_FN int64_t first_kept(const Tensor& mask, const Byte* row, int64_t begin, int64_t end) {
  return run_end(mask, row, hiding_word(mask.format), begin, end);
}

/// One past the last key in [begin, end) that a row keeps, or else `begin`.
TKERN_FN int64_t end_of_kept(const Tensor& mask, const Byte* row, int64_t begin, int64_t end) {
  if (mask.width() == 1) return first_kept(mask, row, begin, end) < end ? end : begin;
  const uint64_t word = hiding_word(mask.format);
  const int64_t unit = stride_unit(mask.format);
  const int64_t first = begin * unit;
  int64_t at = end * unit;
  while (at - 128 >= first && repeats<16>(row + at - 128, word)) at -= 128;
  while (at - 8 >= first && repeats<1>(row + at - 8, word)) at -= 8;
  while (at > first && row[at - 1] == static_cast<Byte>(word >> (at - 1) % 8 * 8)) --at;
  return at <= first ? begin : ceil_div(at, unit);
}

/// A row that keeps the key `begin` leaves the scores as they are from there up to the key returned.
TKERN_FN int64_t end_of_plain(const Tensor& mask, const Byte* row, int64_t begin, int64_t end) {
  if (begin >= end) return end;
  const uint64_t keeping = mask.format == Format::boolean ? row[mask_column(mask, begin)] : 0;
  return run_end(mask, row, keeping * 0x0101010101010101U, begin, end);
}

}  // namespace tkern::detail
