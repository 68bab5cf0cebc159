"""Kernels that work row by row, on arrays of rank 1 to 4. `out` may be exactly an input, except in linear."""

from typing import Literal, TypeAlias

from ._arrays import Array, ArrayT, as_pair, shape_of
from ._library import library_of

Activation: TypeAlias = Literal[
    "silu", "gelu_erf", "gelu_tanh", "relu", "sigmoid", "clamped_silu", "quick_gelu", "relu_squared"
]


def rms_norm(
    x: ArrayT,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    out: ArrayT | None = None,
) -> ArrayT:
    """x / sqrt(mean(x^2) + eps) * (weight_offset + weight), over the last axis. No weight is a gain of 1."""
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    if weight is None:
        library.kernels(x).unweighted_rms_norm(x, y, eps, weight_offset)
    else:
        library.kernels(x).rms_norm(x, weight, y, eps, weight_offset)
    return y


def add_rms_norm(
    x: ArrayT,
    update: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    out: tuple[ArrayT | None, ArrayT] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """x + update and its rms_norm, in one pass. With out=(None, normed) the sum is not stored."""
    library = library_of(x, "x")
    total, y = (library.empty_like(x), library.empty_like(x)) if out is None else as_pair(out)
    if weight is None:
        library.kernels(x).unweighted_add_rms_norm(x, update, total, y, eps, weight_offset)
    else:
        library.kernels(x).add_rms_norm(x, update, weight, total, y, eps, weight_offset)
    return total, y


def gated_rms_norm(
    x: ArrayT,
    gate: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    out: ArrayT | None = None,
) -> ArrayT:
    """rms_norm(x, weight) * silu(gate)."""
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    if weight is None:
        library.kernels(x).unweighted_gated_rms_norm(x, gate, y, eps, weight_offset)
    else:
        library.kernels(x).gated_rms_norm(x, gate, weight, y, eps, weight_offset)
    return y


def layer_norm(
    x: ArrayT,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    out: ArrayT | None = None,
) -> ArrayT:
    """(x - mean) / sqrt(variance + eps) * (weight_offset + weight) + bias, over the last axis.

    No weight is a gain of 1. It stays right however large the mean is beside the deviation.
    """
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    library.kernels(x).layer_norm(x, weight, bias, y, eps, weight_offset)
    return y


def add_layer_norm(
    x: ArrayT,
    update: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    out: tuple[ArrayT | None, ArrayT] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """x + update and its layer_norm, in one pass. With out=(None, normed) the sum is not stored."""
    library = library_of(x, "x")
    total, y = (library.empty_like(x), library.empty_like(x)) if out is None else as_pair(out)
    library.kernels(x).add_layer_norm(x, update, weight, bias, total, y, eps, weight_offset)
    return total, y


def activate(x: ArrayT, activation: Activation, *, out: ArrayT | None = None) -> ArrayT:
    """activation(x), with no gate: silu, gelu_erf, gelu_tanh, quick_gelu, relu, relu_squared or sigmoid."""
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    library.kernels(x).activate(x, y, activation)
    return y


def gated_activation(
    gate: ArrayT,
    up: Array | None = None,
    *,
    activation: Activation = "silu",
    alpha: float = 1.702,
    limit: float = 7.0,
    interleaved: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """activation(gate) * up. Without `up`, `gate` holds both: as its two halves, or `interleaved`.

    clamped_silu is gpt-oss's: x * sigmoid(alpha * x) * (clamp(up, -limit, limit) + 1), x = min(gate, limit).
    """
    library, shape = library_of(gate, "gate"), gate.shape
    if up is None:
        shape = (*shape[:-1], shape_of(gate, "gate")[-1] // 2)
    y: ArrayT = library.empty(gate, shape) if out is None else out
    library.kernels(gate).gated_activation(gate, up, y, activation, alpha, limit, interleaved)
    return y


def swiglu(gate: ArrayT, up: Array | None = None, *, out: ArrayT | None = None) -> ArrayT:
    """silu(gate) * up. Without `up`, they are the two halves of `gate`."""
    if up is None:
        return gated_activation(gate, out=out)
    library = library_of(gate, "gate")
    y: ArrayT = library.empty_like(gate) if out is None else out
    library.kernels(gate).gated_activation(gate, up, y, "silu", 1.0, 1.0, False)
    return y


def softmax(
    scores: ArrayT,
    mask: Array | None = None,
    *,
    causal: bool = False,
    scale: float = 1.0,
    out: ArrayT | None = None,
) -> ArrayT:
    """softmax(scale * scores + mask), over the last axis. A row with no visible key gives zeros.

    `mask` is additive or boolean (True keeps), and broadcasts over the leading axes. With `causal` the last
    two axes are [query, key], and the queries are the last tokens.
    """
    library = library_of(scores, "scores")
    y: ArrayT = library.empty_like(scores) if out is None else out
    library.kernels(scores).softmax(scores, mask, y, scale, causal)
    return y


def hadamard(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """The orthonormal Walsh-Hadamard rotation, in blocks of the largest power of two that divides a row.

    Rotating both q and k keeps their scores, and spreads outlier channels before k is compressed.
    """
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    library.kernels(x).hadamard(x, y)
    return y


def linear(x: ArrayT, weight: Array, bias: Array | None = None, *, out: ArrayT | None = None) -> ArrayT:
    """x @ weight.T + bias, summed in float32. `weight` is [outputs, inputs] in any float type."""
    library = library_of(x, "x")
    y: ArrayT = library.empty(x, (*x.shape[:-1], shape_of(weight, "weight", 2)[0])) if out is None else out
    library.kernels(x).linear(x, weight, bias, y)
    return y
