"""Serves PyTorch's own operator, from inside its dispatcher, so that every way of calling it is reached."""

import sys
import threading
from types import TracebackType
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._guards import CompileContext
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ._function import are_plain, attend, can_serve, leading_shape, new_result
from ._speed import pytorch_is_faster

_ATEN = torch.ops.aten.scaled_dot_product_attention.default
_CACHE_TAG = "+tkern.sdpa"
_lock = threading.Lock()
_registration: list[torch.library.Library] = []


def _pytorchs_own(*arguments: Any, **keywords: Any) -> Tensor:
    result: Tensor = _ATEN._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)
    return result


@torch.library.custom_op("tkern::sdpa", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))
def _in_graph(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """Chooses when it runs, so that a compiled graph needs no guards on sizes, and obeys disable()."""
    if _registration and not pytorch_is_faster(query, key, value, mask):
        return attend(query, key, value, mask, is_causal, scale, enable_gqa)
    theirs = _pytorchs_own(query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)
    promised = new_result(query, value, list(theirs.shape[:-2]))
    return theirs if theirs.stride() == promised.stride() else promised.copy_(theirs)


@_in_graph.register_fake
def _shape_in_graph(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    return new_result(query, value, leading_shape(query, key, value, enable_gqa) or [])


def _is_being_compiled(*tensors: Tensor | None) -> bool:
    """By torch.compile. What is exported must run without tkern."""
    onnx = sys.modules.get("torch.onnx")
    if torch.compiler.is_exporting() or (onnx is not None and onnx.is_in_onnx_export()):
        return False
    stand_ins = all(each is None or type(each) in (FakeTensor, FunctionalTensor) for each in tensors)
    return stand_ins and CompileContext.try_get() is not None


def _kernel(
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
    tensors = (query, key, value, attn_mask)
    # sdpa_kernel() turns the flash kernel off when a program asks for another.
    if torch._C._get_flash_sdp_enabled() and not torch._C._are_functorch_transforms_active():
        if are_plain(*tensors) and not torch._C._len_torch_dispatch_stack():
            if (
                not query.is_nested
                and not pytorch_is_faster(*tensors)
                and can_serve(*tensors, dropout_p, is_causal, scale, enable_gqa)
            ):
                return attend(*tensors, is_causal, scale, enable_gqa)
        elif _is_being_compiled(*tensors) and can_serve(*tensors, dropout_p, is_causal, scale, enable_gqa):
            result: Tensor = _in_graph(*tensors, is_causal, scale, enable_gqa)
            return result
    return _pytorchs_own(*tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def _switch(on: bool) -> bool:
    """Returns whether it was on."""
    with _lock:
        if on == bool(_registration):
            return on
        if on:
            library = torch.library.Library("aten", "IMPL")
            # Only at autograd's keys can a call still be left to it. Inference mode skips those.
            for key in ("AutogradCPU", "AutogradCUDA", "CPU", "CUDA"):
                library.impl(_ATEN, _kernel, key)
            _registration.append(library)
        else:
            _registration.pop()._destroy()
        _ATEN._dispatch_cache.clear()
        # The compiler's caches on disk must keep graphs with our operator apart from those without.
        tag = torch.compiler.config.cache_key_tag.replace(_CACHE_TAG, "")
        torch.compiler.config.cache_key_tag = tag + _CACHE_TAG * on
        return not on


class _Enabled:
    def __init__(self, was_on: bool) -> None:
        self._was_on = was_on

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _switch(self._was_on)


def enable() -> _Enabled:
    """Serves PyTorch's scaled_dot_product_attention in all threads, until disable() or the end of a `with`.

    PyTorch keeps the calls that need gradients or dropout, and those that it runs faster. A function that
    torch.compile has compiled earlier stays as it is.
    """
    return _Enabled(_switch(True))


def disable() -> None:
    """Gives every call back to PyTorch."""
    _switch(False)


def is_enabled() -> bool:
    """Whether enable() is in force."""
    return bool(_registration)
