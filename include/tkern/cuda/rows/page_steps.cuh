// Scoring and mixing pages that the host lists. Their descriptions travel as kernel arguments, a batch a
// launch.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/softmax.cuh"
#include "tkern/spec/page_steps.h"

namespace tkern::detail::gpu {

inline constexpr int kBatchPages = 64;
inline constexpr int kStepThreads = 256;
inline constexpr int kMixOctets = 4;  // of one output row in a block; its other threads take other tokens

/// A page's rows; or, if `known`, its logits.
struct StepPage {
  const Byte* data;
  int64_t outer_stride, inner_stride;
  int64_t first_token;
  Format format;
  bool known;
};

struct PageBatch {
  PageStepCall call;
  int count;
  bool overwrites;  ///< Mixing starts from zero.
  int64_t first_token, tokens;
  StepPage pages[kBatchPages];

  [[nodiscard]] __device__ __forceinline__ const StepPage& page_of(int64_t token) const {
    int found = 0;
    for (int step = kBatchPages / 2; step > 0; step /= 2) {
      if (found + step < count && pages[found + step].first_token <= token) found += step;
    }
    return pages[found];
  }
};

/// A thread for each token, query and head. Neighboring heads read the same key at the same time.
template <int Threads>
static __global__ void __launch_bounds__(Threads) score_batch(const __grid_constant__ PageBatch batch) {
  await_earlier_kernels();
  const PageStepCall& call = batch.call;
  const int64_t item = int64_t{blockIdx.x} * Threads + threadIdx.x;
  const int64_t heads = call.q.extents[2], group = heads / call.kv_heads;
  const int64_t rest = item / group / batch.tokens;
  const int64_t token = batch.first_token + item / group % batch.tokens;
  const int64_t kv_head = rest % call.kv_heads, head = kv_head * group + item % group,
                query = rest / call.kv_heads;
  if (query >= call.q.extents[1]) return;
  const StepPage& page = batch.page_of(token);
  const int64_t slot = token - page.first_token;
  float& logit = reinterpret_cast<float*>(call.logits.row(0, query, head))[token];
  if (page.known) {
    logit = reinterpret_cast<const float*>(page.data + query * page.outer_stride +
                                           head * page.inner_stride)[slot];
    return;
  }
  logit =
      call.scale * dot_rows(call.q.row(0, query, head), call.q.format,
                            page.data + kv_head * page.outer_stride + slot * page.inner_stride, page.format,
                            static_cast<int>(call.q.width()), fp8_scale_at(call.k_scales, kv_head));
}

/// A block for each query, head and 32 channels.
template <int Threads>
static __global__ void __launch_bounds__(Threads) mix_batch(const __grid_constant__ PageBatch batch) {
  __shared__ float warp_sums[Threads / kWarpSize][kMixOctets * kOctet];
  await_earlier_kernels();
  const PageStepCall& call = batch.call;
  const int dim = static_cast<int>(call.out.width());
  const int64_t heads = call.out.extents[2];
  const int64_t head = blockIdx.x % heads, query = blockIdx.x / heads % call.out.extents[1];
  const int start = static_cast<int>(blockIdx.x / heads / call.out.extents[1]) * kMixOctets * kOctet;
  const int octet = static_cast<int>(threadIdx.x % kMixOctets);
  const int64_t kv_head = head * call.kv_heads / heads;
  const auto* weights = reinterpret_cast<const float*>(call.weights.row(0, query, head));
  float sums[kOctet] = {}, lost[kOctet] = {};
  for (int64_t i = threadIdx.x / kMixOctets; i < batch.tokens; i += Threads / kMixOctets) {
    const int64_t token = batch.first_token + i;
    const StepPage& page = batch.page_of(token);
    float values[kOctet];
    load_octet(page.data + kv_head * page.outer_stride + (token - page.first_token) * page.inner_stride,
               page.format, start + octet * kOctet, dim, fp8_scale_at(call.v_scales, kv_head), values);
#pragma unroll
    for (int j = 0; j < kOctet; ++j)
      add_keeping_error(sums[j], lost[j], __fmul_rn(weights[token], values[j]));
  }
#pragma unroll
  for (int j = 0; j < kOctet; ++j) {
    const float sum = warp_sum<kMixOctets>(with_error(sums[j], lost[j]));
    if (lane_index() < kMixOctets) warp_sums[warp_index()][octet * kOctet + j] = sum;
  }
  __syncthreads();
  if (warp_index() != 0 || start + lane_index() >= dim) return;
  float total = 0.0F;
  for (const auto& warp : warp_sums) total += warp[lane_index()];
  float& out = reinterpret_cast<float*>(call.out.row(0, query, head))[start + lane_index()];
  out = batch.overwrites ? total : out + total;
}

/// Calls `body(batch)` for each run of pages, and once even if there are none.
template <class Body>
TKERN_FN Status for_each_batch(const PageStepCall& call, const PageViews& pages,
                               const PageViews& known_logits, const Body& body) {
  PageBatch batch{call, 0, call.q.present(), 0, 0, {}};
  for (int64_t i = 0; i < pages.count; ++i) {
    if (batch.count == kBatchPages) {
      TKERN_TRY(body(batch));
      batch.first_token += batch.tokens;
      batch.count = 0, batch.tokens = 0, batch.overwrites = false;
    }
    const bool known = known_logits.count != 0 && known_logits.views[i].present();
    Tensor page;
    TKERN_TRY(make_tensor("page", known ? known_logits.views[i] : pages.views[i], 3, 3, kKvFormats, page));
    batch.pages[batch.count++] = {
        page.data, page.strides[1], page.strides[2], batch.first_token + batch.tokens, page.format, known};
    batch.tokens += pages.views[i].extents[1];
  }
  return body(batch);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const PageStepCall& call, cudaStream_t stream) {
  TKERN_TRY(refuse_trace(call.trace));
  if (call.q.present()) {
    TKERN_TRY(for_each_batch(call, call.key_pages, call.known_logits, [&](const PageBatch& batch) {
      return launch<score_batch<kStepThreads>>(
          {ceil_div(call.q.rows() * batch.tokens, kStepThreads), kStepThreads}, stream, batch);
    }));
  }
  if (!call.out.present()) return {};
  if (call.q.present())
    TKERN_TRY(enqueue(Compiled<set_of(Format::f32)>{}, SoftmaxCall{call.logits, {}, call.weights}, stream));
  const int64_t blocks = call.out.rows() * ceil_div(call.out.width(), kMixOctets * kOctet);
  return for_each_batch(call, call.value_pages, {}, [&](const PageBatch& batch) {
    return launch<mix_batch<kStepThreads>>({blocks, kStepThreads}, stream, batch);
  });
}

}  // namespace tkern::detail::gpu
