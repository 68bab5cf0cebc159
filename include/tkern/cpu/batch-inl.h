// Walking along a row four vectors at a time. Their operations are issued in lockstep, so that a long chain
// such as an exponential does not fill the CPU's scheduler with work that waits.
//
// A loop body is written once, for a position that is either a BatchAt or a VectorAt. Loads give a Batch or a
// Vec to match, and the arithmetic here takes both, with the same bits in every lane.

inline constexpr int kBatchVectors = 4;
inline constexpr int64_t kBatchLanes = kBatchVectors * kLanes;

struct Batch {
  Vec a, b, c, d;
};

struct BatchAt {
  int64_t first;
};

/// One vector after the last batch, of which `count` elements exist.
struct VectorAt {
  int64_t first, count;
};

template <class Body>
HWY_INLINE void for_each_batch(int64_t first, int64_t end, const Body& body) {
  for (; first + kBatchLanes <= end; first += kBatchLanes) body(BatchAt{first});
  for (; first < end; first += kLanes) body(VectorAt{first, min_of(end - first, kLanes)});
}

HWY_INLINE Batch as_batch(Vec value) { return {value, value, value, value}; }
HWY_INLINE Batch as_batch(const Batch& values) { return values; }

/// `function` of each vector. Among Batches, a Vec stands for four copies of itself.
template <class Function, class... Arguments>
HWY_INLINE auto lockstep(const Function& function, const Arguments&... arguments) {
  if constexpr ((std::is_same_v<Arguments, Batch> || ...)) {
    return Batch{function(as_batch(arguments).a...), function(as_batch(arguments).b...),
                 function(as_batch(arguments).c...), function(as_batch(arguments).d...)};
  } else {
    return function(arguments...);
  }
}

/// Combines the vectors of a batch into one.
template <class Function>
HWY_INLINE Vec folded(const Function& function, const Batch& values) {
  return function(function(values.a, values.b), function(values.c, values.d));
}

template <class Function>
HWY_INLINE Vec folded(const Function&, Vec value) {
  return value;
}

template <class A, class B>
HWY_INLINE auto plus(const A& a, const B& b) {
  return lockstep([](Vec x, Vec y) TKERN_VECTOR_LAMBDA { return hn::Add(x, y); }, a, b);
}

template <class A, class B>
HWY_INLINE auto minus(const A& a, const B& b) {
  return lockstep([](Vec x, Vec y) TKERN_VECTOR_LAMBDA { return hn::Sub(x, y); }, a, b);
}

template <class A, class B>
HWY_INLINE auto product(const A& a, const B& b) {
  return lockstep([](Vec x, Vec y) TKERN_VECTOR_LAMBDA { return hn::Mul(x, y); }, a, b);
}

template <class A, class B>
HWY_INLINE auto quotient(const A& a, const B& b) {
  return lockstep([](Vec x, Vec y) TKERN_VECTOR_LAMBDA { return hn::Div(x, y); }, a, b);
}

template <class A, class B, class C>
HWY_INLINE auto product_plus(const A& a, const B& b, const C& c) {
  return lockstep([](Vec x, Vec y, Vec z) TKERN_VECTOR_LAMBDA { return hn::MulAdd(x, y, z); }, a, b, c);
}

/// c - a * b.
template <class A, class B, class C>
HWY_INLINE auto minus_product(const C& c, const A& a, const B& b) {
  return lockstep([](Vec x, Vec y, Vec z) TKERN_VECTOR_LAMBDA { return hn::NegMulAdd(x, y, z); }, a, b, c);
}

/// Horner's rule: ((leading * x + next) * x + ...).
template <class X, class Leading, class... Rest>
HWY_INLINE X polynomial(const X& x, const Leading& leading, float next, Rest... rest) {
  const X partial = product_plus(leading, x, splat(next));
  if constexpr (sizeof...(Rest) == 0) {
    return partial;
  } else {
    return polynomial(x, partial, rest...);
  }
}

/// e^(Sign * x) = mantissa * power.
template <class X>
struct Exponential {
  X mantissa, power;
};

/// The method and accuracy of exp_nonpositive, for |x| <= 87 or NaN; other lanes hold anything.
template <int Sign, class X>
HWY_INLINE Exponential<X> exponential_of(const X& x) {
  const Vec log2e = splat(Sign * 1.442695041F), rounder = splat(0x1.8p23F + 127.0F);
  const X shifted = product_plus(x, log2e, rounder);
  const X minus_n = minus(rounder, shifted);
  X fraction;
  if constexpr (HWY_NATIVE_FMA) {
    fraction = product_plus(x, log2e, minus_n);
  } else {
    const X high = product_plus(minus_n, splat(Sign * 0.693359375F), x);
    fraction = product(product_plus(minus_n, splat(Sign * -2.12194440e-4F), high), log2e);
  }
  const auto to_power = [](Vec bits) TKERN_VECTOR_LAMBDA {
    return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), bits)));
  };
  return {polynomial(fraction, splat(kExp2Fit[5]), kExp2Fit[4], kExp2Fit[3], kExp2Fit[2], kExp2Fit[1],
                     kExp2Fit[0]),
          lockstep(to_power, shifted)};
}

/// Below this, e^x is no normal f32.
inline constexpr float kLowestExponent = -87.0F;

/// exp_nonpositive in lockstep.
template <class X>
HWY_INLINE X decay_of(const X& x) {
  const Exponential<X> e = exponential_of<1>(x);
  const auto flush = [](Vec argument, Vec value) TKERN_VECTOR_LAMBDA {
    return hn::IfThenZeroElse(hn::Lt(argument, splat(kLowestExponent)), value);
  };
  return lockstep(flush, x, product(e.mantissa, e.power));
}

template <Format F>
HWY_INLINE Batch load(const Byte* row, BatchAt at) {
  return {load<F>(row, at.first), load<F>(row, at.first + kLanes), load<F>(row, at.first + 2 * kLanes),
          load<F>(row, at.first + 3 * kLanes)};
}

template <Format F>
HWY_INLINE Vec load(const Byte* row, VectorAt at) {
  return at.count == kLanes ? load<F>(row, at.first) : load_partial<F>(row, at.first, at.count);
}

/// From floats that are readable, or writable, up to a whole vector.
HWY_INLINE Batch load(const float* values, BatchAt at) { return load<Format::f32>(bytes_of(values), at); }
HWY_INLINE Vec load(const float* values, VectorAt at) { return load(values + at.first); }

template <Format F>
HWY_INLINE void prefetch(const Byte* row, BatchAt at) {
  constexpr int64_t kBytes = kBatchLanes * stride_unit(F);
  for (int64_t offset = 0; offset < kBytes; offset += kCacheLine)
    prefetch(row + at.first * stride_unit(F) + offset);
}

template <Format F>
HWY_INLINE void prefetch(const Byte*, VectorAt) {}

/// As prefetch, for a long run of memory. It asks L2 for a line of the next four pages instead, of each in
/// turn. The CPU's own prefetcher then follows four streams, and does not stall at the start of each page.
template <Format F>
HWY_INLINE void prefetch_pages(const Byte* row, BatchAt at) {
  constexpr uintptr_t kPage = 4096, kPages = 4, kLine = kCacheLine;
  const auto first = reinterpret_cast<uintptr_t>(row + at.first * stride_unit(F));
  constexpr uintptr_t kBytes = kBatchLanes * stride_unit(F);
  HWY_UNROLL(4)
  for (uintptr_t offset = 0; offset < kBytes; offset += kLine) {
    const uintptr_t address = first + offset, line = address % (kPages * kPage) / kLine;
    const uintptr_t next_pages = (address | (kPages * kPage - 1)) + 1;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(
        reinterpret_cast<const void*>(next_pages + line % kPages * kPage + line / kPages * kLine), 0, 2);
  }
}

template <Format F>
HWY_INLINE void prefetch_pages(const Byte*, VectorAt) {}

/// A row to be written. If `streamed`, it is aligned to 16 bytes and written past the caches.
struct OutputRow {
  Byte* data;
  bool streamed = false;
};

/// Streams in parts of 16 bytes, the alignment that allocators give.
template <bool Streamed, class D>
HWY_INLINE void put(D, hn::Vec<D> value, hn::TFromD<D>* to) {
  constexpr size_t kCount = hn::MaxLanes(D());
  if constexpr (Streamed && kCount * sizeof(*to) > 16) {
    const hn::Half<D> half;
    put<true>(half, hn::LowerHalf(half, value), to);
    put<true>(half, hn::UpperHalf(half, value), to + kCount / 2);
  } else if constexpr (Streamed && kCount * sizeof(*to) == 16) {
    hn::Stream(value, D(), to);
  } else {
    hn::StoreU(value, D(), to);
  }
}

template <Format F, bool Streamed>
HWY_INLINE void put_one(Vec value, Byte* row, int64_t i) {
  if constexpr (F == Format::f32) {
    put<Streamed>(Floats(), value, as<float>(row) + i);
  } else {
    put<Streamed>(Halves(), narrow<F>(value), as<uint16_t>(row) + i);
  }
}

/// Rounds to bf16 in the upper half of each lane. Not for NaN.
HWY_INLINE hn::Vec<Words> rounded_upper_halves(Vec value) {
  const auto bits = hn::BitCast(Words(), value);
  return hn::Add(hn::Add(bits, hn::Set(Words(), 0x7FFF)),
                 hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1)));
}

template <Format F, bool Streamed>
HWY_INLINE void put_two(Vec low, Vec high, Byte* row, int64_t i) {
  if constexpr (F == Format::bf16) {  // narrowing costs more than most kernels' arithmetic, so two share it
    const hn::Repartition<uint16_t, Floats> halves;
    if (HWY_LIKELY(hn::AllFalse(Floats(), hn::IsEitherNaN(low, high)))) {
      return put<Streamed>(halves,
                           hn::ConcatOdd(halves, hn::BitCast(halves, rounded_upper_halves(high)),
                                         hn::BitCast(halves, rounded_upper_halves(low))),
                           as<uint16_t>(row) + i);
    }
    store_partial<F>(low, row, i, kLanes);
    store_partial<F>(high, row, i + kLanes, kLanes);
  } else {
    put_one<F, Streamed>(low, row, i);
    put_one<F, Streamed>(high, row, i + kLanes);
  }
}

inline constexpr bool kCanStream = HWY_ARCH_X86 && kLanes >= 8;

template <Format F>
HWY_INLINE void store(const Batch& values, OutputRow row, BatchAt at) {
  if (kCanStream && row.streamed) {
    put_two<F, true>(values.a, values.b, row.data, at.first);
    put_two<F, true>(values.c, values.d, row.data, at.first + 2 * kLanes);
  } else {
    put_two<F, false>(values.a, values.b, row.data, at.first);
    put_two<F, false>(values.c, values.d, row.data, at.first + 2 * kLanes);
  }
}

template <Format F>
HWY_INLINE void store(Vec value, OutputRow row, VectorAt at) {
  if (at.count < kLanes) return store_partial<F>(value, row.data, at.first, at.count);
  if (kCanStream && row.streamed) return put_one<F, true>(value, row.data, at.first);
  put_one<F, false>(value, row.data, at.first);
}

HWY_INLINE void store(const Batch& values, float* to, BatchAt at) {
  store<Format::f32>(values, {bytes_of(to)}, at);
}
HWY_INLINE void store(Vec value, float* to, VectorAt at) { store(value, to + at.first); }
