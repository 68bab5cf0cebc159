#pragma once

#include "tkern/cpu/norm.h"
#include "tkern/spec/layer_norm.h"

#define TKERN_KERNEL_FILE "tkern/cpu/layer_norm-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
