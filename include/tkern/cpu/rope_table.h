#pragma once

#include "tkern/cpu/rows.h"
#include "tkern/spec/rope.h"

#define TKERN_KERNEL_FILE "tkern/cpu/rope_table-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
