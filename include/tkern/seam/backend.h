// The seam between an operation and where it runs.
//
// Each operation is written once in this folder: it checks its arguments into a call struct, and hands that
// to a back end. The public functions, the layers, the bindings and the tests differ only in the back end
// that they pass. One has:
//
//     kMemory              whether the checks may read what tables hold
//     run(formats, call)   runs any checked call; `formats` says which kernels to compile
#pragma once

#include "tkern/core/format.h"
#include "tkern/core/status.h"
#include "tkern/spec/tensor.h"

namespace tkern::detail::seam {

/// What a call's activations can be, and its weights or pages.
template <FormatSet Activations, FormatSet Others = kAllFormats>
struct RowFormats {
  static constexpr bool kPossible = Activations != 0 && Others != 0;
};

/// The same for a call that reads K and V.
template <FormatSet Queries, FormatSet Keys, FormatSet Values>
struct AttentionFormats {
  static constexpr bool kPossible = Queries != 0 && Keys != 0 && Values != 0;
};

/// No kernel is compiled for impossible formats, so that the error of views.h stands alone.
template <class Formats, class Backend, class Call>
TKERN_FN Status submit([[maybe_unused]] const Backend& backend, [[maybe_unused]] const Call& call) {
  if constexpr (Formats::kPossible) return backend.run(Formats{}, call);
  return {};
}

}  // namespace tkern::detail::seam
