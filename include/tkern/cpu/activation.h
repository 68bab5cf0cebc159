#pragma once

#include "tkern/cpu/gates.h"
#include "tkern/spec/activation.h"

#define TKERN_KERNEL_FILE "tkern/cpu/activation-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
