#include "array.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

#include "measure.h"
#include "tkern/kv_cache.h"

namespace bench {
namespace {

int64_t rows_of(const std::vector<int64_t>& extents) {
  return std::accumulate(extents.begin(), extents.end() - 1, int64_t{1}, std::multiplies<>());
}

/// Encodes a megabyte of random rows and repeats it.
void fill_rows(char* data, tkern::Format format, int64_t rows, int64_t width) {
  static std::mt19937 random(1);
  const int64_t fresh = std::min(rows, 250'000 / width + 1);
  std::vector<float> values(static_cast<size_t>(fresh * width));
  std::normal_distribution<float> normal;
  for (float& value : values) value = normal(random);
  const int64_t piece = width <= 1024 ? width : 32;  // `convert` takes rows no wider than a head.
  check(tkern::convert(tkern::view(values.data(), fresh * width / piece, piece),
                       tkern::view(data, format, fresh * width / piece, piece)));
  const int64_t row = tkern::row_bytes(format, width);
  for (int64_t done = fresh; done < rows; done += fresh) {
    std::memcpy(data + done * row, data, static_cast<size_t>(std::min(fresh, rows - done) * row));
  }
}

}  // namespace

size_t cold_bytes() {
  size_t bytes = size_t{256} << 20;
  for (const auto& cache : benchmark::CPUInfo::Get().caches)
    bytes = std::max(bytes, 4 * static_cast<size_t>(cache.size));
  return bytes;
}

int64_t cold_copies(double bytes) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(cold_bytes()) / 2 / bytes));
}

Array::Array(tkern::Format format, const std::vector<int64_t>& extents, int64_t copies)
    : bytes_(rows_of(extents) * tkern::row_bytes(format, extents.back())),
      copies_(copies),
      memory_(std::aligned_alloc(64, static_cast<size_t>(bytes_ * copies + 63) / 64 * 64), std::free) {
  if (memory_ == nullptr) throw std::bad_alloc();
  first_ = tkern::view(memory_.get(), format, rows_of(extents), extents.back());
  int64_t stride = first_.strides[0];
  first_.rank = static_cast<int>(extents.size());
  std::copy(extents.begin(), extents.end(), first_.extents);
  first_.strides[first_.rank - 1] = 1;
  for (int axis = first_.rank - 2; axis >= 0; stride *= first_.extents[axis--]) first_.strides[axis] = stride;
  if (format != tkern::Format::i32)
    fill_rows(static_cast<char*>(first_.data), format, rows_of(extents) * copies, extents.back());
}

Array::Array(const std::vector<int32_t>& values, const std::vector<int64_t>& extents)
    : Array(tkern::Format::i32, extents) {
  std::memcpy(first_.data, values.data(), static_cast<size_t>(bytes_));
}

tkern::AnyView Array::operator[](int64_t turn) const {
  tkern::AnyView result = first_;
  result.data = static_cast<char*>(first_.data) + turn % copies_ * bytes_;
  return result;
}

Array cold_array(tkern::Format format, const std::vector<int64_t>& extents) {
  return {format, extents,
          cold_copies(static_cast<double>(rows_of(extents) * tkern::row_bytes(format, extents.back())))};
}

std::vector<int32_t> shuffled(int64_t count) {
  std::vector<int32_t> values(static_cast<size_t>(count));
  std::iota(values.begin(), values.end(), 0);
  std::shuffle(values.begin(), values.end(), std::mt19937(2));
  return values;
}

}  // namespace bench
