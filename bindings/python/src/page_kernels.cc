// The cache write and the page steps.
#include "call.h"
#include "lists.h"

namespace tkern::python {
namespace {

void write_kv(Call& call) {
  const AnyView k = call.input("k"), v = call.optional_input("v");
  PageArgument k_pages = read_pages(call, "k_pages", Access::write);
  PageArgument v_pages = call.skip_none() ? PageArgument{} : read_pages(call, "v_pages", Access::write);
  const KvWriteOptions options{{k_pages.scale, v_pages.scale}};
  const AnyView slots = call.input("slots");
  call.run([&](const auto& device) {
    TKERN_TRY(device.share(k_pages.pages.list, v_pages.pages.list));
    return seam::write_kv(device, k, v, k_pages.pages, v_pages.pages, slots, options);
  });
}

void append_slots(Call& call) {
  const int64_t pages = call.integer("pages"), page_size = call.integer("page_size");
  const AnyView table = call.optional_input("block_table"), kv_lens = call.input("kv_lens");
  const AnyView slots = call.output("slots"), positions = call.output("positions");
  call.run(TKERN_OPERATION(append_slots), pages, page_size, table, kv_lens, slots, positions,
           call.output("new_lens"));
}

template <detail::CopyUnit Unit>
void copy_within_cache(Call& call) {
  PageArgument k_pages = read_pages(call, "k_pages", Access::write);
  PageArgument v_pages = call.skip_none() ? PageArgument{} : read_pages(call, "v_pages", Access::write);
  const AnyView sources = call.input("sources"), targets = call.input("targets");
  call.run([&](const auto& device) {
    TKERN_TRY(device.share(k_pages.pages.list, v_pages.pages.list));
    return seam::copy_within_cache(device, Unit, k_pages.pages, v_pages.pages, sources, targets);
  });
}

/// A list of views, in which None is an absent one.
class StepPages {
 public:
  StepPages(Call& call, const char* name) {
    for (const nb::handle item : call.arrays.items(name, call.next())) {
      const Stored page = item.is_none() ? Stored{} : call.arrays.borrow_stored(name, item, Access::read);
      call.arrays.share_scale(name, page, scale_);
      views_.emplace_back(page.view);
    }
  }

  [[nodiscard]] PageViews views() const { return {views_.data(), static_cast<int64_t>(views_.size())}; }
  [[nodiscard]] AnyView scale() const { return scale_.value_or(AnyView{}); }

 private:
  std::vector<ConstAnyView> views_;
  std::optional<AnyView> scale_;
};

void score_pages(Call& call) {
  const AnyView q = call.input("q");
  const StepPages keys(call, "key_pages");
  const AnyView out = call.output("out");
  const PageStepOptions options{call.optional_single("scale"), {keys.scale(), {}}, {}, call.trace()};
  call.run(TKERN_OPERATION(score_pages), q, keys.views(), out, options);
}

void mix_pages(Call& call) {
  const AnyView weights = call.input("weights");
  const StepPages values(call, "value_pages");
  const AnyView out = call.output("out");
  call.run(TKERN_OPERATION(mix_pages), weights, values.views(), out,
           PageStepOptions{{}, {{}, values.scale()}, {}, call.trace()});
}

void decode_step(Call& call) {
  const AnyView q = call.input("q");
  const StepPages keys(call, "key_pages"), values(call, "value_pages"), known(call, "known_logits");
  const AnyView logits = call.output("logits"), weights = call.output("weights"), out = call.output("out");
  const PageStepOptions options{
      call.optional_single("scale"), {keys.scale(), values.scale()}, known.views(), call.trace()};
  call.run(TKERN_OPERATION(decode_step), q, keys.views(), values.views(), logits, weights, out, options);
}

}  // namespace

void define_page_kernels(nb::module_& module) {
  define(module, "write_kv(Tensor k, Tensor? v, Stored! k_pages, Stored!? v_pages, Tensor slots)", write_kv);
  define(module,
         "append_slots(SymInt pages, SymInt page_size, Tensor? block_table, Tensor kv_lens, Tensor! slots, "
         "Tensor! positions, Tensor! new_lens)",
         append_slots);
  const std::string copy = "(Stored! k_pages, Stored!? v_pages, Tensor sources, Tensor targets)";
  define(module, "copy_pages" + copy, copy_within_cache<detail::CopyUnit::page>);
  define(module, "copy_slots" + copy, copy_within_cache<detail::CopyUnit::slot>);
  define(module,
         "score_pages(Tensor q, Stored[] key_pages, Tensor! out, float? scale=None, Trace? trace=None)",
         score_pages);
  define(module, "mix_pages(Tensor weights, Stored[] value_pages, Tensor! out, Trace? trace=None)",
         mix_pages);
  define(module,
         "decode_step(Tensor q, Stored[] key_pages, Stored[] value_pages, Tensor?[] known_logits, "
         "Tensor! logits, Tensor! weights, Tensor! out, float? scale=None, Trace? trace=None)",
         decode_step);
}

}  // namespace tkern::python
