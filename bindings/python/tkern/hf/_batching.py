"""Continuous batching: generate_batch and its manager."""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching import ContinuousBatchingManager, cache, initialization

import tkern

from ._tensors import by_token


@functools.cache
def admit(name: str) -> None:
    """Lets a model whose attention is `name` batch continuously, with a block table.

    transformers decides both by a fixed list of names, so the two functions that do are wrapped.
    """
    switch, check = (
        ContinuousBatchingManager.switch_to_cb_friendly_attn,
        initialization.ensure_block_table_is_available,
    )

    @functools.wraps(switch)
    def keep_ours(self: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if model.config._attn_implementation != name:
            switch(self, model, *arguments, **keywords)

    @functools.wraps(check)
    def keep_block_table(config: Any, *arguments: Any, **keywords: Any) -> None:
        allocators = (cache.ATTN_TYPE_TO_ALLOCATOR[kind] for kind in cache.group_layers_by_attn_type(config))
        if config._attn_implementation != name or not all(each.supports_block_table for each in allocators):
            check(config, *arguments, **keywords)

    ContinuousBatchingManager.switch_to_cb_friendly_attn = keep_ours
    initialization.ensure_block_table_is_available = keep_block_table


def is_batch(keywords: dict[str, Any]) -> bool:
    return "write_index" in keywords and "cu_seq_lens_q" in keywords


def _layer_type(module: Any) -> str:
    """As transformers' paged cache sees it."""
    if types := getattr(module.config, "layer_types", None):
        return str(types[module.layer_idx])
    return "full_attention" if getattr(module.config, "sliding_window", None) is None else "sliding_attention"


def _decode(q: Tensor, k: Tensor, v: Tensor, batch: dict[str, Any], scores: dict[str, Any]) -> Tensor:
    """One token for each request, which is still to be written. Requests that pad the batch have no keys."""
    table, lengths = batch["block_table"], batch["cu_seq_lens_k"].diff()
    k_pages, v_pages = batch["k_cache"].transpose(1, 2), batch["v_cache"].transpose(1, 2)
    page_size, last = k_pages.shape[2], (lengths - 1).clamp(min=0).long()
    slots = table.gather(1, last[:, None] // page_size)[:, 0] * page_size + last % page_size
    slots = torch.where(lengths > 0, slots, -1)
    for rows, pages in ((k, k_pages), (v, v_pages)):  # The pools are views of one memory, a page apart.
        tkern.write_kv(rows, None, pages, None, slots)
    out: Tensor = tkern.paged_attention(q, k_pages, v_pages, table, lengths, **scores)
    return out


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, batch: dict[str, Any], scores: dict[str, Any]
) -> Tensor:
    """Requests lie end to end in a batch of one. Returns [1, token, head, dim]."""
    q, k, v = by_token(query), by_token(key), by_token(value)
    if batch.get("k_cache") is not None:
        return _decode(q, k, v, batch, scores)[None]
    kind, query_starts, key_starts = _layer_type(module), batch["cu_seq_lens_q"], batch["cu_seq_lens_k"]
    if isinstance(key_starts, dict):  # The layer uses another's K and V, so it has not asked the cache.
        key_starts = key_starts[kind]
    window = module.config.sliding_window if kind == "sliding_attention" else None
    out = q.new_zeros(*q.shape[:2], v.shape[2])  # Tokens that pad the batch belong to no request.
    tkern.ragged_attention(
        q, k, v, None, query_starts=query_starts, key_starts=key_starts, causal=True, window=window, out=out,
        **scores,
    )  # fmt: skip
    return out[None]
