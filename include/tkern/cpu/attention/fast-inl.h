// Precision::fast: both products on bytes.
//
// Where products add up in 16 bits (kShortSums), one operand's unit comes from the largest sum of its
// magnitudes that meets in such a sum, not from its largest element. Queries have outliers and weights have
// peaks, so those keep nearly all of their 8 bits.

#if TKERN_BYTE_PRODUCTS

/// A group has 32 bytes, so what works on one has 256 bits at most.
using GroupFloats = hn::CappedTag<float, 8>;
using GroupInts = hn::RebindToSigned<GroupFloats>;
using GroupVec = hn::Vec<GroupFloats>;
using GroupQuads = hn::Vec<GroupInts>;
inline constexpr int kGroupLanes = min_of(kLanes, 8);

/// Decode has a key in each lane of these.
using KeyFloats = hn::CappedTag<float, kShortSums ? 8 : 16>;
using KeyInts = hn::RebindToSigned<KeyFloats>;
using KeyVec = hn::Vec<KeyFloats>;
using KeyQuads = hn::Vec<KeyInts>;
inline constexpr int kKeyLanes = kShortSums ? kGroupLanes : kLanes;

/// The steps that the span of a query's group is divided into. Eight roundings may add 4 to a short sum, and
/// 128 x 255 fits.
inline constexpr float kQuerySteps = kShortSums ? 124.0F : 127.0F;
/// The same for weights that are never negative, against signed codes: 255 x 128 fits.
inline constexpr float kWeightSteps = kShortSums ? 251.0F : (kFirstIsUnsigned ? 255.0F : 127.0F);
/// A span is at least this, so that its inverse times the steps is finite.
inline constexpr float kLeastSpan = 0x1p-118F;

/// The span of the channels of q that meet in a short sum, from their sum and that of their magnitudes
/// (without kShortSums, the largest). Unsigned codes keep q's signs, so the positive and the negative
/// channels count apart. It is NaN unless all are finite.
template <class V>
HWY_INLINE V query_span(V sum, V magnitudes) {
  const V span =
      kShortSums ? hn::Mul(hn::Add(magnitudes, hn::Abs(sum)), hn::Set(hn::DFromV<V>(), 0.5F)) : magnitudes;
  return hn::Add(span, hn::Sub(span, span));
}

// clang-format off
#include "tkern/cpu/attention/fast_score-inl.h"
#include "tkern/cpu/attention/fast_weights-inl.h"
#include "tkern/cpu/attention/fast_mix-inl.h"
#include "tkern/cpu/attention/fast_panel-inl.h"
// clang-format on

#endif

template <FormatSet Keys, FormatSet Values>
DotProducts byte_products(Target, Formats<Keys, Values>) {
#if TKERN_BYTE_PRODUCTS
  constexpr FormatSet kFormats = kPackedAs<SignedBytes> | kPackedAs<Nibbles>;
  return {kFormats & (Keys | Values),
          round_fast_query,
          score_fast_tile<Keys & kFormats>,
          mix_fast_tile<Values & kFormats>,
          kKvFormats,
          {pack_fast_queries,
           {pack_fast_keys, nullptr},
           {pack_fast_values, nullptr},
           score_fast_panel,
           mix_fast_panel,
           false}};
#else
  return {};
#endif
}
