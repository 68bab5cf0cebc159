#include "lists.h"

#include <algorithm>

namespace tkern::python {
namespace {

/// The kernels know a listed array by its address alone.
void require_compact(const char* name, size_t index, const AnyView& array) {
  if (array.rank != 3) raise(PyExc_ValueError, "%s: entry %zu must be [kv head, slot, dim]", name, index);
  const AnyView compact =
      view(array.data, array.format, array.extents[0], array.extents[1], array.extents[2]);
  const bool empty = std::count(array.extents, array.extents + 3, 0) > 0;
  for (int axis = 0; axis < 3 && !empty; ++axis) {
    if (array.extents[axis] > 1 && array.strides[axis] != compact.strides[axis]) {
      raise(PyExc_ValueError, "%s: entry %zu must be contiguous", name, index);
    }
  }
}

}  // namespace

PreparedPages::PreparedPages(const char* name, nb::handle sequence) {
  for (const nb::handle item : arrays.items(name, sequence)) {
    const Stored page = arrays.borrow_stored(name, item, Access::write_if_allowed);
    require_compact(name, pages.size(), page.view);
    if (pages.empty()) std::copy_n(page.view.extents, 3, extents);
    if (!std::equal(extents, extents + 3, page.view.extents)) {
      raise(PyExc_ValueError, "%s: entry %zu must have the shape of the first", name, pages.size());
    }
    arrays.share_scale(name, page, scale);
    pages.push_back({page.view.data, page.view.format});
  }
  if (pages.empty()) raise(PyExc_ValueError, "%s: must hold at least one page", name);
}

PreparedBlocks::PreparedBlocks(nb::handle sequence) {
  constexpr const char* kName = "blocks";
  std::optional<AnyView> k_scale, v_scale;
  for (const nb::handle item : arrays.items(kName, sequence)) {
    const nb::tuple fields = arrays.items(kName, item);
    const size_t index = blocks.size();
    if (fields.size() != 4)
      raise(PyExc_ValueError, "blocks: entry %zu must be (k, v, first_position, length)", index);
    const Stored k = arrays.borrow_stored("k of a block", fields[0], Access::read);
    const Stored v = arrays.borrow_stored("v of a block", fields[1], Access::read);
    require_compact(kName, index, k.view);
    require_compact(kName, index, v.view);
    if (index == 0) kv_heads = k.view.extents[0], head_dim = k.view.extents[2], value_dim = v.view.extents[2];
    const int64_t capacity = k.view.extents[1];
    if (k.view.extents[0] != kv_heads || k.view.extents[2] != head_dim || v.view.extents[0] != kv_heads ||
        v.view.extents[1] != capacity || v.view.extents[2] != value_dim) {
      raise(
          PyExc_ValueError,
          "blocks: entry %zu must have the heads and head sizes of the first, and as many slots in v as in k",
          index);
    }
    arrays.share_scale(kName, k, k_scale);
    arrays.share_scale(kName, v, v_scale);
    if (k.view.format == Format::fp8_e4m3) k_sample = k;
    if (v.view.format == Format::fp8_e4m3) v_sample = v;
    blocks.push_back({k.view.data, v.view.data, to_integer("first_position", fields[2]),
                      to_integer("length", fields[3]), capacity, k.view.format, v.view.format});
    keys += std::clamp<int64_t>(blocks.back().length, 0, capacity);
  }
}

PageArgument read_pages(Call& call, const char* name, Access access) {
  const nb::handle given = call.next();
  PageArgument argument;
  const PreparedPages* list = nullptr;
  if (PyList_Check(given.ptr()) || PyTuple_Check(given.ptr())) {
    argument.temporary = std::make_unique<PreparedPages>(name, given);
    list = argument.temporary.get();
  } else if (nb::isinstance<PreparedPages>(given)) {
    list = nb::cast<const PreparedPages*>(given);
  } else {
    const Stored pool = call.arrays.borrow_stored(name, given, access);
    return {pool.view, pool.scale, nullptr};
  }
  if (access == Access::write && !list->arrays.all_writable())
    raise(PyExc_ValueError, "%s: holds a read-only page", name);
  call.arrays.join(name, list->arrays);
  argument.pages = PageList{list->pages.data(), static_cast<int64_t>(list->pages.size()), list->extents[0],
                            list->extents[1], list->extents[2]};
  argument.scale = list->scale.value_or(AnyView{});
  return argument;
}

void define_lists(nb::module_& module) {
  nb::class_<PreparedPages>(
      module, "PageList",
      "Pages of [kv head, slot, dim], each contiguous and in its own format.\n\n"
      "It stands wherever a pool of pages does. So does a plain list, which is converted\n"
      "again by every call. The pages are borrowed: their contents may change, but a\n"
      "tensor among them must not be resized or moved.")
      .def(
          "__init__", [](PreparedPages* self, nb::handle pages) { new (self) PreparedPages("pages", pages); },
          nb::arg("pages"))
      .def("__len__", [](const PreparedPages& self) { return self.pages.size(); })
      .def_prop_ro("shape", [](const PreparedPages& self) {
        return nb::make_tuple(self.pages.size(), self.extents[0], self.extents[1], self.extents[2]);
      });
  nb::class_<PreparedBlocks>(module, "BlockList",
                             "A sequence's Blocks, in any order, converted once for many calls.\n\n"
                             "The arrays are borrowed: their contents may change, but a tensor among them\n"
                             "must not be resized or moved.")
      .def(
          "__init__", [](PreparedBlocks* self, nb::handle blocks) { new (self) PreparedBlocks(blocks); },
          nb::arg("blocks"))
      .def("__len__", [](const PreparedBlocks& self) { return self.blocks.size(); })
      .def_ro("value_dim", &PreparedBlocks::value_dim);
}

}  // namespace tkern::python
