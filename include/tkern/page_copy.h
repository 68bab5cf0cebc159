// Copying within a KV cache: for forks, beams and accepted drafts.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/page_copy.h"
#include "tkern/seam/page_copy.h"

namespace tkern {

/// Copies whole pages, byte for byte.
///
///     k_pages[targets[i]] = k_pages[sources[i]]    for all i at once; likewise v_pages
///
/// Shapes:   The pages are as in write_kv; where V lies inside K, pass AnyView{} for `v_pages`. sources and
///           targets are [pair], with at most kMaxCopies pairs. Target -1 skips its pair. In a PageList, the
///           pages of a pair must have one format.
/// Aliasing: every source is read before any target is written, so pages may change places. No target may be
///           named twice.
template <class KPages, class VPages = AnyView, class Sources, class Targets>
TKERN_FN Status copy_pages(const KPages& k_pages, const VPages& v_pages, const Sources& sources,
                           const Targets& targets, const Executor& executor = {}) {
  return detail::seam::copy_within_cache(detail::seam::Cpu{executor}, detail::CopyUnit::page, k_pages,
                                         v_pages, sources, targets);
}

/// The same for single tokens, each named as page * page_size + slot.
template <class KPages, class VPages = AnyView, class Sources, class Targets>
TKERN_FN Status copy_slots(const KPages& k_pages, const VPages& v_pages, const Sources& sources,
                           const Targets& targets, const Executor& executor = {}) {
  return detail::seam::copy_within_cache(detail::seam::Cpu{executor}, detail::CopyUnit::slot, k_pages,
                                         v_pages, sources, targets);
}

}  // namespace tkern
