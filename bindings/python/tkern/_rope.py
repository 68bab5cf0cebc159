"""Rotary position embedding."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, ArrayT, Indices, as_pair, shape_of
from ._library import NUMPY, as_indices, library_of

_OLD_NAMES = {"mrope": "default", "su": "longrope"}
# The rest of a scaling dict, in the kernel's order. 0 stands for a value that is derived if it is needed.
_DEFAULTS = {
    "factor": 0.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": True,
    "attention_factor": 0.0,
    "mscale": 0.0,
    "mscale_all_dim": 0.0,
    "short_factor": (),
    "long_factor": (),
}
# Single models change a standard scaling by these keys; ignoring them would give wrong tables.
_UNSUPPORTED = ("alpha", "short_mscale", "long_mscale")


def _read_scaling(
    scaling: Mapping[str, Any], theta: float | None, max_positions: int | None, length: int | None
) -> list[Any]:
    if not isinstance(scaling, Mapping):
        raise TypeError(f"scaling: must be a dict, not {type(scaling).__name__}")
    given = {key: value for key, value in scaling.items() if value is not None}
    for key, value in given.items():
        if isinstance(value, Mapping):
            raise ValueError(
                f"scaling: holds one dict for each layer type; pass one, such as scaling[{key!r}]"
            )
        if key in _UNSUPPORTED:
            raise ValueError(f"scaling: {key!r} is not supported; pass frequencies and magnitude instead")
    if "factor" in given and "rope_type" not in given and "type" not in given:
        raise ValueError("scaling: has a factor, but no rope_type")
    kind = given.get("rope_type", given.get("type", "default"))
    kind = _OLD_NAMES.get(kind, kind)
    if kind in ("dynamic", "longrope") and length is None:
        raise ValueError(f"length: {kind} scaling needs the length of the sequence")
    if theta is None:
        theta = given.get("rope_theta", 10000.0)
    original = given.get("original_max_position_embeddings", max_positions or 0)
    if isinstance(original, float) and original.is_integer():
        original = int(original)
    rest = [given.get(key, default) for key, default in _DEFAULTS.items()]
    return [kind, theta, max_positions or 0, original, length or 0, *rest]


@overload
def rope_table(
    rotary_dim: int,
    positions: Sequence[int] | NDArray[Any],
    *,
    theta: float | None = None,
    scaling: Mapping[str, Any] | None = None,
    max_positions: int | None = None,
    length: int | None = None,
    frequencies: Sequence[float] | Array | None = None,
    magnitude: float = 1.0,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...
@overload
def rope_table(
    rotary_dim: int,
    positions: ArrayT,
    *,
    theta: float | None = None,
    scaling: Mapping[str, Any] | None = None,
    max_positions: int | None = None,
    length: int | None = None,
    frequencies: Sequence[float] | Array | None = None,
    magnitude: float = 1.0,
) -> tuple[ArrayT, ArrayT]: ...
def rope_table(
    rotary_dim: int,
    positions: Any,
    *,
    theta: float | None = None,
    scaling: Mapping[str, Any] | None = None,
    max_positions: int | None = None,
    length: int | None = None,
    frequencies: Any = None,
    magnitude: float = 1.0,
) -> tuple[Any, Any]:
    """cos and sin, float32 [len(positions), rotary_dim / 2], from angles formed in double precision.

    `scaling` is a Hugging Face rope_scaling or rope_parameters dict: linear, dynamic, llama3, yarn or
    longrope. `theta` defaults to the dict's, else 10000. dynamic and longrope also need `max_positions`, the
    model's max_position_embeddings, and the sequence's `length`.

    Or give your own `frequencies`, in radians a position, and a `magnitude` that multiplies both tables.
    """
    positions = as_indices(NUMPY, None, positions, "positions")
    library = library_of(positions, "positions")
    if not isinstance(rotary_dim, (int, np.integer)) or rotary_dim % 2 != 0 or not 0 <= rotary_dim <= 1024:
        raise ValueError(f"rotary_dim: must be an even integer from 0 to 1024, not {rotary_dim!r}")
    shape = (shape_of(positions, "positions", 1)[0], rotary_dim // 2)
    cos, sin = (
        library.empty(positions, shape, library.float32),
        library.empty(positions, shape, library.float32),
    )
    kernels = library.kernels(positions)
    if frequencies is None:
        if magnitude != 1.0:
            raise ValueError("magnitude: is only for use with frequencies")
        settings = _read_scaling({} if scaling is None else scaling, theta, max_positions, length)
        kernels.scaled_rope_table(positions, cos, sin, *settings)
    elif theta is not None or scaling is not None:
        raise ValueError("frequencies: cannot be given together with theta or scaling")
    else:
        values = frequencies.tolist() if hasattr(frequencies, "tolist") else frequencies
        kernels.rope_table(positions, cos, sin, values, magnitude)
    return cos, sin


def rope(
    x: ArrayT,
    cos: Array,
    sin: Array,
    positions: Indices | None = None,
    *,
    interleaved: bool = False,
    sections: Sequence[int] | None = None,
    interleaved_sections: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Rotates the first 2 * pairs channels of x, [batch, head, token, dim], and copies the rest.

    cos and sin are [rows, pairs] or [batch, rows, pairs]. Token t uses row positions[..., t], or row t.
    Channel i turns with i + pairs, as in transformers, or with its neighbor if `interleaved`.

    For M-RoPE, `sections` says how many pairs follow each axis of `positions`, [axis, (batch,) token]. They
    are contiguous, or take turns if `interleaved_sections`.
    """
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    rows = as_indices(library, x, positions, "positions")
    library.kernels(x).rope(x, cos, sin, rows, y, interleaved, sections, interleaved_sections)
    return y


def rope_qk(
    q: ArrayT,
    k: ArrayT,
    cos: Array,
    sin: Array,
    positions: Indices | None = None,
    *,
    interleaved: bool = False,
    sections: Sequence[int] | None = None,
    interleaved_sections: bool = False,
    out: tuple[ArrayT, ArrayT] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`rope` on q and k, which may differ in their number of heads, in one call."""
    library = library_of(q, "q")
    q_out, k_out = (
        (library.empty_like(q), library.empty(q, shape_of(k, "k"))) if out is None else as_pair(out)
    )
    rows = as_indices(library, q, positions, "positions")
    library.kernels(q).rope_qk(
        q, k, cos, sin, rows, q_out, k_out, interleaved, sections, interleaved_sections
    )
    return q_out, k_out
