#include "arrays.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "scalars.h"
#include "tkern/core/status.h"

namespace tkern::python {
namespace {

struct ArrayType {
  PyTypeObject* type;
  bool has_gradients;
  const exchange::Api* api;
};

ArrayType array_type(nb::handle object) {
  static std::vector<ArrayType> seen;  // guarded by the GIL
  for (const ArrayType& entry : seen) {
    if (entry.type == Py_TYPE(object.ptr())) return entry;
  }
  const nb::handle type = object.type().inc_ref();
  ArrayType entry{Py_TYPE(object.ptr()), nb::hasattr(type, "requires_grad"), nullptr};
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  if (entry.has_gradients && PyCapsule_IsValid(capsule.ptr(), kCapsuleName) != 0) {
    const auto* api = static_cast<const exchange::Api*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (api->version.major == 1 && api->describe != nullptr) entry.api = api;
  }
  return seen.emplace_back(entry);
}

/// Caches a module's attribute for the life of the process.
nb::handle look_up(nb::handle& cache, const char* module, const char* name) {
  if (!cache.is_valid()) cache = nb::getattr(nb::module_::import_(module), name).release();
  return cache;
}

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

void refuse_gradients(const char* name, nb::handle tensor) {
  static const nb::handle requires_grad = interned("requires_grad");
  static nb::handle recording;
  if (!nb::getattr(tensor, requires_grad).is(Py_True)) return;
  if (!look_up(recording, "torch", "is_grad_enabled")().is(Py_True)) return;
  raise(PyExc_ValueError,
        "%s: requires gradients, but tkern has no backward pass; run it under torch.no_grad() or "
        "torch.inference_mode()",
        name);
}

/// So that a backward pass which saved the tensor raises, rather than use what a kernel wrote over it.
void advance_version(nb::handle tensor) {
  static nb::handle increment;
  look_up(increment, "torch._C", "_increment_version")(nb::make_tuple(tensor));
}

[[noreturn]] void raise_dtype(const char* name, nb::handle array) {
  raise(PyExc_ValueError,
        "%s: has dtype %S; values are float32, float16 or PyTorch's bfloat16, indices int32 or int64, and "
        "masks may be bool",
        name, nb::getattr(array, "dtype", nb::none()).ptr());
}

[[noreturn]] void raise_unreadable(const char* name, nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) raise_wrong_type(name, "a NumPy array or a PyTorch tensor", object);
  try {
    object.attr("__dlpack__")();
  } catch (const nb::python_error& error) {
    raise(PyExc_ValueError, "%s: this array of %S cannot be read in place: %S", name,
          nb::getattr(object, "dtype", nb::none()).ptr(), error.value().ptr());
  }
  raise_dtype(name, object);
}

Format element_format(const char* name, nb::handle array, nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  static constexpr struct {
    Code code;
    uint8_t bits;
    Format format;
  } kTypes[] = {{Code::Float, 32, Format::f32},   {Code::Float, 16, Format::f16},
                {Code::Bfloat, 16, Format::bf16}, {Code::Int, 32, Format::i32},
                {Code::Int, 64, Format::i64},     {Code::Bool, 8, Format::boolean},
                {Code::UInt, 8, Format::boolean}, {Code::Float8_E4M3FN, 8, Format::fp8_e4m3}};
  for (const auto& type : kTypes) {
    if (dtype == nb::dlpack::dtype{static_cast<uint8_t>(type.code), type.bits, 1}) return type.format;
  }
  raise_dtype(name, array);
}

Format named_format(const char* name, nb::handle text) {
  const std::string_view wanted = to_text(name, text);
  for (const Format format : kStorageFormats) {
    if (wanted == format_name(format)) return format;
  }
  raise(PyExc_ValueError, "%s: has the unknown format %R", name, text.ptr());
}

/// From a view of [..., bytes of a row] to one of [..., dim].
void reinterpret(const char* name, Format format, int64_t dim, AnyView& view) {
  const int last = view.rank - 1;
  if (view.format != Format::boolean || dim < 0 || dim > INT32_MAX ||
      view.extents[last] != row_bytes(format, dim)) {
    raise(PyExc_ValueError, "%s: its data must be uint8, with the bytes of %lld %s values on the last axis",
          name, detail::lld(dim), format_name(format));
  }
  const bool empty = std::count(view.extents, view.extents + view.rank, 0) > 0;
  if (!empty && view.extents[last] > 1 && view.strides[last] != 1) {
    raise(PyExc_ValueError, "%s: the last axis of its data must be contiguous", name);
  }
  const int64_t unit = detail::stride_unit(format);
  for (int axis = 0; axis < last; ++axis) {
    if (view.extents[axis] > 1 && view.strides[axis] % unit != 0) {
      raise(PyExc_ValueError, "%s: its rows must be aligned to %lld bytes", name, detail::lld(unit));
    }
    view.strides[axis] /= unit;
  }
  view.format = format;
  view.extents[last] = dim;
}

std::string device_name(nb::dlpack::device device) {
  return device.device_type == nb::device::cpu::value ? "the CPU"
                                                      : "cuda:" + std::to_string(device.device_id);
}

}  // namespace

exchange::Tensor Arrays::describe(const char* name, nb::handle object, Access access) {
  const ArrayType type = array_type(object);
  if (type.has_gradients) refuse_gradients(name, object);
  exchange::Tensor tensor;
  if (type.api != nullptr) {
    if (type.api->describe(object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      raise_unreadable(name, object);
    }
    if (access == Access::write) advance_version(object);
    api_ = type.api;
    return tensor;
  }
  nb::ndarray<> writable;
  nb::ndarray<nb::ro> array;
  if (access != Access::read && nb::try_cast(object, writable, false)) {
    array = nb::ndarray<nb::ro>(writable);
  } else {
    if (object.is_none() || !nb::try_cast(object, array, false)) raise_unreadable(name, object);
    if (access == Access::write) raise(PyExc_ValueError, "%s: is read-only", name);
    all_writable_ = false;
  }
  if (array.device_type() == nb::device::cuda::value) {
    raise(PyExc_ValueError, "%s: CUDA arrays must be tensors of PyTorch 2.11 or later", name);
  }
  tensor = {const_cast<void*>(array.data()),
            {array.device_type(), array.device_id()},
            static_cast<int32_t>(array.ndim()),
            array.dtype(),
            const_cast<int64_t*>(array.shape_ptr()),
            const_cast<int64_t*>(array.stride_ptr()),
            0};
  imported_.reserve(8);
  imported_.push_back(std::move(array));
  return tensor;
}

void Arrays::place(const char* name, nb::dlpack::device device) {
  if (first_name_ == nullptr) {
    first_name_ = name;
    device_ = device;
  } else if (device.device_type != device_.device_type || device.device_id != device_.device_id) {
    raise(PyExc_ValueError, "%s: is on %s, but %s is on %s", name, device_name(device).c_str(), first_name_,
          device_name(device_).c_str());
  }
}

AnyView Arrays::borrow(const char* name, nb::handle object, Access access) {
  exchange::Tensor tensor = describe(name, object, access);
  const int device_type = tensor.device.device_type;
  if (device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value) {
    tensor.device = {nb::device::cpu::value, 0};
  } else if (device_type != nb::device::cuda::value) {
    raise(PyExc_ValueError, "%s: is on the device %S, but must be on the CPU or on CUDA", name,
          nb::getattr(object, "device", nb::none()).ptr());
  }
#ifndef TKERN_PYTHON_CUDA
  if (device_type == nb::device::cuda::value) {
    raise(PyExc_ValueError, "%s: is on CUDA, but this tkern was built without nvcc", name);
  }
#endif
  place(name, tensor.device);
  if (tensor.ndim < 1 || tensor.ndim > kMaxRank) {
    raise(PyExc_ValueError, "%s: must have 1 to %d axes, not %d", name, kMaxRank, tensor.ndim);
  }
  AnyView view;
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.format = element_format(name, object, tensor.dtype);
  view.rank = tensor.ndim;
  for (int axis = 0; axis < view.rank; ++axis) {
    view.extents[axis] = tensor.shape[axis];
    view.strides[axis] = tensor.strides[axis];
  }
  return view;
}

Stored Arrays::borrow_stored(const char* name, nb::handle object, Access access) {
  static nb::handle quantized;
  const auto* type = reinterpret_cast<PyTypeObject*>(look_up(quantized, "tkern", "Quantized").ptr());
  if (PyObject_TypeCheck(object.ptr(), const_cast<PyTypeObject*>(type)) == 0)
    return {borrow(name, object, access), {}};
  static const nb::handle data = interned("data");
  static const nb::handle format = interned("format");
  static const nb::handle dim = interned("dim");
  static const nb::handle scale = interned("scale");
  Stored stored{borrow(name, nb::getattr(object, data), access), {}};
  reinterpret(name, named_format(name, nb::getattr(object, format)),
              to_integer(name, nb::getattr(object, dim)), stored.view);
  if (const nb::object scales = nb::getattr(object, scale); !scales.is_none()) {
    const bool writable = all_writable_;
    stored.scale = borrow("scale", scales, Access::read);
    all_writable_ = writable;
  }
  return stored;
}

nb::tuple Arrays::items(const char* name, nb::handle sequence) {
  nb::tuple tuple = to_tuple(name, sequence);
  kept_.push_back(tuple);
  return tuple;
}

void Arrays::join(const char* name, const Arrays& other) {
  if (other.first_name_ != nullptr) place(name, other.device_);
  if (other.api_ != nullptr) api_ = other.api_;
}

void Arrays::share_scale(const char* name, const Stored& page, std::optional<AnyView>& shared) const {
  if (page.view.format != Format::fp8_e4m3) return;
  if (!shared.has_value()) shared = page.scale;
  const AnyView& a = *shared;
  const AnyView& b = page.scale;
  const auto is_host_vector = [&](const AnyView& view) {
    return !on_cuda() && view.rank == 1 && view.format == Format::f32 &&
           (view.extents[0] == 1 || view.strides[0] == 1);
  };
  const size_t bytes = static_cast<size_t>(a.extents[0]) * sizeof(float);
  if (a.extents[0] == b.extents[0] && (a.data == b.data || (is_host_vector(a) && is_host_vector(b) &&
                                                            std::memcmp(a.data, b.data, bytes) == 0))) {
    return;
  }
  raise(PyExc_ValueError, "%s: its fp8 pages must share one scale", name);
}

}  // namespace tkern::python
