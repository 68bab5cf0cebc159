// Describes a pool of K or V to the bulk copy engine, TMA.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "tkern/cuda/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

struct PoolMap {
  CUtensorMap map;
  int box_keys;  ///< Keys in one copy. 0 if TMA cannot read this pool, whose rows are then gathered.
};

/// The driver's function, found through the runtime so that programs need not link to the driver.
TKERN_FN decltype(&cuTensorMapEncodeTiled) tensor_map_encoder() {
  static void* const encoder = [] {
    void* function = nullptr;
    constexpr unsigned kFirstVersion = 12000;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion, cudaEnableDefault);
    return function;
  }();
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encoder);
}

/// A box lies within one page and one tile, and starts where the swizzle's pattern of eight rows does.
TKERN_FN int box_keys_of(const AttentionCall& call, int tile_keys) {
  if (call.addressing != Addressing::paged) return tile_keys;
  for (int keys = tile_keys; keys > 0; keys -= 8) {
    if (tile_keys % keys == 0 && call.k.page_size() % keys == 0) return keys;
  }
  return 0;
}

TKERN_FN Status make_pool_map(const AttentionCall& call, const KvStore& store, int tile_keys,
                              PoolMap& result) {
  const Tensor& pool = store.pool;
  result = {};
  if (!is_plain_pool(store, call.q.format) || pool.empty()) return {};
  cuuint64_t extents[4] = {static_cast<cuuint64_t>(pool.width())};
  cuuint64_t strides[3] = {};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = pool.extents[axis] == 1 ? 16 : pool.strides[axis];
    if (stride <= 0 || stride >= int64_t{1} << 40 || pool.extents[axis] > kMaxCount) return {};
    extents[3 - axis] = static_cast<cuuint64_t>(pool.extents[axis]);
    strides[2 - axis] = static_cast<cuuint64_t>(stride);
  }
  result.box_keys = box_keys_of(call, tile_keys);
  if (result.box_keys == 0) return {};

  const auto encode = tensor_map_encoder();
  if (encode == nullptr) return {StatusCode::device_error, "the CUDA driver has no cuTensorMapEncodeTiled"};
  const cuuint32_t box[4] = {kPanelChannels, static_cast<cuuint32_t>(result.box_keys), 1, 1};
  const cuuint32_t steps[4] = {1, 1, 1, 1};
  const CUresult error = encode(&result.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, pool.data, extents, strides,
                                box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (error == CUDA_SUCCESS) return {};
  return failure(StatusCode::device_error, "CUDA could not describe K or V to TMA: error %d",
                 static_cast<int>(error));
}

}  // namespace tkern::detail::gpu::prefill
