"""Finds the Library of an array, and makes arrays of indices in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import Library, shape_of

_KERNEL_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


class _NumPy:
    float32: Any = np.float32
    uint8: Any = np.uint8

    def kernels(self, like: Any) -> Any:
        return _core

    def empty(self, like: Any, shape: Sequence[int], dtype: Any = None) -> Any:
        return np.empty(shape, like.dtype if dtype is None else dtype)

    def empty_like(self, like: Any) -> Any:
        return np.empty(like.shape, like.dtype)

    def from_list(self, like: Any, values: Any, dtype: Any = None) -> Any:
        return np.array(values, dtype if len(values) else np.int64)

    def readable_indices(self, indices: Any) -> Any:
        dtype = indices.dtype
        if dtype.kind == "u" and dtype.itemsize == 8:
            indices = np.minimum(indices, np.uint64(2**63 - 1))
        elif dtype.kind not in "iu" or (dtype in _KERNEL_TYPES and indices.strides[-1:] == (dtype.itemsize,)):
            return indices
        return indices.astype(np.int64, order="C")

    def starts(self, lengths: Any) -> Any:
        return np.concatenate(([0], np.cumsum(lengths)))


NUMPY: Library = _NumPy()


def library_of(array: object, name: str) -> Library:
    if isinstance(array, np.ndarray):
        return NUMPY
    if not hasattr(array, "new_empty"):
        raise TypeError(f"{name}: must be a NumPy array or a PyTorch tensor, not {type(array).__name__}")
    import tkern._torch

    return tkern._torch.TORCH


def as_indices(library: Library, like: Any, values: Any, name: str) -> Any:
    """Lets a list, a range or an array of any integer type stand for an array of indices."""
    if values is None:
        return None
    if not isinstance(values, (list, tuple, range)):
        is_array = isinstance(values, np.ndarray) or hasattr(values, "new_empty")
        return library_of(values, name).readable_indices(values) if is_array else values
    try:
        return library.readable_indices(library.from_list(like, values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name}: is not a rectangular list of integers") from error


def as_starts(library: Library, like: Any, lengths: Any, name: str) -> Any:
    if lengths is None:
        return None
    lengths = as_indices(library, like, lengths, name)
    shape_of(lengths, name, 1)
    return library_of(lengths, name).starts(lengths)


def either_starts(
    library: Library, like: Any, starts: Any, name: str, lengths: Any, lengths_name: str
) -> Any:
    """Offsets that were given as such or as lengths."""
    if starts is None:
        return as_starts(library, like, lengths, lengths_name)
    if lengths is not None:
        raise ValueError(f"{name}: cannot be given together with {lengths_name}")
    return as_indices(library, like, starts, name)
