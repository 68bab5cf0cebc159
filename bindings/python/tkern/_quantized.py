"""K and V in compressed formats."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias

from . import _core
from ._arrays import Array, ArrayT, shape_of

_WHOLE = slice(None)
_SIZES = _core.format_sizes
FORMATS: tuple[str, ...] = tuple(_SIZES)


def row_bytes(format: str, dim: int) -> int:
    """The bytes of `dim` values. Formats with groups pad a row to a multiple of 32 values."""
    if not isinstance(format, str) or format not in _SIZES:
        raise ValueError(f"format: must be one of {', '.join(FORMATS)}, not {format!r}")
    channels, size = _SIZES[format]
    return (dim + channels - 1) // channels * size


@dataclass(frozen=True, eq=False)
class Quantized(Generic[ArrayT]):
    """Rows of `dim` values as bytes: what `quantize` returns, or a view of pages from elsewhere.

    `data` is uint8 [..., row_bytes(format, dim)]. fp8 values are multiplied by `scale`, which is float32 [1]
    or [kv head]; None means 1. `head_axis`, counted from the end, is the axis that a scale for each head
    belongs to. By default it is -3, as in [head, token, dim], unless only -2 has that many entries.
    """

    data: ArrayT
    format: str
    dim: int
    scale: Array | None = None
    head_axis: int | None = None
    # Where the shape allows both -3 and -2, attention may take its heads from either.
    _guessed: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        wanted, width = row_bytes(self.format, self.dim), shape_of(self.data, "data")[-1]
        if width != wanted:
            raise ValueError(
                f"data: a row of {self.dim} {self.format} values has {wanted} bytes, not {width}"
            )
        if self.scale is None or shape_of(self.scale, "scale")[0] == 1:
            object.__setattr__(self, "head_axis", None)
            return
        shape, heads = self.data.shape, self.scale.shape[0]
        axes = (-3, -2) if self.head_axis is None else (self.head_axis,)
        fitting = [axis for axis in axes if -len(shape) <= axis < -1 and shape[axis] == heads]
        if fitting:
            object.__setattr__(self, "head_axis", fitting[0])
            object.__setattr__(self, "_guessed", self._guessed or len(fitting) > 1)
        elif self.head_axis is not None:
            raise ValueError(f"scale: has {heads} entries, but axis {self.head_axis} of {self.shape} has not")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return (*self.data.shape[:-1], self.dim)

    @property
    def nbytes(self) -> int:
        data: Any = self.data
        return int(data.nbytes)

    def __getitem__(self, index: Any) -> "Quantized[ArrayT]":
        """Indexes the values as an array would. Rows can be cut only between groups."""
        *leading, channels = _entry_for_each_axis(index, len(self.data.shape))
        begin, end = 0, self.dim
        if not (isinstance(channels, slice) and channels == _WHOLE):
            begin, end, step = channels.indices(self.dim) if isinstance(channels, slice) else (0, 0, 0)
            group = _SIZES[self.format][0]
            if step != 1 or begin > end or begin % group != 0 or (end % group != 0 and end != self.dim):
                raise ValueError(f"index: a {self.format} row can only be sliced, at multiples of {group}")
        if self.scale is not None and self.scale.shape[0] > 1:
            heads, *later = (None, None, *leading)[(self.head_axis or -3) + 1 :]
            if not (all(isinstance(each, slice) for each in (heads, *later)) and heads == _WHOLE):
                raise ValueError("index: with a scale for each head, the heads must stay as they are")
        data = self.data[(*leading, slice(row_bytes(self.format, begin), row_bytes(self.format, end)))]
        return Quantized(data, self.format, end - begin, self.scale, self.head_axis, self._guessed)

    def swapaxes(self, first: int, second: int) -> "Quantized[ArrayT]":
        """A view with two leading axes exchanged. Scales follow their heads."""
        data: Any = self.data
        swapped, rank = data.swapaxes(first, second), len(data.shape)
        first, second = first % rank - rank, second % rank - rank
        if -1 in (first, second) and first != second:
            raise ValueError("swapaxes: the last axis holds encoded rows, so it cannot be exchanged")
        axis = second if self.head_axis == first else first if self.head_axis == second else self.head_axis
        return Quantized(swapped, self.format, self.dim, self.scale, axis, self._guessed)


def require_heads_at(axis: int, names: tuple[str, str], *stored: Any) -> None:
    """Kernels apply scales by their own layout, whatever axis these were made for."""
    for each in stored:
        if isinstance(each, Quantized) and each.head_axis not in (None, axis) and not each._guessed:
            raise ValueError(
                f"{names[each is not stored[0]]}: its scales belong to axis {each.head_axis}, but this "
                f"function has its heads on axis {axis}"
            )


def _entry_for_each_axis(index: Any, rank: int) -> tuple[Any, ...]:
    entries = index if isinstance(index, tuple) else (index,)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    skipped = rank - sum(entry is not None and entry is not Ellipsis for entry in entries)
    return (*entries[:at], *[_WHOLE] * skipped, *entries[at + 1 :])


Stored: TypeAlias = Array | Quantized[Any]
Pages: TypeAlias = Stored | _core.PageList | list[Any] | tuple[Stored, ...]
