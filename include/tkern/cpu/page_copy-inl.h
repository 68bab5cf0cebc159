// Copies of pages and slots within a cache. Threads divide the runs, so each makes every copy of its own.

/// A thread is woken only for this many bytes or more.
inline constexpr int64_t kCopyGrain = 131072;

/// Copies the runs from `begin` to `end`, where no copy can spoil another's source.
inline void copy_directly(const PageCopyCall& call, const CopiedStore& side, int64_t begin, int64_t end) {
  for (int64_t i = 0; i < call.targets.width(); ++i) {
    const int64_t target = index_at(call.targets, i);
    for (int64_t run = begin; target >= 0 && run < end; ++run) {
      const ByteRun from = run_at(side, call.unit, index_at(call.sources, i), run);
      memmove(run_at(side, call.unit, target, run).data, from.data, static_cast<size_t>(from.bytes));
    }
  }
}

inline void copy_through_stage(const PageCopyCall& call, const CopiedStore& side, int64_t run) {
  Byte stage[kCopyStageBytes];
  const int64_t pairs = call.targets.width();
  const int64_t piece = min_of(kCopyStageBytes / pairs / 16 * 16, side.widest_run);
  for (int64_t offset = 0; offset < side.widest_run; offset += piece) {
    for (const bool writing : {false, true}) {
      for (int64_t i = 0; i < pairs; ++i) {
        const int64_t source = index_at(call.sources, i), target = index_at(call.targets, i);
        if (target < 0 || target == source) continue;
        const ByteRun own = run_at(side, call.unit, writing ? target : source, run);
        if (offset >= own.bytes) continue;
        Byte* staged = stage + i * piece;
        memcpy(writing ? own.data + offset : staged, writing ? staged : own.data + offset,
               static_cast<size_t>(min_of(piece, own.bytes - offset)));
      }
    }
  }
}

template <class AnyFormats>
void run_kernel(Target, AnyFormats, const PageCopyCall& call, const Executor& executor) {
  const int64_t pairs = call.targets.width();
  if (pairs == 0 || call.k.runs == 0) return;
  const int64_t runs = call.k.runs + call.v.runs;
  const Work work{runs * call.k.widest_run / ceil_div(kCopyGrain, pairs)};
  const auto copy = [&](const CopiedStore& side, int64_t begin, int64_t end) {
    if (call.independent) return copy_directly(call, side, begin, end);
    for (int64_t run = begin; run < end; ++run) copy_through_stage(call, side, run);
  };
  for_each_range(executor, runs, work, [&](int64_t begin, int64_t end) {
    copy(call.k, begin, min_of(end, call.k.runs));
    copy(call.v, max_of(begin - call.k.runs, 0), end - call.k.runs);
  });
}
