// Laying a scenario out in each of the ways in which an engine can hold K and V.
#include <algorithm>
#include <deque>
#include <stdexcept>

#include "support/scenario.h"

namespace tkern::test {
namespace {

using Runs = std::vector<Array>;

constexpr int64_t kBadPage = 0x7FFFFFF0;

int64_t pages_for(int64_t keys, int64_t page_size) { return (keys + page_size - 1) / page_size; }

/// The keys from `first` to the end of their run.
Array keys_from(const Runs& runs, int64_t first) {
  for (const Array& part : runs) {
    if (first < part.extents[1]) return part.slice(1, first, part.extents[1] - first);
    first -= part.extents[1];
  }
  return runs.back().slice(1, 0, 0);
}

/// Copies the keys from `first` on into the first slots of `target`, [kv head, slot, dim].
void copy_keys(const Runs& runs, int64_t first, int64_t count, const Array& target) {
  for (int64_t done = 0; done < count;) {
    const Array source = keys_from(runs, first + done);
    if (source.format != target.format) throw std::invalid_argument("this route cannot mix these formats");
    const int64_t step = std::min(count - done, source.extents[1]);
    target.slice(1, done, step).assign_bytes(source.slice(1, 0, step).bytes());
    done += step;
  }
}

/// One call of the back end.
class Call {
 public:
  Call(const Scenario& scenario, const Placement& placement)
      : scenario_(scenario),
        placement_(placement),
        first_(scenario.sequences.front()),
        random_(placement.seed) {
    for (const SequenceData& sequence : scenario.sequences) {
      query_starts_.push_back(query_starts_.back() + sequence.queries());
      key_starts_.push_back(key_starts_.back() + sequence.keys());
      lengths_.push_back(sequence.keys());
      longest_ = std::max(longest_, sequence.keys());
    }
    slots_ = longest_ + (placement.seed == 0 ? 0 : random_.pick({0, 0, 7}));
    place_queries();
    place_options();
  }

  Results run() {
    if (placement_.route == Route::dense) {
      run_dense();
    } else if (placement_.route == Route::ragged) {
      run_ragged();
    } else if (placement_.route == Route::blocks) {
      run_blocks();
    } else {
      run_paged();
    }
    Results results;
    for (int64_t s = 0; s < count(); ++s) {
      results.push_back({rows_of(out_, s), rows_of(log_sum_exp_, s), rows_of(page_mass_, s)});
    }
    return results;
  }

 private:
  [[nodiscard]] bool dense() const { return placement_.route == Route::dense; }
  [[nodiscard]] int64_t count() const { return static_cast<int64_t>(scenario_.sequences.size()); }
  [[nodiscard]] const SequenceData& sequence(int64_t s) const { return scenario_.sequences.begin()[s]; }
  [[nodiscard]] int64_t heads() const { return first_.q.extents[0]; }
  [[nodiscard]] int64_t kv_heads() const { return first_.k[0].extents[0]; }

  /// Seed 0 is the plainest layout.
  bool toss() { return placement_.seed != 0 && random_.chance(0.5); }
  Layout layout() { return placement_.seed != 0 ? random_.layout() : Layout{}; }
  Array index_array(const std::vector<int64_t>& values) {
    return indices(values, toss() ? Format::i64 : Format::i32);
  }

  /// With the two axes before the last in either order in memory.
  Array new_array(Format format, Shape shape) {
    if (!toss()) return {format, shape, layout()};
    const int rank = static_cast<int>(shape.size());
    std::swap(shape.end()[-2], shape.end()[-3]);
    return Array(format, shape, layout()).transposed(rank - 2, rank - 3);
  }

  /// A row for each query and each of `row_heads`, with the axes that this route takes.
  Array new_rows(Format format, int64_t row_heads, int64_t width) {
    return new_array(format, dense() ? Shape{count(), row_heads, first_.queries(), width}
                                     : Shape{query_starts_.back(), row_heads, width});
  }

  /// One sequence's part of new_rows, as [head, query, width].
  [[nodiscard]] Array rows_of(const Array& rows, int64_t s) const {
    if (!rows.present()) return {};
    return dense() ? rows.at(0, s)
                   : rows.slice(0, query_starts_.begin()[s], sequence(s).queries()).transposed(0, 1);
  }

  void place_queries() {
    q_ = new_rows(first_.q.format, heads(), first_.q.width());
    for (int64_t s = 0; s < count(); ++s) rows_of(q_, s).assign_bytes(sequence(s).q.bytes());
    const bool fits = scenario_.out_format == q_.format && first_.v[0].width() == q_.width();
    out_ = placement_.in_place && fits ? q_ : new_rows(scenario_.out_format, heads(), first_.v[0].width());
  }

  void place_options() {
    options_ = scenario_.options;
    const bool causal = options_.causal.value_or(false);
    const bool causal_by_default = !dense() && placement_.route != Route::ragged;
    options_.causal = causal;
    if (causal == causal_by_default && toss()) options_.causal.reset();
    options_.alibi_slopes = scenario_.alibi_slopes;
    options_.sinks = scenario_.sinks;
    options_.fp8_scales = {scenario_.k_scales, scenario_.v_scales};
    if (placement_.with_log_sum_exp) {
      log_sum_exp_ = new_rows(Format::f32, heads(), 1);
      options_.log_sum_exp = log_sum_exp_.at(log_sum_exp_.rank - 1, 0);
    }
    if (options_.mass_page_size > 0) {
      page_mass_ =
          new_rows(Format::f32, heads(), pages_for(slots_, options_.mass_page_size) + (toss() ? 2 : 0));
      options_.page_mass = page_mass_;
    }
    if (first_.mask.present()) {
      const Array mask = keep(new_rows(first_.mask.format, first_.mask.extents[0], slots_));
      for (int64_t s = 0; s < count(); ++s) {
        rows_of(mask, s).slice(2, 0, sequence(s).keys()).assign_bytes(sequence(s).mask.bytes());
      }
      options_.mask = !dense() && mask.extents[1] == 1 && toss() ? mask.at(1, 0) : mask;
    }
    if (first_.tree.present()) place_trees();
    if (first_.key_indices.present()) place_key_indices();
    if (placement_.route == Route::blocks) {
      options_.query_start.reset();
    } else if (scenario_.explicit_positions) {
      std::vector<int64_t> all;
      for (const SequenceData& each : scenario_.sequences)
        all.insert(all.end(), each.positions.begin(), each.positions.end());
      const bool small =
          std::all_of(all.begin(), all.end(), [](int64_t p) { return p == static_cast<int32_t>(p); });
      const Array positions = keep(small ? index_array(all) : indices(all, Format::i64));
      options_.query_positions = dense() ? positions.reshaped({count(), first_.queries()}) : positions;
    }
  }

  void place_trees() {
    int64_t drafts = 0;
    for (const SequenceData& each : scenario_.sequences) drafts = std::max(drafts, each.queries());
    const Array trees = keep(new_rows(Format::boolean, 1, drafts));
    for (int64_t s = 0; s < count(); ++s)
      rows_of(trees, s).slice(2, 0, sequence(s).queries()).assign_bytes(sequence(s).tree.bytes());
    options_.tree_mask = trees.at(1, 0);
  }

  void place_key_indices() {
    const Shape& shape = first_.key_indices.shape;
    const Array lists = keep(new_rows(toss() ? Format::i64 : Format::i32, shape[0], shape[2]));
    for (int64_t s = 0; s < count(); ++s) rows_of(lists, s).assign(sequence(s).key_indices);
    const Array shortest = dense() && count() == 1 ? lists.at(1, 0).at(0, 0) : lists.at(1, 0);
    options_.key_indices = shape[0] > 1 || toss() ? lists : (toss() ? lists.at(1, 0) : shortest);
  }

  Array keep(const Array& array) { return kept_.emplace_back(array); }

  template <class Body>
  void call(const Body& body) {
    const Snapshot before;
    EXPECT_OK(body()) << describe(scenario_) << "; " << describe(placement_);
    EXPECT_TRUE(before.unchanged({out_, log_sum_exp_, page_mass_}));
  }

  /// Arrays of [outer, kv head, slot, dim] for K and for V.
  std::pair<Array, Array> new_pools(int64_t outer, int64_t slots) {
    const Array k = new_array(first_.k[0].format, {outer, kv_heads(), slots, first_.k[0].width()});
    const int64_t value_dim = first_.v[0].width();
    if (scenario_.v_inside_k) return {k, k.slice(3, 0, value_dim)};
    return {k, new_array(first_.v[0].format, {outer, kv_heads(), slots, value_dim})};
  }

  static void copy_kv(const SequenceData& from, int64_t first, int64_t keys, const Array& k, const Array& v) {
    copy_keys(from.k, first, keys, k);
    copy_keys(from.v, first, keys, v);
  }

  void run_dense() {
    const auto [k, v] = new_pools(count(), slots_);
    for (int64_t s = 0; s < count(); ++s) copy_kv(sequence(s), 0, sequence(s).keys(), k.at(0, s), v.at(0, s));
    if (key_starts_.back() != count() * slots_) options_.kv_lens = keep(index_array(lengths_));
    call([&, &k = k, &v = v] { return backend::attention(q_, k, v, out_, options_); });
  }

  /// Absent, at times, if each sequence has one query.
  Array query_starts() {
    const bool one_each = std::all_of(scenario_.sequences.begin(), scenario_.sequences.end(),
                                      [](const SequenceData& each) { return each.queries() == 1; });
    return one_each && toss() ? Array() : keep(index_array(query_starts_));
  }

  void run_ragged() {
    const auto [k_pool, v_pool] = new_pools(1, key_starts_.back() + slots_ - longest_);
    const Array k = k_pool.at(0, 0);
    const Array v = v_pool.at(0, 0);
    for (int64_t s = 0; s < count(); ++s) {
      const int64_t first = key_starts_.begin()[s];
      const int64_t keys = sequence(s).keys();
      copy_kv(sequence(s), 0, keys, k.slice(1, first, keys), v.slice(1, first, keys));
    }
    const RaggedBatch batch{query_starts(), keep(index_array(key_starts_))};
    call([&] {
      return backend::ragged_attention(q_, k.transposed(0, 1), v.transposed(0, 1), batch, out_, options_);
    });
  }

  /// A compact [kv head, capacity, dim] array of its own, in the format of the key `first`.
  Array new_page(const Runs& runs, int64_t first, int64_t capacity) {
    const Layout own = layout();
    const Shape shape{kv_heads(), capacity, runs[0].width()};
    return keep(
        Array(keys_from(runs, first).format, shape, Layout{0, own.shift, own.guard_page && capacity >= 16}));
  }

  /// `ids` are all the sequences' pages, end to end.
  PageTable page_table(const std::vector<int64_t>& ids, const std::vector<int64_t>& starts) {
    const int64_t page_size = placement_.page_size;
    PageTable table;
    table.query_starts = query_starts();
    std::vector<int64_t> last_lengths = lengths_;
    for (int64_t& length : last_lengths) length = length == 0 ? kBadPage : (length - 1) % page_size + 1;
    const bool by_last_page = placement_.route == Route::csr_last_page;
    (by_last_page ? table.last_page_lens : table.kv_lens) =
        keep(index_array(by_last_page ? last_lengths : lengths_));
    if (placement_.route == Route::csr || by_last_page) {
      table.pages = keep(index_array(ids));
      table.page_starts = keep(index_array(starts));
      return table;
    }
    const int64_t width = pages_for(slots_, page_size);
    Values rows({count(), width}, toss() ? -1 : kBadPage);
    for (int64_t s = 0; s < count(); ++s) {
      std::copy(ids.begin() + starts.begin()[s], ids.begin() + starts.begin()[s + 1],
                rows.data.begin() + s * width);
    }
    table.pages = keep(Array(toss() ? Format::i64 : Format::i32, rows, layout()));
    return table;
  }

  void free_unseen_pages(std::vector<int64_t>& ids, const std::vector<int64_t>& starts) const {
    for (int64_t s = 0; s < count(); ++s) {
      const reference::AttentionInput input = reference_input(scenario_, sequence(s));
      const int64_t keys = sequence(s).keys();
      for (int64_t first = 0; first < keys; first += placement_.page_size) {
        bool seen = false;
        for (int64_t key = first; key < std::min(first + placement_.page_size, keys); ++key) {
          for (int64_t row = 0; !seen && row < heads() * sequence(s).queries(); ++row) {
            seen = reference::sees(input, row % heads(), row / heads(), key);
          }
        }
        if (!seen) ids.begin()[starts.begin()[s] + first / placement_.page_size] = -1;
      }
    }
  }

  void run_paged() {
    const int64_t page_size = placement_.page_size;
    const bool listed = placement_.route == Route::listed;
    std::vector<int64_t> starts{0};
    for (const int64_t keys : lengths_) starts.push_back(starts.back() + pages_for(keys, page_size));
    const int64_t pages = starts.back() + 2;
    std::vector<int64_t> ids = random_.permutation(pages);
    ids.resize(ids.size() - 2);

    const auto [k_pool, v_pool] = new_pools(listed ? 0 : pages, page_size);
    std::vector<Page> k_list(static_cast<size_t>(pages), {nullptr, Format::i64});
    std::vector<Page> v_list = k_list;
    auto id = ids.begin();
    for (const SequenceData& each : scenario_.sequences) {
      for (int64_t first = 0; first < each.keys(); first += page_size, ++id) {
        const Array k = listed ? new_page(each.k, first, page_size) : k_pool.at(0, *id);
        const Array v = listed ? new_page(each.v, first, page_size) : v_pool.at(0, *id);
        copy_kv(each, first, std::min(page_size, each.keys() - first), k, v);
        k_list.begin()[*id] = {k.data, k.format};
        v_list.begin()[*id] = {v.data, v.format};
      }
    }
    const auto pages_of = [&](const std::vector<Page>& list, const Array& pool) {
      return listed ? backend::ConstPages(PageList{list.data(), pages, kv_heads(), page_size, pool.width()})
                    : backend::ConstPages(pool);
    };
    const backend::ConstPages k = pages_of(k_list, k_pool);
    const backend::ConstPages v = pages_of(v_list, v_pool);
    if (placement_.free_unseen) free_unseen_pages(ids, starts);
    const PageTable table = page_table(ids, starts);
    if (options_.mass_page_size == page_size && toss()) options_.mass_page_size = 0;
    call([&] { return backend::paged_attention(q_, k, v, table, out_, options_); });
  }

  /// Of uneven lengths, shuffled, and with some empty ones, unless the seed is 0.
  std::vector<KvBlock<void>> blocks_of(const SequenceData& from) {
    const auto position = [&](int64_t key) {
      return from.key_positions.empty() ? key : from.key_positions.begin()[key];
    };
    std::vector<KvBlock<void>> blocks;
    for (int64_t first = 0; first < from.keys();) {
      const int64_t limit =
          std::min({toss() ? random_.integer(1, placement_.page_size) : placement_.page_size,
                    keys_from(from.k, first).extents[1], keys_from(from.v, first).extents[1]});
      int64_t length = 1;
      while (length < limit && position(first + length) == position(first) + length) ++length;
      const int64_t capacity = length + (toss() ? random_.integer(1, 5) : 0);
      const Array k = new_page(from.k, first, capacity);
      const Array v = new_page(from.v, first, capacity);
      copy_kv(from, first, length, k, v);
      blocks.push_back({k.data, v.data, position(first), length, capacity, k.format, v.format});
      first += length;
    }
    if (toss()) blocks.push_back({nullptr, nullptr, from.keys() / 2, 0, 4});
    if (placement_.seed == 0) return blocks;
    std::vector<KvBlock<void>> shuffled;
    for (const int64_t i : random_.permutation(static_cast<int64_t>(blocks.size())))
      shuffled.push_back(blocks.begin()[i]);
    return shuffled;
  }

  void run_blocks() {
    std::deque<std::vector<KvBlock<void>>> arrays;
    std::vector<BlockList<void>> lists;
    for (const SequenceData& each : scenario_.sequences) {
      arrays.push_back(blocks_of(each));
      arrays.back().reserve(1);  // so that two empty lists are not the very same
      for (const int64_t position : query_positions(scenario_, each)) {
        if (!placement_.share_lists) arrays.push_back(arrays.back());
        lists.push_back({arrays.back().data(), static_cast<int64_t>(arrays.back().size()), position});
      }
    }
    call([&] {
      return backend::block_attention(q_, lists.data(), query_starts_.back(), kv_heads(), out_, options_);
    });
  }

  const Scenario& scenario_;
  const Placement& placement_;
  const SequenceData& first_;
  Random random_;
  std::vector<int64_t> query_starts_{0}, key_starts_{0}, lengths_;
  int64_t longest_ = 0;
  int64_t slots_ = 0;  ///< Room for the longest sequence, or a little more.
  Array q_, out_, log_sum_exp_, page_mass_;
  AttentionOptions options_;
  std::deque<Array> kept_;  ///< What the options and tables point to.
};

}  // namespace

Results run(const Scenario& scenario, const Placement& placement) {
  const auto differs = [&](const SequenceData& each) {
    return each.queries() != scenario.sequences[0].queries();
  };
  if (placement.route != Route::dense ||
      std::none_of(scenario.sequences.begin(), scenario.sequences.end(), differs)) {
    return Call(scenario, placement).run();
  }
  // A dense batch has one count of queries.
  Results results;
  for (const SequenceData& sequence : scenario.sequences) {
    Scenario alone = scenario;
    alone.sequences = {sequence};
    results.push_back(Call(alone, placement).run()[0]);
  }
  return results;
}

}  // namespace tkern::test
