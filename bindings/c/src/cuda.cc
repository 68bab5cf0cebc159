#include "call.h"

using namespace tkern;
using namespace tkern::c;

void tkern::c::run_elsewhere(void* /*context*/, int /*count*/, tkern_task /*task*/, void* /*argument*/) {}

void tkern_cuda_executor_init(tkern_executor* executor, size_t size, void* stream) {
  init(executor, size, {0, run_elsewhere, stream, 1, 0});
}

void tkern_table_checker_init(tkern_executor* executor, size_t size) {
  init(executor, size, {0, run_elsewhere, &table_checker, 1, 0});
}

#ifdef TKERN_C_CUDA

int32_t tkern_built_with_cuda() { return 1; }

size_t tkern_cuda_attention_scratch_bytes(const tkern_attention_limits* limits) {
  AttentionLimits bounds;
  return read("limits", limits, bounds).ok() ? cuda::attention_scratch_bytes(bounds) : SIZE_MAX;
}

#else

int32_t tkern_built_with_cuda() { return 0; }

size_t tkern_cuda_attention_scratch_bytes(const tkern_attention_limits* /*limits*/) { return SIZE_MAX; }

#endif
