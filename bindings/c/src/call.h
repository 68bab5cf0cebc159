// From a tkern_executor to the back end that it stands for.
#pragma once

#include "arguments.h"
#include "tkern/cuda/checks.h"

#ifdef TKERN_C_CUDA
#include "tkern/cuda/tkern.cuh"
#endif

namespace tkern::c {

namespace seam = detail::seam;

/// The `run` of the executors of tkern/c/cuda.h, which is never called. The context is the stream, or the
/// address of `table_checker`.
void run_elsewhere(void* context, int count, tkern_task task, void* argument);
inline char table_checker = 0;

#ifdef TKERN_C_CUDA
struct CudaWithoutBlas : seam::Cuda {
  using Cuda::run;
  template <detail::FormatSet Weights, detail::FormatSet Others>
  static Status run(seam::RowFormats<Weights, Others> /*formats*/, const detail::LinearCall& /*call*/) {
    return {StatusCode::unsupported, "executor: linear runs on the CPU only; on CUDA call cuBLAS"};
  }
};
#endif

/// Calls `body(back end)`.
template <class Body>
tkern_status call(const tkern_executor* given, const Body& body) {
  return to_c([&]() -> Status {
    Executor executor;
    TKERN_TRY(read("executor", given, executor));
    if (executor.run != run_elsewhere) return body(seam::Cpu{executor});
    if (executor.context == &table_checker) return body(seam::TableChecker{});
#ifdef TKERN_C_CUDA
    return body(CudaWithoutBlas{{static_cast<cudaStream_t>(executor.context)}});
#else
    return {StatusCode::unsupported, "executor: is for CUDA, but this library was built without nvcc"};
#endif
  }());
}

/// Calls `body(options, back end)`.
template <class Options, class Struct, class Body>
tkern_status call(const Struct* options, const tkern_executor* executor, const Body& body) {
  return call(executor, [&](const auto& backend) -> Status {
    Options settings;
    TKERN_TRY(read("options", options, settings));
    return body(settings, backend);
  });
}

}  // namespace tkern::c
