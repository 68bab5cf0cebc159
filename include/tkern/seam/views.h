// Compile-time checks of typed views. A wrong element type, rank or constness is one line that names the
// argument. What is known only at run time is left to spec/.
#pragma once

#include <type_traits>

#include "tkern/core/view.h"
#include "tkern/spec/kv_store.h"

namespace tkern::detail::seam {

template <class Argument>
inline constexpr int rank_of = 0;
template <class T, int Rank>
inline constexpr int rank_of<View<T, Rank>> = Rank;

template <class Argument, class Erased>
inline constexpr bool converts = std::is_convertible_v<const Argument&, Erased>;

template <class Argument, class Erased, FormatSet Formats, int MinRank, int MaxRank>
inline constexpr bool fits = converts<Argument, Erased> && (formats_of<Argument> & Formats) != 0 &&
                             (rank_of<Argument> == 0 ||
                              (rank_of<Argument> >= MinRank && rank_of<Argument> <= MaxRank));

/// A model of an unknown type has had its own error.
template <class Argument, class Model>
inline constexpr bool alike = formats_of<Model> == 0 || ((formats_of<Argument> & formats_of<Model>) != 0 &&
                                                         (rank_of<Argument> == 0 || rank_of<Model> == 0 ||
                                                          rank_of<Argument> == rank_of<Model>));

/// An argument that has failed its static_assert becomes absent, which keeps further errors away.
template <class Erased, class Argument>
TKERN_FN Erased erased([[maybe_unused]] const Argument& argument) {
  if constexpr (converts<Argument, Erased> && formats_of<Argument> != 0) return argument;
  return AnyView{};
}

template <class Argument>
TKERN_FN ConstAnyView input(const Argument& argument) {
  return erased<ConstAnyView>(argument);
}

template <class Argument>
TKERN_FN AnyView output(const Argument& argument) {
  return erased<AnyView>(argument);
}

inline constexpr FormatSet kF32Formats = set_of(Format::f32);

}  // namespace tkern::detail::seam

// NOLINTBEGIN(readability-identifier-naming): each ends in the name of its constant
#define TKERN_FORMATS_TEXT_kF32Formats "float"
#define TKERN_FORMATS_TEXT_kFloatFormats "float, f16 or bf16"
#define TKERN_FORMATS_TEXT_kKvFormats "float, f16, bf16 or a compressed format"
#define TKERN_FORMATS_TEXT_kIndexFormats "int32_t or int64_t"
// NOLINTEND(readability-identifier-naming)

#define TKERN_TYPE(argument) std::decay_t<decltype(argument)>

#define TKERN_INPUT(x, formats, rank)                                   \
  static_assert(fits<TKERN_TYPE(x), ConstAnyView, formats, rank, rank>, \
                #x ": must be a view of " TKERN_FORMATS_TEXT_##formats ", of rank " #rank)
#define TKERN_INPUT_RANKS(x, formats, low, high)                       \
  static_assert(fits<TKERN_TYPE(x), ConstAnyView, formats, low, high>, \
                #x ": must be a view of " TKERN_FORMATS_TEXT_##formats ", of rank " #low " to " #high)
#define TKERN_OUTPUT(x, formats, rank)                             \
  static_assert(fits<TKERN_TYPE(x), AnyView, formats, rank, rank>, \
                #x ": must be a writable view of " TKERN_FORMATS_TEXT_##formats ", of rank " #rank)
#define TKERN_OUTPUT_RANKS(x, formats, low, high)                    \
  static_assert(fits<TKERN_TYPE(x), AnyView, formats, low, high>, #x \
                ": must be a writable view of " TKERN_FORMATS_TEXT_##formats ", of rank " #low " to " #high)
#define TKERN_INPUT_LIKE(x, model)                                                                \
  static_assert(converts<TKERN_TYPE(x), ConstAnyView> && alike<TKERN_TYPE(x), TKERN_TYPE(model)>, \
                #x ": must be a view with the element type and rank of " #model)
#define TKERN_OUTPUT_LIKE(x, model)                                                          \
  static_assert(converts<TKERN_TYPE(x), AnyView> && alike<TKERN_TYPE(x), TKERN_TYPE(model)>, \
                #x ": must be a writable view with the element type and rank of " #model)
#define TKERN_INPUT_PAGES(x)                                       \
  static_assert(fits<TKERN_TYPE(x), ConstPages, kKvFormats, 4, 4>, \
                #x ": must be a PageList, or a view of " TKERN_FORMATS_TEXT_kKvFormats ", of rank 4")
#define TKERN_OUTPUT_PAGES(x)                                    \
  static_assert(fits<TKERN_TYPE(x), Pages, kKvFormats, 4, 4>, #x \
                ": must be a PageList, or a writable view of " TKERN_FORMATS_TEXT_kKvFormats ", of rank 4")
