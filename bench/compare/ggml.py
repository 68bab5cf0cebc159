"""ggml through ctypes, from the libraries that llama-cpp-python builds for this CPU."""

import ctypes
import functools
import importlib.metadata
import weakref
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p

import numpy as np

from .data import aligned_empty
from .race import Array, Run

TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q8_0": 8, "i32": 26}


class _ContextOptions(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


class _Plan(ctypes.Structure):
    _fields_ = (("work_bytes", c_size_t), ("work", c_void_p), ("other_fields", ctypes.c_char * 256))


@functools.cache
def _library() -> ctypes.CDLL:
    package = importlib.metadata.distribution("llama-cpp-python")
    library = ctypes.CDLL(str(package.locate_file("llama_cpp/lib/libggml-cpu.so")))
    if not (library.ggml_cpu_has_avx2() or library.ggml_cpu_has_neon()):
        raise SystemExit("this ggml has neither AVX2 nor NEON; build llama-cpp-python from source")
    library.ggml_graph_plan.restype = _Plan
    return library


def _call(name: str, *arguments: object) -> c_void_p:
    function = getattr(_library(), f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*(c_float(a) if isinstance(a, float) else a for a in arguments)))


class Context:
    """Builds graphs over NumPy memory, which is never copied."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._context = _call("init", _ContextOptions(2**22, None, True))
        self._arrays: list[Array] = []
        self._work = np.empty(0, np.uint8)
        weakref.finalize(self, _call, "free", self._context)

    def op(self, name: str, *arguments: object, out: Array | None = None) -> c_void_p:
        tensor = _call(name, self._context, *arguments)
        if out is not None:
            self._arrays.append(out)
            address = c_void_p(out.ctypes.data)
            buffer = _call("backend_cpu_buffer_from_ptr", address, c_size_t(out.nbytes))
            weakref.finalize(self, _call, "backend_buffer_free", buffer)
            _call("backend_tensor_alloc", buffer, tensor, address)
        return tensor

    def tensor(self, array: Array, kind: str = "f32", width: int | None = None) -> c_void_p:
        """`width` is the number of values in a row, where `array` holds bytes."""
        extents = (width or array.shape[-1], *array.shape[-2::-1], 1, 1, 1)[:4]
        return self.op("new_tensor_4d", TYPES[kind], *map(c_int64, extents), out=array)

    def runner(self, result: c_void_p) -> Run:
        graph = self.op("new_graph_custom", c_size_t(16), False)
        _call("build_forward_expand", graph, result)
        plan = _library().ggml_graph_plan(graph, self._threads, None)
        if plan.work_bytes > self._work.size:
            self._work = aligned_empty((plan.work_bytes,), np.uint8)
            self._arrays.append(self._work)
        plan.work = self._work.ctypes.data
        compute, reference = _library().ggml_graph_compute, ctypes.byref(plan)
        return lambda owner=self: compute(graph, reference)  # type: ignore[misc]
