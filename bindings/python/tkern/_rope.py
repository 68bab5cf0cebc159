"""Rotary position embedding."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, ArrayT, Indices, as_pair, shape_of
from ._library import NUMPY, as_indices, library_of
from ._rope_config import read_config, read_scaling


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
    config: Any = None,
    layer_type: str | None = None,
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
    config: Any = None,
    layer_type: str | None = None,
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
    config: Any = None,
    layer_type: str | None = None,
) -> tuple[Any, Any]:
    """cos and sin, float32 [len(positions), rotary_dim / 2], from angles formed in double precision.

    `config` is a whole Hugging Face config, as a dict or an object, with `layer_type` if its layers differ.
    The scalings are linear, dynamic (with or without alpha), llama3, yarn, longrope and proportional. dynamic
    and longrope need the sequence's `length`. For proportional, `rotary_dim` is the whole head.

    Or `scaling` is its rope_scaling or rope_parameters dict alone, and `max_positions` its
    max_position_embeddings. `theta` defaults to the dict's, else 10000.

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
    if config is not None:
        if scaling is not None or frequencies is not None:
            raise ValueError("config: cannot be given together with scaling or frequencies")
        scaling, stated = read_config(config, layer_type, theta)
        max_positions = stated if max_positions is None else max_positions
    elif layer_type is not None:
        raise ValueError("layer_type: is only for use with config")
    if frequencies is None:
        if magnitude != 1.0:
            raise ValueError("magnitude: is only for use with frequencies")
        settings = read_scaling({} if scaling is None else scaling, theta, max_positions, length)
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
