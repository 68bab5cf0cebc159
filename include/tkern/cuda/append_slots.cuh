// The tables of the next step, with the contract of tkern/append_slots.h. A captured graph can so advance its
// own lengths.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/append_slots.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/append_slots.cuh"
#endif

namespace tkern::cuda {

/// A token that has no room or no valid page gets slot -1, and a length stops at its sequence's capacity.
template <class Table = ConstAnyView, class Lens, class Slots, class Positions = AnyView,
          class NewLens = AnyView>
TKERN_FN Status append_slots(int64_t pages, int64_t page_size, const Table& block_table, const Lens& kv_lens,
                             const Slots& slots, const Positions& positions = {},
                             const NewLens& new_lens = {}, cudaStream_t stream = nullptr) {
  return detail::seam::append_slots(detail::seam::Cuda{stream}, pages, page_size, block_table, kv_lens, slots,
                                    positions, new_lens);
}

}  // namespace tkern::cuda
