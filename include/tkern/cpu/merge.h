#pragma once

#include "tkern/cpu/rows.h"
#include "tkern/spec/merge.h"

#define TKERN_KERNEL_FILE "tkern/cpu/merge-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
