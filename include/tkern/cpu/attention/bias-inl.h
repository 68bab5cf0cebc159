// The score policy of spec/score.h on vectors: visible ranges, masks, ALiBi and the soft cap.

/// Rows that are computed together, and the keys that any of them sees, and those that all see unmasked.
struct RowGroup {
  int first, count;
  KeyRange any, all;
};

inline RowGroup group_of(const QueryRow* rows, int first, int count) {
  RowGroup group{first, count, {INT64_MAX, 0}, {0, INT64_MAX}};
  for (int r = first; r < first + count; ++r) {
    group.any = hull(group.any, rows[r].keys);
    group.all = {max_of(group.all.begin, rows[r].keys.begin), min_of(group.all.end, rows[r].keys.end)};
    group.all.end = min_of(group.all.end, min_of(rows[r].plain_end, rows[r].tree.first_draft));
  }
  return group;
}

/// How much of a tile a group of rows sees.
struct Coverage {
  int keys;     ///< No row sees a later one; 0 skips the tile.
  bool biased;  ///< If not, every row sees all of those keys as they are.
};

/// A mask's entries for `count` keys from `first` on, as numbers to add.
inline void load_mask(const Tensor& tensor, const Byte* mask, int64_t first, int count, float* bias) {
  const Format format = tensor.format;
  if (tensor.width() == 1) return fill(bias, count, first_bias(tensor, mask));
  if (format != Format::boolean)
    return load_row(mask + first * stride_unit(format), format, count, 1.0F, bias);
  Byte padded[kTileKeys];
  const Byte* keep = mask + first;
  if (count % kLanes != 0) {
    memset(padded, 0, sizeof(padded));
    keep = static_cast<const Byte*>(memcpy(padded, keep, static_cast<size_t>(count)));
  }
  for (int j = 0; j < count; j += kLanes) {
    const Mask hidden = hn::RebindMask(Floats(), hn::Eq(load_bytes(keep + j), hn::Zero(Ints())));
    store(hn::IfThenElseZero(hidden, splat(-kInfinity)), bias + j);
  }
}

/// The terms of a vector of one row's biases. Keys count from the tile's first.
struct BiasVector {
  const float* mask;
  Vec key, distance, slope, begin, end;
  Vec value;
  bool distances_in_mask;

  void add_mask() { value = load(mask); }
  void add_alibi() {
    value = distances_in_mask ? hn::Mul(slope, value)
                              : hn::NegMulAdd(slope, hn::Abs(hn::Sub(distance, key)), value);
  }
  void hide_unseen() {
    value = hn::IfThenElse(hn::And(hn::Ge(key, begin), hn::Lt(key, end)), value, splat(-kInfinity));
  }
};

/// Unless it finds the tile skipped or plain, sets bias[row][kTileKeys] for the covered keys, up to a whole
/// vector, with -inf for each hidden one.
inline Coverage cover(const AttentionCall& call, const QueryRow* rows, const RowGroup& group,
                      const KeyTile& tile, float* bias) {
  const auto keys = static_cast<int>(clamp_to(group.any.end - tile.first, 0, tile.count));
  const TileClass by_position = classify_range({tile.first, tile.first + keys}, group.any, group.all);
  if (by_position == TileClass::hidden) return {0, false};
  if (by_position == TileClass::plain && !call.alibi_slopes.present()) return {keys, false};

  const bool masked = call.mask.present();
  const bool alibi = call.alibi_slopes.present();
  const Vec hidden = splat(-kInfinity);
  int seen_end = 0;
  Mask any_biased = first_lanes(0);
  for (int r = 0; r < group.count; ++r, bias += kTileKeys) {
    const QueryRow& row = rows[group.first + r];
    if (r > 0 && !alibi && row.token == (&row)[-1].token && row.mask == (&row)[-1].mask) {
      for (int j = 0; j < keys; j += kLanes) store(load(bias - kTileKeys + j), bias + j);
      continue;
    }
    if (masked) load_mask(call.mask, row.mask, tile.first, keys, bias);
    const Vec begin = splat(static_cast<float>(row.keys.begin - tile.first));
    const Vec end = splat(static_cast<float>(min_of(row.keys.end - tile.first, keys)));
    const Vec distance = splat(static_cast<float>(row.position - tile.position));
    for (int j = 0; j < keys; j += kLanes) {
      const Vec key = hn::Iota(Floats(), static_cast<float>(j));
      BiasVector terms{bias + j, key, distance, splat(row.slope),
                       begin,    end, zeros(),  call.distances_in_mask};
      add_bias_terms(call, terms);
      const Vec value = terms.value;
      store(value, bias + j);
      seen_end = max_of(seen_end, hn::AllTrue(Floats(), hn::Eq(value, hidden)) ? 0 : j + kLanes);
      any_biased = hn::Or(any_biased,
                          hn::AndNot(hn::Eq(value, zeros()), hn::Lt(key, splat(static_cast<float>(keys)))));
    }
    for (int64_t j = max_of(row.tree.first_draft - tile.first, 0); j < keys; ++j) {
      if (row.tree.hides(tile.first + j)) bias[j] = -kInfinity, any_biased = first_lanes(1);
    }
  }
  return {min_of(keys, seen_end), !hn::AllFalse(Floats(), any_biased)};
}

/// The steps of apply_score_rule on `count` scores. `bias` is null in a plain tile.
struct ScoreRun {
  float* scores;
  int count;
  const float* bias;

  void cap(float limit) const {
    const Vec inverse = splat(1.0F / limit);
    for (int i = 0; i < count; i += kLanes)
      store(hn::Mul(tanh_of(hn::Mul(load(scores + i), inverse)), splat(limit)), scores + i);
  }

  void add_bias() const {
    if (bias == nullptr) return;
    for (int i = 0; i < count; i += kLanes) {
      const Vec added = load(bias + i);
      store(hn::IfThenElse(hn::Eq(added, splat(-kInfinity)), added, hn::Add(load(scores + i), added)),
            scores + i);
    }
  }
};

/// A weight of 0 does not silence a NaN, so the careful path points one row's hidden keys at zeros.
inline void hide_values(const float* bias, Coverage coverage, KeyTile& tile) {
  for (int j = 0; j < kTileKeys; ++j) {
    if (j >= coverage.keys || (coverage.biased && bias[j] == -kInfinity)) tile.v[j] = zero_row();
  }
}

/// Weights under e^-76 become 0, which keeps their products with V from being subnormal and slow.
HWY_INLINE Vec weight_of(Vec score, Vec max) { return exp_nonpositive<-76>(hn::Sub(score, max)); }
