"""Appending to a dense or paged cache, and attention over it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._cache import prepare_attention, write_kv
from .._rope import rope
from ._shared import attend_batch, is_on_host, rows, slopes_by_sequence, translate


def _for_each_sequence(values: Any, name: str, q: Tensor, rank: int = 1) -> Tensor:
    indices = rows(values, name, rank)
    if indices.is_floating_point() or indices.dtype == torch.bool:
        raise ValueError(f"{name}: must hold integers, not {indices.dtype}")
    if len(indices) != len(q):
        raise ValueError(f"{name}: has {len(indices)} entries, but q has a batch of {len(q)}")
    if indices.device != q.device:
        raise ValueError(f"{name}: is on {indices.device}, but q is on {q.device}")
    return indices if indices.dtype in (torch.int32, torch.int64) else indices.long()


def _check_range(values: Tensor, name: str, last: int) -> None:
    if values.numel() > 0:
        for value in map(int, values.aminmax()):
            if not 0 <= value <= last:
                raise ValueError(f"{name}: holds {value}, outside the range 0 to {last}")


def _slots(positions: Tensor, table: Tensor | None, page_size: int) -> Tensor:
    """Where tokens at `positions` [batch, token] go. On a GPU nothing has checked that they fit."""
    if table is None:
        firsts = torch.arange(0, len(positions) * page_size, page_size, device=positions.device)[:, None]
        return (firsts + positions).masked_fill_(positions >= page_size, -1).flatten()
    entries = positions // page_size
    pages = table.gather(1, entries.long().clamp(max=table.shape[1] - 1))
    slots = torch.add(positions % page_size, pages.long(), alpha=page_size)
    return slots.masked_fill_(entries >= table.shape[1], -1).flatten()


def _append(
    q: Tensor,
    new: tuple[Tensor, Tensor],
    cache: tuple[Tensor, Tensor],
    lengths: Tensor,
    table: Tensor | None,
    rotary: tuple[Any, Any, bool],
    queries_advance: bool,
) -> Tensor:
    """Returns q, rotated if k is."""
    (k, v), (cos, sin, interleaved) = new, rotary

    def advancing(tokens: int) -> Tensor:
        return lengths[:, None] if tokens == 1 else lengths[:, None] + torch.arange(tokens, device=q.device)

    positions = advancing(k.shape[1])
    pages = (cache[0].transpose(1, 2), cache[1].transpose(1, 2))
    slots = _slots(positions, table, cache[0].shape[1])
    if cos is None:
        write_kv(k.flatten(0, 1), v.flatten(0, 1), *pages, slots)
        return q
    queries_advance = queries_advance or q.shape[1] == 1
    if queries_advance and q.shape[1] == k.shape[1] and q.dtype == k.dtype == v.dtype:
        return prepare_attention(
            q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), cos, sin, positions.flatten(), *pages, slots,
            interleaved=interleaved,
        ).view(q.shape)  # fmt: skip
    own = advancing(q.shape[1]) if queries_advance else lengths[:, None].repeat(1, q.shape[1])
    q, k = (
        rope(x.transpose(1, 2), cos, sin, at, interleaved=interleaved).transpose(1, 2)
        for x, at in ((q, own), (k, positions))
    )
    write_kv(k.flatten(0, 1), v.flatten(0, 1), *pages, slots)
    return q


def _without_left_padding(
    cache: tuple[Tensor, Tensor], table: Tensor | None, padding: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cache as pages of one token, and a table that starts after the padding, which is never read."""
    k, v = cache
    size = k.shape[1]
    width = size if table is None else size * table.shape[1]
    positions = (padding[:, None] + torch.arange(width, device=k.device)).clamp_(max=width - 1)
    slots = _slots(positions, table, size).view(len(padding), width)
    return k.flatten(0, 1)[:, None], v.flatten(0, 1)[:, None], slots


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v, if given, into the caches at `cache_seqlens`, and attends to all that those then hold.

    q, k and v are [batch, token, head, dim]. The caches are [batch, slot, head, dim], or with a `block_table`
    of [batch, page] they are [page, slot, head, dim], with any page size.

    rotary_cos, rotary_sin: [position, pairs]. They rotate k at its places in the cache, and q likewise if the
                            call is causal or has a window; otherwise every query is at `cache_seqlens`.
    cache_seqlens:          the tokens in each sequence's cache before this call; by default all its slots.
    cache_batch_idx:        [batch], the entry of a dense cache that each sequence uses.
    cache_leftpad:          [batch], the slots before each sequence's first key. `cache_seqlens` counts them.
    num_splits:             has no effect.
    return_softmax_lse:     returns (out, log-sum-exp of [batch, head, token]).
    """
    q = rows(q, "q", 4)
    for name, each in (("k_cache", k_cache), ("v_cache", v_cache)):
        if rows(each, name, 4) is not each:
            raise ValueError(f"{name}: its last axis must be contiguous")
    options = translate(0.0, softmax_scale, causal, window_size, softcap)
    batch, _, heads, _ = q.shape
    slopes = slopes_by_sequence(alibi_slopes, batch, heads)
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("k and v, rotary_cos and rotary_sin: give both of a pair or neither")
    if k is None and rotary_cos is not None:
        raise ValueError("rotary_cos: needs k and v")
    if k is not None and cache_seqlens is None:
        raise ValueError("cache_seqlens: must say where k and v go")

    table, table_name = None, "block_table" if cache_batch_idx is None else "cache_batch_idx"
    if block_table is not None:
        if cache_batch_idx is not None:
            raise ValueError("cache_batch_idx: cannot be given together with block_table")
        table = _for_each_sequence(block_table, table_name, q, 2)
    elif cache_batch_idx is not None:
        table = _for_each_sequence(cache_batch_idx, table_name, q)[:, None]
    elif len(k_cache) < batch:
        raise ValueError(f"k_cache: has a batch of {len(k_cache)}, but q has {batch}")
    elif len(k_cache) > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    page_size = k_cache.shape[1]
    capacity = page_size * (1 if table is None else table.shape[1])

    if isinstance(cache_seqlens, Tensor):
        lengths = _for_each_sequence(cache_seqlens, "cache_seqlens", q)
    else:
        length = capacity if cache_seqlens is None else cache_seqlens
        _check_room(length, length, 0 if k is None else rows(k, "k", 4).shape[1], capacity)
        lengths = torch.full((batch,), length, device=q.device)
    padding = None if cache_leftpad is None else _for_each_sequence(cache_leftpad, "cache_leftpad", q)

    if k is not None:
        k, v = rows(k, "k", 4), rows(v, "v", 4)
        if k.shape[:2] != v.shape[:2] or len(k) != batch:
            raise ValueError(f"k, v: must both have a batch of {batch}, and the same tokens")
        # Attention without queries checks its shapes and options, while nothing is written yet.
        nothing = None if table is None else table[:0]
        caches = (k_cache[:0], v_cache[:0]) if table is None else (k_cache, v_cache)
        attend_batch(q[:0, :1], *caches, lengths[:0], nothing, slopes[:1], False, options)
    new_tokens = 0 if k is None else k.shape[1]
    if is_on_host(lengths) and batch > 0:
        listed = lengths.tolist()
        _check_room(min(listed), max(listed), new_tokens, capacity)
        if table is not None and k is not None:
            firsts, ends = torch.arange(0, capacity, page_size, device="cpu"), lengths[:, None] + new_tokens
            used = firsts < ends
            if window_size[0] >= 0:  # Pages behind the window may have been freed.
                used &= firsts + page_size > ends - max(new_tokens, q.shape[1] + window_size[0])
            _check_range(table[used], table_name, len(k_cache) - 1)
        if padding is not None and ((padding < 0) | (padding > lengths + new_tokens)).any():
            raise ValueError("cache_leftpad: must be 0 to each sequence's length")

    if k is not None and v is not None:
        rotary = (rotary_cos, rotary_sin, bool(rotary_interleaved))
        queries_advance = causal or max(window_size) >= 0
        q = _append(q, (k, v), (k_cache, v_cache), lengths, table, rotary, queries_advance)
        lengths = lengths + new_tokens
        if not lengths.is_cpu:
            lengths.clamp_(max=capacity)
    if padding is not None:
        k_cache, v_cache, table = _without_left_padding((k_cache, v_cache), table, padding)
        lengths = lengths - padding
    out, lse = attend_batch(q, k_cache, v_cache, lengths, table, slopes, return_softmax_lse, options)
    return (out, lse) if return_softmax_lse else out


def _check_room(shortest: int, longest: int, new_tokens: int, capacity: int) -> None:
    if shortest < 0:
        raise ValueError(f"cache_seqlens: holds {shortest}, which is negative")
    if longest + new_tokens > capacity:
        raise ValueError(
            f"cache_seqlens: {longest} tokens and {new_tokens} new ones do not fit in {capacity} slots"
        )
