"""Small steps between transformers' tensors and the kernels."""

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from transformers.utils.import_utils import is_tracing

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def with_whole_rows(x: Tensor) -> Tensor:
    """Copies only a tensor whose last axis is not contiguous."""
    return x if x.stride(-1) == 1 else x.contiguous()


def by_token(x: Tensor) -> Tensor:
    """From [batch, head, token, dim] to [batch * token, head, dim]."""
    return with_whole_rows(x.transpose(1, 2).flatten(0, 1))


def with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return with_whole_rows(bias)
    return with_whole_rows(torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask)


def is_sharded(x: Tensor) -> bool:
    """Whether it is a DTensor, without importing torch.distributed."""
    return hasattr(x, "placements")


def are_plain_floats(x: Tensor, *others: Tensor) -> bool:
    """Mixed types, as under autocast, and DTensors follow PyTorch's rules and stay with the original."""
    if x.dtype not in _FLOATS or not 1 <= x.ndim <= 4 or is_sharded(x):
        return False
    return all(other.dtype == x.dtype and not is_sharded(other) for other in others)


def is_readable(x: Tensor) -> bool:
    """Whether code may branch on its values."""
    return not (is_tracing(x) or x.is_meta or get_proxy_mode() is not None)
