#pragma once

#include "tkern/cpu/simd/dispatch.h"
#include "tkern/spec/page_copy.h"

#define TKERN_KERNEL_FILE "tkern/cpu/page_copy-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
