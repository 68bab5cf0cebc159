"""Chooses what a module's method is swapped for, or says why it stays."""

import functools
import importlib
import inspect
import types
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from .._rows import Activation
from . import _forwards
from ._recognize import same_function, same_method, with_global

_INSTALLED = "_tkern_swap"
_KERNELS: dict[Any, str] = {
    _forwards.norm: "rms_norm",
    _forwards.offset_norm: "rms_norm",
    _forwards.gated_norm: "gated_rms_norm",
    _forwards.mlp: "gated_activation",
    _forwards.clamped_gate: "gated_activation",
    _forwards.linear: "linear",
    _forwards.rotating: "rope_qk",
}
ROTATE = "apply_rotary_pos_emb"
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "relu": "relu",
    "sigmoid": "sigmoid",
}
_REPEATING_TABLES = (
    ("llama", "LlamaRotaryEmbedding"),
    ("gemma3", "Gemma3RotaryEmbedding"),
    ("qwen3_5", "Qwen3_5TextRotaryEmbedding"),
)


@functools.cache
def _reference(family: str, name: str) -> Any:
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


def _swap(module: nn.Module, function: Any, *settings: Any, method: str = "forward") -> tuple[str, Any]:
    """A partial is copied and pickled with its module, unlike a bound method."""
    swapped = functools.partial(function, *settings, module)
    vars(swapped)["__signature__"] = inspect.signature(getattr(module, method))
    return method, swapped


def install(module: nn.Module, method: str, swapped: Any) -> None:
    vars(module)[method], vars(module)[_INSTALLED] = swapped, (method, swapped)


def remove(module: nn.Module) -> None:
    method, swapped = vars(module).pop(_INSTALLED, (None, None))
    if swapped is None:
        return
    if vars(module).get(method) is swapped:
        del vars(module)[method]
    # Another library may have wrapped it since, and still calls it.
    swapped.__setstate__((getattr(type(module), method), (module,), {}, vars(swapped)))


def kernel_of(module: nn.Module) -> str | None:
    """The kernel that one of the module's methods has been swapped for."""
    return _KERNELS[vars(module)[_INSTALLED][1].func] if _INSTALLED in vars(module) else None


def _products_are_slow(weight: Tensor) -> bool:
    """Where oneDNN does not serve a 16-bit type, PyTorch multiplies its matrices several times slower."""
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(weight.dtype)
    if name is None or not weight.is_cpu:
        return False
    return not (
        torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
    )


def choose(module: Any, linear: bool | None) -> tuple[str, Any] | str | None:
    """(the method's name, its replacement); or why a known module stays; or None for an unknown one."""
    if any(
        same_method(module, _reference(*where))
        for where in (("llama", "LlamaRMSNorm"), ("gpt_oss", "GptOssRMSNorm"))
    ):
        return _swap(module, _forwards.norm)
    if same_method(module, _reference("gemma2", "Gemma2RMSNorm")):
        return _swap(module, _forwards.offset_norm)
    if same_method(module, _reference("qwen3_5", "Qwen3_5RMSNormGated")):
        if getattr(module, "activation", "silu") not in ("silu", "swish"):
            return f"tkern's gated norm has no {module.activation} gate"
        return _swap(module, _forwards.gated_norm)
    if same_method(module, _reference("llama", "LlamaMLP")):
        kind = type(module.act_fn)
        activation = next((ours for name, ours in _ACTIVATIONS.items() if kind is type(ACT2FN[name])), None)
        if activation is None:
            return f"tkern has no kernel for {kind.__name__}"
        return _swap(module, _forwards.mlp, activation, kind)
    if same_method(module, _reference("gpt_oss", "GptOssExperts"), "_apply_gate"):
        return _swap(module, _forwards.clamped_gate, method="_apply_gate")
    if same_method(module, nn.Linear):
        if _products_are_slow(module.weight) if linear is None else linear:
            return _swap(module, _forwards.linear)
        return "PyTorch has a fast product for this type and device" if linear is None else "linear=False"
    return None


def calls_rotation(owner: Any) -> bool:
    forward = inspect.unwrap(owner.forward)
    return isinstance(forward, types.FunctionType) and ROTATE in forward.__code__.co_names


@functools.cache
def _forward_with_our_rope(owner: Any, tables_repeat: bool) -> types.FunctionType | None:
    if not calls_rotation(owner):
        return None
    rotate: Any = inspect.unwrap(owner.forward).__globals__.get(ROTATE)
    families = ("llama", "qwen3_5") if tables_repeat else ("gpt_oss",)
    if not any(same_function(rotate, _reference(family, ROTATE)) for family in families):
        return None
    return with_global(owner.forward, ROTATE, _forwards.rotation(rotate, tables_repeat))


class _RotatingCode:
    """Is pickled as the way to make its function, which has no name to be found by."""

    def __init__(self, owner: Any, tables_repeat: bool) -> None:
        self.recipe = owner, tables_repeat
        self.forward = _forward_with_our_rope(owner, tables_repeat) or owner.forward

    def __reduce__(self) -> tuple[Any, ...]:
        return _RotatingCode, self.recipe


def choose_rotations(stack: Any) -> list[tuple[nn.Module, Any]]:
    """The layout of cos and sin is known only where the module that makes them is known too."""
    tables = getattr(stack, "rotary_emb", None)
    if not isinstance(tables, nn.Module):
        return []
    repeat = any(same_method(tables, _reference(*where)) for where in _REPEATING_TABLES)
    if not (repeat or same_method(tables, _reference("gpt_oss", "GptOssRotaryEmbedding"))):
        return []
    return [
        (module, _swap(module, _forwards.rotating, _RotatingCode(module.__class__, repeat))[1])
        for module in stack.modules()
        if _forward_with_our_rope(module.__class__, repeat) is not None and "forward" not in vars(module)
    ]
