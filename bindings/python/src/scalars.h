// From Python's numbers, strings and sequences, NumPy's included.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "errors.h"

namespace tkern::python {

inline int64_t to_integer(const char* name, nb::handle object) {
  if (PyIndex_Check(object.ptr()) == 0) raise_wrong_type(name, "an integer", object);
  const long long value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_OverflowError) == 0) raise_wrong_type(name, "an integer", object);
    raise(PyExc_ValueError, "%s: does not fit in 64 bits", name);
  }
  return value;
}

inline double to_double(const char* name, nb::handle object) {
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1.0 && PyErr_Occurred() != nullptr) raise_wrong_type(name, "a number", object);
  return value;
}

/// What f32 cannot hold becomes infinite, which the operations' checks refuse.
inline float to_single(const char* name, nb::handle object) {
  const double value = to_double(name, object);
  using Limits = std::numeric_limits<float>;
  return std::fabs(value) > Limits::max() ? Limits::infinity() : static_cast<float>(value);
}

inline bool to_flag(const char* name, nb::handle object) {
  const int value = PyNumber_Check(object.ptr()) != 0 ? PyObject_IsTrue(object.ptr()) : -1;
  if (value < 0) raise_wrong_type(name, "True or False", object);
  return value != 0;
}

inline std::string_view to_text(const char* name, nb::handle object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) raise_wrong_type(name, "a string", object);
  return {text, static_cast<size_t>(size)};
}

inline nb::tuple to_tuple(const char* name, nb::handle object) {
  if (!nb::isinstance<nb::iterable>(object)) raise_wrong_type(name, "a sequence", object);
  return nb::tuple(object);
}

}  // namespace tkern::python
