// linear's driver. A panel of weights, read in place, stays in the L2 cache while tiles of x pass over it.

/// Floats of x in the L1 cache at a time.
inline constexpr int64_t kLinearStaging = 4096;
/// Bytes of weights in a panel: it and the next, being prefetched, share the L2 cache.
inline constexpr int64_t kPanelBytes = (kLanes == 16 ? 256 : 128) << 10;
/// Up to this many rows, fetching the weights counts, so each thread takes one run of them and prefetches it.
inline constexpr int64_t kFewLinearRows = 32 * kTileRows;
/// With more, a task is a panel and a block of at most this many tiles of rows, which the last-level cache
/// holds.
inline constexpr int64_t kLinearBlockTiles = 64;

/// Multiply-adds that make a thread worth waking.
inline constexpr int64_t kLinearGrain = 32768;

/// A thread's memory, on its stack.
struct LinearBuffers {
  alignas(kCacheLine) float x[kLinearStaging];
  alignas(kCacheLine) float carried[kMaxPanel * kTileRows * kLanes];
  alignas(kCacheLine) float sums[kTileRows * kSumsStride];
  alignas(kCacheLine) float bias[kStreamedPanel];
  alignas(kCacheLine) Byte weight_tails[kMaxPanel * kLanes * 4];  ///< The inputs past the last whole vector.
};

/// How x meets the weights: as f32, or if both are bf16 and the CPU can, as `pairs` with two inputs in a
/// lane.
struct LinearMethod {
  PanelProduct pairs;

  [[nodiscard]] int64_t lane_inputs() const { return pairs != nullptr ? 2 : 1; }
  [[nodiscard]] int64_t vector_inputs() const { return lane_inputs() * kLanes; }
};

template <Format W>
HWY_INLINE LinearMethod method_for(const LinearCall& call) {
  if (W != Format::bf16 || call.x.format != W) return {nullptr};
  return {with_dot_target<TKERN_BF16_DOT_TARGET, HWY_TARGET>(
      [](auto target) { return pair_product(target, FormatIs<W>{}); })};
}

/// Inputs in each stretch, as even as whole vectors allow. f32 rows are read where they lie, and whole if the
/// L2 cache keeps up with that: at up to 256 bits, or while memory is the limit. Others are staged as f32.
HWY_INLINE int64_t stretch_depth(const LinearCall& call, LinearMethod method, int64_t rows) {
  const int64_t vectors = max_of(call.x.width() / method.vector_inputs(), 1);
  const bool is_whole = call.x.format == Format::f32 && (kLanes <= 8 || call.y.rows() <= kTileRows);
  const int64_t most = is_whole ? vectors : kLinearStaging / kLanes / rows;
  return (vectors <= most ? vectors : ceil_div(vectors, ceil_div(vectors, most))) * method.vector_inputs();
}

/// Long rows make a panel outgrow the L2 cache, since a narrower one would fetch or stage x too often.
HWY_INLINE int64_t panel_outputs(const LinearCall& call) {
  const int64_t fitting = kPanelBytes / max_of(row_bytes(call.weight.format, call.x.width()), 1);
  const int64_t least = call.x.format == Format::f32 ? kMaxPanel / 2 : kMaxPanel;
  return clamp_to(fitting / kPanelStep * kPanelStep, least, kMaxPanel);
}

HWY_INLINE void load_panel_edges(const LinearCall& call, LinearMethod method, IndexRange panel,
                                 LinearBuffers& buffers) {
  if (call.bias.present()) {
    load_row(call.bias.data + row_bytes(call.bias.format, panel.first), call.bias.format, panel.count, 1.0F,
             buffers.bias);
  }
  const int64_t step = method.vector_inputs(), tail = call.x.width() % step;
  const int64_t unit = stride_unit(call.weight.format);
  if (tail != 0) memset(buffers.weight_tails, 0, static_cast<size_t>(panel.count * step * unit));
  for (int64_t j = 0; tail != 0 && j < panel.count; ++j) {
    memcpy(buffers.weight_tails + j * step * unit,
           call.weight.row(0, 0, panel.first + j) + (call.x.width() - tail) * unit,
           static_cast<size_t>(tail * unit));
  }
}

/// Leaves the products of `rows` rows of x with a panel in buffers.sums.
template <Format W>
HWY_INLINE void multiply_tile(const LinearCall& call, LinearMethod method, const Byte* const* x, int64_t rows,
                              int64_t stretch, IndexRange panel, bool is_streamed, Lookahead& lookahead,
                              LinearBuffers& buffers) {
  const int64_t inputs = call.x.width();
  const int64_t whole = inputs - inputs % method.vector_inputs();
  Lookahead idle{reinterpret_cast<uintptr_t>(buffers.x), 0};
  for (int64_t first = 0, count = 0; first < inputs; first += count) {
    const bool is_tail = first == whole;
    count = is_tail ? inputs - whole : min_of(whole - first, stretch);
    PanelPass pass{
        {},
        is_tail ? buffers.weight_tails : call.weight.row(0, 0, panel.first) + first * stride_unit(W),
        is_tail ? method.vector_inputs() * stride_unit(W) : call.weight.strides[2],
        panel.count,
        max_of(method.pairs != nullptr ? count / 2 : count, kLanes),
        first == 0,
        first + count == inputs,
        is_streamed,
        buffers.carried,
        buffers.sums};
    for (int64_t row = 0; row < rows; ++row) {
      const Byte* from = x[row] + first * stride_unit(call.x.format);
      if (!is_tail && (call.x.format == Format::f32 || method.pairs != nullptr)) {
        pass.x[row] = as<float>(from);
        continue;
      }
      float* const staged = buffers.x + row * pass.depth;
      pass.x[row] = staged;
      if (method.pairs != nullptr) {
        store(zeros(), staged);
        memcpy(staged, from, static_cast<size_t>(count * stride_unit(W)));
      } else {
        load_row(from, call.x.format, count, 1.0F, staged);
      }
    }
    Lookahead& ahead = is_tail ? idle : lookahead;
    method.pairs != nullptr ? method.pairs(rows, pass, ahead) : multiply_panel_rows<W>(rows, pass, ahead);
  }
}

HWY_INLINE void store_outputs(const LinearCall& call, float* sums, const float* bias, int64_t count,
                              Byte* y) {
  for (int64_t j = 0; call.bias.present() && j < count; j += kLanes) {
    store(hn::Add(load(sums + j), load(bias + j)), sums + j);
  }
  store_row(sums, count, 1.0F, y, call.y.format);
}

/// Computes one panel of `count` rows, from `at` on, and moves `at` past them.
template <Format W>
HWY_INLINE void project_tile(const LinearCall& call, LinearMethod method, RowIndex& at, int64_t count,
                             int64_t stretch, IndexRange panel, bool is_streamed, Lookahead& lookahead,
                             LinearBuffers& buffers) {
  const int64_t unit = stride_unit(call.y.format);
  const Byte* x[kTileRows];
  Byte* y[kTileRows];
  for (int64_t row = 0; row < count; ++row, at = next_row(call.y, at)) {
    x[row] = row_at(call.x, at), y[row] = row_at(call.y, at) + panel.first * unit;
    for (int64_t byte = 0; byte < panel.count * unit; byte += kCacheLine) prefetch(y[row] + byte);
    const int64_t summed = call.x.width() == 0 ? 0 : panel.count;  // the rest of a vector is read too
    fill(buffers.sums + row * kSumsStride + summed, panel.count - summed + 1, 0.0F);
  }
  multiply_tile<W>(call, method, x, count, stretch, panel, is_streamed, lookahead, buffers);
  for (int64_t row = 0; row < count; ++row) {
    store_outputs(call, buffers.sums + row * kSumsStride, buffers.bias, panel.count, y[row]);
  }
}

/// Each panel is prefetched during the one before, or else its first tile of rows streams it in.
template <Format W>
HWY_NOINLINE void multiply_block(const LinearCall& call, IndexRange rows, IndexRange outputs) {
  LinearBuffers buffers;
  const LinearMethod method = method_for<W>(call);
  const int64_t tiles = ceil_div(rows.count, kTileRows);
  // Tiles differ by at most one row, so that none is much too small for the registers.
  const int64_t few = rows.count / tiles, fuller_tiles = rows.count % tiles;
  const int64_t stretches[] = {stretch_depth(call, method, few), stretch_depth(call, method, few + 1)};
  const int64_t panel_size =
      tiles == 1 && stretches[0] == call.x.width() ? kStreamedPanel : panel_outputs(call);
  const bool looks_ahead = tiles > 1 && call.weight.strides[2] == row_bytes(W, call.x.width());
  const int64_t vector_bytes = method.vector_inputs() * stride_unit(W);

  const int64_t end = outputs.first + outputs.count;
  for (IndexRange panel{outputs.first, 0}; panel.first < end; panel.first += panel.count) {
    panel.count = min_of(panel_size, end - panel.first);
    load_panel_edges(call, method, panel, buffers);
    const int64_t streamed_tiles = looks_ahead && panel.first > outputs.first ? 0 : 1;
    const bool has_next = looks_ahead && panel.first + panel.count < end;
    const int64_t pace = has_next ? ceil_div(vector_bytes, tiles - streamed_tiles) : 0;
    const Byte* next = call.weight.row(0, 0, has_next ? panel.first + panel.count : panel.first);
    Lookahead lookahead{reinterpret_cast<uintptr_t>(next), 0};
    int64_t left = vector_bytes;
    RowIndex at = row_index(call.y, rows.first);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t step = tile < streamed_tiles ? 0 : min_of(pace, left);
      left -= step;
      lookahead.step = static_cast<uintptr_t>(step);
      const int extra = tile < fuller_tiles ? 1 : 0;
      project_tile<W>(call, method, at, few + extra, stretches[extra], panel, tile < streamed_tiles,
                      lookahead, buffers);
    }
  }
}

template <FormatSet Weights>
HWY_INLINE BlockProduct product_for(const LinearCall& call) {
  if (call.x.format == Format::bf16 && call.weight.format == Format::bf16 && call.x.width() > 0) {
    const BlockProduct on_amx = with_dot_target<TKERN_BF16_DOT_TARGET, HWY_TARGET>(
        [&](auto target) { return amx_product(target, Formats<Weights, Weights>{}, call); });
    if (on_amx.multiply != nullptr) return on_amx;
  }
  return {
      with_format<Weights>(call.weight.format, [](auto w) { return &multiply_block<decltype(w)::value>; }),
      kTileRows, kPanelStep, panel_outputs(call)};
}

template <FormatSet Weights, FormatSet Unused>
void run_kernel(Target, Formats<Weights, Unused>, const LinearCall& call, const Executor& executor) {
  if (call.y.empty()) return;
  const BlockProduct product = product_for<Weights>(call);
  const int64_t rows = call.y.rows(), outputs = call.y.width(), inputs = max_of(call.x.width(), 1);
  const int64_t workers =
      worker_count(executor, Work{rows * outputs / ceil_div(kLinearGrain, inputs)}, rows * outputs);
  if (rows <= kFewLinearRows && outputs >= workers * product.output_step) {
    return for_each_worker(executor, static_cast<int>(workers), [&](int64_t worker) HWY_ATTR {
      product.multiply(call, {0, rows}, even_part(outputs, product.output_step, workers, worker));
    });
  }
  // Four tasks a thread or more, taken in turn, even out cores of different speeds.
  const int64_t panels = ceil_div(outputs, product.panel_outputs), tiles = ceil_div(rows, product.row_step);
  const int64_t blocks = clamp_to(ceil_div(4 * workers, panels), ceil_div(tiles, kLinearBlockTiles), tiles);
  int64_t taken = 0;
  for_each_worker(executor, static_cast<int>(min_of(workers, panels * blocks)), [&](int) HWY_ATTR {
    for (int64_t task = 0; (task = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED)) < panels * blocks;) {
      product.multiply(call, even_part(rows, product.row_step, blocks, task / panels),
                       even_part(outputs, product.output_step, panels, task % panels));
    }
  });
}
