"""K and V in compressed formats."""

from dataclasses import dataclass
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
    or [kv head]; None means 1.
    """

    data: ArrayT
    format: str
    dim: int
    scale: Array | None = None

    def __post_init__(self) -> None:
        wanted, width = row_bytes(self.format, self.dim), shape_of(self.data, "data")[-1]
        if width != wanted:
            raise ValueError(
                f"data: a row of {self.dim} {self.format} values has {wanted} bytes, not {width}"
            )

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
            heads, tokens = (None, None, *leading)[-2:]
            if not (isinstance(heads, slice) and heads == _WHOLE and isinstance(tokens, slice)):
                raise ValueError("index: with a scale for each head, the heads must stay as they are")
        data = self.data[(*leading, slice(row_bytes(self.format, begin), row_bytes(self.format, end)))]
        return Quantized(data, self.format, end - begin, self.scale)

    def swapaxes(self, first: int, second: int) -> "Quantized[ArrayT]":
        """A view with two leading axes exchanged."""
        data: Any = self.data
        return Quantized(data.swapaxes(first, second), self.format, self.dim, self.scale)


def _entry_for_each_axis(index: Any, rank: int) -> tuple[Any, ...]:
    entries = index if isinstance(index, tuple) else (index,)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    skipped = rank - sum(entry is not None and entry is not Ellipsis for entry in entries)
    return (*entries[:at], *[_WHOLE] * skipped, *entries[at + 1 :])


Stored: TypeAlias = Array | Quantized[Any]
Pages: TypeAlias = Stored | _core.PageList | list[Any] | tuple[Stored, ...]
