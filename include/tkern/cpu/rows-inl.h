// What the row kernels share: dealing rows out to threads, and walking along a row by vectors.

/// Elements that make a thread worth waking: a few microseconds of a kernel that only moves data.
inline constexpr int64_t kRowGrain = 16384;
/// Elementwise kernels cut rows into pieces of this many elements, so that one long row uses all threads.
inline constexpr int64_t kPieceWidth = 4096;
/// An output this large will have left the caches before anyone reads it, so it is written past them.
inline constexpr int64_t kStreamedBytes = int64_t{16} << 20;

struct RowIndex {
  int64_t i0, i1, i2;
};

HWY_INLINE RowIndex row_index(const Tensor& shape, int64_t row) {
  if (row < shape.extents[2]) return {0, 0, row};
  const int64_t outer = row / shape.extents[2];
  return {outer / shape.extents[1], outer % shape.extents[1], row % shape.extents[2]};
}

/// Wraps around after the last row.
HWY_INLINE RowIndex next_row(const Tensor& shape, RowIndex at) {
  if (at.i2 + 1 < shape.extents[2]) return {at.i0, at.i1, at.i2 + 1};
  if (at.i1 + 1 < shape.extents[1]) return {at.i0, at.i1 + 1, 0};
  return {at.i0 + 1 < shape.extents[0] ? at.i0 + 1 : 0, 0, 0};
}

/// Null for an absent tensor.
HWY_INLINE Byte* row_at(const Tensor& tensor, RowIndex at) { return tensor.row(at.i0, at.i1, at.i2); }

/// Whether to write `output` with non-temporal stores. In place they would only evict what was just read.
HWY_INLINE bool should_stream(const Tensor& output, const Tensor& input, const Tensor& other_input) {
  const int64_t bytes = output.width() * stride_unit(output.format);
  const int64_t alignment = reinterpret_cast<intptr_t>(output.data) | bytes | output.strides[0] |
                            output.strides[1] | output.strides[2];
  return HWY_ARCH_X86 && kLanes >= 8 && output.rows() * bytes >= kStreamedBytes && alignment % 16 == 0 &&
         output.data != input.data && output.data != other_input.data;
}

/// A row to be written. If `streamed`, it is aligned to 16 bytes.
struct OutputRow {
  Byte* data;
  bool streamed = false;
};

/// Non-temporal stores must be fenced before another thread may read them.
HWY_INLINE void finish_streaming(bool streamed) {
  if (streamed) hwy::FlushStream();
}

/// Calls `body(row, next)` for every row. `next` is the row worth prefetching.
template <class Body>
HWY_INLINE void for_each_row(const Executor& executor, const Tensor& shape, int64_t grain, bool streamed,
                             const Body& body) {
  if (shape.empty()) return;
  for_each_range(executor, shape.rows(), ceil_div(grain, shape.width()),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   RowIndex at = row_index(shape, begin);
                   for (int64_t row = begin; row < end; ++row) {
                     const RowIndex next = next_row(shape, at);
                     body(at, next);
                     at = next;
                   }
                   finish_streaming(streamed);
                 });
}

/// Calls `body(row, first, count)` for every piece of every row.
template <class Body>
HWY_INLINE void for_each_piece(const Executor& executor, const Tensor& shape, int64_t grain, bool streamed,
                               const Body& body) {
  if (shape.empty()) return;
  const int64_t width = shape.width();
  const int64_t pieces = ceil_div(width, kPieceWidth);
  for_each_range(executor, shape.rows() * pieces, ceil_div(grain, min_of(width, kPieceWidth)),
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

/// The last `count` elements of a row, too few for a vector. It stands wherever an element index does.
struct Tail {
  int64_t first, count;
};

template <Format F>
HWY_INLINE Vec load(const Byte* row, Tail tail) {
  return load_partial<F>(row, tail.first, tail.count);
}

template <Format F>
HWY_INLINE void store(Vec value, Byte* row, Tail tail) {
  store_partial<F>(value, row, tail.first, tail.count);
}

template <Format F>
HWY_INLINE void store(Vec value, OutputRow row, Tail tail) {
  store<F>(value, row.data, tail);
}

/// Streams in parts of 16 bytes, the alignment that allocators give.
template <class D>
HWY_INLINE void stream(D, hn::Vec<D> value, hn::TFromD<D>* to) {
  constexpr size_t kCount = hn::MaxLanes(D());
  if constexpr (kCount * sizeof(*to) > 16) {
    const hn::Half<D> half;
    stream(half, hn::LowerHalf(half, value), to);
    stream(half, hn::UpperHalf(half, value), to + kCount / 2);
  } else if constexpr (kCount * sizeof(*to) == 16) {
    hn::Stream(value, D(), to);
  } else {
    hn::StoreU(value, D(), to);
  }
}

template <Format F>
HWY_INLINE void store(Vec value, OutputRow row, int64_t i) {
  if (HWY_LIKELY(!row.streamed)) {
    store<F>(value, row.data, i);
  } else if constexpr (F == Format::f32) {
    stream(Floats(), value, as<float>(row.data) + i);
  } else {
    stream(Halves(), narrow<F>(value), as<uint16_t>(row.data) + i);
  }
}

template <Format F>
HWY_INLINE void prefetch(const Byte* row, int64_t i) {
  prefetch(row + i * stride_unit(F));
}

template <Format F>
HWY_INLINE void prefetch(const Byte*, Tail) {}

/// Calls `body(i)` for each whole vector of [first, end), then `body(Tail)` if elements are left.
template <class Body>
HWY_INLINE void for_each_vector(int64_t first, int64_t end, const Body& body) {
  int64_t i = first;
  for (; i + kLanes <= end; i += kLanes) body(i);
  if (i < end) body(Tail{i, end - i});
}
