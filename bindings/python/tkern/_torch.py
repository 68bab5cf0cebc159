"""PyTorch as a Library. It is imported with the first tensor, so that NumPy users never load PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from . import _core
from ._arrays import Library
from .ops import kernels_without_tangents, traceable_kernels

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_KERNEL_INDICES = (torch.int32, torch.int64)
_OTHER_INDICES = (torch.int8, torch.int16, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


class _Torch:
    float32: Any = torch.float32
    uint8: Any = torch.uint8

    def kernels(self, like: Any) -> Any:
        # The dispatcher costs several microseconds, so it is used only where something watches it.
        if (
            is_compiling()
            or type(like) not in _PLAIN
            or like.is_meta
            or _len_torch_dispatch_stack()
            or _is_tracing()
            or _are_functorch_transforms_active()
            or (_is_torch_function_mode_enabled() and get_proxy_mode() is not None)
        ):
            return traceable_kernels
        return _core if forward_ad._current_level < 0 else kernels_without_tangents

    def empty(self, like: Any, shape: Sequence[int], dtype: Any = None) -> Any:
        return like.new_empty(size=shape, dtype=dtype)  # by position, a shape takes twice as long to parse

    def empty_like(self, like: Any) -> Any:
        return torch.empty_like(like, memory_format=torch.contiguous_format)

    def from_list(self, like: Any, values: Any, dtype: Any = None) -> Any:
        return torch.tensor(values, dtype=dtype if len(values) else torch.int64, device=like.device)

    def readable_indices(self, indices: Any) -> Any:
        dtype = indices.dtype
        if dtype in _KERNEL_INDICES:
            return indices if indices.ndim == 0 or indices.stride(-1) == 1 else indices.contiguous()
        if dtype not in _OTHER_INDICES:
            return indices
        signed = indices.to(torch.int64).contiguous()
        # What wrapped around must be out of range, and not pass for the -1 that skips a slot.
        return signed.masked_fill(signed < 0, 2**63 - 1) if dtype == torch.uint64 else signed

    def starts(self, lengths: Any) -> Any:
        return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


TORCH: Library = _Torch()
