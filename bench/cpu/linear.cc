// The linear projection, with weights read from memory. Names hold rows x inputs x outputs.
#include "tkern/linear.h"

#include <utility>

#include "array.h"
#include "eigen_product.h"
#include "measure.h"

namespace bench {
namespace {

using tkern::Format;

Case projection(int64_t rows, int64_t inputs, int64_t outputs, Format format, Format activations) {
  const Array x(activations, {rows, inputs}), y(activations, {rows, outputs});
  const Array weight = cold_array(format, {outputs, inputs});
  const auto kernel = [=](int64_t turn, const tkern::Executor& executor) {
    return tkern::linear(*x, weight[turn], *y, {}, executor);
  };
  if (rows == 1) return {kernel, weight.bytes(), Ceiling::read};

  const Array f32_weight = cold_array(Format::f32, {outputs, inputs});
  const Array f32_x(Format::f32, {rows, inputs}), f32_y(Format::f32, {rows, outputs});
  const auto eigen = [=](int64_t turn, const tkern::Executor& executor) {
    eigen_product((*f32_x).data, f32_weight[turn].data, (*f32_y).data, rows, inputs, outputs,
                  executor.threads);
    return tkern::Status{};
  };
  return {kernel, static_cast<double>(2 * rows * inputs * outputs), Ceiling::fma, eigen, "eigen_f32"};
}

}  // namespace

void add_linear() {
  for (const int64_t rows : {1, 8, 512}) {
    for (const auto& size : {std::pair{576, 1536}, std::pair{4096, 4096}}) {
      const std::string name = "linear/" + std::to_string(rows) + "x" + std::to_string(size.first) + "x" +
                               std::to_string(size.second);
      for (const Format format : {Format::f32, Format::f16, Format::bf16})
        add(name + "/" + name_of(format),
            [=] { return projection(rows, size.first, size.second, format, Format::f32); });
      add(name + "/bf16/bf16_inputs",
          [=] { return projection(rows, size.first, size.second, Format::bf16, Format::bf16); });
    }
  }
}

}  // namespace bench
