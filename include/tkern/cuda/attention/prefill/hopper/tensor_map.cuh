// Describes q, K and V to the bulk copy engine, TMA.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

struct TensorMap {
  CUtensorMap map;
  int box_rows;  ///< Rows in one copy. 0 if TMA cannot read this tensor, whose rows are then gathered.
};

struct TensorMaps {
  TensorMap queries;   ///< [batch, token, head, dim].
  TensorMap pools[2];  ///< K and V, as [page, head, slot, dim].
};

/// The driver's function, found through the runtime so that programs need not link to the driver.
TKERN_FN decltype(&cuTensorMapEncodeTiled) tensor_map_encoder() {
  static void* const encoder = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    constexpr unsigned kFirstVersion = 12000;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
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

/// For boxes of `outer` by `inner` rows along the tensor's axes 1 and 2, and one panel of channels.
TKERN_FN Status make_tensor_map(const Tensor& tensor, int outer, int inner, TensorMap& result) {
  if (inner == 0 || tensor.empty() || !has_aligned_rows(tensor)) return {};
  cuuint64_t extents[4] = {static_cast<cuuint64_t>(tensor.width())};
  cuuint64_t strides[3] = {};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = tensor.extents[axis] == 1 ? 16 : tensor.strides[axis];
    if (stride <= 0 || stride >= int64_t{1} << 40 || tensor.extents[axis] > kMaxKeys) return {};
    extents[3 - axis] = static_cast<cuuint64_t>(tensor.extents[axis]);
    strides[2 - axis] = static_cast<cuuint64_t>(stride);
  }
  const auto encode = tensor_map_encoder();
  if (encode == nullptr) return {StatusCode::device_error, "the CUDA driver has no cuTensorMapEncodeTiled"};
  const cuuint32_t box[4] = {kPanelChannels, static_cast<cuuint32_t>(inner), static_cast<cuuint32_t>(outer),
                             1};
  const cuuint32_t steps[4] = {1, 1, 1, 1};
  const CUresult error = encode(&result.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, tensor.data, extents, strides,
                                box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (error != CUDA_SUCCESS) {
    return failure(StatusCode::device_error, "CUDA could not describe a tensor to TMA: error %d",
                   static_cast<int>(error));
  }
  result.box_rows = outer * inner;
  return {};
}

/// `maps` must be zeros.
TKERN_FN Status make_tensor_maps(const AttentionCall& call, int tile_rows, int tile_keys, TensorMaps& maps) {
  // A box of q holds whole groups, or an even share of one. That is worth it while it leaves little of the
  // tile unused.
  if (tile_rows % call.group() <= tile_rows / 8 || call.group() % tile_rows == 0) {
    Tensor by_token = call.q;
    swap_axes(by_token, 1, 2);
    const auto heads = static_cast<int>(min_of(call.group(), tile_rows));
    TKERN_TRY(make_tensor_map(by_token, tile_rows / heads, heads, maps.queries));
  }
  const KvStore* stores[2] = {&call.k, &call.v};
  for (int i = 0; i < 2; ++i) {
    if (!is_plain_pool(*stores[i], call.q.format)) continue;
    TKERN_TRY(make_tensor_map(stores[i]->pool, 1, box_keys_of(call, tile_keys), maps.pools[i]));
  }
  return {};
}

}  // namespace tkern::detail::gpu::prefill
