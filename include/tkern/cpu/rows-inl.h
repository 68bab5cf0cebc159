// What the row kernels share: dealing rows out to threads, and when to write past the caches.

/// Elements that make a thread worth waking: a few microseconds of a kernel that only moves data.
inline constexpr int64_t kRowGrain = 16384;
/// Elementwise kernels cut rows into pieces of this many elements, so that one long row uses all threads.
inline constexpr int64_t kPieceWidth = 4096;
/// An output this large will have left the caches before anyone reads it, so it is written past them.
inline constexpr int64_t kStreamedBytes = int64_t{16} << 20;

/// Whether to write `output` with non-temporal stores. In place they would only evict what was just read.
HWY_INLINE bool should_stream(const Tensor& output, const Tensor& input, const Tensor& other_input) {
  const int64_t bytes = output.width() * stride_unit(output.format);
  const int64_t alignment = reinterpret_cast<intptr_t>(output.data) | bytes | output.strides[0] |
                            output.strides[1] | output.strides[2];
  return kCanStream && output.rows() * bytes >= kStreamedBytes && alignment % 16 == 0 &&
         output.data != input.data && output.data != other_input.data;
}

/// Non-temporal stores must be fenced before another thread may read them.
HWY_INLINE void finish_streaming(bool streamed) {
  if (streamed) hwy::FlushStream();
}

/// The work on `shape`, at `grain` elements to a grain.
HWY_INLINE Work work_of(const Tensor& shape, int64_t grain) { return {shape.rows() * shape.width() / grain}; }

/// Calls `body(row)` for every row.
template <class Body>
HWY_INLINE void for_each_row(const Executor& executor, const Tensor& shape, int64_t grain, const Body& body) {
  if (shape.empty()) return;
  for_each_range(executor, shape.rows(), work_of(shape, grain), [&](int64_t begin, int64_t end) HWY_ATTR {
    RowIndex at = row_index(shape, begin);
    for (int64_t row = begin; row < end; ++row, at = next_row(shape, at)) body(at);
  });
}

/// Calls `body(row, first, count)` for every piece of every row.
template <class Body>
HWY_INLINE void for_each_piece(const Executor& executor, const Tensor& shape, int64_t grain, bool streamed,
                               const Body& body) {
  if (shape.empty()) return;
  const int64_t width = shape.width();
  const int64_t pieces = ceil_div(width, kPieceWidth);
  for_each_range(executor, shape.rows() * pieces, work_of(shape, grain),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   RowIndex at = row_index(shape, begin / pieces);
                   int64_t first = begin % pieces * kPieceWidth;
                   for (int64_t piece = begin; piece < end; ++piece) {
                     body(at, first, min_of(width - first, kPieceWidth));
                     first += kPieceWidth;
                     if (first >= width) first = 0, at = next_row(shape, at);
                   }
                   finish_streaming(streamed);
                 });
}
