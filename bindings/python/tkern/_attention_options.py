"""The keywords that the attention functions share, and their way to a kernel."""

from __future__ import annotations

from typing import Any, TypedDict

from ._arrays import Array, Indices, Library, as_indices
from ._core import Trace


class Options(TypedDict, total=False):
    """The keywords that all four functions share; `attention` describes them."""

    causal: bool
    scale: float | None
    query_start: int | None
    window: int | None
    softcap: float | None
    alibi_slopes: Array | None
    sinks: Array | None
    out: Array | None
    query_positions: Indices | None
    chunk: int | None
    page_mass: Array | None
    mass_page_size: int | None
    chunk_invariant: bool
    integer_query: bool
    trace: Trace | None


class MaskOptions(Options, total=False):
    mask: Array | None


class PagedOptions(MaskOptions, total=False):
    page_starts: Indices | None
    last_page_lens: Indices | None
    query_starts: Indices | None


def attend(
    library: Library,
    kernel: Any,
    q: Any,
    kv: tuple[Any, ...],
    value_dim: int,
    /,
    *,
    mask: Any = None,
    causal: bool = True,
    scale: float | None = None,
    query_start: int | None = None,
    window: int | None = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    return_lse: bool = False,
    out: Any = None,
    query_positions: Any = None,
    chunk: int | None = None,
    page_mass: Any = None,
    mass_page_size: int | None = None,
    chunk_invariant: bool = False,
    integer_query: bool = False,
    trace: Trace | None = None,
) -> Any:
    if out is None:
        out = library.empty(q, (*q.shape[:-1], value_dim))
    lse = library.empty(q, q.shape[:-1], library.float32) if return_lse else None
    if query_positions is not None:
        query_positions = as_indices(library, q, query_positions, "query_positions")
    kernel(
        q, *kv, out, lse, mask, causal, scale, query_start, query_positions, window, chunk, softcap,
        alibi_slopes, sinks, page_mass, mass_page_size, chunk_invariant, integer_query, trace,
    )  # fmt: skip
    return (out, lse) if return_lse else out
