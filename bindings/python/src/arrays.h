// From Python arrays to views of the same memory.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <optional>
#include <vector>

#include "errors.h"
#include "exchange.h"
#include "tkern/core/view.h"

namespace tkern::python {

enum class Access { read, write, write_if_allowed };

/// K or V rows: an array, or a tkern.Quantized with its fp8 scale.
struct Stored {
  AnyView view;
  AnyView scale;
};

inline constexpr auto kStorageFormats = [] {
  std::array<Format, detail::kKvFormatCount> formats{};
  for (size_t number = 0; number < formats.size(); ++number) formats[number] = static_cast<Format>(number);
  return formats;
}();

/// Borrows arrays, keeps them alive, and sees to it that they are all on one device.
class Arrays {
 public:
  AnyView borrow(const char* name, nb::handle object, Access access);
  Stored borrow_stored(const char* name, nb::handle object, Access access);
  /// The items of a list or another sequence, safe from threads that change it.
  nb::tuple items(const char* name, nb::handle sequence);
  /// Takes part in a call with arrays that were borrowed earlier.
  void join(const char* name, const Arrays& other);
  /// The kernels take one fp8 scale for all the pages of a list: sets `shared` to it.
  void share_scale(const char* name, const Stored& page, std::optional<AnyView>& shared) const;

  [[nodiscard]] bool on_cuda() const { return device_.device_type == nb::device::cuda::value; }
  [[nodiscard]] int device_id() const { return device_.device_id; }
  [[nodiscard]] bool all_writable() const { return all_writable_; }
  /// Not null on CUDA.
  [[nodiscard]] const exchange::Api* api() const { return api_; }

 private:
  exchange::Tensor describe(const char* name, nb::handle object, Access access);
  void place(const char* name, nb::dlpack::device device);

  const char* first_name_ = nullptr;
  nb::dlpack::device device_;
  const exchange::Api* api_ = nullptr;
  bool all_writable_ = true;
  std::vector<nb::ndarray<nb::ro>> imported_;
  std::vector<nb::object> kept_;
};

}  // namespace tkern::python
