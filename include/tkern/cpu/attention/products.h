#pragma once

#include "tkern/cpu/attention/operands.h"
#include "tkern/cpu/codec.h"

#define TKERN_KERNEL_FILE "tkern/cpu/attention/narrow_tile-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_FILE "tkern/cpu/attention/narrow_score-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_FILE "tkern/cpu/attention/narrow_mix-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
