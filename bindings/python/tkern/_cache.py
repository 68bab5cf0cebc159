"""Writing a KV cache, and the steps of attention over pages that the caller chose."""

from collections.abc import Sequence
from typing import Any

from ._arrays import Array, ArrayT, Indices, shape_of
from ._core import PageList, Trace
from ._library import NUMPY, as_indices, library_of
from ._quantized import Pages, Quantized, Stored, require_heads_at


def write_kv(k: Array, v: Array | None, k_pages: Pages, v_pages: Pages | None, slots: Indices) -> None:
    """Encodes k and v, [token, kv head, dim], into pages of [page, kv head, slot, dim] in any format.

    Token t goes to page slots[t] // page_size, slot slots[t] % page_size; -1 skips it. A dense cache is a
    pool with one page for each sequence. Where v lies inside k, pass None for `v` and `v_pages`.
    """
    library = library_of(k, "k")
    require_heads_at(-3, ("k_pages", "v_pages"), k_pages, v_pages)
    library.kernels(k).write_kv(k, v, k_pages, v_pages, as_indices(library, k, slots, "slots"))


def append_slots(
    kv_lens: Indices, tokens: int, pages: int, page_size: int, block_table: Indices | None = None
) -> tuple[Any, Any, Any]:
    """Where each sequence's next `tokens` tokens go in a cache of `pages` pages: (slots, positions, lengths).

    The first two are [sequence, token]; flattened, they are what write_kv and prepare_attention take. Without
    a `block_table`, sequence s has page s, as in a dense cache.
    """
    lengths = as_indices(NUMPY, None, kv_lens, "kv_lens")
    library = library_of(lengths, "kv_lens")
    if tokens < 0:
        raise ValueError(f"tokens: must not be negative, not {tokens}")
    shape = (shape_of(lengths, "kv_lens", 1)[0], tokens)
    results = library.empty(lengths, shape), library.empty(lengths, shape), library.empty_like(lengths)
    table = as_indices(library, lengths, block_table, "block_table")
    library.kernels(lengths).append_slots(pages, page_size, table, lengths, *results)
    return results


def _copy(kernel: str, k_pages: Pages, v_pages: Pages | None, sources: Indices, targets: Indices) -> None:
    like: Any = k_pages[0] if isinstance(k_pages, (list, tuple)) and k_pages else k_pages
    if isinstance(like, Quantized):
        like = like.data
    elif isinstance(like, PageList):  # It does not tell its device, so the indices do.
        like = as_indices(NUMPY, None, sources, "sources")
    library = library_of(like, "k_pages")
    pairs = as_indices(library, like, sources, "sources"), as_indices(library, like, targets, "targets")
    getattr(library.kernels(like), kernel)(k_pages, v_pages, *pairs)


def copy_pages(k_pages: Pages, v_pages: Pages | None, sources: Indices, targets: Indices) -> None:
    """pages[targets] = pages[sources], byte for byte, for up to 4096 pairs.

    Every source is read before any target is written, so pages may change places. Target -1 skips its pair.
    """
    _copy("copy_pages", k_pages, v_pages, sources, targets)


def copy_slots(k_pages: Pages, v_pages: Pages | None, sources: Indices, targets: Indices) -> None:
    """`copy_pages` for single tokens, each named as page * page_size + slot."""
    _copy("copy_slots", k_pages, v_pages, sources, targets)


def prepare_attention(
    q: ArrayT,
    k: Array,
    v: Array | None,
    cos: Array | None,
    sin: Array | None,
    positions: Indices | None,
    k_pages: Pages,
    v_pages: Pages | None,
    slots: Indices,
    *,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    interleaved: bool = False,
    sections: Sequence[int] | None = None,
    interleaved_sections: bool = False,
    hadamard: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """rms_norm, rope and hadamard on each head of q and k, each if asked for, and write_kv, in one pass.

    q, k and v are [token, head, dim] and may be slices of one projection. Returns the new q, with the bits
    that the separate calls give. `hadamard` needs `v`: where V lies inside K, it would be rotated too.
    """
    library = library_of(q, "q")
    require_heads_at(-3, ("k_pages", "v_pages"), k_pages, v_pages)
    result: ArrayT = library.empty_like(q) if out is None else out
    rows, places = as_indices(library, q, positions, "positions"), as_indices(library, q, slots, "slots")
    library.kernels(q).prepare_attention(
        q, k, v, cos, sin, rows, k_pages, v_pages, places, result, q_norm_weight, k_norm_weight, eps,
        weight_offset, interleaved, sections, interleaved_sections, hadamard,
    )  # fmt: skip
    return result


def _as_pages(pages: Any, name: str) -> list[Any]:
    listed = list(pages) if isinstance(pages, (list, tuple)) else [pages]
    require_heads_at(-3, (name, name), *listed)
    return listed


def _logits_shape(q: Array, key_pages: Sequence[Any]) -> tuple[int, ...]:
    return (*shape_of(q, "q", 3)[:2], sum(shape_of(page, "key_pages", 3)[1] for page in key_pages))


def score_pages(
    q: ArrayT,
    key_pages: Stored | Sequence[Stored],
    *,
    scale: float | None = None,
    trace: Trace | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """scale * q . k for every token of the pages in their order: float32 [query, head, all tokens].

    q is [query, head, dim]. Each page is [kv head, token, dim], with its own length and format.
    """
    library, pages = library_of(q, "q"), _as_pages(key_pages, "key_pages")
    logits: ArrayT = library.empty(q, _logits_shape(q, pages), library.float32) if out is None else out
    library.kernels(q).score_pages(q, pages, logits, scale, trace)
    return logits


def mix_pages(
    weights: Array, value_pages: Stored | Sequence[Stored], out: ArrayT, *, trace: Trace | None = None
) -> ArrayT:
    """Adds the pages' values, times float32 weights of [query, head, all tokens], to `out` and returns it.

    `out` is float32 [query, head, dim].
    """
    library_of(weights, "weights").kernels(weights).mix_pages(
        weights, _as_pages(value_pages, "value_pages"), out, trace
    )
    return out


def decode_step(
    q: ArrayT,
    key_pages: Stored | Sequence[Stored],
    value_pages: Stored | Sequence[Stored],
    *,
    known_logits: Sequence[Array | None] | None = None,
    scale: float | None = None,
    trace: Trace | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Attention of every query over all the pages, as float32 (logits, weights, out).

    The shapes are those of score_pages and mix_pages. `known_logits` has an entry for each page: its logits,
    which are then used without reading its keys, or None.
    """
    library, keys, values = (
        library_of(q, "q"),
        _as_pages(key_pages, "key_pages"),
        _as_pages(value_pages, "value_pages"),
    )
    shape = _logits_shape(q, keys)
    value_dim = shape_of(values[0], "value_pages", 3)[-1] if values else q.shape[-1]
    logits, weights = library.empty(q, shape, library.float32), library.empty(q, shape, library.float32)
    out = library.empty(q, (*shape[:2], value_dim), library.float32)
    known = [] if known_logits is None else known_logits
    library.kernels(q).decode_step(q, keys, values, known, logits, weights, out, scale, trace)
    return logits, weights, out
