// A chunk of tokens as matrix products, on a copy of the state that is cut into panels of two vectors.
//
// With S the state before the chunk, and D(j, i) the decay from token j to token i:
//
//     u_i   = beta_i * (v_i - D(0, i) k_i @ S - sum over j < i of (k_i . D(j, i) k_j) u_j)
//     out_i = D(0, i) q_i @ S + sum over j <= i of (q_i . D(j, i) k_j) u_j
//     S     = D(0, end) S + sum over j of outer(D(j, end) k_j, u_j)
//
// Decays are only ever multiplied together, never divided, so none is too strong. No sum has a later token's
// term, even times 0, so NaN reaches no earlier one.

inline constexpr int64_t kPanelColumns = 2 * kLanes;
static_assert(kColumnStep % kPanelColumns == 0);

struct Chunk {
  ChunkMemory memory;
  int64_t key_dim, key_row, value_row, tokens;
  bool has_delta;
  float beta[kChunkTokens];
  float recalls[kChunkTokens][kChunkTokens];  ///< k_i . D(j, i) k_j
  float reads[kChunkTokens][kChunkTokens];    ///< q_i . D(j, i) k_j
  HWY_ALIGN float kept[kMaxStateDim];         ///< D(0, the last token so far)

  /// Without the delta step only the queries read the state.
  [[nodiscard]] HWY_INLINE int64_t readers_each() const { return has_delta ? 2 : 1; }
};

/// Lets a token's decay act on the chunk's earlier keys, and meets them with its own k and q.
HWY_MAYBE_UNUSED HWY_NOINLINE void append_token(const TokenRows& token, Chunk& chunk) {
  const int64_t i = chunk.tokens++, dim = chunk.key_dim, row = chunk.key_row;
  float* const writers = chunk.memory.writers;
  float* const key_reader = chunk.memory.readers + i * chunk.readers_each() * row;
  float* const query_reader = key_reader + (chunk.readers_each() - 1) * row;
  for (int64_t j = 0; j < i; j += 4) {
    Batch recalls = as_batch(zeros()), reads = recalls;
    for (int64_t c = 0; c < dim; c += kLanes) {
      float* const at = writers + j * row + c;
      const Batch keys = product(Batch{load(at), load(at + row), load(at + 2 * row), load(at + 3 * row)},
                                 in_register(load(token.kept + c)));
      store(keys.a, at), store(keys.b, at + row), store(keys.c, at + 2 * row), store(keys.d, at + 3 * row);
      recalls = product_plus(keys, in_register(load(token.k + c)), recalls);
      reads = product_plus(keys, in_register(load(token.q + c)), reads);
    }
    store_sums(recalls, chunk.recalls[i] + j), store_sums(reads, chunk.reads[i] + j);
  }
  Vec own = zeros();
  for (int64_t c = 0; c < dim; c += kLanes) {
    const Vec k = load(token.k + c), q = load(token.q + c);
    const Vec kept = i == 0 ? load(token.kept + c) : hn::Mul(load(chunk.kept + c), load(token.kept + c));
    store(kept, chunk.kept + c), store(k, writers + i * row + c);
    store(hn::Mul(k, kept), key_reader + c), store(hn::Mul(q, kept), query_reader + c);
    own = hn::MulAdd(q, k, own);
  }
  chunk.reads[i][i] = sum_of_lanes(own), chunk.beta[i] = token.beta;
}

/// The rows that the next chunk reads and this one writes. They lie far apart, so the CPU does not foresee
/// them, and they are fetched a few lines at a time between the products, where waiting costs nothing.
class RowsAhead {
 public:
  HWY_INLINE void add(const Byte* row, int64_t bytes) {
    const auto first = reinterpret_cast<uintptr_t>(row);
    rows_[count_++] = {first & ~uintptr_t{kCacheLine - 1}, first + static_cast<uintptr_t>(bytes)};
  }

  HWY_INLINE void fetch() {
    constexpr int kLines = 3;  // enough to bring all of a chunk with heads of 128
    if (next_ == count_) return;
    Row& row = rows_[next_];
    for (int i = 0; i < kLines && row.at < row.end; ++i, row.at += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(row.at), 0, 2);
    next_ += static_cast<int>(row.at >= row.end);
  }

 private:
  struct Row {
    uintptr_t at, end;
  };

  Row rows_[5 * kChunkTokens];
  int count_ = 0, next_ = 0;
};

/// to[r] = kept[r] * to[r] + the sum over d of a[r, d] * b[d], for rows of a panel. Null `kept` stands for 0.
struct PanelProduct {
  const float* a;
  int64_t row_stride, depth_stride, depth;
  const float *b, *kept;
  float* to;
};

template <int Rows>
HWY_INLINE void multiply_rows(const PanelProduct& job, int64_t first) {
  Vec sums[size_t{2 * Rows}];
  unrolled<2 * Rows>([&](int n) TKERN_VECTOR_LAMBDA { sums[n] = zeros(); });
  const int64_t row_stride = job.row_stride, depth_stride = job.depth_stride;
  const float *a = job.a + first * row_stride, *b = job.b, *const end = b + job.depth * kPanelColumns;
  do {
    const Vec left = in_register(load(b)), right = in_register(load(b + kLanes));
    unrolled<Rows>([&](int r) TKERN_VECTOR_LAMBDA {
      const Vec factor = splat(a[r * row_stride]);
      sums[2 * r] = hn::MulAdd(factor, left, sums[2 * r]);
      sums[2 * r + 1] = hn::MulAdd(factor, right, sums[2 * r + 1]);
    });
    a += depth_stride, b += kPanelColumns;
  } while (b < end);
  float* const to = job.to + first * kPanelColumns;
  const float* const kept = job.kept;
  if (kept != nullptr) {
    unrolled<2 * Rows>([&](int n) TKERN_VECTOR_LAMBDA {
      sums[n] = hn::MulAdd(splat(kept[first + n / 2]), load(to + n * kLanes), sums[n]);
    });
  }
  unrolled<2 * Rows>([&](int n) TKERN_VECTOR_LAMBDA { store(sums[n], to + n * kLanes); });
}

/// `rows` is a multiple of 4. Six of them fill 15 registers.
HWY_INLINE void multiply_panel_by(const PanelProduct& job, int64_t rows, RowsAhead& ahead) {
  int64_t first = 0;
  for (; first + 12 <= rows || first % 4 != 0; first += 6) ahead.fetch(), multiply_rows<6>(job, first);
  for (; first < rows; first += 4) ahead.fetch(), multiply_rows<4>(job, first);
}

/// Turns a panel's values into its outputs, and brings its state to the end of the chunk.
HWY_MAYBE_UNUSED HWY_NOINLINE void advance_panel(const Chunk& chunk, float* state, float* values,
                                                 RowsAhead& ahead) {
  HWY_ALIGN float read[2 * kChunkTokens * kPanelColumns];
  HWY_ALIGN float written[kChunkTokens * kPanelColumns];
  const int64_t each = chunk.readers_each();
  multiply_panel_by({chunk.memory.readers, chunk.key_row, 1, chunk.key_dim, state, nullptr, read},
                    round_up(each * chunk.tokens, 4), ahead);
  for (int64_t i = 0; i < chunk.tokens; ++i, values += chunk.value_row) {
    const float *by_key = read + each * i * kPanelColumns, *by_query = by_key + (each - 1) * kPanelColumns;
    Batch sums{load(by_key), load(by_key + kLanes), load(by_query), load(by_query + kLanes)};
    for (int64_t j = 0; j < i; ++j) {
      const Vec left = load(written + j * kPanelColumns), right = load(written + j * kPanelColumns + kLanes);
      const Vec recall = splat(chunk.recalls[i][j]), weight = splat(chunk.reads[i][j]);
      sums = product_plus(Batch{left, right, left, right}, Batch{recall, recall, weight, weight}, sums);
    }
    const auto finish = [&](int64_t at, Vec recalled, Vec out) TKERN_VECTOR_LAMBDA {
      const Vec v = load(values + at);
      const Vec u = chunk.has_delta ? hn::Mul(hn::Sub(v, recalled), splat(chunk.beta[i])) : v;
      store(u, written + i * kPanelColumns + at);
      store(hn::MulAdd(splat(chunk.reads[i][i]), u, out), values + at);
    };
    finish(0, sums.a, sums.c), finish(kLanes, sums.b, sums.d);
  }
  multiply_panel_by({chunk.memory.writers, 1, chunk.key_row, chunk.tokens, written, chunk.kept, state},
                    round_up(chunk.key_dim, 4), ahead);
}

/// Calls `move(in the panels, in the state, floats)` for each run that is contiguous in both.
template <class Move>
HWY_INLINE void for_each_run(const Chunk& chunk, StateRows rows, int64_t columns, bool transposed,
                             const Move& move) {
  for (int64_t first = 0; first < columns; first += kPanelColumns) {
    const int64_t width = min_of(kPanelColumns, columns - first);
    float* panel = chunk.memory.state + first * round_up(chunk.key_dim, 4);
    for (int64_t c = 0; c < chunk.key_dim; ++c, panel += kPanelColumns) {
      if (transposed) {
        for (int64_t i = 0; i < width; ++i) move(panel + i, as<float>(rows.row(first + i)) + c, 1);
      } else if (width == kPanelColumns) {
        move(panel, as<float>(rows.row(c)) + first, kPanelColumns);
      } else {
        move(panel, as<float>(rows.row(c)) + first, width);
      }
    }
  }
}
