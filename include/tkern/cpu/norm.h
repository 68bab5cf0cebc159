#pragma once

#include "tkern/cpu/gates.h"
#include "tkern/spec/norm.h"

#define TKERN_KERNEL_FILE "tkern/cpu/norm-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
