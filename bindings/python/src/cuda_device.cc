#include <vector>

#include "device.h"

namespace tkern::python {

CudaDevice::CudaDevice(int ordinal, void* current_stream, DeviceAllocator& allocator)
    : Cuda{static_cast<cudaStream_t>(current_stream)}, allocator_(allocator), ordinal_(ordinal) {
  if (cudaGetDevice(&home_) != cudaSuccess) home_ = ordinal;
  cudaSetDevice(ordinal);
}

CudaDevice::~CudaDevice() {
  if (home_ != ordinal_) cudaSetDevice(home_);
}

/// Points `items` to a copy on the device.
template <class T>
Status CudaDevice::upload(const char* name, const T*& items, int64_t count) const {
  using detail::gpu::status_of;
  if (count <= 0) return {};
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TKERN_TRY(status_of(cudaStreamIsCapturing(stream, &capture), "read the stream's state"));
  if (capture != cudaStreamCaptureStatusNone) {
    return detail::failure(StatusCode::unsupported, "%s: a Python list cannot be captured in a CUDA graph",
                           name);
  }
  const size_t bytes = static_cast<size_t>(count) * sizeof(T);
  void* copy = allocator_.allocate(bytes).data;
  if (copy == nullptr) return status_of(cudaErrorMemoryAllocation, "upload a list");
  TKERN_TRY(status_of(cudaMemcpyAsync(copy, items, bytes, cudaMemcpyHostToDevice, stream), "upload a list"));
  items = static_cast<const T*>(copy);
  return {};
}

Status CudaDevice::share(PageList& k_pages, PageList& v_pages) const {
  TKERN_TRY(upload("k_pages", k_pages.pages, k_pages.count));
  return upload("v_pages", v_pages.pages, v_pages.count);
}

/// Uploads all the blocks in one copy, a shared list once, and then the lists.
Status CudaDevice::share(const BlockList<void>*& lists, int64_t count) const {
  std::vector<BlockList<void>> twins(lists, lists + count);
  std::vector<KvBlock<void>> blocks;
  std::vector<size_t> starts;
  for (int64_t token = 0; token < count; ++token) {
    const BlockList<void>& list = lists[token];
    const bool shared = token > 0 && list.blocks == lists[token - 1].blocks;
    starts.push_back(shared ? starts.back() : blocks.size());
    if (!shared) blocks.insert(blocks.end(), list.blocks, list.blocks + list.count);
  }
  const KvBlock<void>* uploaded = blocks.data();
  TKERN_TRY(upload("blocks", uploaded, static_cast<int64_t>(blocks.size())));
  for (size_t token = 0; token < twins.size(); ++token) twins[token].blocks = uploaded + starts[token];
  lists = twins.data();
  return upload("blocks", lists, count);
}

}  // namespace tkern::python
