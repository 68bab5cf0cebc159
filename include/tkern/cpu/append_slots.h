#pragma once

#include "tkern/cpu/simd/dispatch.h"
#include "tkern/spec/append_slots.h"

#define TKERN_KERNEL_FILE "tkern/cpu/append_slots-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
