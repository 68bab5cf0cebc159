// Copies within a cache, on any back end. The contracts are in tkern/page_copy.h.
#pragma once

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/page_copy.h"

namespace tkern::detail::seam {

template <class Backend, class KPages, class VPages, class Sources, class Targets>
TKERN_FN Status copy_within_cache(const Backend& backend, CopyUnit unit, const KPages& k_pages,
                                  const VPages& v_pages, const Sources& sources, const Targets& targets) {
  TKERN_OUTPUT_PAGES(k_pages);
  TKERN_OUTPUT_PAGES(v_pages);
  TKERN_INPUT(sources, kIndexFormats, 1);
  TKERN_INPUT(targets, kIndexFormats, 1);
  PageCopyCall call;
  TKERN_TRY(make_page_copy_call(unit, erased<Pages>(k_pages), erased<Pages>(v_pages), input(sources),
                                input(targets), Backend::kMemory, call));
  return submit<RowFormats<kKvFormats>>(backend, call);
}

}  // namespace tkern::detail::seam
