#pragma once

#include "tkern/cpu/rows.h"

#define TKERN_KERNEL_FILE "tkern/cpu/gates-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
