#pragma once

#include "tkern/cpu/hadamard.h"
#include "tkern/cpu/kv_write.h"
#include "tkern/cpu/norm.h"
#include "tkern/cpu/rope.h"
#include "tkern/spec/prepare.h"

#define TKERN_KERNEL_FILE "tkern/cpu/prepare-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
