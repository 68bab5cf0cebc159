// Where a call from Python runs: a back end of the library's seam, with the memory that it needs. Nothing
// here knows Python, since it is used without the GIL.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/tkern.h"

#ifdef TKERN_PYTHON_CUDA
#include "tkern/cuda/tkern.cuh"
#endif

namespace tkern::python {

namespace seam = detail::seam;
using detail::ConstPages;
using detail::Pages;

/// `share` moves a list that describes pages or blocks to where the kernels can read it.
struct CpuDevice : seam::Cpu {
  /// Each calling thread keeps the largest scratch that it has needed.
  [[nodiscard]] static Scratch scratch_of(size_t bytes) {
    thread_local ScratchBuffer buffer;
    buffer.reserve(bytes);
    return buffer;
  }
  [[nodiscard]] Scratch scratch(const AttentionLimits& limits) const {
    return scratch_of(attention_scratch(*this, limits));
  }

  static Status share(PageList& /*k_pages*/, PageList& /*v_pages*/) { return {}; }
  static Status share(const BlockList<void>*& /*lists*/, int64_t /*count*/) { return {}; }
};

class DeviceAllocator {
 public:
  /// For work that this call puts on the stream. Empty if there is too little memory.
  virtual Scratch allocate(size_t bytes) = 0;

 protected:
  ~DeviceAllocator() = default;
};

#ifdef TKERN_PYTHON_CUDA

/// Makes a GPU current while it lives.
class CudaDevice : public seam::Cuda {
 public:
  CudaDevice(int ordinal, void* current_stream, DeviceAllocator& allocator);
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice();

  using Cuda::run;
  template <detail::FormatSet Weights, detail::FormatSet Others>
  static Status run(seam::RowFormats<Weights, Others> /*formats*/, const detail::LinearCall& /*call*/) {
    return {StatusCode::unsupported,
            "x: linear runs on the CPU only; on CUDA use torch.nn.functional.linear"};
  }

  [[nodiscard]] Scratch scratch_of(size_t bytes) const { return allocator_.allocate(bytes); }
  [[nodiscard]] Scratch scratch(const AttentionLimits& limits) const {
    return scratch_of(attention_scratch(*this, limits));
  }

  Status share(PageList& k_pages, PageList& v_pages) const;
  Status share(const BlockList<void>*& lists, int64_t count) const;

 private:
  template <class T>
  Status upload(const char* name, const T*& items, int64_t count) const;

  DeviceAllocator& allocator_;
  int ordinal_;
  int home_ = 0;
};

#endif

}  // namespace tkern::python
