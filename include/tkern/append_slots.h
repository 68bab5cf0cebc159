// From the sequences' lengths to the tables of their next step.
#pragma once

#include <cstdint>

#include "tkern/cpu/append_slots.h"
#include "tkern/cpu/backend.h"
#include "tkern/seam/append_slots.h"

namespace tkern {

/// Finds where each sequence's next tokens go in a cache of `pages` pages, for write_kv or prepare_attention.
///
///     positions[s, t] = p = kv_lens[s] + t
///     slots[s, t]     = block_table[s, p / page_size] * page_size + p % page_size
///     new_lens[s]     = kv_lens[s] + tokens
///
/// Shapes:   block_table is [sequence, page]; if it is absent, sequence s has page s, as in a dense cache.
///           slots and positions are [sequence, token], and the lengths [sequence]. An absent output is not
///           stored.
/// Aliasing: `new_lens` may be exactly `kv_lens`.
template <class Table = ConstAnyView, class Lens, class Slots, class Positions = AnyView,
          class NewLens = AnyView>
TKERN_FN Status append_slots(int64_t pages, int64_t page_size, const Table& block_table, const Lens& kv_lens,
                             const Slots& slots, const Positions& positions = {},
                             const NewLens& new_lens = {}, const Executor& executor = {}) {
  return detail::seam::append_slots(detail::seam::Cpu{executor}, pages, page_size, block_table, kv_lens,
                                    slots, positions, new_lens);
}

}  // namespace tkern
