// Includes Highway's operations for each of TKERN_KERNEL_TARGETS, and leaves its guard macros as they were.
#pragma push_macro("HWY_TARGET_TOGGLE")
#pragma push_macro("HWY_HIGHWAY_INCLUDED")
#pragma push_macro("HWY_NATIVE_LOAD_STORE_SPECIAL_FLOAT_INTERLEAVED")  // the padding pass does not flip it
#undef HWY_HIGHWAY_INCLUDED
#define HWY_HIGHWAY_INCLUDED  // leaves highway.h's once-only half for the host to include
#if defined(HWY_HIGHWAY_PER_TARGET) != defined(HWY_TARGET_TOGGLE)
#include "tkern/cpu/simd/flip_toggle-inl.h"  // the host has already included highway.h
#endif
#define TKERN_INCLUDING_HIGHWAY
#include "tkern/cpu/simd/each_target-inl.h"
#undef TKERN_INCLUDING_HIGHWAY
#pragma pop_macro("HWY_NATIVE_LOAD_STORE_SPECIAL_FLOAT_INTERLEAVED")
#pragma pop_macro("HWY_HIGHWAY_INCLUDED")
#pragma pop_macro("HWY_TARGET_TOGGLE")
