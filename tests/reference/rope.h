// RoPE in float64.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/values.h"

namespace reference {

using Frequencies = std::vector<double>;

Frequencies plain_frequencies(int64_t rotary_dim, double theta);
Frequencies llama3_frequencies(int64_t rotary_dim, double theta, double factor, double original, double low,
                               double high);
Frequencies yarn_frequencies(int64_t rotary_dim, double theta, double factor, double original, bool truncate);

struct RopeTables {
  Values cos, sin;  ///< [row, pair]
};

RopeTables rope_tables(const Frequencies& frequencies, const std::vector<int64_t>& positions,
                       double magnitude = 1);

struct Rotated {
  Values values;
  Values magnitudes;  ///< Of each channel's pair; 0 where the channel is copied.
};

/// x is [batch, head, token, dim] and positions [axis, batch or 1, token]. `axes` has each pair's axis, or is
/// empty if there is only one.
Rotated rope(const Values& x, const RopeTables& tables, const Values& positions, bool neighbors,
             const std::vector<int64_t>& axes = {});

}  // namespace reference
