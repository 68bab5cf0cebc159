// ggml's tensors as tkern's views.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tkern/core/status.h"
#include "tkern/core/view.h"

namespace tkern::llama_cpp {

TKERN_FN std::optional<Format> format_for(ggml_type type) {
  switch (type) {
    // clang-format off
    case GGML_TYPE_F32: return Format::f32;
    case GGML_TYPE_F16: return Format::f16;
    case GGML_TYPE_BF16: return Format::bf16;
    case GGML_TYPE_Q8_0: return Format::q8_0;
    case GGML_TYPE_Q4_0: return Format::q4_0;
    case GGML_TYPE_Q4_1: return Format::q4_1;
    default: return std::nullopt;
      // clang-format on
  }
}

/// Whether view_of can describe a tensor, which may be absent.
TKERN_FN Status check_rows(const char* name, const ggml_tensor* tensor) {
  if (tensor == nullptr) return {};
  const std::optional<Format> format = format_for(tensor->type);
  TKERN_REQUIRE(format && ggml_row_size(tensor->type, kGroupSize) ==
                              static_cast<size_t>(row_bytes(*format, kGroupSize)),
                "%s: tkern has no format for %s", name, ggml_type_name(tensor->type));
  TKERN_REQUIRE(tensor->nb[0] == ggml_type_size(tensor->type), "%s: its rows are not contiguous", name);
  return {};
}

/// A later ggml may give an operation more sources or parameters, which would change its meaning.
TKERN_FN Status check_nothing_is_new(const ggml_tensor& node, int sources, size_t parameters) {
  for (int i = sources; i < GGML_MAX_SRC; ++i) {
    TKERN_REQUIRE(node.src[i] == nullptr, "source %d: is new in this version of ggml", i);
  }
  for (size_t i = parameters; i < GGML_MAX_OP_PARAMS / sizeof(int32_t); ++i) {
    TKERN_REQUIRE(node.op_params[i] == 0, "parameter %zu: is new in this version of ggml", i);
  }
  return {};
}

/// tkern lists axes outermost first, and counts strides in elements unless the format is quantized.
TKERN_FN AnyView view_of(const ggml_tensor& tensor) {
  AnyView result;
  result.data = tensor.data;
  result.format = format_for(tensor.type).value_or(Format::i32);
  result.rank = 4;
  for (int axis = 0; axis < 4; ++axis) {
    result.extents[axis] = tensor.ne[3 - axis];
    result.strides[axis] =
        axis == 3 ? 1 : static_cast<int64_t>(tensor.nb[3 - axis]) / detail::stride_unit(result.format);
  }
  return result;
}

/// Entry `index` of the first axis, without that axis.
TKERN_FN AnyView entry(const AnyView& all, int64_t index) {
  AnyView result = all.slice(0, index, 1);
  --result.rank;
  for (int axis = 0; axis < result.rank; ++axis)
    result.extents[axis] = all.extents[axis + 1], result.strides[axis] = all.strides[axis + 1];
  return result;
}

}  // namespace tkern::llama_cpp
