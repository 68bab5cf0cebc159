"""The little that the functions need of NumPy or PyTorch."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar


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
    def readable_indices(self, indices: Any) -> Any:
        """Integers of any type and strides as the kernels take them. Other arrays stay as they are."""

    def starts(self, lengths: Any) -> Any:
        """0 and then the running sums."""


def shape_of(array: Any, name: str, rank: int | None = None) -> tuple[int, ...]:
    """The shape of an argument that decides a result's, and so is needed before the kernel checks it."""
    shape: tuple[int, ...] | None = getattr(array, "shape", None)
    if shape is None:
        raise TypeError(f"{name}: must be a NumPy array or a PyTorch tensor, not {type(array).__name__}")
    if len(shape) == 0 or (rank is not None and len(shape) != rank):
        raise ValueError(f"{name}: must have rank {rank or '1 or more'}, not {len(shape)}")
    return shape


def as_pair(out: Any) -> tuple[Any, Any]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError("out: must be a pair")
    return out[0], out[1]
