#pragma once

#include "tkern/cpu/simd/dispatch.h"
#include "tkern/spec/page_formats.h"

#define TKERN_KERNEL_FILE "tkern/cpu/decode-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_FILE "tkern/cpu/encode-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
