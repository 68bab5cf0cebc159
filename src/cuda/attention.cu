#include "tkern/cuda/device/numbers.cuh"
#include "tkern/cuda/device/ptx.cuh"
#include "tkern/cuda/device/sequence_kinds.h"
