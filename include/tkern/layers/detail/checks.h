// Checks that the layers share. A layer checks all its arguments before its first step,
// because an operation's own checks would come after earlier steps had written.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/layers/arguments.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern::detail {

/// Everything that a layer reads in any of its steps, and that none of them may therefore write.
struct LayerInputs {
  static constexpr int kCapacity = 43;  // a decoder layer: 18 weights, 19 tables, x and 5 outputs
  const char* names[kCapacity] = {};
  Tensor tensors[kCapacity];
  int count = 0;
};

TKERN_FN void add_input(LayerInputs& inputs, const char* name, const Tensor& tensor) {
  if (tensor.empty()) return;
  inputs.names[inputs.count] = name;
  inputs.tensors[inputs.count++] = tensor;
}

TKERN_FN Status check_apart(const char* name, const Tensor& output, const LayerInputs& inputs) {
  for (int i = 0; i < inputs.count && !output.empty(); ++i) {
    TKERN_REQUIRE(!overlaps(output, inputs.tensors[i]), "%s: overlaps %s", name, inputs.names[i]);
  }
  return {};
}

/// Each thing that a layer writes joins `inputs` once it is known to be apart from those before it.
TKERN_FN Status take_output(const char* name, const Tensor& output, LayerInputs& inputs) {
  TKERN_TRY(check_apart(name, output, inputs));
  add_input(inputs, name, output);
  return {};
}

/// x and y of a layer, which are [token, hidden], and its scratch.
struct LayerMemory {
  Tensor x, y, scratch;

  [[nodiscard]] TKERN_HOST_MEMBER int64_t tokens() const { return x.extents[2]; }
  [[nodiscard]] TKERN_HOST_MEMBER int64_t hidden() const { return x.width(); }
};

TKERN_FN Status make_layer_memory(const ConstAnyView& x, const AnyView& y, const Scratch& scratch,
                                  LayerMemory& memory) {
  TKERN_TRY(make_tensor("x", x, 2, 2, kFloatFormats, memory.x));
  TKERN_TRY(make_tensor_like("y", y, memory.x, memory.y));
  TKERN_TRY(check_scratch_size(scratch, 0));
  memory.scratch = bytes_tensor(scratch.data, scratch.bytes);
  TKERN_TRY(check_output("y", memory.y, {{"x", memory.x, Alias::in_place}}));
  return check_output("scratch", memory.scratch, {{"x", memory.x}, {"y", memory.y}});
}

TKERN_FN Status take_vector(const char* name, const ConstAnyView& view, int64_t width, LayerInputs& inputs) {
  Tensor vector;
  TKERN_TRY(make_tensor(name, view, 1, 1, kFloatFormats, vector));
  add_input(inputs, name, vector);
  return check_shape(name, vector, {width});
}

/// The width of the input that a projection takes.
TKERN_FN Status projection_inputs(const char* name, const Projection& projection, int64_t& width) {
  const ConstAnyView& weight = projection.weight;
  TKERN_REQUIRE(weight.rank == 2, "%s: must have rank 2, not %d", name, weight.rank);
  width = weight.extents[1];
  TKERN_REQUIRE(width >= 0 && width <= INT32_MAX, "%s: cannot have %lld inputs", name, lld(width));
  return {};
}

/// Checks the projections of one layer, and lists their memory.
template <class Backend>
struct ProjectionChecker {
  const Backend& backend;
  const MatrixProduct& product;
  Format activations;
  LayerInputs& inputs;

  TKERN_HOST_MEMBER Status operator()(const char* name, const char* bias_name, const Projection& projection,
                                      int64_t outputs, int64_t width) const {
    const ConstAnyView& view = projection.weight;
    TKERN_REQUIRE(view.rank == 2, "%s: must have rank 2, not %d", name, view.rank);
    TKERN_REQUIRE(view.extents[0] == outputs && view.extents[1] == width,
                  "%s: must have shape [%lld, %lld], not [%lld, %lld]", name, lld(outputs), lld(width),
                  lld(view.extents[0]), lld(view.extents[1]));
    if (projection.bias.present()) TKERN_TRY(take_vector(bias_name, projection.bias, outputs, inputs));
    if (product.run != nullptr) return {};
    Tensor weight;
    TKERN_TRY(make_tensor(name, view, 2, 2, kFloatFormats, weight));
    add_input(inputs, name, weight);
    return check_projection(backend, name, activations, weight);
  }
};

/// A compact [token, width] array in scratch.
TKERN_FN AnyView take_rows(Arena& arena, Format format, int64_t tokens, int64_t width) {
  return view(arena.take<Byte>(tokens, width, stride_unit(format)), format, tokens, width);
}

/// `heads` runs of `dim` channels of [token, width] rows, from channel `first` on.
TKERN_FN AnyView split_heads(const AnyView& rows, int64_t first, int64_t heads, int64_t dim) {
  AnyView split = rows.slice(1, first, heads);
  split.rank = 3;
  split.extents[2] = split.strides[1] = dim;
  split.strides[2] = 1;
  return split;
}

TKERN_FN size_t saturating_sum(size_t a, size_t b) { return a > SIZE_MAX - b ? SIZE_MAX : a + b; }

}  // namespace tkern::detail
