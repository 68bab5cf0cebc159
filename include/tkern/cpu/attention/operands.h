// What the kernels hand to their two products. These may be compiled for another target than the kernels.
#pragma once

#include <cstdint>

#include "tkern/cpu/attention/prefetch.h"
#include "tkern/cpu/attention/sizes.h"

namespace tkern::detail::cpu {

/// One tile of K or of V.
struct TileRows {
  const Byte* const* rows;  ///< Valid entries go on as in KeyTile.
  int count;
  int64_t dim;
  Format format;
  float fp8_scale;
};

/// What the mix of one tile adds to: out[r] = out[r] * rescales[r] + weights[r] . V.
struct MixTarget {
  const float* weights;  ///< [row][kTileKeys].
  const float* rescales;
  float* out;  ///< [row][padded_dim].
};

/// 32 channels of a query as bytes. Each number is repeated across 256 bits, so that a multiplication can
/// take it straight from memory.
struct FastQueryGroup {
  int32_t quads[8][8];  ///< Four channels in each.
  float unit[8];
  /// The channels' sum: times 1 for a format's bias, and times -8 and -128 for codes that are raised by that.
  float sum[8], nibble_offset[8], byte_offset[8];
};

/// Makes a product's operand of a decoded tile, or else of stored rows if `from_bf16` is not null.
struct TilePacking {
  void (*in_place)(float* tile, int64_t keys, int64_t dim);
  void (*from_bf16)(const TileRows&, float* tile);
};

/// For the wide kernel, as score_panel and mix_panel.
struct PanelProducts {
  void (*pack_queries)(const float* panel, int64_t padded, float scale, float* packed);
  TilePacking keys, values;
  void (*score)(const float* tile, int64_t keys, int64_t dim, const float* packed, float scale, float* scores,
                Prefetcher&);
  void (*mix)(const float* tile, int64_t keys, int64_t dim, const float* weights, const float* rescales,
              float* outputs, Prefetcher&);
  bool on_amx;  ///< Then the products are AmxKernel's own.
};

/// The products of a call on bytes or on bf16, and the formats of the tiles that they take.
struct DotProducts {
  /// For the narrow kernel, as score_tile and mix_tile. Weights go on with zeros to a whole kFastKeyBlock.
  FormatSet narrow_formats;
  void (*round_query)(const float* query, int64_t padded, FastQueryGroup* groups);
  void (*score_rows)(const TileRows&, int rows, const FastQueryGroup* queries, float* scores, Prefetcher&);
  void (*mix_rows)(const TileRows&, int rows, const MixTarget&, Prefetcher&);

  FormatSet wide_formats;
  PanelProducts panel;
};

}  // namespace tkern::detail::cpu
