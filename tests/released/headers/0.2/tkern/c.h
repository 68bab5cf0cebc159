// tkern for C99, and for any language that calls C. Link libtkern_c.
//
// Each function is the C++ operation of the same name, whose header states the shapes, aliasing and accuracy.
#ifndef TKERN_C_H
#define TKERN_C_H

#include "tkern/c/attention.h"
#include "tkern/c/cache.h"
#include "tkern/c/cuda.h"
#include "tkern/c/recurrent.h"
#include "tkern/c/rows.h"
#include "tkern/c/types.h"

#endif
