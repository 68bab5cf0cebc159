// The four attention functions, and the merge of their results.
#include <algorithm>

#include "call.h"
#include "lists.h"

namespace tkern::python {
namespace {

/// In the order of read_options. A new option goes last; these defaults are the Python keywords' too.
constexpr const char* kOptionsSchema =
    "Tensor! out, Tensor!? lse, Tensor? mask=None, bool causal=False, float? scale=None, "
    "SymInt? query_start=None, Tensor? query_positions=None, SymInt? window=None, SymInt? chunk=None, "
    "float? softcap=None, Tensor? alibi_slopes=None, Tensor? sinks=None, Tensor!? page_mass=None, "
    "SymInt? mass_page_size=None, bool chunk_invariant=False, bool integer_query=False, Trace? trace=None, "
    "str precision=\"exact\", SymInt? shared_prefix=None, Tensor? prefix_groups=None, Tensor? "
    "prefix_lens=None, "
    "SymInt? window_left=None, SymInt? window_right=None, Tensor? tree_mask=None, Cache? mask_cache=None, "
    "Tensor? key_indices=None)";

int64_t read_optional_size(Call& call, const char* name) {
  if (call.skip_none()) return 0;
  const int64_t size = call.integer(name);
  if (size <= 0) raise(PyExc_ValueError, "%s: must be positive or None, not %lld", name, detail::lld(size));
  return size;
}

AttentionOptions read_options(Call& call, const Fp8Scales& fp8_scales) {
  AttentionOptions options;
  options.fp8_scales = fp8_scales;
  options.log_sum_exp = call.optional_output("lse");
  options.mask = call.optional_input("mask");
  options.causal = call.flag("causal");
  options.scale = call.optional_single("scale");
  if (!call.skip_none()) options.query_start = call.integer("query_start");
  options.query_positions = call.optional_input("query_positions");
  options.window = read_optional_size(call, "window");
  options.chunk = read_optional_size(call, "chunk");
  options.softcap = call.optional_single("softcap").value_or(0.0F);
  options.alibi_slopes = call.optional_input("alibi_slopes");
  options.sinks = call.optional_input("sinks");
  options.page_mass = call.optional_output("page_mass");
  options.mass_page_size = read_optional_size(call, "mass_page_size");
  options.chunk_invariant = call.flag("chunk_invariant");
  options.integer_query = call.flag("integer_query");
  options.trace = call.trace();
  options.precision = static_cast<Precision>(call.choice("precision", {"exact", "fast"}));
  if (!call.skip_none()) options.shared_prefix = call.integer("shared_prefix");
  options.prefix_groups = call.optional_input("prefix_groups");
  options.prefix_lens = call.optional_input("prefix_lens");
  if (!call.skip_none()) options.window_left = call.integer("window_left");
  if (!call.skip_none()) options.window_right = call.integer("window_right");
  options.tree_mask = call.optional_input("tree_mask");
  options.mask_cache = call.optional_output("mask_cache");
  options.key_indices = call.optional_input("key_indices");
  return options;
}

int64_t product(int64_t a, int64_t b) { return detail::product_fits(a, b) ? a * b : detail::kMaxSpan; }

/// The arguments are not checked yet: whatever they hold, this must stay in bounds and not overflow.
AttentionLimits limits_of(const AnyView& q, const AnyView& out, int64_t sequences, int64_t keys,
                          const ConstAnyView& key_indices = {}) {
  const auto width = [](const AnyView& view) {
    return std::min(view.extents[view.rank - 1], detail::kMaxHeadDim);
  };
  const int64_t tokens = q.rank == 4 ? product(q.extents[0], q.extents[2]) : q.extents[0];
  const int64_t named = key_indices.present() ? key_indices.extents[key_indices.rank - 1] : 0;
  return {std::max<int64_t>(sequences, 0), tokens, keys, q.extents[1], width(q), width(out), 0, named};
}

void attention(Call& call) {
  const AnyView q = call.input("q");
  const Stored k = call.stored("k"), v = call.stored("v");
  const AnyView kv_lens = call.optional_input("kv_lens"), out = call.output("out");
  AttentionOptions options = read_options(call, {k.scale, v.scale});
  options.kv_lens = kv_lens;
  const AttentionLimits limits = limits_of(q, out, q.extents[0], k.view.extents[2], options.key_indices);
  call.run([&](const auto& device) {
    return seam::attention(device, q, k.view, v.view, out, device.scratch(limits), options);
  });
}

void ragged_attention(Call& call) {
  const AnyView q = call.input("q");
  const Stored k = call.stored("k"), v = call.stored("v");
  const RaggedBatch batch{call.optional_input("query_lens"), call.input("kv_lens")};
  const AnyView out = call.output("out");
  const AttentionOptions options = read_options(call, {k.scale, v.scale});
  const AttentionLimits limits =
      limits_of(q, out, batch.key_starts.extents[0] - 1, k.view.extents[0], options.key_indices);
  call.run([&](const auto& device) {
    return seam::ragged_attention(device, q, k.view, v.view, batch, out, device.scratch(limits), options);
  });
}

void paged_attention(Call& call) {
  const AnyView q = call.input("q");
  PageArgument k = read_pages(call, "k_pages", Access::read), v = read_pages(call, "v_pages", Access::read);
  const PageTable table{call.input("block_table"), call.optional_input("kv_lens"),
                        call.optional_input("query_lens"), call.optional_input("page_starts"),
                        call.optional_input("last_page_lens")};
  const AnyView out = call.output("out");
  const int64_t sequences =
      table.page_starts.present() ? table.page_starts.extents[0] - 1 : table.pages.extents[0];
  const int64_t page_size = k.pages.listed ? k.pages.list.page_size : k.pages.pool.extents[2];
  const int64_t keys = product(table.pages.extents[table.pages.rank - 1], page_size);
  const AttentionOptions options = read_options(call, {k.scale, v.scale});
  call.run([&](const auto& device) {
    TKERN_TRY(device.share(k.pages.list, v.pages.list));
    return seam::paged_attention(device, q, detail::read_only(k.pages), detail::read_only(v.pages), table,
                                 out, device.scratch(limits_of(q, out, sequences, keys, options.key_indices)),
                                 options);
  });
}

void block_attention(Call& call) {
  const AnyView q = call.input("q");
  const nb::tuple given = call.arrays.items("blocks", call.next());
  const nb::tuple positions = to_tuple("positions", call.next());
  const AnyView out = call.output("out");
  if (positions.size() != given.size()) {
    raise(PyExc_ValueError, "positions: there are %zu, but %zu lists of blocks", positions.size(),
          given.size());
  }
  AttentionLimits limits = limits_of(q, out, q.extents[0], 0);
  std::vector<BlockList<void>> lists;
  std::optional<AnyView> k_scale, v_scale;
  int64_t kv_heads = 0;
  for (size_t token = 0; token < given.size(); ++token) {
    const auto& list = nb::cast<const PreparedBlocks&>(given[token]);
    const auto count = static_cast<int64_t>(list.blocks.size());
    const bool continues = !lists.empty() && lists.back().blocks == list.blocks.data();
    lists.push_back({list.blocks.data(), count, to_integer("positions", positions[token])});
    if (continues || count == 0) continue;
    if (kv_heads == 0) kv_heads = list.kv_heads;
    if (list.kv_heads != kv_heads || list.head_dim != q.extents[q.rank - 1] ||
        list.value_dim != out.extents[out.rank - 1]) {
      raise(
          PyExc_ValueError,
          "blocks: those of token %zu must have the head sizes of q and out, and as many heads as the others",
          token);
    }
    call.arrays.join("blocks", list.arrays);
    call.arrays.share_scale("blocks", list.k_sample, k_scale);
    call.arrays.share_scale("blocks", list.v_sample, v_scale);
    limits.keys = std::max(limits.keys, list.keys);
    limits.blocks += count;
  }
  const AttentionOptions options =
      read_options(call, {k_scale.value_or(AnyView{}), v_scale.value_or(AnyView{})});
  const BlockList<void>* first = lists.data();
  const auto tokens = static_cast<int64_t>(lists.size());
  kv_heads = std::max<int64_t>(kv_heads, 1);
  call.run([&](const auto& device) {
#ifdef TKERN_PYTHON_CUDA
    if (device.kMemory == detail::Memory::device) {
      AttentionOptions on_host = options;
      on_host.fp8_scales = {};
      TKERN_TRY(cuda::check_block_attention(q, first, tokens, kv_heads, out, on_host));
    }
#endif
    TKERN_TRY(device.share(first, tokens));
    return seam::block_attention(device, q, first, tokens, kv_heads, out, device.scratch(limits), options);
  });
}

void merge_attention(Call& call) {
  const nb::tuple outs = call.arrays.items("outs", call.next()),
                  lses = call.arrays.items("lses", call.next());
  if (lses.size() != outs.size())
    raise(PyExc_ValueError, "lses: there are %zu, but %zu outs", lses.size(), outs.size());
  std::vector<AttentionPart> parts(outs.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = {call.arrays.borrow("outs", outs[i], Access::read),
                call.arrays.borrow("lses", lses[i], Access::read)};
  }
  const AnyView out = call.output("out[0]"), lse = call.output("out[1]");
  call.run(TKERN_OPERATION(merge_attention), parts.data(), static_cast<int64_t>(parts.size()), out, lse);
}

}  // namespace

void define_attention_kernels(nb::module_& module) {
  const std::string options = kOptionsSchema;
  define(module, "attention(Tensor q, Stored k, Stored v, Tensor? kv_lens, " + options, attention);
  define(module,
         "ragged_attention(Tensor q, Stored k, Stored v, Tensor? query_starts, Tensor key_starts, " + options,
         ragged_attention);
  define(module,
         "paged_attention(Tensor q, Stored k_pages, Stored v_pages, Tensor block_table, Tensor? kv_lens, "
         "Tensor? query_starts, Tensor? page_starts, Tensor? last_page_lens, " +
             options,
         paged_attention);
  define(module, "block_attention(Tensor q, BlockList[] blocks, int[] positions, " + options,
         block_attention);
  define(module, "merge_attention(Tensor[] outs, Tensor[] lses, Tensor! out, Tensor! lse)", merge_attention);
}

}  // namespace tkern::python
