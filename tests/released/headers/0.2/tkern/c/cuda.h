// The same operations on a GPU. It needs no CUDA header.
#ifndef TKERN_C_CUDA_H
#define TKERN_C_CUDA_H

#include "tkern/c/attention.h"
#include "tkern/c/types.h"

/// Whether the library was built with CUDA. If not, a call with a CUDA executor gives TKERN_UNSUPPORTED.
TKERN_API int32_t tkern_built_with_cuda(void);

/// An executor with which a call is its namesake in tkern::cuda: it puts its kernels on `stream`, a
/// cudaStream_t or CUstream of the current device, and returns without waiting. Views, scratch, lists of
/// pages and block lists name device memory, and what tables hold is not checked.
TKERN_API void tkern_cuda_executor_init(tkern_executor* executor, size_t size, void* stream);

/// An executor with which a call checks its arguments and what its tables hold, and runs nothing. Give it
/// host copies of the lengths, offsets, page ids, slots, positions, fp8 scales and lists. No other memory is
/// read, so the rest may stay on the device.
TKERN_API void tkern_table_checker_init(tkern_executor* executor, size_t size);

/// Bytes of device memory. SIZE_MAX if the limits are invalid or the library has no CUDA.
TKERN_API size_t tkern_cuda_attention_scratch_bytes(const tkern_attention_limits* limits);

#endif
