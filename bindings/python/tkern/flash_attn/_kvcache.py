"""Appending to a dense or paged cache, and attention over it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._cache import append_slots, prepare_attention, write_kv
from .._rope import rope
from ._shared import attend_batch, is_on_host, rows, slopes_by_sequence, translate

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _for_each_sequence(values: Any, name: str, q: Tensor, rank: int = 1) -> Tensor:
    indices = rows(values, name, rank)
    if indices.is_floating_point() or indices.dtype == torch.bool:
        raise ValueError(f"{name}: must hold integers, not {indices.dtype}")
    if len(indices) != len(q):
        raise ValueError(f"{name}: has {len(indices)} entries, but q has a batch of {len(q)}")
    if indices.device != q.device:
        raise ValueError(f"{name}: is on {indices.device}, but q is on {q.device}")
    return indices if indices.dtype in (torch.int32, torch.int64) else indices.long()


def _check_query(q: Tensor, k_cache: Tensor, slopes: Tensor | None) -> None:
    """What attention would refuse only after the cache is written."""
    (_, _, heads, dim), (_, _, kv_heads, key_dim) = q.shape, k_cache.shape
    if dim != key_dim:
        raise ValueError(f"q: has head size {dim}, but k_cache has {key_dim}")
    if kv_heads == 0 or heads % kv_heads != 0:
        raise ValueError(f"q: its {heads} heads must be a multiple of the {kv_heads} KV heads")
    for name, each in (("q", q), ("alibi_slopes", slopes)):
        if each is not None and (each.dtype not in _FLOATS or each.device != k_cache.device):
            raise ValueError(f"{name}: must be float32, float16 or bfloat16, and on {k_cache.device}")
        if each is not None and each.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name}: requires gradients, but tkern has no backward pass")


def _check_pages(table: Tensor, name: str, cache: Tensor, ends: Tensor, reach: int | None) -> None:
    """The same for a table on the host. Only each sequence's last `reach` keys need their pages."""
    pages, page_size = cache.shape[:2]
    ids, lengths = table.numpy(), ends.numpy()[:, None]
    if ids.size == 0 or (ids.min() >= 0 and ids.max() < pages):
        return
    firsts = np.arange(ids.shape[1]) * page_size
    needed = (firsts < lengths) & (True if reach is None else firsts + page_size > lengths - reach)
    wrong = ids[needed & ((ids < 0) | (ids >= pages))]
    if wrong.size > 0:
        raise ValueError(f"{name}: holds {wrong[0]}, outside the range 0 to {pages - 1}")


def _write(
    q: Tensor,
    new: tuple[Tensor, Tensor],
    cache: tuple[Tensor, Tensor],
    slots: Tensor,
    positions: Tensor,
    rotary: tuple[Any, Any, bool],
    query_positions: Tensor | None,
) -> Tensor:
    """Returns q, rotated if k is: at `query_positions`, or else at those of k."""
    (k, v), (cos, sin, interleaved) = new, rotary
    pages = (cache[0].transpose(1, 2), cache[1].transpose(1, 2))
    if cos is not None and query_positions is None and q.dtype == k.dtype == v.dtype:
        return prepare_attention(
            q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), cos, sin, positions.flatten(), *pages,
            slots.flatten(), interleaved=interleaved,
        ).view(q.shape)  # fmt: skip
    if cos is not None:
        q, k = (
            rope(x.transpose(1, 2), cos, sin, at, interleaved=interleaved).transpose(1, 2)
            for x, at in ((q, positions if query_positions is None else query_positions), (k, positions))
        )
    write_kv(k.flatten(0, 1), v.flatten(0, 1), *pages, slots.flatten())
    return q


def _without_left_padding(
    cache: tuple[Tensor, Tensor], table: Tensor | None, padding: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cache as pages of one token, and a table that starts after the padding, which is never read."""
    k, v = cache
    size = k.shape[1]
    if table is None:
        table = torch.arange(len(padding), device=k.device)[:, None]
    width = size * table.shape[1]
    positions = (padding[:, None] + torch.arange(width, device=k.device)).clamp_(max=width - 1)
    slots = torch.add(positions % size, table.gather(1, positions // size).long(), alpha=size)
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
    batch, tokens, heads, _ = q.shape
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
    pages, page_size = k_cache.shape[:2]

    if isinstance(cache_seqlens, Tensor):
        lengths = _for_each_sequence(cache_seqlens, "cache_seqlens", q)
    else:
        capacity = page_size * (1 if table is None else table.shape[1])
        length = capacity if cache_seqlens is None else cache_seqlens
        if not 0 <= length <= capacity - (0 if k is None else rows(k, "k", 4).shape[1]):
            raise ValueError(
                f"cache_seqlens: {length} tokens and the new ones do not fit in {capacity} slots"
            )
        lengths = torch.full((batch,), length, device=q.device)
    padding = None if cache_leftpad is None else _for_each_sequence(cache_leftpad, "cache_leftpad", q)

    ends = lengths
    if k is not None:
        k, v = rows(k, "k", 4), rows(v, "v", 4)
        if k.shape[:2] != v.shape[:2] or len(k) != batch:
            raise ValueError(f"k, v: must both have a batch of {batch}, and the same tokens")
        _check_query(q, k_cache, alibi_slopes)
        if table is not None and is_on_host(table):
            reach = None if window_size[0] < 0 else tokens + window_size[0]
            _check_pages(table, table_name, k_cache, lengths + k.shape[1], reach)
        slots, positions, ends = append_slots(lengths, k.shape[1], pages, page_size, table)
    if padding is not None and is_on_host(padding) and ((padding < 0) | (padding > ends)).any():
        raise ValueError("cache_leftpad: must be 0 to each sequence's length")

    if k is not None and v is not None:
        advances, query_positions = causal or max(window_size) >= 0 or tokens == 1, None
        if rotary_cos is not None and not (advances and tokens == k.shape[1]):
            query_positions = lengths[:, None] + torch.arange(tokens, device=q.device) * int(advances)
        rotary = (rotary_cos, rotary_sin, bool(rotary_interleaved))
        q = _write(q, (k, v), (k_cache, v_cache), slots, positions, rotary, query_positions)
    if padding is not None:
        k_cache, v_cache, table = _without_left_padding((k_cache, v_cache), table, padding)
        ends = ends - padding
    out, lse = attend_batch(q, k_cache, v_cache, ends, table, slopes, return_softmax_lse, options)
    return (out, lse) if return_softmax_lse else out
