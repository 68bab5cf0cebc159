// The mergeable state of a row: from the results of its splits, in order, to its output. Merging inside a
// task and merging stored partial results run this same code, and an empty split changes nothing, so the
// bits do not depend on how the work was cut.

/// Starts a total whose first split is `split`.
inline void start_total(const AttentionCall& call, const SequencePlan& plan, const QueryRow& row,
                        int64_t split, RowTotal& total) {
  total = {-kLargestFloat, 0.0, 0, 0};
  if (row.mass == nullptr) return;
  total.mass_end = pages_of_split(call, plan, split).begin;
  total.mass_begin = max_of(total.mass_end - 1, 0);
  clear_mass(row.mass, 0, total.mass_end);
}

/// The factors that bring a total and a new split to their common maximum.
struct MergeFactors {
  double total, split;
};

inline MergeFactors merge_summary(const AttentionCall& call, const SequencePlan& plan, const QueryRow& row,
                                  int64_t split, const RowSummary& summary, RowTotal& total) {
  const double gap = static_cast<double>(summary.max) - static_cast<double>(total.max);
  const double smaller = fabs(gap) > 200.0 ? 0.0 : ::exp(-fabs(gap));
  const MergeFactors factors = gap > 0.0 ? MergeFactors{smaller, 1.0} : MergeFactors{1.0, smaller};
  total.max = max_of(total.max, summary.max);
  total.sum = total.sum * factors.total + static_cast<double>(summary.sum) * factors.split;
  if (row.mass != nullptr) {
    const KeyRange pages = pages_of_split(call, plan, split);
    scale_mass(row.mass, total.mass_begin, total.mass_end, static_cast<float>(factors.total));
    scale_mass(row.mass, pages.begin, pages.end, static_cast<float>(factors.split));
    if (pages.begin > 0)
      row.mass[pages.begin - 1] += summary.leading_mass * static_cast<float>(factors.split);
    total.mass_end = pages.end;
  }
  return factors;
}

using Doubles = hn::Repartition<double, Floats>;
using HalfFloats = hn::Rebind<float, Doubles>;

/// `first` stands for totals of zero, which then need not be written beforehand.
HWY_MAYBE_UNUSED HWY_NOINLINE void merge_values(MergeFactors factors, bool first, const float* values,
                                                int64_t dim, double* totals) {
  const Doubles d;
  for (int64_t i = 0; i < dim; i += kLanes / 2) {
    const auto added =
        hn::Mul(hn::PromoteTo(d, hn::LoadU(HalfFloats(), values + i)), hn::Set(d, factors.split));
    const auto before = first ? hn::Zero(d) : hn::LoadU(d, totals + i);
    hn::StoreU(hn::MulAdd(before, hn::Set(d, factors.total), added), d, totals + i);
  }
}

/// Adds the sink, divides, and stores the row's outputs.
HWY_MAYBE_UNUSED HWY_NOINLINE void finish_row(const AttentionCall& call, const QueryRow& row,
                                              const RowTotal& total, const float* values) {
  auto max = static_cast<double>(total.max);
  double sum = total.sum;
  double share = 1.0;
  if (call.sinks.present()) {
    const auto sink = static_cast<double>(float_at(call.sinks, row.head));
    const double top = max_of(max, sink);
    share = ::exp(max - top);
    sum = sum * share + ::exp(sink - top);
    max = top;
  }
  const float factor = sum == 0.0 ? 0.0F : static_cast<float>(share / sum);
  store_row(values, call.value_dim(), factor, call.out.row(row.batch, row.head, row.token), call.out.format);
  if (call.log_sum_exp.present()) {
    write_as(call.log_sum_exp.row(row.batch, row.head, row.token),
             sum == 0.0 ? -kInfinity : static_cast<float>(max + ::log(sum)));
  }
  if (row.mass != nullptr) {
    scale_mass(row.mass, total.mass_begin, total.mass_end, factor);
    clear_mass(row.mass, total.mass_end, call.page_mass.width());
  }
}

inline void finish_total(const AttentionCall& call, const QueryRow& row, const RowTotal& total,
                         const double* totals) {
  HWY_ALIGN float values[kMaxHeadDim];
  const int64_t dim = call.value_dim();
  store(zeros(), values + (dim - 1) / kLanes * kLanes);
  for (int64_t i = 0; i < dim; i += kLanes / 2) {
    hn::StoreU(hn::DemoteTo(HalfFloats(), hn::LoadU(Doubles(), totals + i)), HalfFloats(), values + i);
  }
  finish_row(call, row, total, values);
}

inline KeyRange splits_of(const SequencePlan& plan) {
  return {plan.first_split, plan.first_split + plan.splits};
}

/// Whether absorb_split need not hear of `split` if it is empty.
inline bool may_skip(const AttentionCall& call, KeyRange splits, int64_t split) {
  return split != splits.begin && split + 1 != splits.end && !call.page_mass.present();
}

/// Takes the result of split number `split` of [first, end), and finishes the row after the last.
inline void absorb_split(const AttentionCall& call, const SequencePlan& plan, const QueryRow& row,
                         KeyRange splits, int64_t split, const RowSummary& summary, const float* values,
                         RowTotal& total, double* totals) {
  const bool first = split == splits.begin;
  const bool last = split + 1 == splits.end;
  if (first) start_total(call, plan, row, split, total);
  const MergeFactors factors = merge_summary(call, plan, row, split, summary, total);
  if (first && last) return finish_row(call, row, total, values);
  merge_values(factors, first, values, call.value_dim(), totals);
  if (last) finish_total(call, row, total, totals);
}
