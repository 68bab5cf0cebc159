#pragma once

#include "tkern/cpu/rows.h"
#include "tkern/spec/softmax.h"

#define TKERN_KERNEL_FILE "tkern/cpu/softmax-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
