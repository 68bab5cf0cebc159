#pragma once

#include "tkern/cpu/attention/products.h"
#include "tkern/spec/page_steps.h"

#define TKERN_KERNEL_FILE "tkern/cpu/page_steps-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
