#pragma once

#include "tkern/cpu/attention/dot_products.h"
#include "tkern/cpu/attention/feed.h"
#include "tkern/cpu/attention/holes.h"
#include "tkern/cpu/attention/products.h"
#include "tkern/cpu/attention/read_counts.h"

#define TKERN_KERNEL_FILE "tkern/cpu/attention/driver-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
