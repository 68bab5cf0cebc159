#pragma once

#include "tkern/cpu/linear_tile.h"
#include "tkern/spec/linear.h"

#define TKERN_KERNEL_FILE "tkern/cpu/linear-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
