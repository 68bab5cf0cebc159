"""attn_implementation="tkern"."""

import functools
import sys
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import eager_mask, sdpa_mask

import tkern

NAME = "tkern"
# Sparse attention, which models leave to any implementation that they do not know.
_REFUSED = ("indices", "block_indices")


def register() -> None:
    """Makes attn_implementation="tkern" available to from_pretrained and set_attn_implementation."""
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, _mask)


def _descendants(base: Any) -> list[Any]:
    return [each for child in base.__subclasses__() for each in (child, *_descendants(child))]


@functools.cache
def _written_for_fused_attention(config_module: str) -> bool:
    return any(
        (model._supports_sdpa or model._supports_flex_attn)
        and hasattr(sys.modules.get(model.__module__), "ALL_ATTENTION_FUNCTIONS")
        for model in _descendants(PreTrainedModel)
        if getattr(model.config_class, "__module__", None) == config_module
    )


@torch.compiler.assume_constant_result
def _takes_implicit_masks(config_module: str) -> bool:
    """Whether a model passes its mask on untouched, and marks the layers that are causal without one.

    The others may add the mask to their own scores, so they must get what eager attention gets.
    """
    return _written_for_fused_attention(config_module)


def _mask(*, config: Any = None, **arguments: Any) -> torch.Tensor | None:
    """A boolean mask, or None where it would be plainly causal or hide nothing."""
    make = sdpa_mask if config is None or _takes_implicit_masks(type(config).__module__) else eager_mask
    mask: torch.Tensor | None = make(config=config, **arguments)
    return mask


def with_whole_rows(x: torch.Tensor) -> torch.Tensor:
    """Copies only a tensor whose last axis is not contiguous."""
    return x if x.stride(-1) == 1 else x.contiguous()


def _is_causal(module: torch.nn.Module, requested: bool | None) -> bool:
    config = getattr(module, "config", None)
    if config is not None and not _takes_implicit_masks(type(config).__module__):
        return False
    return bool(getattr(module, "is_causal", True)) if requested is None else requested


def _add_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    if dropout > 0:
        raise ValueError("dropout: tkern has none; call model.eval()")
    if others.get("output_attentions"):
        raise ValueError('output_attentions: tkern stores no weights; use attn_implementation="eager"')
    for name in _REFUSED:
        if others.get(name) is not None:
            raise ValueError(
                f'{name}: tkern cannot run this sparse attention; use attn_implementation="eager"'
            )
    _, heads, tokens, _ = query.shape
    batch, _, keys, value_dim = value.shape
    if query.shape[0] != batch:  # learned queries, shared by the batch
        query = query.expand(batch, -1, -1, -1)
    # Windows and padding always come as a mask. Without one, several queries are the first tokens, since a
    # static cache has unused slots after them, and a single query sees every key.
    causal = attention_mask is None and _is_causal(module, is_causal) and bool(tokens > 1)
    mask = attention_mask if position_bias is None else _add_bias(attention_mask, position_bias)
    if mask is not None and mask.shape[-1] != keys:
        mask = mask.expand(*mask.shape[:-1], keys) if mask.shape[-1] == 1 else mask[..., :keys]
    out = query.new_empty(size=(batch, tokens, heads, value_dim))
    tkern.attention(
        with_whole_rows(query),
        with_whole_rows(key),
        with_whole_rows(value),
        None if mask is None else with_whole_rows(mask),
        causal=causal,
        scale=scaling,
        query_start=0 if causal else None,
        softcap=softcap,
        sinks=others.get("s_aux", others.get("sinks")),
        out=out.transpose(1, 2),
    )
    return out, None
