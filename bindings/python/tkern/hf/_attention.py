"""attn_implementation="tkern"."""

from typing import Any

import torch
from torch import Tensor

import tkern

from ._deferred import is_pending, value_of
from ._mask import Mask
from ._visibility import Visibility

NAME = "tkern"
# Sparse attention, which models leave to any implementation that they do not know.
_REFUSED = ("indices", "block_indices")


def with_whole_rows(x: Tensor) -> Tensor:
    """Copies only a tensor whose last axis is not contiguous."""
    return x if x.stride(-1) == 1 else x.contiguous()


def by_token(x: Tensor) -> Tensor:
    """From [batch, head, token, dim] to [batch * token, head, dim]."""
    return with_whole_rows(x.transpose(1, 2).flatten(0, 1))


def _refuse_what_is_missing(dropout: float, others: dict[str, Any]) -> None:
    if dropout > 0:
        raise ValueError("dropout: tkern has none; call model.eval()")
    if others.get("output_attentions"):
        raise ValueError('output_attentions: tkern stores no weights; use attn_implementation="eager"')
    for name in _REFUSED:
        if others.get(name) is not None:
            raise ValueError(
                f'{name}: tkern cannot run this sparse attention; use attn_implementation="eager"'
            )


def _from_array(mask: Tensor, tokens: int, keys: int) -> Visibility:
    mask = mask.expand(*mask.shape[:-1], keys) if mask.shape[-1] == 1 else mask[..., :keys]
    return Visibility(tokens, mask=with_whole_rows(mask), is_array=True)


def _visibility(mask: Any, causal: bool, batch: int, tokens: int, keys: int) -> Visibility:
    if mask is None:
        # The model made no mask, or made it for PyTorch's attention, whose queries are the first tokens.
        return Visibility(tokens, causal and bool(tokens > 1))
    if isinstance(mask, Mask) and is_pending(mask):
        meant = mask.visibility
        if not meant.by_position and meant.mask is None:
            return meant
        if mask.shape == (batch, 1, tokens, keys):
            return meant
        return _from_array(mask.visible(), tokens, keys)
    return _from_array(value_of(mask), tokens, keys)


def _add_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return with_whole_rows(bias)
    return with_whole_rows(torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask)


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
    scores: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": sinks}
    _, heads, tokens, _ = query.shape
    batch, _, keys, value_dim = value.shape
    if query.shape[0] != batch:  # learned queries, shared by the batch
        query = query.expand(batch, -1, -1, -1)
    causal = bool(getattr(module, "is_causal", False) if is_causal is None else is_causal)
    visibility = _visibility(attention_mask, causal, batch, tokens, keys)
    out = query.new_empty(size=(batch, tokens, heads, value_dim))
    kind, plan = visibility.plan()
    if kind == "ragged" and position_bias is None:
        used, key_starts, query_starts = plan
        tkern.ragged_attention(
            by_token(query), by_token(key[:, :, :used]), by_token(value[:, :, :used]), None,
            key_starts=key_starts, query_starts=query_starts,
            causal=visibility.causal, window=visibility.window, out=out.flatten(0, 1), **scores,
        )  # fmt: skip
        return out, None
    options = plan if kind == "options" else {"mask": with_whole_rows(attention_mask.visible())}
    if position_bias is not None:
        options = {**options, "mask": _add_bias(options.get("mask"), position_bias)}
    q, k, v = with_whole_rows(query), with_whole_rows(key), with_whole_rows(value)
    tkern.attention(q, k, v, out=out.transpose(1, 2), **options, **scores)
    return out, None
