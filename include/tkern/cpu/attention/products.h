#pragma once

#include "tkern/cpu/attention/prefetch.h"
#include "tkern/cpu/attention/sizes.h"
#include "tkern/cpu/codec.h"

#define TKERN_KERNEL_FILE "tkern/cpu/attention/narrow_products-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
