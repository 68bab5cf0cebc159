#pragma once

#include "tkern/cpu/simd/dispatch.h"
#include "tkern/spec/prepare.h"
