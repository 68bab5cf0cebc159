// The row kernels, on rows of 4096 values: a few that stay in the cache, and many that cannot.
#include <utility>

#include "array.h"
#include "measure.h"
#include "tkern/tkern.h"

namespace bench {
namespace {

using tkern::Executor;
using tkern::Format;

constexpr int64_t kWidth = 4096, kHeadSize = 128;

struct Rows {
  Rows(Format format, int64_t count)
      : x(format, {count, kWidth}),
        other(format, {count, kWidth}),
        sum(format, {count, kWidth}),
        y(format, {count, kWidth}),
        weight(format, {kWidth}),
        bias(format, {kWidth}),
        cos(Format::f32, {count, kHeadSize / 2}),
        sin(Format::f32, {count, kHeadSize / 2}) {}

  Array x, other, sum, y, weight, bias, cos, sin;
};

/// [head, token, dim] over rows of [token, head * dim].
tkern::AnyView as_heads(const Array& rows) {
  return tkern::view((*rows).data, (*rows).format, (*rows).extents[0], kWidth / kHeadSize, kHeadSize)
      .transposed(0, 1);
}

/// `arrays` is how many arrays the kernel reads and writes.
void add_row_kernel(const std::string& name, int arrays,
                    const std::function<tkern::Status(const Rows&, const Executor&)>& kernel) {
  for (const Format format : {Format::f32, Format::f16, Format::bf16}) {
    for (const bool cached : {true, false}) {
      add(name + "/" + name_of(format) + (cached ? "/in_cache" : "/in_memory"), [=] {
        const Rows rows(format,
                        cached ? 16 : cold_copies(static_cast<double>(tkern::row_bytes(format, kWidth))));
        return Case{[=](int64_t, const Executor& executor) { return kernel(rows, executor); },
                    arrays * rows.x.bytes(), cached ? Ceiling::none : Ceiling::copy};
      });
    }
  }
}

Case table() {
  const Array tables(Format::f32, {8192, kHeadSize / 2}, 2);
  return {[=](int64_t, const Executor& executor) {
            return tkern::rope_table(tkern::RopeConfig{}, {}, tables[0], tables[1], executor);
          },
          2 * tables.bytes()};
}

}  // namespace

void add_rows() {
  add_row_kernel("rms_norm", 2, [](const Rows& r, const Executor& executor) {
    return tkern::rms_norm(*r.x, *r.weight, *r.y, {}, executor);
  });
  add_row_kernel("add_rms_norm", 4, [](const Rows& r, const Executor& executor) {
    return tkern::add_rms_norm(*r.x, *r.other, *r.weight, *r.sum, *r.y, {}, executor);
  });
  add_row_kernel("gated_rms_norm", 3, [](const Rows& r, const Executor& executor) {
    return tkern::gated_rms_norm(*r.x, *r.other, *r.weight, *r.y, {}, executor);
  });
  add_row_kernel("layer_norm", 2, [](const Rows& r, const Executor& executor) {
    return tkern::layer_norm(*r.x, *r.weight, *r.bias, *r.y, {}, executor);
  });
  add_row_kernel("add_layer_norm", 4, [](const Rows& r, const Executor& executor) {
    return tkern::add_layer_norm(*r.x, *r.other, *r.weight, *r.bias, *r.sum, *r.y, {}, executor);
  });
  add_row_kernel("activate_gelu_erf", 2, [](const Rows& r, const Executor& executor) {
    return tkern::activate(*r.x, *r.y, tkern::Activation::gelu_erf, executor);
  });
  add_row_kernel("add", 3, [](const Rows& r, const Executor& executor) {
    return tkern::add(*r.x, *r.other, *r.y, executor);
  });
  const std::pair<const char*, tkern::Activation> gates[] = {{"swiglu", tkern::Activation::silu},
                                                             {"gelu_erf", tkern::Activation::gelu_erf},
                                                             {"gelu_tanh", tkern::Activation::gelu_tanh}};
  for (const auto& gate : gates) {
    add_row_kernel(gate.first, 3, [gate](const Rows& r, const Executor& executor) {
      return tkern::gated_activation(*r.x, *r.other, *r.y, {gate.second}, executor);
    });
  }
  add_row_kernel("masked_softmax", 2, [](const Rows& r, const Executor& executor) {
    return tkern::softmax(*r.x, *r.y, {0.125F, *r.weight}, executor);
  });
  add_row_kernel("rope", 2, [](const Rows& r, const Executor& executor) {
    return tkern::rope(as_heads(r.x), *r.cos, *r.sin, {}, as_heads(r.y), {}, executor);
  });
  add_row_kernel("hadamard", 2, [](const Rows& r, const Executor& executor) {
    return tkern::hadamard(as_heads(r.x).transposed(0, 1), as_heads(r.y).transposed(0, 1), executor);
  });
  add("rope_table/8192x128", table);
}

}  // namespace bench
