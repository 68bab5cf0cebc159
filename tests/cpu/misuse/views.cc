// Each value of MISTAKE selects a call that must not compile, and must give one error.
#include <cstdint>

#include "tkern/tkern.h"

tkern::Status misuse(float* floats, tkern::f16* halves, [[maybe_unused]] double* doubles) {
  using tkern::view;
  const auto rows = view(floats, 2, 8);
  const auto weight = view(halves, 8);
#if MISTAKE == 1
  return tkern::rms_norm(view(doubles, 2, 8), weight, view(doubles, 2, 8));
#elif MISTAKE == 2
  return tkern::rms_norm(rows, weight, view(halves, 2, 8));
#elif MISTAKE == 3
  return tkern::rms_norm(rows, weight, view(static_cast<const float*>(floats), 2, 8));
#elif MISTAKE == 4
  const auto heads = view(floats, 1, 1, 2, 8);
  return tkern::attention(view(floats, 1, 2, 8), heads, heads, heads, {});
#elif MISTAKE == 5
  return tkern::rope(rows, rows, rows, view(floats, 2), rows);
#elif MISTAKE == 6
  return tkern::linear(rows, floats, rows);
#else
  return tkern::rms_norm(rows, weight, rows);
#endif
}
