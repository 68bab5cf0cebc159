// What the narrow kernel's two products share. They take a few query rows and one tile of keys. Lanes run
// along the head dimension, and each K or V vector is decoded in registers once for all the rows. A row's
// arithmetic is the same whatever rows are beside it.

/// [kTileKeys][kLanes] for the channels after the last whole vector.
struct Tails {
  HWY_ALIGN float values[kTileKeys * kLanes];
};

template <Format F>
HWY_NOINLINE void decode_tails(const TileRows& tile, Tails& tails) {
  if constexpr (group_bytes(F) == 0) {
    const int64_t whole = whole_channels<F>(tile.dim);

    for (int64_t j = 0; j < round_up(tile.count, 4); ++j) {
      store(decode_tail<F>(tile.rows[j] + row_bytes(F, whole), tile.dim - whole), tails.values + j * kLanes);
    }
  }
}

/// The float formats leave room for twelve accumulators in sixteen registers, and are read so fast that they
/// are prefetched from the innermost loops. For the others, short bursts outside them cost less.
template <Format F>
inline constexpr bool kUncompressed = contains(kFloatFormats, F);

/// The channel of a group's vector number `v`. They go in pairs 16 apart, which share bytes when packed.
constexpr int paired_channel(int v) { return v % 2 * 16 + v / 2 * kLanes; }

/// The prefetcher's steps that keep up with reading `bytes` bytes: each fetches a line of K and one of V.
constexpr int prefetch_steps(int64_t bytes) {
  return static_cast<int>(ceil_div(bytes, int64_t{2} * kCacheLine));
}

/// Calls `body(FormatIs<format>{}, integral_constant<rows>{})`, having decoded the tile's tails if it has
/// any.
template <FormatSet Set, class Body>
void with_narrow_shape(const TileRows& tile, int rows, Tails& tails, const Body& body) {
  static_assert(kNarrowRows == 4);
  with_format<Set>(tile.format, [&](auto format) {
    if (tile.dim % kLanes != 0) decode_tails<decltype(format)::value>(tile, tails);
    if (rows == 4) return body(format, std::integral_constant<int, 4>{});
    if (rows == 3) return body(format, std::integral_constant<int, 3>{});
    if (rows == 2) return body(format, std::integral_constant<int, 2>{});
    return body(format, std::integral_constant<int, 1>{});
  });
}

/// The size of the next group when `left` rows are cut into the fewest and most even groups.
HWY_INLINE int next_group_rows(int64_t left) {
  return left > 9 ? kNarrowRows : static_cast<int>(ceil_div(left, ceil_div(left, kNarrowRows)));
}
