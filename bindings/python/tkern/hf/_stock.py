"""The long prompts on which PyTorch's attention is faster, and which are therefore left to it."""

from typing import Any

import torch
from torch import Tensor

from ..sdpa._speed import PREFILL_QUERIES, PYTORCH_LEADS_CPU_PREFILL, is_hopper
from ._deferred import value_of
from ._tensors import with_bias
from ._visibility import Visibility

# Multiplications in q . k, below which a call's time is mostly that of making it.
LONG = 1 << 26


def is_faster(
    query: Tensor, key: Tensor, value: Tensor, visibility: Visibility, has_array: bool, has_bias: bool
) -> bool:
    """`has_array` says whether tkern's kernel would need a mask or a bias."""
    if query.shape[2] < PREFILL_QUERIES or torch.compiler.is_compiling():
        return False
    keys = key.shape[2]
    if query.numel() * keys < LONG or not query.dtype == key.dtype == value.dtype:
        return False
    reach = visibility.window or visibility.chunk or keys
    if visibility.segments is not None or 4 * reach <= keys:  # PyTorch would compute all that these skip.
        return False
    if query.is_cuda:
        if is_hopper(query.device):
            return has_bias and query.dtype != torch.float32
        return has_array or query.dtype == torch.float32
    return bool(PYTORCH_LEADS_CPU_PREFILL.get(query.dtype)) and key.shape[3] == value.shape[3]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    visibility: Visibility,
    scale: float | None,
    bias: Tensor | None,
) -> Tensor:
    key, value, array, causal = value_of(key), value_of(value), visibility.mask, visibility.causal
    from_the_start = isinstance(visibility.first_query, int) and visibility.first_query == 0
    in_reach = min(visibility.window or key.shape[2], visibility.chunk or key.shape[2]) >= key.shape[2]
    if not in_reach or (causal and not (from_the_start and array is None and bias is None)):
        square = (query.shape[2], key.shape[2])
        array = query.new_ones(square, dtype=torch.bool).tril() if mask is None else mask.kept_visible()
        causal = False
    if bias is not None:
        array = with_bias(array, bias)
    if array is not None and array.is_floating_point():
        array = array.to(query.dtype)
    if array is not None and query.is_cuda:  # The kernels that take a mask have no grouped heads.
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    out = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, array, is_causal=causal, scale=scale, enable_gqa=key.shape[1] != query.shape[1]
    )
    return out.transpose(1, 2).contiguous()
