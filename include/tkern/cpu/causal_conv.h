#pragma once

#include "tkern/cpu/gates.h"
#include "tkern/spec/causal_conv.h"

#define TKERN_KERNEL_FILE "tkern/cpu/causal_conv-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
