#pragma once

#include "tkern/cpu/gates.h"
#include "tkern/cpu/linear_attention/plan.h"
#include "tkern/cpu/linear_tile.h"

#define TKERN_KERNEL_FILE "tkern/cpu/linear_attention/driver-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
