// One call from Python: reading its positional arguments in order, then running it where its arrays are.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "arrays.h"
#include "device.h"
#include "scalars.h"

namespace tkern::python {

class Call final : private DeviceAllocator {
 public:
  explicit Call(const nb::args& arguments) : arguments_(arguments) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  nb::handle next() {
    const nb::handle argument = peek();
    ++position_;
    return argument;
  }
  /// Consumes the next argument only if it is None.
  bool skip_none() { return peek().is_none() && next().is_valid(); }

  AnyView input(const char* name) { return arrays.borrow(name, next(), Access::read); }
  AnyView output(const char* name) { return arrays.borrow(name, next(), Access::write); }
  AnyView optional_input(const char* name) { return skip_none() ? AnyView{} : input(name); }
  AnyView optional_output(const char* name) { return skip_none() ? AnyView{} : output(name); }
  Stored stored(const char* name, Access access = Access::read) {
    return arrays.borrow_stored(name, next(), access);
  }

  int64_t integer(const char* name) { return to_integer(name, next()); }
  double real(const char* name) { return to_double(name, next()); }
  float single(const char* name) { return to_single(name, next()); }
  bool flag(const char* name) { return to_flag(name, next()); }
  std::optional<float> optional_single(const char* name) {
    return skip_none() ? std::nullopt : std::optional(single(name));
  }
  /// The index of a string among `choices`.
  int choice(const char* name, std::initializer_list<const char*> choices);
  Trace* trace();

  /// Calls `body(device, arguments...)` on the arrays' device without the GIL, and raises if it fails.
  template <class Body, class... Arguments>
  void run(const Body& body, const Arguments&... arguments) {
    if (position_ != arguments_.size()) raise(PyExc_TypeError, "too many arguments");
#ifdef TKERN_PYTHON_CUDA
    if (arrays.on_cuda())
      return run_on(CudaDevice(arrays.device_id(), current_stream(), *this), body, arguments...);
#endif
    run_on(CpuDevice{{cpu_executor()}}, body, arguments...);
  }

  static void check(const Status& status);

  Arrays arrays;

 private:
  [[nodiscard]] nb::handle peek() const {
    if (position_ == arguments_.size()) raise(PyExc_TypeError, "too few arguments");
    return PyTuple_GET_ITEM(arguments_.ptr(), static_cast<Py_ssize_t>(position_));
  }
  template <class Device, class Body, class... Arguments>
  static void run_on(const Device& device, const Body& body, const Arguments&... arguments) {
    check([&]() -> Status {
      const nb::gil_scoped_release released;
      return body(device, arguments...);
    }());
  }
  static Executor cpu_executor();
  [[nodiscard]] void* current_stream() const;
  Scratch allocate(size_t bytes) override;

  const nb::args& arguments_;
  size_t position_ = 0;
  std::vector<exchange::ManagedTensor*> allocations_;
};

/// An operation of the seam, as a body for Call::run.
#define TKERN_OPERATION(name) [](const auto&... arguments) { return seam::name(arguments...); }

/// Adds a kernel to the module. `schema` names it and lists what `body` reads, in PyTorch's notation plus the
/// types that tkern/ops.py explains; it also defines the custom op.
void define(nb::module_& module, const std::string& schema, void (*body)(Call&));

/// 0 follows OpenMP's setting.
void set_thread_count(int count);
int thread_count();

void define_row_kernels(nb::module_& module);
void define_rope_kernels(nb::module_& module);
void define_attention_kernels(nb::module_& module);
void define_page_kernels(nb::module_& module);
void define_recurrent_kernels(nb::module_& module);

}  // namespace tkern::python
