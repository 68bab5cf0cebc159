#include "support/array.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "support/allocation.h"

namespace tkern::test {
namespace {

bool is_grouped(Format format) {
  return std::count(std::begin(kGroupedFormats), std::end(kGroupedFormats), format) != 0;
}

/// Bytes that a stride of 1 stands for.
int64_t unit_of(Format format) { return is_grouped(format) ? 1 : encoded_bytes(encoding_of(format), 1); }

int64_t bytes_of_row(const Array& array) { return encoded_bytes(encoding_of(array.format), array.width()); }

int64_t row_offset(const AnyView& view, int64_t index) {
  int64_t offset = 0;
  for (int axis = view.rank - 2; axis >= 0; index /= view.extents[axis--]) {
    offset += index % view.extents[axis] * view.strides[axis];
  }
  return offset * unit_of(view.format);
}

void set_axes(AnyView& view, const Shape& shape, const Shape& strides, int64_t gap_bytes) {
  view.rank = static_cast<int>(shape.size());
  std::copy(shape.begin(), shape.end(), view.extents);
  int64_t stride = (encoded_bytes(encoding_of(view.format), shape.back()) + gap_bytes) / unit_of(view.format);
  view.strides[view.rank - 1] = 1;
  for (int axis = view.rank - 2; axis >= 0; stride *= view.extents[axis--]) view.strides[axis] = stride;
  std::copy(strides.begin(), strides.end(), view.strides);
}

/// Calls `body(bytes, count, index of the first)` for each row, or each element if the last axis has a
/// stride.
template <class Body>
void for_each_run(const Array& array, const Body& body) {
  const int64_t width = array.width(), stride = array.strides[array.rank - 1];
  for (int64_t i = 0; i < array.rows(); ++i) {
    if (stride == 1) body(array.row(i), width, i * width);
    for (int64_t j = 0; stride != 1 && j < width; ++j)
      body(array.row(i) + j * stride * row_bytes(array.format, 1), 1, i * width + j);
  }
}

}  // namespace

reference::Encoding encoding_of(Format format) {
  using reference::Encoding;
  switch (format) {
    // clang-format off
    case Format::f32: return Encoding::f32;
    case Format::f16: return Encoding::f16;
    case Format::bf16: return Encoding::bf16;
    case Format::q8_0: return Encoding::q8_0;
    case Format::q4_0: return Encoding::q4_0;
    case Format::q4_1: return Encoding::q4_1;
    case Format::affine3: return Encoding::affine3;
    case Format::affine2: return Encoding::affine2;
    case Format::fp8_e4m3: return Encoding::fp8_e4m3;
    case Format::boolean: return Encoding::boolean;
    case Format::i32: return Encoding::i32;
    case Format::i64: return Encoding::i64;
      // clang-format on
  }
  throw std::invalid_argument("unknown format");
}

Array::Array() = default;
Array::Array(const Array& other) = default;
Array& Array::operator=(const Array& other) = default;
Array::~Array() = default;

Array::Array(Format element_format, const Shape& shape, const Layout& layout) {
  format = element_format;
  const int64_t element_bytes = is_grouped(format) ? 2 : unit_of(format);
  set_axes(*this, shape, layout.strides, layout.gap * element_bytes);

  std::vector<Span> spans;
  int64_t begin = 0;
  int64_t end = 0;
  const int64_t length = bytes_of_row(*this);
  for (int64_t i = 0, count = rows(); i < count; ++i) {
    const int64_t offset = row_offset(*this, i);
    spans.push_back({offset, length});
    begin = std::min(begin, offset);
    end = std::max(end, offset + length);
  }
  int64_t origin = kMarginBytes + layout.shift * element_bytes - begin;
  int64_t total = origin + end + kMarginBytes;
  if (layout.guard_page) {
    total = (total + kPageBytes - 1) / kPageBytes * kPageBytes;
    origin = total - end;
  }
  for (Span& span : spans) span.offset += origin;
  memory_ = std::make_shared<Allocation>(total, std::move(spans), layout.guard_page);
  data = memory_->data() + origin;
}

Array::Array(Format element_format, const Values& values, const Layout& layout)
    : Array(element_format, values.shape, layout) {
  assign(values);
}

Shape Array::shape() const { return {extents, extents + rank}; }

int64_t Array::rows() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank - 1; ++axis) count *= extents[axis];
  return count;
}

uint8_t* Array::row(int64_t index) const { return static_cast<uint8_t*>(data) + row_offset(*this, index); }

Values Array::values() const {
  if (!present()) return {};
  Values result(shape());
  for_each_run(*this, [&](const uint8_t* run, int64_t count, int64_t first) {
    decode_row(encoding_of(format), run, count, result.data.data() + first);
  });
  return result;
}

std::vector<uint8_t> Array::bytes() const {
  std::vector<uint8_t> result;
  if (!present()) return result;
  const int64_t length = bytes_of_row(*this);
  for (int64_t i = 0; i < rows(); ++i) result.insert(result.end(), row(i), row(i) + length);
  return result;
}

void Array::assign(const Values& values) const {
  if (values.size() != rows() * width()) throw std::invalid_argument("assign: wrong number of values");
  for_each_run(*this, [&](uint8_t* run, int64_t count, int64_t first) {
    encode_row(encoding_of(format), values.data.data() + first, count, run);
  });
}

void Array::assign_bytes(const std::vector<uint8_t>& bytes) const {
  const int64_t length = bytes_of_row(*this);
  if (static_cast<int64_t>(bytes.size()) != rows() * length) {
    throw std::invalid_argument("assign_bytes: wrong number of bytes");
  }
  for (int64_t i = 0; i < rows(); ++i) std::copy_n(bytes.data() + i * length, length, row(i));
}

void Array::fill(double value) const { assign(Values(shape(), value)); }

void Array::fill_bytes(uint8_t byte) const {
  for (int64_t i = 0; i < rows(); ++i) std::fill_n(row(i), bytes_of_row(*this), byte);
}

Array Array::copy(const Layout& layout) const {
  if (!present()) return {};
  const Array result(format, shape(), layout);
  result.assign_bytes(bytes());
  return result;
}

Array Array::with_view(const AnyView& view) const {
  Array result = *this;
  static_cast<AnyView&>(result) = view;
  return result;
}

Array Array::slice(int axis, int64_t first, int64_t count) const {
  return with_view(AnyView::slice(axis, first, count));
}

Array Array::transposed(int a, int b) const { return with_view(AnyView::transposed(a, b)); }

Array Array::at(int axis, int64_t index) const {
  Array result = slice(axis, index, 1);
  std::copy(extents + axis + 1, extents + rank, result.extents + axis);
  std::copy(strides + axis + 1, strides + rank, result.strides + axis);
  --result.rank;
  return result;
}

Array Array::with_axis(int axis, int64_t extent) const {
  Array result = *this;
  std::copy(extents + axis, extents + rank, result.extents + axis + 1);
  std::copy(strides + axis, strides + rank, result.strides + axis + 1);
  result.extents[axis] = extent;
  result.strides[axis] = 0;
  ++result.rank;
  return result;
}

Array Array::reshaped(const Shape& shape, const Shape& new_strides) const {
  Array result = *this;
  set_axes(result, shape, new_strides, 0);
  return result;
}

Array array(Format format, const Shape& shape, const std::vector<double>& values, const Layout& layout) {
  return {format, Values(shape, values), layout};
}

Array filled(Format format, const Shape& shape, double value, const Layout& layout) {
  return {format, Values(shape, value), layout};
}

Array indices(const std::vector<int64_t>& values, Format format) {
  const Array result(format, Shape{static_cast<int64_t>(values.size())});
  if (format == Format::i64) {
    std::copy(values.begin(), values.end(), static_cast<int64_t*>(result.data));  // exact beyond 2^53
  } else {
    result.assign(Values(result.shape(), std::vector<double>(values.begin(), values.end())));
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace tkern::test
