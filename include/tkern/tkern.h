// Everything for the CPU. A source file that needs few operations compiles faster with their own headers.
#pragma once

#include "tkern/activation.h"
#include "tkern/append_slots.h"
#include "tkern/attention.h"
#include "tkern/hadamard.h"
#include "tkern/kv_cache.h"
#include "tkern/layers/decoder.h"
#include "tkern/layers/mlp.h"
#include "tkern/linear.h"
#include "tkern/merge.h"
#include "tkern/norm.h"
#include "tkern/page_copy.h"
#include "tkern/page_steps.h"
#include "tkern/prepare.h"
#include "tkern/rope.h"
#include "tkern/simd.h"
#include "tkern/softmax.h"
