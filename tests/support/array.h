// Test arrays: views that keep their registered memory alive, and move values to and from float64 through the
// reference's own encoders.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "reference/encodings.h"
#include "reference/values.h"
#include "tkern/core/view.h"

namespace tkern::test {

using reference::Shape;
using reference::Values;

class Allocation;

inline constexpr Format kFloatFormats[] = {Format::f32, Format::f16, Format::bf16};
inline constexpr Format kGroupedFormats[] = {Format::q8_0, Format::q4_0, Format::q4_1, Format::affine3,
                                             Format::affine2};
inline constexpr Format kKvFormats[] = {Format::f32,     Format::f16,     Format::bf16,
                                        Format::q8_0,    Format::q4_0,    Format::q4_1,
                                        Format::affine3, Format::affine2, Format::fp8_e4m3};
static_assert(std::size(kKvFormats) == detail::kKvFormatCount &&
                  std::size(kGroupedFormats) == __builtin_popcount(detail::kGroupedFormats),
              "the cases must cover every format");

reference::Encoding encoding_of(Format format);

/// Where an array's rows lie. In the grouped formats, `gap` and `shift` count pairs of bytes.
struct Layout {
  int64_t gap = 0;          ///< Elements of markers after each row.
  int64_t shift = 0;        ///< Elements by which the first row is off a 256-byte boundary.
  bool guard_page = false;  ///< Instead of `shift`: an unreadable page starts right after the last row.
  Shape strides = {};       ///< Instead of `gap`: the view's strides. They may be negative or huge.
};

/// Copies share memory, as views do. Default-constructed, it is an absent argument.
class Array : public AnyView {
 public:
  Array();
  /// Full of NaN.
  Array(Format element_format, const Shape& shape, const Layout& layout = {});
  /// `values`, rounded to the format.
  Array(Format element_format, const Values& values, const Layout& layout = {});
  Array(const Array& other);
  Array& operator=(const Array& other);
  ~Array();

  [[nodiscard]] Shape shape() const;
  [[nodiscard]] int64_t width() const { return extents[rank - 1]; }
  [[nodiscard]] int64_t rows() const;
  /// Rows are counted over all the leading axes.
  [[nodiscard]] uint8_t* row(int64_t index) const;

  /// What is stored, exactly; absent if the array is.
  [[nodiscard]] Values values() const;
  /// The rows' bytes, end to end.
  [[nodiscard]] std::vector<uint8_t> bytes() const;
  /// These need the right count, in any shape.
  void assign(const Values& values) const;
  void assign_bytes(const std::vector<uint8_t>& bytes) const;
  void fill(double value) const;
  /// Sets every byte of the rows. 0xFF is NaN in every float and compressed format.
  void fill_bytes(uint8_t byte) const;

  /// The same bytes in new memory.
  [[nodiscard]] Array copy(const Layout& layout = {}) const;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): these keep the memory alive
  [[nodiscard]] Array slice(int axis, int64_t first, int64_t count) const;
  [[nodiscard]] Array transposed(int a, int b) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  /// One entry of an axis, without that axis.
  [[nodiscard]] Array at(int axis, int64_t index) const;
  /// With a new axis of stride 0 before `axis`.
  [[nodiscard]] Array with_axis(int axis, int64_t extent = 1) const;
  /// The same memory under other extents and strides; without strides, compact.
  [[nodiscard]] Array reshaped(const Shape& shape, const Shape& new_strides = {}) const;

 private:
  [[nodiscard]] Array with_view(const AnyView& view) const;

  std::shared_ptr<Allocation> memory_;
};

/// `array(Format::f32, {2, 2}, {1, 2, 3, 4})`.
Array array(Format format, const Shape& shape, const std::vector<double>& values, const Layout& layout = {});
Array filled(Format format, const Shape& shape, double value, const Layout& layout = {});
/// A vector of i32 or i64.
Array indices(const std::vector<int64_t>& values, Format format = Format::i32);

/// "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace tkern::test
