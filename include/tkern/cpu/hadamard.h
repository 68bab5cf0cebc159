#pragma once

#include "tkern/cpu/rows.h"
#include "tkern/spec/hadamard.h"

#define TKERN_KERNEL_FILE "tkern/cpu/hadamard-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
