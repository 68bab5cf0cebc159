"""attn_implementation="tkern"."""

from typing import Any

import torch
from torch import Tensor

import tkern

from . import _batching, _pages, _sparse, _stock
from ._deferred import is_pending, value_of
from ._mask import Mask
from ._tensors import by_token, is_sharded, with_bias, with_whole_rows
from ._visibility import Visibility

NAME = "tkern"
PRECISION = "_tkern_precision"  # an attribute of the modules of a model that is patched to be "fast"


def _refuse_what_is_missing(dropout: float, others: dict[str, Any]) -> None:
    if dropout > 0:
        raise ValueError("dropout: tkern has none; call model.eval()")
    if others.get("output_attentions"):
        raise ValueError('output_attentions: tkern stores no weights; use attn_implementation="eager"')
    if others.get("block_indices") is not None:  # They come without the padding.
        raise ValueError(
            'block_indices: tkern cannot run this sparse attention; use attn_implementation="eager"'
        )


def _from_array(mask: Tensor, tokens: int, keys: int) -> Visibility:
    mask = mask.expand(*mask.shape[:-1], keys) if mask.shape[-1] == 1 else mask[..., :keys]
    return Visibility(tokens, mask=with_whole_rows(mask), is_array=True)


def _without_mask(module: Any, is_causal: bool | None, tokens: int, keys: int) -> Visibility:
    """Eager attention then hides nothing, whatever `module.is_causal` says. A caller may still ask."""
    if is_causal is None and keys > tokens > 1 and getattr(module, "is_causal", False):
        raise ValueError(
            "attention_mask: is missing for a causal layer with more keys than queries, as when a model "
            "makes masks for sdpa and only a part of it is patched; patch the whole model"
        )
    return Visibility(tokens, bool(is_causal) and bool(tokens > 1))


def _visibility(mask: Any, batch: int, tokens: int, keys: int) -> Visibility:
    if isinstance(mask, Mask) and is_pending(mask):
        meant = mask.visibility
        if not meant.by_position and meant.mask is None:
            return meant
        if mask.shape == (batch, 1, tokens, keys):
            return meant
        return _from_array(mask.kept_visible(), tokens, keys)
    return _from_array(value_of(mask), tokens, keys)


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    _refuse_what_is_missing(dropout, others)
    sinks = others.get("s_aux", others.get("sinks"))
    if sinks is not None and sinks.ndim > 1:
        raise ValueError(
            'sinks: tkern has one for each head, not each token; use attn_implementation="eager"'
        )
    if sinks is not None and is_sharded(sinks):
        sinks = sinks.to_local()
    precision = getattr(module, PRECISION, "exact")
    scores: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": sinks, "precision": precision}
    indices = others.get("indices")
    if _batching.is_batch(others):
        if indices is not None:
            raise ValueError("indices: tkern cannot follow them in continuous batching")
        if position_bias is not None:
            raise ValueError("position_bias: tkern cannot add one in continuous batching")
        return _batching.attend(module, query, key, value, others, scores), None
    _, heads, tokens, _ = query.shape
    batch, _, keys, value_dim = value.shape
    if query.shape[0] != batch:  # learned queries, shared by the batch
        query = query.expand(batch, -1, -1, -1)
    if indices is not None and (attention_mask is None or _sparse.lists_are_faster(indices, keys)):
        bias = None if position_bias is None else with_whole_rows(position_bias)
        return _sparse.attend(query, key, value, indices, mask=bias, **scores), None
    if attention_mask is None:
        visibility = _without_mask(module, is_causal, tokens, keys)
    else:
        visibility = _visibility(attention_mask, batch, tokens, keys)
    is_paged = _pages.are_stored(key, value)
    kind, plan = visibility.plain_plan() if is_paged else visibility.plan()
    if is_paged and visibility.chunk is not None and _pages.skipped(key) % visibility.chunk != 0:
        kind = "dense"  # The kernel would count chunks from the page's first slot.
    if not is_paged and softcap is None and sinks is None:
        has_array = (
            kind == "dense"
            or position_bias is not None
            or (kind == "options" and plan.get("mask") is not None)
        )
        if _stock.is_faster(query, key, value, visibility, has_array, position_bias is not None):
            return _stock.attend(query, key, value, attention_mask, visibility, scaling, position_bias), None
    out = query.new_empty(size=(batch, tokens, heads, value_dim))
    if kind == "ragged" and position_bias is None:
        used, key_starts, query_starts = plan
        tkern.ragged_attention(
            by_token(query), by_token(key[:, :, :used]), by_token(value[:, :, :used]), None,
            key_starts=key_starts, query_starts=query_starts,
            causal=visibility.causal, window=visibility.window, out=out.flatten(0, 1), **scores,
        )  # fmt: skip
        return out, None
    options = plan if kind == "options" else {"mask": with_whole_rows(attention_mask.kept_visible())}
    if position_bias is not None:
        options = {**options, "mask": with_bias(options.get("mask"), position_bias)}
    if is_paged:
        _pages.attend(query, key, out, **{"causal": False, **options}, **scores)
        return out, None
    q, k, v = with_whole_rows(query), with_whole_rows(value_of(key)), with_whole_rows(value_of(value))
    tkern.attention(q, k, v, out=out.transpose(1, 2), **options, **scores)
    return out, None
