// The page steps, on the narrow kernel's two products. Threads share groups of query rows, and for scoring
// also pages, so a row's sums are always added in page order.

/// Rows of one KV head: (query, head in group) pairs.
struct StepRows {
  int64_t kv_head;
  int count;
  int64_t queries[kNarrowRows], heads[kNarrowRows];
};

inline int64_t rows_per_kv_head(const PageStepCall& call) {
  const Tensor& shaped = call.q.present() ? call.q : call.weights;
  return shaped.extents[1] * (shaped.extents[2] / call.kv_heads);
}

inline StepRows step_rows(const PageStepCall& call, int64_t index) {
  const int64_t all = rows_per_kv_head(call);
  const int64_t groups = ceil_div(all, kNarrowRows);
  const int64_t group_size = (call.q.present() ? call.q : call.weights).extents[2] / call.kv_heads;
  const int64_t first = index % groups * all / groups;
  StepRows rows{index / groups, static_cast<int>((index % groups + 1) * all / groups - first), {}, {}};
  for (int r = 0; r < rows.count; ++r) {
    rows.queries[r] = (first + r) / group_size;
    rows.heads[r] = rows.kv_head * group_size + (first + r) % group_size;
  }
  return rows;
}

HWY_INLINE float* step_row(const Tensor& tensor, const StepRows& rows, int r) {
  return as<float>(tensor.row(0, rows.queries[r], rows.heads[r]));
}

/// Up to kTileKeys tokens of one head, from consecutive pages in one format.
struct PageTile {
  const Byte* rows[kTileKeys + 1];  ///< The last row repeats up to a multiple of 4, and once more.
  int count;
  Format format;
};

struct PageCursor {
  int64_t page, end_page, token;
};

/// Leaves the tile empty after the last token.
inline void next_page_tile(const PageViews& pages, int64_t kv_head, PageCursor& cursor, PageTile& tile) {
  int count = 0;
  while (cursor.page < cursor.end_page && count < kTileKeys) {
    const ConstAnyView& view = pages.views[cursor.page];
    if (count > 0 && view.format != tile.format) break;
    tile.format = view.format;
    const int64_t unit = stride_unit(view.format);
    for (const int64_t end = min_of(view.extents[1], cursor.token + kTileKeys - count); cursor.token < end;
         ++cursor.token) {
      tile.rows[count++] = static_cast<const Byte*>(view.data) +
                           (kv_head * view.strides[0] + cursor.token * view.strides[1]) * unit;
    }
    if (cursor.token == view.extents[1]) ++cursor.page, cursor.token = 0;
  }
  tile.count = count;
  for (int j = count; count > 0 && j <= round_up(count, 4); ++j) tile.rows[j] = tile.rows[count - 1];
}

/// Calls `use(tile, token, prefetcher)` for each tile of pages [begin, end), with the next to be prefetched.
template <class Use>
void for_each_page_tile(const PageStepCall& call, const PageViews& pages, int64_t begin, int64_t end,
                        int64_t kv_head, float fp8_scale, const Use& use) {
  const int64_t dim = pages.views[0].extents[2];
  PageCursor cursor{begin, end, 0};
  PageTile tiles[2] = {};
  next_page_tile(pages, kv_head, cursor, tiles[0]);
  for (int64_t i = 0, token = 0; tiles[i].count > 0; token += tiles[i].count, i = 1 - i) {
    const PageTile& tile = tiles[i];
    next_page_tile(pages, kv_head, cursor, tiles[1 - i]);
    const PageTile& ahead = tiles[1 - i].count > 0 ? tiles[1 - i] : tile;
    const int64_t bytes = row_bytes(ahead.format, dim);
    const int half = ceil_div(ahead.count, 2);  // the halves stand in for K and V
    Prefetcher prefetcher;
    start_prefetcher(ahead.rows, bytes, ahead.rows + half, bytes, half, 1, prefetcher);
    use(TileRows{tile.rows, tile.count, dim, tile.format, fp8_scale}, token, prefetcher);
    if (call.trace == nullptr) continue;
    const int64_t metadata = metadata_bytes(tile.format, dim);
    trace_add(call.trace->metadata_bytes, tile.count * metadata);
    trace_add(call.trace->payload_bytes, tile.count * (row_bytes(tile.format, dim) - metadata));
  }
  if (call.trace != nullptr) trace_add(call.trace->pages_visited, end - begin);
}

inline bool has_known_logits(const PageStepCall& call, int64_t page) {
  return call.known_logits.count > 0 && call.known_logits.views[page].present();
}

inline void copy_known_logits(const PageStepCall& call, const StepRows& rows, const ConstAnyView& known,
                              int64_t first) {
  for (int r = 0; r < rows.count && known.extents[2] > 0; ++r) {
    const float* from = static_cast<const float*>(known.data) + rows.queries[r] * known.strides[0] +
                        rows.heads[r] * known.strides[1];
    memcpy(step_row(call.logits, rows, r) + first, from,
           static_cast<size_t>(known.extents[2]) * sizeof(float));
  }
  if (call.trace != nullptr) trace_add(call.trace->pages_skipped, 1);
}

template <FormatSet Keys>
void score_page_range(const PageStepCall& call, const StepRows& rows, int64_t begin, int64_t end) {
  const int64_t stride = padded_dim(call.q.width());
  HWY_ALIGN float queries[kNarrowRows * kMaxHeadDim];
  HWY_ALIGN float scores[kNarrowRows * kTileKeys] = {};
  fill(queries, rows.count * stride, 0.0F);
  for (int r = 0; r < rows.count; ++r) {
    load_row(call.q.row(0, rows.queries[r], rows.heads[r]), call.q.format, call.q.width(), call.scale,
             queries + r * stride);
  }
  int64_t first = 0;
  int64_t page = 0;
  const auto pass_page = [&] { first += call.key_pages.views[page++].extents[1]; };
  for (int64_t skipped = 0; skipped < begin; ++skipped) pass_page();
  while (page < end) {
    const int64_t run_page = page;
    const int64_t run_first = first;
    while (page < end && !has_known_logits(call, page)) pass_page();
    const auto score = [&](const TileRows& tile, int64_t token, Prefetcher& prefetcher) {
      score_tile<Keys>(tile, rows.count, queries, scores, prefetcher);
      for (int r = 0; r < rows.count; ++r) {
        memcpy(step_row(call.logits, rows, r) + run_first + token, scores + int64_t{r} * kTileKeys,
               static_cast<size_t>(tile.count) * sizeof(float));
      }
    };
    for_each_page_tile(call, call.key_pages, run_page, page, rows.kv_head,
                       fp8_scale_at(call.k_scales, rows.kv_head), score);
    for (; page < end && has_known_logits(call, page); pass_page())
      copy_known_logits(call, rows, call.known_logits.views[page], first);
  }
}

/// All zeros if every logit is -inf. `weights` may be `logits`.
inline void logits_to_weights(const float* logits, int64_t count, float* weights) {
  const int64_t whole = count / kLanes * kLanes;
  const auto tail_lanes = static_cast<size_t>(count - whole);
  const Vec tail = hn::LoadNOr(splat(-kInfinity), Floats(), logits + whole, tail_lanes);
  Vec max = hn::Max(tail, splat(-kLargestFloat));
  for (int64_t i = 0; i < whole; i += kLanes) max = hn::Max(load(logits + i), max);
  max = hn::MaxOfLanes(Floats(), max);
  const Vec tail_weights = exp_nonpositive<-76>(hn::Sub(tail, max));
  auto sum = static_cast<double>(sum_of_lanes(tail_weights));
  for (int64_t i = 0; i < whole;) {
    Vec piece = zeros();
    for (const int64_t end = min_of(i + int64_t{8} * kLanes, whole); i < end; i += kLanes) {
      const Vec weight = exp_nonpositive<-76>(hn::Sub(load(logits + i), max));
      store(weight, weights + i);
      piece = hn::Add(piece, weight);
    }
    sum += static_cast<double>(sum_of_lanes(piece));
  }
  const Vec factor = splat(sum == 0.0 ? 0.0F : static_cast<float>(1.0 / sum));
  for (int64_t i = 0; i < whole; i += kLanes) store(hn::Mul(load(weights + i), factor), weights + i);
  hn::StoreN(hn::Mul(tail_weights, factor), Floats(), weights + whole, tail_lanes);
}

/// Moves `pending` into `totals`, leaving behind what the addition lost.
inline void carry(float* pending, int64_t count, float* totals) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec before = load(totals + i);
    const Vec total = hn::Add(before, load(pending + i));
    const Vec lost = hn::Sub(load(pending + i), hn::Sub(total, before));
    store(total, totals + i);
    store(hn::IfThenElseZero(hn::IsFinite(total), lost), pending + i);
  }
}

/// Adds to `out` in mix_pages, and overwrites it in the decode step.
template <FormatSet Values>
void mix_all_pages(const PageStepCall& call, const StepRows& rows) {
  const int64_t dim = call.out.width();
  const int64_t stride = padded_dim(dim);
  HWY_ALIGN float totals[kNarrowRows * kMaxHeadDim];
  HWY_ALIGN float pending[kNarrowRows * kMaxHeadDim];
  HWY_ALIGN float weights[kNarrowRows * kTileKeys];
  const float ones[kNarrowRows] = {1.0F, 1.0F, 1.0F, 1.0F};
  fill(totals, rows.count * stride, 0.0F);
  fill(pending, rows.count * stride, 0.0F);
  for (int r = 0; r < rows.count && !call.q.present(); ++r) {
    load_row(bytes_of(step_row(call.out, rows, r)), Format::f32, dim, 1.0F, totals + r * stride);
  }
  int tiles = 0;
  const auto mix = [&](const TileRows& tile, int64_t token, Prefetcher& prefetcher) {
    for (int64_t r = 0; r < rows.count; ++r) {
      load_row(bytes_of(step_row(call.weights, rows, static_cast<int>(r)) + token), Format::f32, tile.count,
               1.0F, weights + r * kTileKeys);
    }
    mix_tile<Values>(tile, rows.count, {weights, ones, pending}, prefetcher);
    if (++tiles == 4) tiles = 0, carry(pending, rows.count * stride, totals);
  };
  for_each_page_tile(call, call.value_pages, 0, call.value_pages.count, rows.kv_head,
                     fp8_scale_at(call.v_scales, rows.kv_head), mix);
  carry(pending, rows.count * stride, totals);
  for (int r = 0; r < rows.count; ++r) {
    store_row(totals + r * stride, dim, 1.0F, bytes_of(step_row(call.out, rows, r)), Format::f32);
  }
}

template <FormatSet Keys, FormatSet Values>
void run_kernel(Target, Formats<Keys, Values>, const PageStepCall& call, const Executor& executor) {
  const bool scores = call.q.present();
  if (call.tokens == 0) {
    for (int64_t r = 0; scores && r < call.out.rows(); ++r) {
      memset(call.out.row(0, r / call.out.extents[2], r % call.out.extents[2]), 0,
             static_cast<size_t>(call.out.width()) * sizeof(float));
    }
    return;
  }
  constexpr int64_t kGrainTokens = 256;
  const int64_t groups = call.kv_heads * ceil_div(rows_per_kv_head(call), kNarrowRows);
  const Work work{groups * call.tokens / kGrainTokens};
  if (scores) {
    const int64_t pages = call.key_pages.count;
    for_each_range(executor, groups * pages, work, [&](int64_t begin, int64_t end) {
      for (int64_t g = begin / pages; g * pages < end; ++g) {
        score_page_range<Keys>(call, step_rows(call, g), max_of(begin - g * pages, 0),
                               min_of(end - g * pages, pages));
      }
    });
  }
  if (!call.out.present()) return;
  for_each_range(executor, groups, work, [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      const StepRows rows = step_rows(call, g);
      for (int r = 0; scores && r < rows.count; ++r) {
        logits_to_weights(step_row(call.logits, rows, r), call.tokens, step_row(call.weights, rows, r));
      }
      mix_all_pages<Values>(call, rows);
    }
  });
}
