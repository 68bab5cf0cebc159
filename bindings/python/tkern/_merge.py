"""Merging attention that was computed over separate sets of keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._arrays import Array, ArrayT, as_pair, shape_of
from ._library import library_of


def merge_attention(
    outs: Sequence[ArrayT] | ArrayT,
    lses: Sequence[Array] | Array,
    *,
    out: tuple[ArrayT, ArrayT] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Attention over all the keys, and its log-sum-exp, from those over separate sets of keys.

    `outs` and `lses` are lists, or arrays whose first axis counts the parts. Give sinks to exactly one part.
    """
    parts, sums = _as_list(outs, "outs"), _as_list(lses, "lses")
    if not parts:
        raise ValueError("outs: must hold at least one part")
    like = parts[0]
    library = library_of(like, "outs")
    if out is None:
        out = library.empty_like(like), library.empty(like, like.shape[:-1], library.float32)
    merged, lse = as_pair(out)
    library.kernels(like).merge_attention(parts, sums, merged, lse)
    return merged, lse


def _as_list(parts: Any, name: str) -> list[Any]:
    if not isinstance(parts, (list, tuple)):
        shape_of(parts, name)
    return list(parts)
