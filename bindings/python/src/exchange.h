// The binary layout of DLPack's C exchange API, major version 1. PyTorch offers it as a capsule in
// Tensor.__dlpack_c_exchange_api__; it describes a tensor many times faster than __dlpack__ does.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace tkern::python::exchange {

using Tensor = nanobind::dlpack::dltensor;

struct Version {
  uint32_t major, minor;
};

struct ManagedTensor {
  Version version;
  void* owner;
  void (*release)(ManagedTensor*);
  uint64_t flags;
  Tensor tensor;
};

/// Each function returns 0 on success. All but `allocate` need the GIL, and set a Python error if they fail.
struct Api {
  using ErrorHandler = void (*)(void* context, const char* kind, const char* message);

  Version version;
  const void* older;
  int (*allocate)(Tensor* prototype, ManagedTensor** result, void* error_context, ErrorHandler on_error);
  int (*export_object)(void* object, ManagedTensor** result);
  int (*import_object)(ManagedTensor* tensor, void** object);
  int (*describe)(void* object, Tensor* result);  ///< Owns nothing.
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace tkern::python::exchange
