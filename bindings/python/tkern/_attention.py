"""Fused attention over dense, ragged, paged and block-list KV."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from ._arrays import Array, ArrayT, Indices, shape_of
from ._attention_options import MaskOptions, Options, PagedOptions, RaggedOptions, attend, documents_options
from ._core import BlockList
from ._library import as_indices, either_starts, library_of
from ._quantized import Pages, Stored, require_heads_at

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Block(NamedTuple):
    """Contiguous k and v of [kv head, capacity, dim], whose first `length` slots are in use."""

    k: Stored
    v: Stored
    first_position: int
    length: int


@overload
def attention(
    q: ArrayT,
    k: Stored,
    v: Stored,
    mask: Array | None = None,
    *,
    return_lse: Literal[False] = False,
    kv_lens: Indices | None = None,
    **options: Unpack[Options],
) -> ArrayT: ...
@overload
def attention(
    q: ArrayT,
    k: Stored,
    v: Stored,
    mask: Array | None = None,
    *,
    return_lse: Literal[True],
    kv_lens: Indices | None = None,
    **options: Unpack[Options],
) -> tuple[ArrayT, ArrayT]: ...
@documents_options
def attention(
    q: Array,
    k: Stored,
    v: Stored,
    mask: Array | None = None,
    *,
    return_lse: bool = False,
    kv_lens: Indices | None = None,
    **options: Any,
) -> Any:
    """softmax(softcap(scale * q . k) + alibi + mask) . v, without storing the scores.

    q is [batch, head, token, dim]. k and v are [batch, kv head, key, dim]; they may have fewer heads, another
    type, or come from `quantize`, and v another head size. A row that sees no key gives zeros.

    mask:            additive (-inf excludes) or bool (True keeps); broadcasts to [batch, head, token, key].
    return_lse:      returns (out, log-sum-exp), the second float32 [batch, head, token].
    kv_lens:         [batch]; how many of each sequence's keys are in use.
    """
    library = library_of(q, "q")
    require_heads_at(-3, ("k", "v"), k, v)
    if kv_lens is not None:
        kv_lens = as_indices(library, q, kv_lens, "kv_lens")
    options["mask"], options["return_lse"] = mask, return_lse
    return attend(library, library.kernels(q).attention, q, (k, v, kv_lens), shape_of(v, "v")[-1], options)


@overload
def ragged_attention(
    q: ArrayT,
    k: Stored,
    v: Stored,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[RaggedOptions],
) -> ArrayT: ...
@overload
def ragged_attention(
    q: ArrayT,
    k: Stored,
    v: Stored,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    return_lse: Literal[True],
    **options: Unpack[RaggedOptions],
) -> tuple[ArrayT, ArrayT]: ...
def ragged_attention(
    q: Array,
    k: Stored,
    v: Stored,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    causal: bool = False,
    query_starts: Indices | None = None,
    key_starts: Indices | None = None,
    **options: Any,
) -> Any:
    """Attention over sequences that lie end to end, with `attention`'s keywords.

    q is [token, head, dim], with one token for each sequence unless `query_lens` says otherwise. k and v are
    [key, kv head, dim]. A mask is [key], [token, key] or [token, head, key], by each sequence's own keys.

    `query_starts` and `key_starts`, each [sequence + 1], may be given instead of the lengths.
    """
    library = library_of(q, "q")
    require_heads_at(-2, ("k", "v"), k, v)
    starts = (
        either_starts(library, q, query_starts, "query_starts", query_lens, "query_lens"),
        either_starts(library, q, key_starts, "key_starts", kv_lens, "kv_lens"),
    )
    kernel = library.kernels(q).ragged_attention
    return attend(library, kernel, q, (k, v, *starts), shape_of(v, "v")[-1], {"causal": causal, **options})


@overload
def paged_attention(
    q: ArrayT,
    k_pages: Pages,
    v_pages: Pages,
    block_table: Indices,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[PagedOptions],
) -> ArrayT: ...
@overload
def paged_attention(
    q: ArrayT,
    k_pages: Pages,
    v_pages: Pages,
    block_table: Indices,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    return_lse: Literal[True],
    **options: Unpack[PagedOptions],
) -> tuple[ArrayT, ArrayT]: ...
def paged_attention(
    q: Array,
    k_pages: Pages,
    v_pages: Pages,
    block_table: Indices,
    kv_lens: Indices | None,
    query_lens: Indices | None = None,
    *,
    page_starts: Indices | None = None,
    last_page_lens: Indices | None = None,
    query_starts: Indices | None = None,
    **options: Any,
) -> Any:
    """Prefill chunks and decode tokens over a paged cache, with `attention`'s keywords. Causal by default.

    q is [token, head, dim]: sequences end to end, one token each unless `query_lens` says otherwise. The
    pages are [page, kv head, slot, dim], or a PageList if each has its own format. `block_table` is
    [sequence, page], and `kv_lens` counts each sequence's keys, those of these queries included. A mask is
    [key], [token, key] or [token, head, key], and page_mass is [token, head, page].

    In the CSR form `block_table` is flat and `page_starts` [sequence + 1] divides it; then `last_page_lens`
    may be given instead of `kv_lens`. `query_starts` [sequence + 1] may be given instead of `query_lens`,
    which on a GPU saves the kernels that sum them.
    """
    library = library_of(q, "q")
    require_heads_at(-3, ("k_pages", "v_pages"), k_pages, v_pages)
    tables = (
        as_indices(library, q, block_table, "block_table"),
        as_indices(library, q, kv_lens, "kv_lens"),
        either_starts(library, q, query_starts, "query_starts", query_lens, "query_lens"),
        as_indices(library, q, page_starts, "page_starts"),
        as_indices(library, q, last_page_lens, "last_page_lens"),
    )
    sample = v_pages[0] if isinstance(v_pages, (list, tuple)) and v_pages else v_pages
    kernel = library.kernels(q).paged_attention
    options.setdefault("causal", True)
    return attend(library, kernel, q, (k_pages, v_pages, *tables), shape_of(sample, "v_pages")[-1], options)


@overload
def block_attention(
    q: ArrayT,
    blocks: Sequence[BlockList | Sequence[Block]],
    positions: Sequence[int] | Array,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[MaskOptions],
) -> ArrayT: ...
@overload
def block_attention(
    q: ArrayT,
    blocks: Sequence[BlockList | Sequence[Block]],
    positions: Sequence[int] | Array,
    *,
    return_lse: Literal[True],
    **options: Unpack[MaskOptions],
) -> tuple[ArrayT, ArrayT]: ...
def block_attention(q: Array, blocks: Sequence[Any], positions: Any, **options: Any) -> Any:
    """Each query attends to its own list of blocks, with `attention`'s keywords. Causal by default.

    q is [token, head, dim]; `blocks` has a BlockList, or a list of Blocks, for each token, and `positions`
    its absolute position. Blocks may be unordered, empty or leave gaps. Neighboring tokens that are given the
    very same list read each block once. A mask counts keys in position order, without the gaps.
    """
    library = library_of(q, "q")
    if not isinstance(blocks, (list, tuple)):
        raise TypeError(f"blocks: must be a list with an entry for each token, not {type(blocks).__name__}")
    distinct = {id(each): each for each in blocks}
    prepared = {
        key: each if isinstance(each, BlockList) else BlockList(each) for key, each in distinct.items()
    }
    value_dim = max((each.value_dim for each in prepared.values()), default=0) or shape_of(q, "q")[-1]
    kv = (
        [prepared[id(each)] for each in blocks],
        positions.tolist() if hasattr(positions, "tolist") else positions,
    )
    return attend(library, library.kernels(q).block_attention, q, kv, value_dim, {"causal": True, **options})
