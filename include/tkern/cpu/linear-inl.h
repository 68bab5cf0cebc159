// linear's driver. A tile of x stays in the L1 cache while a panel of weights, read in place, streams past
// it.

/// Floats of x in the L1 cache at a time.
inline constexpr int64_t kLinearStaging = 4096;
/// Bytes of weights in a panel: it and the next, being prefetched, share the L2 cache.
inline constexpr int64_t kPanelBytes = 128 << 10;
/// Bytes of x that meet every panel before the next rows do, so that they stay in the last-level cache.
inline constexpr int64_t kLinearBlockBytes = 4 << 20;
/// How far ahead weights that are used only once are prefetched: the latency of memory times its speed.
inline constexpr int64_t kStreamAhead = 2048;
/// Multiply-adds that make a thread worth waking.
inline constexpr int64_t kLinearGrain = 32768;

/// A thread's memory, on its stack.
struct LinearBuffers {
  alignas(kCacheLine) float x[kLinearStaging];
  alignas(kCacheLine) float carried[kMaxPanel * kTileRows * kLanes];
  alignas(kCacheLine) float sums[kTileRows * kSumsStride];
  alignas(kCacheLine) float bias[kMaxPanel];
  alignas(kCacheLine) Byte weight_tails[kMaxPanel * kLanes * 4];  ///< The inputs past the last whole vector.
};

struct IndexRange {
  int64_t first, count;
};

/// One or two f32 rows are read where they lie, whole: the weights are then one stream, and memory the limit.
HWY_INLINE bool reads_x_in_place(const LinearCall& call, int64_t rows) {
  return call.x.format == Format::f32 && rows <= 2;
}

/// Inputs in each stretch: as even as whole vectors allow.
HWY_INLINE int64_t stretch_depth(const LinearCall& call, int64_t rows) {
  const int64_t vectors = max_of(call.x.width() / kLanes, 1);
  const int64_t most = reads_x_in_place(call, rows) ? vectors : kLinearStaging / kLanes / rows;
  return vectors <= most ? vectors * kLanes : ceil_div(vectors, ceil_div(vectors, most)) * kLanes;
}

HWY_INLINE void load_panel_edges(const LinearCall& call, IndexRange panel, LinearBuffers& buffers) {
  if (call.bias.present()) {
    load_row(call.bias.data + row_bytes(call.bias.format, panel.first), call.bias.format, panel.count, 1.0F,
             buffers.bias);
  }
  const int64_t tail = call.x.width() % kLanes;
  const int64_t unit = stride_unit(call.weight.format);
  if (tail != 0) memset(buffers.weight_tails, 0, static_cast<size_t>(panel.count * kLanes * unit));
  for (int64_t j = 0; tail != 0 && j < panel.count; ++j) {
    memcpy(buffers.weight_tails + j * kLanes * unit,
           call.weight.row(0, 0, panel.first + j) + (call.x.width() - tail) * unit,
           static_cast<size_t>(tail * unit));
  }
}

/// Leaves the products of `rows` rows of x with a panel in buffers.sums.
template <Format W>
HWY_INLINE void multiply_tile(const LinearCall& call, const Byte* const* x, int64_t rows, int64_t stretch,
                              IndexRange panel, Lookahead& lookahead, LinearBuffers& buffers) {
  const int64_t inputs = call.x.width();
  const int64_t whole = inputs - inputs % kLanes;
  Lookahead idle{reinterpret_cast<uintptr_t>(buffers.x), 0};
  for (int64_t first = 0, count = 0; first < inputs; first += count) {
    const bool is_tail = first == whole;
    count = is_tail ? inputs - whole : min_of(whole - first, stretch);
    PanelPass pass{
        {},
        is_tail ? buffers.weight_tails : call.weight.row(0, 0, panel.first) + first * stride_unit(W),
        is_tail ? kLanes * stride_unit(W) : call.weight.strides[2],
        panel.count,
        max_of(count, kLanes),
        first == 0,
        first + count == inputs,
        buffers.carried,
        buffers.sums};
    for (int64_t row = 0; row < rows; ++row) {
      const Byte* from = x[row] + first * stride_unit(call.x.format);
      if (!is_tail && reads_x_in_place(call, rows)) {
        pass.x[row] = as<float>(from);
      } else {
        pass.x[row] = buffers.x + row * pass.depth;
        load_row(from, call.x.format, count, 1.0F, buffers.x + row * pass.depth);
      }
    }
    multiply_panel_rows<W>(rows, pass, is_tail ? idle : lookahead);
  }
}

HWY_INLINE void store_outputs(const LinearCall& call, float* sums, const float* bias, IndexRange panel,
                              Byte* y) {
  for (int64_t j = 0; call.bias.present() && j < panel.count; j += kLanes) {
    store(hn::Add(load(sums + j), load(bias + j)), sums + j);
  }
  store_row(sums, panel.count, 1.0F, y + panel.first * stride_unit(call.y.format), call.y.format);
}

template <Format W>
HWY_NOINLINE void multiply_block(const LinearCall& call, IndexRange rows, IndexRange outputs) {
  LinearBuffers buffers;
  fill(buffers.sums, kTileRows * kSumsStride, 0.0F);
  const int64_t tiles = ceil_div(rows.count, kTileRows);
  // Tiles differ by at most one row, so that none is much too small for the registers.
  const int64_t few = rows.count / tiles, fuller_tiles = rows.count % tiles;
  const int64_t stretches[] = {stretch_depth(call, few), stretch_depth(call, few + 1)};
  const int64_t stride = call.weight.strides[2];
  const int64_t weight_bytes = max_of(call.x.width(), 1) * stride_unit(W);
  // A single pass meets the weights in memory order. Otherwise the next panel is fetched during this one.
  const bool is_stream = tiles == 1 && stretches[0] + kLanes > call.x.width();
  const int64_t least_panel = tiles > 8 ? 4 * kPanelStep : kPanelStep;
  const int64_t panel_size =
      is_stream ? kMaxPanel
                : clamp_to(kPanelBytes / weight_bytes / kPanelStep * kPanelStep, least_panel, kMaxPanel);
  const int64_t distance = is_stream ? 4 * stride + kStreamAhead : panel_size * stride;
  const bool is_dense = stride >= weight_bytes && stride <= weight_bytes + weight_bytes / 4;
  const int64_t pace = is_dense ? ceil_div(kLanes * stride_unit(W) * stride, weight_bytes * tiles) : 0;

  const int64_t end = outputs.first + outputs.count;
  for (IndexRange panel{outputs.first, 0}; panel.first < end; panel.first += panel.count) {
    panel.count = min_of(panel_size, end - panel.first);
    load_panel_edges(call, panel, buffers);
    Lookahead lookahead{
        reinterpret_cast<uintptr_t>(call.weight.row(0, 0, panel.first)) + static_cast<uintptr_t>(distance),
        static_cast<uintptr_t>(pace)};
    RowIndex at = row_index(call.y, rows.first);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int extra = tile < fuller_tiles ? 1 : 0;
      const Byte* x[kTileRows];
      Byte* y[kTileRows];
      for (int64_t row = 0; row < few + extra; ++row, at = next_row(call.y, at)) {
        x[row] = row_at(call.x, at), y[row] = row_at(call.y, at);
      }
      if (call.x.width() == 0) fill(buffers.sums, kTileRows * kSumsStride, 0.0F);
      multiply_tile<W>(call, x, few + extra, stretches[extra], panel, lookahead, buffers);
      for (int64_t row = 0; row < few + extra; ++row) {
        store_outputs(call, buffers.sums + row * kSumsStride, buffers.bias, panel, y[row]);
      }
    }
  }
}

/// Part `index` of [0, count) cut into `parts` at multiples of `step`.
TKERN_FN IndexRange even_part(int64_t count, int64_t step, int64_t parts, int64_t index) {
  const int64_t steps = ceil_div(count, step);
  const auto start = [&](int64_t i) {
    return min_of((steps / parts * i + min_of(i, steps % parts)) * step, count);
  };
  return {start(index), start(index + 1) - start(index)};
}

template <FormatSet Weights, FormatSet Unused>
void run_kernel(Target, Formats<Weights, Unused>, const LinearCall& call, const Executor& executor) {
  if (call.y.empty()) return;
  const auto multiply =
      with_format<Weights>(call.weight.format, [](auto w) { return &multiply_block<decltype(w)::value>; });
  const int64_t rows = call.y.rows(), outputs = call.y.width(), inputs = max_of(call.x.width(), 1);
  const int64_t workers =
      clamp_to(rows * outputs / ceil_div(kLinearGrain, inputs), 1, thread_count(executor));
  // Threads share out the weights first, so that each is read once, and the rows only when outputs run short.
  const int64_t least_outputs = rows > 8 * kTileRows ? 4 * kPanelStep : kPanelStep;
  int64_t columns = min_of(workers, ceil_div(outputs, least_outputs));
  const int64_t bands = min_of(ceil_div(workers, columns), ceil_div(rows, kTileRows));
  columns = min_of(columns, workers / bands);
  const int64_t block_rows = max_of(kLinearBlockBytes / (4 * inputs), 64 * kTileRows);
  for_each_worker(executor, static_cast<int>(columns * bands), [&](int64_t worker) HWY_ATTR {
    const IndexRange band = even_part(rows, kTileRows, bands, worker / columns);
    const IndexRange column = even_part(outputs, kPanelStep, columns, worker % columns);
    const int64_t blocks = ceil_div(band.count, block_rows);
    for (int64_t block = 0; block < blocks; ++block) {
      const IndexRange part = even_part(band.count, kTileRows, blocks, block);
      multiply(call, {band.first + part.first, part.count}, column);
    }
  });
}
