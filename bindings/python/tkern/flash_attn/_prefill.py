"""Attention over K and V as they are given."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._attention import paged_attention, ragged_attention
from ._shared import attend_batch, is_on_host, rows, slopes_by_sequence, translate


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention over q, k and v of [batch, token, head, dim]. The queries are the last tokens.

    window_size:       how many keys a query sees to the left and right of its own; -1 for all.
    alibi_slopes:      [head] or [batch, head].
    deterministic:     has no effect; results always are.
    return_attn_probs: returns (out, log-sum-exp of [batch, head, token], an empty tensor).
    """
    q, k, v = rows(q, "q", 4), rows(k, "k", 4), rows(v, "v", 4)
    options = translate(dropout_p, softmax_scale, causal, window_size, softcap)
    if k.shape[0] != q.shape[0] or v.shape[0] != q.shape[0]:
        raise ValueError(f"k, v: have batches of {k.shape[0]} and {v.shape[0]}, but q has {q.shape[0]}")
    slopes = slopes_by_sequence(alibi_slopes, q.shape[0], q.shape[2])
    out, lse = attend_batch(q, k, v, None, None, slopes, return_attn_probs, options)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def _attend_packed(
    q: Tensor, k: Tensor, v: Tensor, query_starts: Tensor, key_starts: Tensor, table: Any, **options: Any
) -> Any:
    if table is None:
        return ragged_attention(q, k, v, None, query_starts=query_starts, key_starts=key_starts, **options)
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    return paged_attention(q, k, v, table, key_starts.diff(), query_starts=query_starts, **options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """flash_attn_func over sequences that lie end to end, in q, k and v of [token, head, dim].

    cu_seqlens_q, cu_seqlens_k: [sequence + 1], where each sequence starts. Tokens past the last are padding.
    max_seqlen_q, max_seqlen_k: are not needed.
    block_table:                [sequence, page]; then k and v are [page, slot, head, dim].
    return_attn_probs:          returns (out, log-sum-exp of [head, token], an empty tensor).
    """
    kv_rank = 3 if block_table is None else 4
    q, k, v = rows(q, "q", 3), rows(k, "k", kv_rank), rows(v, "v", kv_rank)
    query_starts, key_starts = rows(cu_seqlens_q, "cu_seqlens_q", 1), rows(cu_seqlens_k, "cu_seqlens_k", 1)
    sequences = len(query_starts) - 1
    if sequences < 0 or len(key_starts) != len(query_starts):
        raise ValueError("cu_seqlens_q, cu_seqlens_k: must each have one entry more than there are sequences")
    table = None if block_table is None else rows(block_table, "block_table", 2)
    if table is not None and len(table) != sequences:
        raise ValueError(f"block_table: has {len(table)} rows, but there are {sequences} sequences")
    options = translate(dropout_p, softmax_scale, causal, window_size, softcap)
    options["return_lse"] = return_attn_probs
    slopes = slopes_by_sequence(alibi_slopes, sequences, q.shape[1])
    if len(slopes) == 1 and not (is_on_host(query_starts) and query_starts[-1].item() < len(q)):
        result = _attend_packed(q, k, v, query_starts, key_starts, table, alibi_slopes=slopes[0], **options)
        return (result[0], result[1].T.contiguous(), q.new_empty(0)) if return_attn_probs else result

    out = q.new_zeros((*q.shape[:2], v.shape[-1]))
    lse = q.new_full((q.shape[1], q.shape[0]), -torch.inf, dtype=torch.float32)
    starts, step = query_starts.tolist(), sequences if len(slopes) == 1 else 1
    if starts[0] != 0 or starts != sorted(starts) or starts[-1] > len(q):
        raise ValueError(f"cu_seqlens_q: must ascend from 0 to at most the {len(q)} tokens of q")
    options["return_lse"] = True
    for s, own in enumerate(slopes):
        tokens, bounds = slice(starts[s], starts[s + step]), slice(s, s + step + 1)
        pages = None if table is None else table[s : s + step]
        lse.T[tokens] = _attend_packed(
            q[tokens], k, v, query_starts[bounds] - starts[s], key_starts[bounds], pages,
            alibi_slopes=own, out=out[tokens], **options,
        )[1]  # fmt: skip
    return (out, lse, q.new_empty(0)) if return_attn_probs else out
