#include <cstdlib>

#include "cuda/mirror.h"
#include "tkern/cuda/tkern.cuh"

namespace tkern::test::backend {
namespace {

/// With TKERN_TEST_PORTABLE it runs the mma.sync prefill kernel on a GPU that has a faster one.
struct TestedCuda : detail::seam::Cuda {
  using Cuda::run;

  template <detail::FormatSet Queries, detail::FormatSet Keys, detail::FormatSet Values>
  Status run(detail::seam::AttentionFormats<Queries, Keys, Values> formats,
             const detail::seam::AttentionWork& work) const {
    if (std::getenv("TKERN_TEST_PORTABLE") == nullptr) return Cuda::run(formats, work);
    detail::gpu::Device device{};
    TKERN_TRY(detail::gpu::run<Queries>(detail::gpu::DeviceQuery{device}, stream));
    device.hopper = false;
    return detail::gpu::run_attention_on<Queries>(device, {work.call, work.scratch}, stream);
  }
};

TestedCuda tested_backend() { return {{test_stream()}}; }

template <class Operation, class... Arguments>
Status run(const Operation& operation, const Arguments&... arguments) {
  TKERN_TRY(operation(detail::seam::TableChecker{}, arguments...));
  Mirror mirror;
  return mirror.finish(operation(tested_backend(), mirror(arguments)...));
}

}  // namespace
}  // namespace tkern::test::backend

#include "support/backend-inl.h"
