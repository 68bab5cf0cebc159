// Every operation on CUDA, in tkern::cuda. The layers and `linear`, which need cuBLAS, are in layers.cuh.
//
// Each has the name, arguments and contract of its CPU namesake, with a stream in the executor's place and
// views of device memory. A call checks its arguments, enqueues its kernels and returns. It neither allocates
// nor waits, so it can be captured in a graph.
#pragma once

#include "tkern/cuda/activation.cuh"
#include "tkern/cuda/append_slots.cuh"
#include "tkern/cuda/attention.cuh"
#include "tkern/cuda/causal_conv.cuh"
#include "tkern/cuda/checks.h"
#include "tkern/cuda/hadamard.cuh"
#include "tkern/cuda/kv_cache.cuh"
#include "tkern/cuda/layer_norm.cuh"
#include "tkern/cuda/linear_attention.cuh"
#include "tkern/cuda/merge.cuh"
#include "tkern/cuda/norm.cuh"
#include "tkern/cuda/page_cache.h"
#include "tkern/cuda/page_copy.cuh"
#include "tkern/cuda/page_steps.cuh"
#include "tkern/cuda/prepare.cuh"
#include "tkern/cuda/rope.cuh"
#include "tkern/cuda/softmax.cuh"
