// The slots of new tokens, on any back end. The contract is in tkern/append_slots.h.
#pragma once

#include <cstdint>

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/append_slots.h"

namespace tkern::detail::seam {

template <class Backend, class Table, class Lens, class Slots, class Positions, class NewLens>
TKERN_FN Status append_slots(const Backend& backend, int64_t pages, int64_t page_size,
                             const Table& block_table, const Lens& kv_lens, const Slots& slots,
                             const Positions& positions, const NewLens& new_lens) {
  TKERN_INPUT(block_table, kIndexFormats, 2);
  TKERN_INPUT(kv_lens, kIndexFormats, 1);
  TKERN_OUTPUT(slots, kIndexFormats, 2);
  TKERN_OUTPUT(positions, kIndexFormats, 2);
  TKERN_OUTPUT(new_lens, kIndexFormats, 1);
  AppendCall call;
  TKERN_TRY(make_append_call({pages, page_size, input(block_table), input(kv_lens), output(slots),
                              output(positions), output(new_lens)},
                             Backend::kMemory, call));
  return submit<RowFormats<kFloatFormats>>(backend, call);
}

}  // namespace tkern::detail::seam
