#pragma once

#include "tkern/cpu/row_index.h"
#include "tkern/cpu/simd/dispatch.h"

#ifndef TKERN_PRECOMPILED
#include "hwy/cache_control.h"
#endif

#define TKERN_KERNEL_FILE "tkern/cpu/batch-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_FILE "tkern/cpu/rows-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
