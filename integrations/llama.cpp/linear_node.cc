#include "linear_node.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string_view>
#include <vector>

#include "tensors.h"
#include "tkern/linear.h"

namespace tkern::llama_cpp {
namespace {

AnyView weight_of(const ggml_tensor& node) { return entry(entry(view_of(*node.src[0]), 0), 0); }

/// Stores a matrix there and looks, since another ggml may repack it.
bool stores_f16_unchanged(ggml_backend_buffer_type_t type) {
  constexpr int64_t kSide = 128;
  std::vector<uint16_t> values(kSide * kSide);
  std::iota(values.begin(), values.end(), uint16_t{0});
  ggml_context* context = ggml_init({ggml_tensor_overhead(), nullptr, /*no_alloc=*/true});
  ggml_tensor* matrix = ggml_new_tensor_2d(context, GGML_TYPE_F16, kSide, kSide);
  ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, type);
  if (buffer != nullptr) ggml_backend_tensor_set(matrix, values.data(), 0, ggml_nbytes(matrix));
  const bool unchanged =
      buffer != nullptr && std::memcmp(matrix->data, values.data(), ggml_nbytes(matrix)) == 0;
  ggml_backend_buffer_free(buffer);
  ggml_free(context);
  return unchanged;
}

}  // namespace

bool has_unpacked_amx_weights(const ggml_tensor& node) {
  const ggml_tensor& weight = *node.src[0];
  if (weight.type != GGML_TYPE_F16 || weight.buffer == nullptr) return false;
  ggml_backend_buffer_type_t type = ggml_backend_buffer_get_type(weight.buffer);
  if (std::string_view(ggml_backend_buft_name(type)) != "AMX") return false;
  static const bool kUnchanged = stores_f16_unchanged(type);
  return kUnchanged;
}

bool is_projection(const ggml_tensor& node) {
  const ggml_tensor &weight = *node.src[0], &x = *node.src[1];
  if (weight.type != GGML_TYPE_F32 && weight.type != GGML_TYPE_F16 && weight.type != GGML_TYPE_BF16)
    return false;
  // Parameters 0 and 3 ask for a least precision, which f32 meets. 1 names a matrix that ggml need not read.
  return weight.ne[2] == 1 && weight.ne[3] == 1 && x.type == GGML_TYPE_F32 && node.type == GGML_TYPE_F32 &&
         node.op_params[1] == 0 && node.op_params[2] == 0 && check_nothing_is_new(node, 2, 4).ok() &&
         weight.nb[0] == ggml_type_size(weight.type) && x.nb[0] == sizeof(float) &&
         node.nb[0] == sizeof(float);
}

Status project(const ggml_tensor& node, const Executor& executor) {
  return linear(view_of(*node.src[1]), weight_of(node), view_of(node), {}, executor);
}

Status project_share(const ggml_tensor& node, int thread, int threads) {
  const AnyView x = view_of(*node.src[1]), weight = weight_of(node), y = view_of(node);
  detail::LinearCall whole;
  TKERN_TRY(detail::make_linear_call(x, weight, y, {}, whole));
  constexpr int64_t kStep = 16;  // outputs in a cache line, which two threads should not both write
  const int64_t outputs = node.ne[0], steps = detail::ceil_div(outputs, kStep);
  const int64_t first = steps * thread / threads * kStep;
  const int64_t count = std::min(steps * (thread + 1) / threads * kStep, outputs) - first;
  return count > 0 ? linear(x, weight.slice(0, first, count), y.slice(3, first, count)) : Status{};
}

}  // namespace tkern::llama_cpp
