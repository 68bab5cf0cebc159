// Attention, with K and V always read from memory. Names hold heads/kv heads x head size/keys.
#include "tkern/attention.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "array.h"
#include "measure.h"

namespace bench {
namespace {

using tkern::Format;

constexpr int64_t kPageSize = 16;

struct Shape {
  int64_t heads, kv_heads, dim, keys;
  int64_t queries = 1;
  int64_t batch = 1;

  [[nodiscard]] std::string name() const {
    using std::to_string;
    std::string text = (queries == keys ? "prefill/" : "decode/") + to_string(heads) + "/" +
                       to_string(kv_heads) + "x" + to_string(dim) + "/" + to_string(keys);
    if (queries > 1 && queries < keys) text += "/queries:" + to_string(queries);
    return batch > 1 ? text + "/batch:" + to_string(batch) : text;
  }

  [[nodiscard]] std::shared_ptr<tkern::ScratchBuffer> scratch() const {
    return std::make_shared<tkern::ScratchBuffer>(tkern::attention_scratch_bytes(
        {batch, batch * queries, keys, heads, dim, dim, keys / kPageSize}, threads()));
  }

  /// One query is limited by memory, and more by arithmetic. Causal prefill does half of the products.
  [[nodiscard]] Case rated(const Kernel& kernel, Format format) const {
    if (queries == 1)
      return {kernel, static_cast<double>(2 * batch * kv_heads * keys * tkern::row_bytes(format, dim)),
              Ceiling::read};
    return {kernel, static_cast<double>((queries == keys ? 2 : 4) * batch * heads * queries * keys * dim),
            Ceiling::fma};
  }
};

Case dense(const Shape& s, Format format, bool with_page_mass = false,
           const tkern::AttentionOptions& chosen = {true}, Format activations = Format::f32) {
  const Array q(activations, {s.batch, s.heads, s.queries, s.dim}),
      out(activations, {s.batch, s.heads, s.queries, s.dim});
  const Array k = cold_array(format, {s.batch, s.kv_heads, s.keys, s.dim});
  const Array v = cold_array(format, {s.batch, s.kv_heads, s.keys, s.dim});
  const Array mass(Format::f32, {s.batch, s.heads, s.queries, s.keys / kPageSize});
  const auto kernel = [=, scratch = s.scratch()](int64_t turn, const tkern::Executor& executor) {
    tkern::AttentionOptions options = chosen;
    if (with_page_mass) options.page_mass = *mass, options.mass_page_size = kPageSize;
    return tkern::attention(*q, k[turn], v[turn], *out, *scratch, options, executor);
  };
  return s.rated(kernel, format);
}

/// Attends over `keys` keys under a key mask that keeps s.keys of them: half at each end.
Case key_masked(const Shape& s, int64_t keys) {
  const Array q(Format::f32, {1, s.heads, s.queries, s.dim}),
      out(Format::f32, {1, s.heads, s.queries, s.dim});
  const Array k(Format::f16, {1, s.kv_heads, keys, s.dim}), v(Format::f16, {1, s.kv_heads, keys, s.dim});
  std::vector<uint8_t> mask(static_cast<size_t>(keys));
  std::fill_n(mask.begin(), s.keys / 2, 1);
  std::fill_n(mask.rbegin(), s.keys / 2, 1);
  const auto scratch = Shape{s.heads, s.kv_heads, s.dim, keys, s.queries}.scratch();
  const auto masked = [=](int64_t /*turn*/, const tkern::Executor& executor) {
    tkern::AttentionOptions options;
    options.mask = tkern::view(mask.data(), keys);
    return tkern::attention(*q, *k, *v, *out, *scratch, options, executor);
  };
  const auto alone = [=](int64_t /*turn*/, const tkern::Executor& executor) {
    return tkern::attention(*q, (*k).slice(2, 0, s.keys), (*v).slice(2, 0, s.keys), *out, *scratch, {},
                            executor);
  };
  return s.rated(masked, Format::f16).against("kept_keys", alone);
}

/// Decodes over `keys` keys with a window of s.keys. Each turn the sequence starts one window later.
Case windowed(const Shape& s, int64_t keys) {
  const int64_t turns =
      cold_copies(static_cast<double>(s.kv_heads * s.keys * tkern::row_bytes(Format::f16, s.dim)));
  const Array q(Format::f32, {1, s.heads, 1, s.dim}), out(Format::f32, {1, s.heads, 1, s.dim});
  const Array k(Format::f16, {1, s.kv_heads, keys + turns * s.keys, s.dim}),
      v(Format::f16, {1, s.kv_heads, keys + turns * s.keys, s.dim});
  const auto scratch = Shape{s.heads, s.kv_heads, s.dim, keys}.scratch();
  const auto kernel = [=](int64_t turn, const tkern::Executor& executor) {
    tkern::AttentionOptions options{true};
    options.window = s.keys;
    const int64_t first = turn % turns * s.keys;
    return tkern::attention(*q, (*k).slice(2, first, keys), (*v).slice(2, first, keys), *out, *scratch,
                            options, executor);
  };
  return s.rated(kernel, Format::f16);
}

/// Each query names s.keys of `keys` keys, at random and in no order. Each turn has other keys, and so has
/// the contiguous run that it is measured against. With `value_dim`, V is the first so many channels of K.
Case top_k(const Shape& s, int64_t keys, Format format, int64_t value_dim = 0) {
  const int64_t width = value_dim != 0 ? value_dim : s.dim, runs = keys / s.keys;
  const Array q(Format::f32, {1, s.heads, s.queries, s.dim}),
      out(Format::f32, {1, s.heads, s.queries, width});
  const Array k = cold_array(format, {1, s.kv_heads, keys, s.dim});
  const Array v = value_dim != 0 ? k : cold_array(format, {1, s.kv_heads, keys, s.dim});
  const Array order(shuffled(keys), {runs, s.keys});
  const auto scratch = Shape{s.heads, s.kv_heads, s.dim, keys, s.queries}.scratch();
  const auto named = [=](int64_t turn, const tkern::Executor& executor) {
    tkern::AttentionOptions options;
    options.key_indices = (*order).slice(0, turn * s.queries % runs, s.queries);
    return tkern::attention(*q, k[turn], v[turn].slice(3, 0, width), *out, *scratch, options, executor);
  };
  const auto contiguous = [=](int64_t turn, const tkern::Executor& executor) {
    const int64_t first = turn % runs * s.keys;
    return tkern::attention(*q, k[turn].slice(2, first, s.keys),
                            v[turn].slice(2, first, s.keys).slice(3, 0, width), *out, *scratch, {}, executor);
  };
  return s.rated(named, format).against("contiguous", contiguous);
}

/// One sequence in shuffled f16 pages.
struct Paged {
  explicit Paged(const Shape& s)
      : pages(s.keys / kPageSize),
        q(Format::f32, {s.queries, s.heads, s.dim}),
        out(Format::f32, {s.queries, s.heads, s.dim}),
        k(cold_array(Format::f16, {pages, s.kv_heads, kPageSize, s.dim})),
        v(cold_array(Format::f16, {pages, s.kv_heads, kPageSize, s.dim})),
        order(shuffled(pages)),
        scratch(s.scratch()) {}

  int64_t pages;
  Array q, out, k, v;
  std::vector<int32_t> order;
  std::shared_ptr<tkern::ScratchBuffer> scratch;
};

Case paged(const Shape& s) {
  const auto kernel = [s, p = Paged(s)](int64_t turn, const tkern::Executor& executor) {
    const int64_t starts[] = {0, s.queries};
    const tkern::PageTable table{tkern::view(p.order.data(), 1, p.pages), tkern::view(&s.keys, 1),
                                 tkern::view(starts, 2)};
    return tkern::paged_attention(*p.q, p.k[turn], p.v[turn], table, *p.out, *p.scratch, {}, executor);
  };
  return s.rated(kernel, Format::f16);
}

/// Sequences of s.keys keys, of which all but the last `own` are the same pages.
Case shared_prefix(const Shape& s, int64_t own) {
  const int64_t width = s.keys / kPageSize, shared = width - own / kPageSize;
  const int64_t pages = shared + s.batch * (width - shared);
  const std::vector<int32_t> order = shuffled(pages);
  std::vector<int32_t> ids;
  for (auto next = order.begin() + shared; next != order.end(); next += width - shared) {
    ids.insert(ids.end(), order.begin(), order.begin() + shared);
    ids.insert(ids.end(), next, next + (width - shared));
  }
  const Array table(ids, {s.batch, width});
  const Array lengths(std::vector<int32_t>(static_cast<size_t>(s.batch), static_cast<int32_t>(s.keys)),
                      {s.batch});
  const Array q(Format::f32, {s.batch, s.heads, s.dim}), out(Format::f32, {s.batch, s.heads, s.dim});
  const Array k = cold_array(Format::f16, {pages, s.kv_heads, kPageSize, s.dim});
  const Array v = cold_array(Format::f16, {pages, s.kv_heads, kPageSize, s.dim});
  const auto scratch = s.scratch();
  const auto sharing = [&](int64_t keys) -> Kernel {
    return [=](int64_t turn, const tkern::Executor& executor) {
      tkern::AttentionOptions options;
      options.shared_prefix = keys;
      return tkern::paged_attention(*q, k[turn], v[turn], {*table, *lengths}, *out, *scratch, options,
                                    executor);
    };
  };
  return {sharing(s.keys - own), static_cast<double>(4 * s.batch * s.heads * s.keys * s.dim), Ceiling::fma,
          sharing(0), "unshared"};
}

Case block_lists(const Shape& s) {
  const Paged p(s);
  const int64_t copies = cold_copies(p.k.bytes());
  auto blocks = std::make_shared<std::vector<tkern::KvBlock<void>>>();
  for (int64_t i = 0; i < copies * p.pages; ++i) {
    const int64_t copy = i / p.pages, page = p.order[static_cast<size_t>(i % p.pages)];
    blocks->push_back({p.k[copy].slice(0, page, 1).data, p.v[copy].slice(0, page, 1).data,
                       i % p.pages * kPageSize, kPageSize, kPageSize, Format::f16, Format::f16});
  }
  auto lists = std::make_shared<std::vector<tkern::BlockList<void>>>();
  for (int64_t i = 0; i < copies * s.queries; ++i) {
    lists->push_back({blocks->data() + i / s.queries * p.pages, p.pages, s.keys - s.queries + i % s.queries});
  }
  const auto kernel = [=, keep_alive = blocks](int64_t turn, const tkern::Executor& executor) {
    return tkern::block_attention(*p.q, lists->data() + turn % copies * s.queries, s.queries, s.kv_heads,
                                  *p.out, *p.scratch, {}, executor);
  };
  return s.rated(kernel, Format::f16);
}

/// Neighboring shapes, among which a dip in speed would show.
void add_sweep() {
  std::vector<Shape> shapes;
  for (int64_t group = 1; group <= 16; ++group) shapes.push_back({4 * group, 4, 128, 8192});
  for (const int64_t dim : {32, 40, 64, 72, 80, 96, 111, 160, 192, 256, 512, 576}) {
    shapes.push_back({16, 4, dim, 8192});
    shapes.push_back({8, 2, dim, 1024, 1024});
  }
  for (const int64_t queries : {2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 32, 33, 63, 64, 65, 128, 256}) {
    shapes.push_back({32, 8, 128, 2048, queries});
  }
  for (int64_t keys = 1 << 14; keys <= 1 << 20; keys *= 4) shapes.push_back({4, 1, 128, keys});
  for (const Shape& s : shapes) {
    add("sweep/" + s.name(),
        [=] { return dense(s, Format::f16).against("bf16", dense(s, Format::bf16).kernel); });
  }
}

/// Products on bytes and on bf16, against exact f16.
void add_dot_products() {
  tkern::AttentionOptions fast{true};
  fast.precision = tkern::Precision::fast;
  const auto add_against_f16 = [](const std::string& name, const Shape& s, Format format,
                                  const tkern::AttentionOptions& options, Format activations) {
    add(s.name() + "/" + name_of(format) + name, [=] {
      return dense(s, format, false, options, activations).against("f16", dense(s, Format::f16).kernel);
    });
  };
  for (const Shape& s : {Shape{9, 3, 64, 8192}, Shape{32, 8, 128, 4096}, Shape{32, 8, 128, 32768},
                         Shape{8, 2, 256, 8192}, Shape{32, 32, 128, 4096}}) {
    for (const Format format : {Format::q8_0, Format::q4_0})
      add_against_f16("/fast", s, format, fast, Format::f32);
  }
  for (const Shape& s :
       {Shape{9, 3, 64, 512, 512}, Shape{9, 3, 64, 2048, 2048}, Shape{32, 8, 128, 2048, 2048},
        Shape{8, 2, 256, 2048, 2048}, Shape{32, 8, 128, 4096, 3}, Shape{32, 8, 128, 4096, 8}}) {
    for (const Format format : {Format::f16, Format::q8_0})
      add_against_f16("/fast", s, format, fast, Format::f32);
    add_against_f16("/bf16_queries", s, Format::bf16, {true}, Format::bf16);
  }
}

}  // namespace

void add_attention() {
  const Shape prefill{32, 8, 128, 2048, 2048}, small_prefill{9, 3, 64, 2048, 2048};
  const Shape decode{32, 8, 128, 4096}, long_decode{32, 8, 128, 32768}, small_decode{9, 3, 64, 2048};
  const auto f16 = [](const Shape& s) { return dense(s, Format::f16).kernel; };

  for (const int64_t batch : {4, 64}) {
    const Shape s{32, 8, 128, 8192 + 256, 1, batch};
    add(s.name() + "/shared_prefix:8192", [=] { return shared_prefix(s, 256); });
  }

  for (const Shape& s : {Shape{9, 3, 64, 512, 512}, small_prefill, prefill, Shape{8, 2, 256, 2048, 2048},
                         small_decode, decode, long_decode, Shape{32, 8, 128, 2048, 1, 16},
                         Shape{8, 2, 256, 8192}, Shape{32, 32, 128, 4096}, Shape{32, 8, 128, 4096, 8}}) {
    for (const Format format : {Format::f32, Format::f16, Format::bf16})
      add(s.name() + "/" + name_of(format), [=] { return dense(s, format); });
  }
  for (const Shape& s : {small_prefill, small_decode, long_decode}) {
    for (const Format format :
         {Format::q8_0, Format::q4_0, Format::q4_1, Format::affine3, Format::affine2, Format::fp8_e4m3}) {
      add(s.name() + "/" + name_of(format), [=] { return dense(s, format).against("f16", f16(s)); });
    }
  }
  for (const Shape& s : {small_prefill, prefill, small_decode, decode, long_decode}) {
    add(s.name() + "/pages_of_16", [=] { return paged(s).against("dense", f16(s)); });
    add(s.name() + "/blocks_of_16", [=] { return block_lists(s).against("dense", f16(s)); });
  }
  tkern::AttentionOptions invariant{true};
  invariant.chunk_invariant = true;
  for (const Shape& s : {small_prefill, prefill, Shape{8, 2, 256, 2048, 2048}}) {
    add(s.name() + "/chunk_invariant",
        [=] { return dense(s, Format::f16, false, invariant).against("without", f16(s)); });
  }
  for (const Shape& s : {decode, long_decode}) {
    add(s.name() + "/page_mass", [=] { return dense(s, Format::f16, true).against("without", f16(s)); });
  }
  add("decode/32/8x128/131072/window:4096",
      [=] { return windowed(decode, 131072).against("4096_keys", f16(decode)); });
  for (const Shape& s : {small_decode, Shape{32, 8, 128, 2048}, Shape{32, 8, 128, 2048, 32}}) {
    for (const Format format : {Format::f16, Format::q8_0})
      add(s.name() + "/" + name_of(format) + "/top_k_of:131072", [=] { return top_k(s, 131072, format); });
  }
  for (const Shape& s : {Shape{16, 1, 576, 2048}, Shape{128, 1, 576, 2048}, Shape{128, 1, 576, 2048, 8}})
    add(s.name() + "/bf16/top_k_of:131072", [=] { return top_k(s, 131072, Format::bf16, 512); });
  for (const Shape& s : {Shape{8, 2, 64, 1024}, Shape{8, 2, 64, 1024, 512}}) {
    add(s.name() + "/key_mask_of:100000", [=] { return key_masked(s, 100'000); });
  }
  for (const Shape& s : {Shape{8, 1, 128, 2048, 2048}, Shape{32, 1, 128, 32768}}) {
    add(s.name() + "/threads",
        [=] { return dense(s, Format::f16).against("one_thread", on_one_thread(f16(s))); });
  }
  add_dot_products();
  add_sweep();
}

}  // namespace bench
