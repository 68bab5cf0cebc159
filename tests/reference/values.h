// The references' only data type: a compact float64 array.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace reference {

using Shape = std::vector<int64_t>;

inline int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

/// Row-major. Default-constructed, it stands for an absent argument.
struct Values {
  Shape shape;
  std::vector<double> data;

  Values() = default;
  explicit Values(Shape extents, double value = 0)
      : shape(std::move(extents)), data(static_cast<size_t>(count_of(shape)), value) {}
  Values(Shape extents, std::vector<double> values) : shape(std::move(extents)), data(std::move(values)) {}

  [[nodiscard]] bool present() const { return !shape.empty(); }
  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(data.size()); }
  [[nodiscard]] int64_t width() const { return shape.back(); }
  [[nodiscard]] int64_t rows() const { return count_of({shape.begin(), shape.end() - 1}); }

  double& operator[](int64_t i) { return data[static_cast<size_t>(i)]; }
  const double& operator[](int64_t i) const { return data[static_cast<size_t>(i)]; }

  /// One index for each axis. An axis of extent 1 broadcasts.
  template <class... Indices>
  double& operator()(Indices... indices) {
    return (*this)[offset(indices...)];
  }
  template <class... Indices>
  const double& operator()(Indices... indices) const {
    return (*this)[offset(indices...)];
  }

 private:
  template <class... Indices>
  [[nodiscard]] int64_t offset(Indices... indices) const {
    int64_t at = 0;
    const int64_t* extent = shape.data();
    ((at = *extent == 1 ? at : at * *extent + indices, ++extent), ...);
    return at;
  }
};

}  // namespace reference
