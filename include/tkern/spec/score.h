// How a dot product of q and K becomes a logit, and which tiles need that work. Every kernel applies this one
// policy to its own registers.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail {

/// Whether ALiBi or a mask adds to the scores.
TKERN_SHARED_FN bool has_bias(const AttentionCall& call) {
  return call.alibi_slopes.present() || call.mask.present();
}

/// Whether a visible key's logit is anything but its scaled dot product.
TKERN_SHARED_FN bool reshapes_scores(const AttentionCall& call) {
  return call.softcap != 0.0F || has_bias(call);
}

/// Turns scaled dot products into logits, by the steps that a kernel gives for its registers:
///
///     scores.cap(c)       s = c * tanh(s / c)
///     scores.add_bias()   s += the bias of add_bias_terms; or s = -inf, even for NaN, where that is -inf
template <class Scores>
TKERN_MEMBER static inline void apply_score_rule(const AttentionCall& call, Scores&& scores) {
  if (call.softcap != 0.0F) scores.cap(call.softcap);
  scores.add_bias();
}

/// The steps of apply_score_rule from two lambdas.
template <class Cap, class Bias>
struct ScoreSteps {
  Cap cap;
  Bias add_bias;
};
template <class Cap, class Bias>
TKERN_HOST_DEVICE ScoreSteps(Cap, Bias)->ScoreSteps<Cap, Bias>;

/// The terms of a key's bias, in their order:
///
///     bias.add_mask()      the mask's entry, as by mask_bias
///     bias.add_alibi()     -slope * |query's position - key's position|
///     bias.hide_unseen()   -inf outside visible_keys
template <class Bias>
TKERN_MEMBER static inline void add_bias_terms(const AttentionCall& call, Bias&& bias) {
  if (call.mask.present()) bias.add_mask();
  if (call.alibi_slopes.present()) bias.add_alibi();
  bias.hide_unseen();
}

/// The steps of add_bias_terms from three lambdas.
template <class Mask, class Alibi, class Hide>
struct BiasSteps {
  Mask add_mask;
  Alibi add_alibi;
  Hide hide_unseen;
};
template <class Mask, class Alibi, class Hide>
TKERN_HOST_DEVICE BiasSteps(Mask, Alibi, Hide)->BiasSteps<Mask, Alibi, Hide>;

/// What a row of a mask adds for a key: -inf if it hides it.
TKERN_SHARED_FN float mask_bias(const Byte* row, Format format, int64_t key) {
  if (format == Format::boolean) return row[key] != 0 ? 0.0F : -kInfinity;
  return float_at(row, format, key);
}

/// How a tile of keys looks to a group of rows.
enum class TileClass : uint8_t {
  hidden,  ///< Every bias is -inf, so the tile need not be read.
  plain,   ///< Every bias is 0.
  mixed
};

/// By position alone. Some row sees a key only within `any`, and every row sees those of `all`.
TKERN_SHARED_FN TileClass classify_range(const KeyRange& tile, const KeyRange& any, const KeyRange& all) {
  if (tile.begin >= any.end || tile.end <= any.begin) return TileClass::hidden;
  return tile.begin >= all.begin && tile.end <= all.end ? TileClass::plain : TileClass::mixed;
}

}  // namespace tkern::detail
