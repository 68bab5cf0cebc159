// Fuzzes attention in its four forms and as a plan, the merge, and the page steps.
#include <algorithm>
#include <memory>

#include "call.h"

namespace fuzz {
namespace {

struct Heads {
  int64_t kv, query, dim, value_dim;
};

Heads draw_heads(Call& call) {
  const int64_t kv = call.size(3);
  const int64_t largest = call.between(0, 15) == 15 ? 1024 : 140;
  return {call.integer(kv), call.flag() ? kv * call.count(5) : call.integer(kv),
          call.integer(call.size(largest)), call.integer(call.size(largest))};
}

/// The lengths of a batch, and where each sequence starts.
struct Lengths {
  std::vector<int64_t> each, starts{0};
  int64_t longest = 0;

  void add(int64_t length) {
    each.push_back(length);
    starts.push_back(starts.back() + length);
    longest = std::max(longest, length);
  }
  [[nodiscard]] int64_t total() const { return starts.back(); }
  [[nodiscard]] int64_t shortest() const { return each.empty() ? 0 : std::ranges::min(each); }
};

Lengths draw_lengths(Call& call, int64_t count, int64_t largest) {
  Lengths lengths;
  for (int64_t i = 0; i < count; ++i) lengths.add(call.size(largest + 1) - 1);
  return lengths;
}

/// Enough to be split among threads, where the heads are small.
int64_t most_keys(const Heads& heads) { return std::max(heads.dim, heads.value_dim) <= 16 ? 5000 : 300; }

/// What the four forms share. `rows` is the shape of q without its last axis.
struct Attention {
  Call& call;
  tkern_view q{}, out{};
  tkern_attention_options* options;
  int32_t threads;
  tkern_scratch scratch{};

  Attention(Call& drawn_from, const Heads& heads, const Shape& rows, int64_t sequences, int64_t keys,
            int64_t shortest, int64_t blocks = -1)
      : call(drawn_from),
        options(call.sized(tkern_attention_options_init)),
        threads(static_cast<int32_t>(call.between(1, 5))) {
    const auto with_width = [&](int64_t width) {
      Shape shape = rows;
      shape.push_back(width);
      return shape;
    };
    const bool dense = rows.size() == 3;
    q = call.input(call.float_format(), with_width(heads.dim));
    out = heads.dim == heads.value_dim
              ? call.output_or_in_place(q, call.float_format(), with_width(heads.dim))
              : call.output(call.float_format(), with_width(heads.value_dim));
    draw_scalar_options();
    if (call.flag())
      options->mask = call.mask(call.flag() ? with_width(call.flag() ? keys : 1) : Shape{keys});
    if (call.damage()) options->mask_cache = call.output(TKERN_I32, {call.size(5000)});
    if (blocks < 0 ? call.flag() : call.damage())
      options->tree_mask = call.input(TKERN_BOOLEAN, {dense ? rows[2] : rows[0], call.integer(70)});
    if (call.flag()) options->alibi_slopes = call.input(call.float_format(), {heads.query});
    if (call.flag()) options->sinks = call.input(call.float_format(), {heads.query});
    if (call.flag()) options->log_sum_exp = call.row_values(rows, Use::output);
    const int64_t named =
        (blocks < 0 ? call.between(0, 2) == 2 : call.damage()) ? draw_key_indices(rows, heads, shortest) : 0;
    if (named == 0 ? call.flag() : call.damage()) {
      const int64_t page_size = call.size(100);
      options->mass_page_size = call.integer(page_size);
      options->page_mass = call.output(TKERN_F32, with_width(keys / page_size + 1));
    }
    options->fp8_scales = {call.scales(heads.kv), call.scales(heads.kv)};
    const int64_t positions = blocks < 0 || call.damage() ? call.between(0, 2) : 0;
    options->has_query_start = positions == 1;
    options->query_start = call.integer(call.between(-3, keys + 3));
    if (positions == 2) options->query_positions = call.indices({dense ? rows[2] : rows[0]}, -3, keys + 3);

    const auto tokens =
        static_cast<int64_t>(static_cast<uint64_t>(rows[0]) * static_cast<uint64_t>(dense ? rows[2] : 1));
    tkern_attention_limits* limits = call.sized(tkern_attention_limits_init);
    *limits = {limits->size, sequences, tokens,          call.integer(keys),
               heads.query,  heads.dim, heads.value_dim, std::max<int64_t>(blocks, 0),
               named};
    scratch = call.scratch(tkern_attention_scratch_bytes(limits, call.enumerator(threads)));
  }

  /// Returns their width.
  int64_t draw_key_indices(Shape shape, const Heads& heads, int64_t shortest) {
    shape[1] = heads.kv;
    if (call.flag()) shape.erase(shape.begin() + 1);
    shape.push_back(call.size(1000));
    options->key_indices = call.indices(shape, -1, shortest - 1);
    return shape.back();
  }

  void draw_scalar_options() {
    options->causal = call.enumerator(call.between(-1, 1));
    options->has_scale = call.flag();
    options->scale = call.single(0.25F);
    options->softcap = call.single(call.flag() ? 5.0F : 0.0F);
    options->window = call.integer(call.flag() ? call.size(300) : 0);
    options->has_window_left = call.flag(), options->window_left = call.integer(call.size(300) - 1);
    options->has_window_right = call.flag(), options->window_right = call.integer(call.size(300) - 1);
    options->chunk = call.integer(call.flag() ? call.size(300) : 0);
    options->chunk_invariant = call.flag();
    options->integer_query = call.flag();
    options->precision = call.integer(call.between(TKERN_EXACT, TKERN_FAST));
    if (call.flag()) options->trace = call.keep(std::vector<tkern_trace>(1));
  }

  /// Makes the call in one step, or through a plan.
  template <class OneStep, class Planner, class... Arguments>
  void run(OneStep one_step, Planner planner, Arguments... kv) {
    const tkern_executor* executor = call.executor(threads);
    if (!call.flag()) return call.run([&] { return one_step(q, kv..., out, scratch, options, executor); });
    const int32_t planned = call.enumerator(threads);
    const auto running = static_cast<int32_t>(call.between(1, 6));
    const std::unique_ptr<tkern_attention_plan, void (*)(tkern_attention_plan*)> plan(
        tkern_attention_plan_create(), tkern_attention_plan_destroy);
    call.run([&] {
      const tkern_status status = planner(q, kv..., out, scratch, options, planned, plan.get());
      for (const auto step : {tkern_run_attention, tkern_finish_attention}) {
        for (int32_t thread = -1; thread <= running; ++thread) step(plan.get(), thread, running);
      }
      return status;
    });
  }
};

void dense(Call& call) {
  const Heads heads = draw_heads(call);
  const int64_t batch = call.extent(3), tokens = call.extent(70);
  const int64_t keys = std::clamp<int64_t>(call.extent(most_keys(heads)), 0, int64_t{1} << 56);
  const tkern_view k = call.input(call.kv_format(), {batch, heads.kv, keys, heads.dim});
  const tkern_view v = call.input(call.kv_format(), {batch, heads.kv, keys, heads.value_dim});
  const int64_t shortest = call.flag() ? keys : call.between(0, keys);
  Attention attention(call, heads, {batch, heads.query, tokens}, batch, keys, shortest);
  if (call.flag()) attention.options->kv_lens = call.indices({batch}, shortest, keys);
  attention.run(tkern_attention, tkern_plan_attention, k, v);
}

void ragged(Call& call) {
  const Heads heads = draw_heads(call);
  const int64_t sequences = call.count(4);
  const Lengths queries = draw_lengths(call, sequences, 70);
  const Lengths keys = draw_lengths(call, sequences, most_keys(heads));
  const tkern_view k = call.input(call.kv_format(), {keys.total(), heads.kv, heads.dim});
  const tkern_view v = call.input(call.kv_format(), {keys.total(), heads.kv, heads.value_dim});
  const tkern_view query_starts = call.table(queries.starts);
  const tkern_view key_starts = call.table(keys.starts);
  Attention(call, heads, {queries.total(), heads.query}, sequences, keys.longest, keys.shortest())
      .run(tkern_ragged_attention, tkern_plan_ragged_attention, k, v, query_starts, key_starts);
}

void paged(Call& call) {
  const Heads heads = draw_heads(call);
  const int64_t sequences = call.count(4), pages = call.size(6), page_size = call.size(130);
  const Lengths keys = draw_lengths(call, sequences, most_keys(heads));
  const tkern_pages* k = call.pages({pages, heads.kv, page_size, heads.dim}, Use::input);
  const tkern_pages* v = call.pages({pages, heads.kv, page_size, heads.value_dim}, Use::input);
  Lengths owned, last;
  for (const int64_t length : keys.each) {
    owned.add((length + page_size - 1) / page_size);
    last.add(length == 0 ? 0 : (length - 1) % page_size + 1);
  }
  auto* table = call.sized<tkern_page_table>();
  const bool csr = call.flag();
  table->pages = call.indices(csr ? Shape{owned.total()} : Shape{sequences, owned.longest},
                              call.damage(4) ? -1 : 0, pages - 1);
  if (csr) table->page_starts = call.table(owned.starts);
  if (csr && call.flag()) {
    table->last_page_lens = call.table(last.each);
  } else {
    table->kv_lens = call.table(keys.each);
  }
  int64_t tokens = sequences;
  if (call.flag()) {
    const Lengths queries = draw_lengths(call, sequences, 70);
    table->query_starts = call.table(queries.starts);
    tokens = queries.total();
  }
  Attention attention(call, heads, {tokens, heads.query}, sequences, keys.longest, keys.shortest());
  // With a single page in the pool, any prefix is shared.
  if (pages == 1 || call.damage()) {
    const int64_t shortest = keys.shortest();
    const int64_t form = call.between(0, 2);
    if (form != 0) attention.options->prefix_groups = call.table({0, call.between(0, sequences), sequences});
    if (form == 2) attention.options->prefix_lens = call.indices({2}, 0, shortest);
    attention.options->shared_prefix = call.integer(form == 2 ? 0 : call.between(0, shortest));
  }
  attention.run(tkern_paged_attention, tkern_plan_paged_attention, k, v, call.damage() ? nullptr : table);
}

/// Blocks in any order, with gaps. Adds their lengths to `keys`.
std::vector<tkern_kv_block> draw_blocks(Call& call, const Heads& heads, Lengths& keys) {
  std::vector<tkern_kv_block> blocks(static_cast<size_t>(call.between(0, 5)));
  int64_t position = 0, total = 0;
  for (tkern_kv_block& block : blocks) {
    const int64_t length = call.size(most_keys(heads) / 2) - 1;
    position += call.flag() ? call.size(500) : 0;
    block.first_position = call.integer(position);
    block.length = call.integer(length);
    block.capacity = call.integer(length + call.between(0, 3));
    block.k_format = call.enumerator(call.kv_format());
    block.v_format = call.enumerator(call.kv_format());
    block.k = call.compact(block.k_format, {heads.kv, block.capacity, heads.dim}, Use::input);
    block.v = call.compact(block.v_format, {heads.kv, block.capacity, heads.value_dim}, Use::input);
    position += length, total += length;
  }
  std::ranges::rotate(blocks, blocks.begin() + call.between(0, std::ssize(blocks)));
  keys.add(total);
  return blocks;
}

void block_lists(Call& call) {
  const Heads heads = draw_heads(call);
  std::vector<tkern_block_list> lists;
  Lengths keys;
  int64_t block_count = 0;
  for (int64_t sequence = call.count(3); sequence > 0; --sequence) {
    const std::vector<tkern_kv_block> blocks = draw_blocks(call, heads, keys);
    const int64_t count = std::min(call.integer(std::ssize(blocks)), std::ssize(blocks));
    const tkern_kv_block* kept = call.damage() ? nullptr : call.keep(blocks);
    const int64_t first = call.between(-3, 1000);
    const int64_t tokens = call.size(40);
    for (int64_t token = 0; token < tokens; ++token) lists.push_back({kept, count, first + token});
    lists.back().position = call.integer(lists.back().position);
    block_count += std::ssize(blocks);
  }
  const int64_t tokens = std::ssize(lists);
  Attention attention(call, heads, {tokens, heads.query}, std::ssize(keys.each), keys.longest, 0,
                      block_count);
  // Blocks take their head sizes from q and out, so with other sizes there they would claim other memory.
  if (attention.q.extents[2] > heads.dim || attention.out.extents[2] > heads.value_dim) return;
  const tkern_block_list* kept = call.damage() ? nullptr : call.keep(lists);
  attention.run(tkern_block_attention, tkern_plan_block_attention, kept,
                std::min(call.integer(tokens), tokens), heads.kv);
}

void merge(Call& call) {
  Shape rows(static_cast<size_t>(call.between(1, 3)));
  for (int64_t& extent : rows) extent = call.extent(6);
  Shape shape = rows;
  shape.push_back(call.integer(call.size(200)));
  std::vector<tkern_attention_part> parts(static_cast<size_t>(call.between(0, 5)));
  for (tkern_attention_part& part : parts)
    part = {call.input(call.float_format(), shape), call.row_values(rows, Use::input)};
  const tkern_view out = parts.empty()
                             ? call.output(call.float_format(), shape)
                             : call.output_or_in_place(parts.back().out, call.float_format(), shape);
  const tkern_view log_sum_exp = call.flag() ? call.row_values(rows, Use::output) : tkern_view{};
  const int64_t count = std::min(call.integer(std::ssize(parts)), std::ssize(parts));
  const tkern_attention_part* kept = call.damage() ? nullptr : call.keep(parts);
  const tkern_executor* executor = call.executor(static_cast<int32_t>(call.between(1, 4)));
  call.run([&] { return tkern_merge_attention(kept, count, out, log_sum_exp, executor); });
}

void page_steps(Call& call) {
  const Heads heads = draw_heads(call);
  const int64_t queries = call.extent(9);
  const Lengths tokens = draw_lengths(call, call.between(0, 4), 200);
  const auto views = [&](const auto& view_of_page) {
    std::vector<tkern_view> each(tokens.each.size());
    std::ranges::transform(tokens.each, each.begin(), view_of_page);
    const int64_t count = std::min(call.integer(std::ssize(each)), std::ssize(each));
    return tkern_page_views{call.damage() ? nullptr : call.keep(each), count};
  };
  const auto keys = views([&](int64_t n) { return call.input(call.kv_format(), {heads.kv, n, heads.dim}); });
  const auto values = views([&](int64_t n) {
    return call.input(call.kv_format(), {heads.kv, n, heads.value_dim});
  });
  const int64_t step = call.between(0, 2);
  auto* options = call.sized(tkern_page_step_options_init);
  options->has_scale = call.flag();
  options->scale = call.single(0.25F);
  options->fp8_scales = {call.scales(heads.kv), call.scales(heads.kv)};
  if (step == 2 && call.flag()) {
    options->known_logits = views([&](int64_t n) {
      return call.flag() ? call.input(TKERN_F32, {queries, heads.query, n}) : tkern_view{};
    });
  }
  const Shape scores{queries, heads.query, tokens.total()};
  const tkern_view q = call.input(call.float_format(), {queries, heads.query, heads.dim});
  const tkern_view logits = call.array(TKERN_F32, scores, step == 1 ? Use::input : Use::output);
  const tkern_view weights = step == 2 ? call.output_or_in_place(logits, TKERN_F32, scores) : logits;
  const tkern_view out = call.output(TKERN_F32, {queries, heads.query, heads.value_dim});
  const tkern_executor* executor = call.executor(static_cast<int32_t>(call.between(1, 4)));
  call.run([&] {
    if (step == 0) return tkern_score_pages(q, keys, logits, options, executor);
    if (step == 1) return tkern_mix_pages(weights, values, out, options, executor);
    return tkern_decode_step(q, keys, values, logits, weights, out, options, executor);
  });
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  using namespace fuzz;
  constexpr void (*kOperations[])(Call&) = {dense, ragged, paged, block_lists, merge, page_steps};
  Call call(bytes, count);
  kOperations[call.between(0, std::ssize(kOperations) - 1)](call);
  return 0;
}
