#pragma once

#include <cstdint>

/// What one source file computed with its own Highway code and with tkern.
struct Results {
  int64_t host_target;
  float host_sum;  ///< Of one vector of ones.
  const char* tkern_target;
  float tkern_norm;
};

Results with_tkern_first();
Results with_highway_first();
