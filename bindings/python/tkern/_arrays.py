"""The little that the functions need of NumPy or PyTorch."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from . import _core


class Array(Protocol):
    """A NumPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)
Indices: TypeAlias = Array | Sequence[int] | Sequence[Sequence[int]]


class Library(Protocol):
    """New arrays are on the device of `like`."""

    float32: Any
    uint8: Any

    def kernels(self, like: Any) -> Any:
        """_core, or the custom ops with the same arguments."""

    def empty(self, like: Any, shape: Sequence[int], dtype: Any = None) -> Any: ...
    def empty_like(self, like: Any) -> Any: ...
    def from_list(self, like: Any, values: Any, dtype: Any = None) -> Any: ...
    def starts(self, lengths: Any) -> Any:
        """0 and then the running sums."""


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


def shape_of(array: Any, name: str, rank: int | None = None) -> tuple[int, ...]:
    """The shape of an argument that decides a result's, and so is needed before the kernel checks it."""
    shape: tuple[int, ...] | None = getattr(array, "shape", None)
    if shape is None:
        raise TypeError(f"{name}: must be a NumPy array or a PyTorch tensor, not {type(array).__name__}")
    if len(shape) == 0 or (rank is not None and len(shape) != rank):
        raise ValueError(f"{name}: must have rank {rank or '1 or more'}, not {len(shape)}")
    return shape


def as_indices(library: Library, like: Any, values: Any, name: str) -> Any:
    """Lets a list or a range stand for an array of indices."""
    if not isinstance(values, (list, tuple, range)):
        return values
    try:
        return library.from_list(like, values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name}: is not a rectangular list of integers") from error


def as_starts(library: Library, like: Any, lengths: Any, name: str) -> Any:
    if lengths is None:
        return None
    lengths = as_indices(library, like, lengths, name)
    shape_of(lengths, name, 1)
    return library_of(lengths, name).starts(lengths)


def as_pair(out: Any) -> tuple[Any, Any]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError("out: must be a pair")
    return out[0], out[1]
