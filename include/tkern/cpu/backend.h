// The CPU behind seam/backend.h. A source file includes the public header of each operation that it runs.
#pragma once

#include "tkern/cpu/simd/dispatch.h"
#include "tkern/seam/backend.h"

namespace tkern::detail::seam {

struct Cpu {
  static constexpr Memory kMemory = Memory::host;
  Executor executor;

  template <FormatSet Activations, FormatSet Others, class Call>
  TKERN_HOST_MEMBER Status run(RowFormats<Activations, Others> /*formats*/, const Call& call) const {
    cpu::run<Activations, Others>(call, executor);
    return {};
  }

  /// tkern/attention.h overloads `attend` for the calls that need a plan.
  template <FormatSet Queries, FormatSet Keys, FormatSet Values, class Call>
  TKERN_HOST_MEMBER Status run(AttentionFormats<Queries, Keys, Values> formats, const Call& call) const {
    return attend(*this, formats, call);
  }
};

template <FormatSet Queries, FormatSet Keys, FormatSet Values, class Call>
TKERN_FN Status attend(const Cpu& backend, AttentionFormats<Queries, Keys, Values> /*formats*/,
                       const Call& call) {
  return backend.run(RowFormats<Keys, Values>{}, call);
}

}  // namespace tkern::detail::seam
