#pragma once

#include <utility>

#include "tkern/cpu/rows.h"

#define TKERN_KERNEL_FILE "tkern/cpu/linear_tile-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
