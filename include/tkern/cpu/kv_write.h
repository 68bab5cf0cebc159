#pragma once

#include "tkern/cpu/codec.h"
#include "tkern/spec/kv_write.h"

#define TKERN_KERNEL_FILE "tkern/cpu/kv_write-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
