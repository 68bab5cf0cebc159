"""Which of PyTorch's calls the kernels can serve, and their translation."""

import math

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._attention import attention
from .._core import built_with_cuda

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_DEVICES = ("cpu", "cuda") if built_with_cuda and torch.version.hip is None else ("cpu",)
_MAX_HEAD_DIM = 1024
_PLAIN = (Tensor, torch.nn.Parameter)


def _is_ordinary(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether the axes are already those of tkern.attention."""
    q, k, v = query.shape, key.shape, value.shape
    return len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and q[1] >= k[1] == v[1]


def leading_shape(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[int] | None:
    """The result's axes before its last two. None if the arguments do not broadcast."""
    shape = list(query.shape)[:-2]
    for other in (list(key.shape)[:-2], list(value.shape)[:-2]):
        if other == shape:
            continue
        shape = [1] * (len(other) - len(shape)) + shape
        for axis in range(-len(other), 0):
            if enable_gqa and axis == -1:
                if other[axis] == 0 or shape[axis] % other[axis] != 0:
                    return None
            elif shape[axis] == 1:
                shape[axis] = other[axis]
            elif other[axis] != 1 and other[axis] != shape[axis]:
                return None
    return shape


def _fits(mask: Tensor, shape: list[int]) -> bool:
    return 2 <= mask.ndim <= len(shape) and all(
        extent == 1 or extent == wanted for extent, wanted in zip(mask.shape[::-1], shape[::-1], strict=False)
    )


def can_serve(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> bool:
    """False also for whatever PyTorch refuses, so that the error is its own."""
    dtype, device = query.dtype, query.device
    if dropout_p != 0 or dtype not in _TYPES or device.type not in _DEVICES:
        return False
    if forward_ad._current_level >= 0 or (scale is not None and not abs(scale) < 1e38):
        return False
    recording = torch.is_grad_enabled()
    for each in (query, key, value) if mask is None else (query, key, value, mask):
        if each.device != device or each.is_nested or each.layout != torch.strided or each.numel() == 0:
            return False
        if (recording and each.requires_grad) or each.ndim < (3 if enable_gqa and each is not mask else 2):
            return False
    if key.dtype != dtype or value.dtype != dtype or key.shape[-2] != value.shape[-2]:
        return False
    if key.shape[-1] != query.shape[-1] or max(key.shape[-1], value.shape[-1]) > _MAX_HEAD_DIM:
        return False
    if device.type == "cuda" and torch.cuda.get_device_properties(device).major < 8:
        return False
    leading = leading_shape(query, key, value, enable_gqa)
    if leading is None or mask is None:
        return leading is not None
    if is_causal or mask.dtype not in (torch.bool, torch.float32, dtype):
        return False
    scores = leading_shape(query, key, key, enable_gqa) or []
    return _fits(mask, [*scores, query.shape[-2], key.shape[-2]])


def _with_whole_rows(x: Tensor) -> Tensor:
    """Copies only what the last axis's stride requires, and nothing that is broadcast."""
    x = x.resolve_neg()
    if x.stride(-1) == 1 or x.shape[-1] == 1:
        return x
    distinct = x[tuple(slice(1) if stride == 0 else slice(None) for stride in x.stride()[:-1])]
    return distinct.contiguous().expand(x.shape)


def _heads(x: Tensor) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _four_axes(x: Tensor, batch: list[int], heads: int) -> Tensor:
    if _heads(x) not in (1, heads):
        x = x.repeat_interleave(heads // _heads(x), -3)
    return x.expand(*batch, heads, *x.shape[-2:]).reshape(math.prod(batch), heads, *x.shape[-2:])


def new_result(query: Tensor, value: Tensor, leading: list[int]) -> Tensor:
    """Laid out as the query is, as PyTorch's fused kernels do: models transpose it back and take a view."""
    shape = (*leading, query.shape[-2], value.shape[-1])
    if query.ndim == 4 and query.shape == shape:
        result = torch.empty_like(query)
        if result.stride(3) == 1:
            return result
    return query.new_empty(shape)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """For a call that can_serve."""
    leading = leading_shape(query, key, value, enable_gqa) or []
    result = new_result(query, value, leading)
    query, key, value = _with_whole_rows(query), _with_whole_rows(key), _with_whole_rows(value)
    if mask is not None:
        mask = _with_whole_rows(mask.expand(*mask.shape[:-1], key.shape[-2]))
    out = result
    if not _is_ordinary(query, key, value):
        *batch, heads = leading or [1]
        kv_heads = math.lcm(_heads(key), _heads(value))
        query, out = _four_axes(query, batch, heads), _four_axes(result, batch, heads)
        key, value = _four_axes(key, batch, kv_heads), _four_axes(value, batch, kv_heads)
        if mask is not None and len(batch) > 1:
            mask = _four_axes(mask, batch, _heads(mask))
    # PyTorch's causal mask starts at the top left.
    attention(query, key, value, mask, causal=bool(is_causal), query_start=0, scale=scale, out=out)
    return result


def are_plain(*tensors: Tensor | None) -> bool:
    return all(each is None or type(each) in _PLAIN for each in tensors)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional.scaled_dot_product_attention, for any rank, strides and broadcast.

    A call that the kernels cannot serve goes to PyTorch: one with gradients, dropout, float64, heads over
    1024, another device, or nested tensors or other subclasses.
    """
    plain = query is not None and are_plain(query, key, value, attn_mask)
    if plain and not torch._C._are_functorch_transforms_active():
        device = query.device.type
        if device in _DEVICES and torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
            query, key, value = (x.to(dtype) if x.dtype in _TYPES else x for x in (query, key, value))
            if attn_mask is not None and attn_mask.dtype in _TYPES:
                attn_mask = attn_mask.to(dtype)
        if can_serve(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa):
            return attend(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
