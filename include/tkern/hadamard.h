// The Walsh-Hadamard rotation, which spreads outlier channels before K is compressed.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/hadamard.h"
#include "tkern/seam/rows.h"

namespace tkern {

/// Rotates each row, in blocks of n channels, where n is the largest power of two that divides dim.
///
///     y[i] = sum over j in i's block of (-1)^popcount(i & j & (n - 1)) * x[j] / sqrt(n)
///
/// It is orthonormal and its own inverse, so rotating both q and K leaves the scores as they were.
///
/// Shapes:   x and y are [..., dim] in one format, with dim up to 1024.
/// Aliasing: `y` may be exactly `x`.
template <class X, class Y>
TKERN_FN Status hadamard(const X& x, const Y& y, const Executor& executor = {}) {
  return detail::seam::hadamard(detail::seam::Cpu{executor}, x, y);
}

}  // namespace tkern
