"""Encoding and decoding K and V."""

import numbers
from typing import Any

from ._arrays import Array, ArrayT, shape_of
from ._library import library_of
from ._quantized import Quantized, row_bytes


def _head_axis(x: Any) -> int | None:
    return x.head_axis if isinstance(x, Quantized) else None


def _convert(kernels: Any, source: Any, target: Any) -> None:
    """The kernel has its heads on axis -3."""
    axis = _head_axis(source) or _head_axis(target) or -3
    if _head_axis(target) not in (None, axis):
        raise ValueError(f"out: its scales belong to axis {target.head_axis}, but those of x to {axis}")
    if axis != -3:
        if shape_of(target, "out") != source.shape:
            raise ValueError(f"out: must have shape {tuple(source.shape)}, not {tuple(target.shape)}")
        if len(source.shape) == 2:
            source, target = source[None], target[None]
        source, target = source.swapaxes(axis, -3), target.swapaxes(axis, -3)
    kernels.convert(source, target)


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
        data = library.empty(like, (*shape[:-1], width), library.uint8)
        out = Quantized(data, format, shape[-1], scales, _head_axis(x) or -3)
    elif not isinstance(out, Quantized) or out.format != format:
        raise ValueError(f"out: must be a Quantized in the format {format}")
    _convert(library.kernels(like), x, out)
    return out


def dequantize(encoded: Quantized[ArrayT], *, out: ArrayT | None = None) -> ArrayT:
    """The values that attention sees in `encoded`: float32, or in the type of `out`."""
    if not isinstance(encoded, Quantized):
        raise TypeError(f"encoded: must be a Quantized, not {type(encoded).__name__}")
    library = library_of(encoded.data, "encoded")
    result: ArrayT = library.empty(encoded.data, encoded.shape, library.float32) if out is None else out
    _convert(library.kernels(encoded.data), encoded, result)
    return result
