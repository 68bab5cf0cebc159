// Every operation, for code that serves them all.
#pragma once

#include "tkern/seam/append_slots.h"
#include "tkern/seam/attention.h"
#include "tkern/seam/cache.h"
#include "tkern/seam/page_copy.h"
#include "tkern/seam/parts.h"
#include "tkern/seam/recurrent.h"
#include "tkern/seam/rope.h"
#include "tkern/seam/rows.h"
