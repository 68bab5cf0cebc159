"""K and V in compressed formats."""

import numbers
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

from . import _core
from ._arrays import Array, ArrayT, library_of, shape_of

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
        """Indexes the leading axes. With a scale for each head, the heads must stay as they are."""
        leading = index if isinstance(index, tuple) else (index,)
        if not any(entry is Ellipsis for entry in leading):
            leading = (*leading, Ellipsis)
        data = self.data[(*leading, slice(None))]
        if self.scale is not None and self.scale.shape[0] > 1 and not _keeps_heads(self.data, leading):
            raise IndexError("with a scale for each head, only axes other than the heads' can be indexed")
        return Quantized(data, self.format, self.dim, self.scale)

    def swapaxes(self, first: int, second: int) -> "Quantized[ArrayT]":
        """A view with two leading axes exchanged."""
        data: Any = self.data
        return Quantized(data.swapaxes(first, second), self.format, self.dim, self.scale)


def _keeps_heads(data: Array, index: tuple[Any, ...]) -> bool:
    """Whether the third axis from the end is taken whole and stays there."""
    at = next(i for i, entry in enumerate(index) if entry is Ellipsis)
    skipped = len(data.shape) - 1 - sum(entry is not None and entry is not Ellipsis for entry in index)
    entries = (*index[:at], *[slice(None)] * skipped, *index[at + 1 :])
    return (
        len(entries) >= 2 and all(isinstance(e, slice) for e in entries[-2:]) and entries[-2] == slice(None)
    )


Stored: TypeAlias = Array | Quantized[Any]
Pages: TypeAlias = Stored | _core.PageList | list[Any] | tuple[Stored, ...]


def quantize(
    x: ArrayT | Quantized[ArrayT],
    format: str,
    *,
    scale: float | Array | None = None,
    out: Quantized[ArrayT] | None = None,
) -> Quantized[ArrayT]:
    """Encodes the rows of x, [..., dim], or re-encodes a Quantized.

    `format` is q8_0, q4_0 or q4_1 (ggml's bytes), affine3, affine2, fp8_e4m3, or f32, f16 or bf16.
    fp8 stores x / scale and saturates at 448. `scale` is a number, or float32 [head] for x of
    [..., head, token, dim]; it defaults to 1, or to that of `out`.
    """
    like = x.data if isinstance(x, Quantized) else x
    library, shape = library_of(like, "x"), shape_of(x, "x")
    width = row_bytes(format, shape[-1])
    if scale is not None and (format != "fp8_e4m3" or out is not None):
        raise ValueError("scale: is only for fp8_e4m3, and `out` brings its own")
    if out is None:
        scales: Any = (
            library.from_list(like, [scale], library.float32) if isinstance(scale, numbers.Real) else scale
        )
        out = Quantized(library.empty(like, (*shape[:-1], width), library.uint8), format, shape[-1], scales)
    elif not isinstance(out, Quantized) or out.format != format:
        raise ValueError(f"out: must be a Quantized in the format {format}")
    library.kernels(like).convert(x, out)
    return out


def dequantize(encoded: Quantized[ArrayT], *, out: ArrayT | None = None) -> ArrayT:
    """The values that attention sees in `encoded`: float32, or in the type of `out`."""
    if not isinstance(encoded, Quantized):
        raise TypeError(f"encoded: must be a Quantized, not {type(encoded).__name__}")
    library = library_of(encoded.data, "encoded")
    result: ArrayT = library.empty(encoded.data, encoded.shape, library.float32) if out is None else out
    library.kernels(encoded.data).convert(encoded, result)
    return result
