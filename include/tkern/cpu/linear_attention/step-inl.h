// One token, on a state where it lies. A piece of the state is read, and written while it is still in cache.

/// Runs through the next task's state at the pace at which this one is worked on.
struct StateAhead {
  uintptr_t address = 0, step = 0;

  HWY_INLINE void fetch(int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += kCacheLine)
      prefetch(reinterpret_cast<const Byte*>(address + static_cast<uintptr_t>(i)));
    address += static_cast<uintptr_t>(bytes) & step;
  }
};

struct StateStep {
  const TokenRows& token;
  StateRows from, to;
  int64_t key_dim, columns;
  bool has_delta;
  float* values;  ///< v, and then the output.
};

/// A row holds one key channel, so the lanes run along the values and never meet.
HWY_MAYBE_UNUSED HWY_NOINLINE void step_key_rows(const StateStep& step, StateAhead ahead) {
  const TokenRows& token = step.token;
  const StateRows from = step.from, to = step.to;
  const int64_t key_dim = step.key_dim;
  for_each_batch(0, step.columns, [&](auto at) TKERN_VECTOR_LAMBDA {
    auto written = load(step.values, at);
    constexpr int64_t kBytes = sizeof(written);
    const auto kept = [&](int64_t c) TKERN_VECTOR_LAMBDA {
      return product(load<Format::f32>(from.row(c), at), splat(token.kept[c]));
    };
    const auto nothing = lockstep([](Vec) TKERN_VECTOR_LAMBDA { return zeros(); }, written);
    if (step.has_delta) {
      auto recalled = nothing;
      for (int64_t c = 0; c < key_dim; ++c) {
        ahead.fetch(kBytes / 2);
        recalled = product_plus(kept(c), splat(token.k[c]), recalled);
      }
      written = product(minus(written, recalled), splat(token.beta));
    }
    auto out = nothing;
    for (int64_t c = 0; c < key_dim; ++c) {
      ahead.fetch(kBytes / 2);
      if (!step.has_delta) ahead.fetch(kBytes / 2);
      const auto updated = product_plus(written, splat(token.k[c]), kept(c));
      store<Format::f32>(updated, {to.row(c)}, at);
      out = product_plus(updated, splat(token.q[c]), out);
    }
    store(out, step.values, at);
  });
}

HWY_INLINE void store_sums(const Batch& rows, float* to) {
  store_four_sums(add_pairs(rows.a, rows.b), add_pairs(rows.c, rows.d), to);
}

/// A row holds one value channel, so four rows go at once and the lanes run along the keys.
HWY_MAYBE_UNUSED HWY_NOINLINE void step_value_rows(const StateStep& step, StateAhead ahead) {
  const TokenRows& token = step.token;
  const auto for_each_vector = [key_dim = step.key_dim](const auto& body) TKERN_VECTOR_LAMBDA {
    int64_t c = 0;
    for (; c + kLanes <= key_dim; c += kLanes) body(VectorAt{c, kLanes});
    if (c < key_dim) body(VectorAt{c, key_dim - c});
  };
  for (int64_t first = 0; first < step.columns; first += 4) {
    const Byte* from[4];
    Byte* to[4];
    float written[4];
    unrolled<4>([&](int i) TKERN_VECTOR_LAMBDA {  // past the end, the last row again
      const int64_t row = min_of(first + i, step.columns - 1);
      from[i] = step.from.row(row), to[i] = step.to.row(row), written[i] = step.values[row];
    });
    const auto kept = [&](VectorAt at) TKERN_VECTOR_LAMBDA {
      const Batch rows{load<Format::f32>(from[0], at), load<Format::f32>(from[1], at),
                       load<Format::f32>(from[2], at), load<Format::f32>(from[3], at)};
      return product(rows, load(token.kept, at));
    };
    if (step.has_delta) {
      Batch recalled = as_batch(zeros());
      for_each_vector([&](VectorAt at) TKERN_VECTOR_LAMBDA {
        ahead.fetch(sizeof(Batch) / 2);
        recalled = product_plus(kept(at), load(token.k, at), recalled);
      });
      float sums[4];
      store_sums(recalled, sums);
      unrolled<4>([&](int i) TKERN_VECTOR_LAMBDA { written[i] = (written[i] - sums[i]) * token.beta; });
    }
    const Batch factors{splat(written[0]), splat(written[1]), splat(written[2]), splat(written[3])};
    Batch out = as_batch(zeros());
    for_each_vector([&](VectorAt at) TKERN_VECTOR_LAMBDA {
      ahead.fetch(sizeof(Batch) / 2);
      if (!step.has_delta) ahead.fetch(sizeof(Batch) / 2);
      const Batch updated = product_plus(factors, load(token.k, at), kept(at));
      store<Format::f32>(updated.a, {to[0]}, at), store<Format::f32>(updated.b, {to[1]}, at);
      store<Format::f32>(updated.c, {to[2]}, at), store<Format::f32>(updated.d, {to[3]}, at);
      out = product_plus(updated, load(token.q, at), out);
    });
    store_sums(out, step.values + first);
  }
}
