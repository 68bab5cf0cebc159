// Python exceptions whose message starts with the argument's name.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdarg>

namespace tkern::python {

namespace nb = nanobind;

/// `format` is PyErr_Format's, in which %S and %R print a Python object.
[[noreturn]] inline void raise(PyObject* type, const char* format, ...) {
  PyErr_Clear();
  va_list arguments;
  va_start(arguments, format);
  PyErr_FormatV(type, format, arguments);
  va_end(arguments);
  throw nb::python_error();
}

[[noreturn]] inline void raise_wrong_type(const char* name, const char* wanted, nb::handle object) {
  raise(PyExc_TypeError, "%s: must be %s, not %s", name, wanted, Py_TYPE(object.ptr())->tp_name);
}

}  // namespace tkern::python
