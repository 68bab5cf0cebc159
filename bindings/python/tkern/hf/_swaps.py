"""Chooses what a module's method is swapped for, or says why it stays."""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from .._rows import Activation
from . import _forwards
from ._mixers import code_of
from ._recognize import reference, same_function, same_method, with_globals

_INSTALLED = "_tkern_swap"
_KERNELS: dict[Any, str] = {
    _forwards.norm: "rms_norm",
    _forwards.offset_norm: "rms_norm",
    _forwards.optional_norm: "rms_norm",
    _forwards.layer_norm: "layer_norm",
    _forwards.activate: "activate",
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
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "relu2": "relu_squared",
    "sigmoid": "sigmoid",
}
# PyTorch has one pass as fast as tkern's for each of the others.
_UNGATED = ("gelu_erf", "gelu_tanh", "quick_gelu", "relu_squared", "silu")
_REPEATING_TABLES = (
    ("llama", "LlamaRotaryEmbedding"),
    ("gemma3", "Gemma3RotaryEmbedding"),
    ("qwen3_5", "Qwen3_5TextRotaryEmbedding"),
)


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
    """The kernels that one of the module's methods has been swapped for."""
    if _INSTALLED not in vars(module):
        return None
    swapped = vars(module)[_INSTALLED][1]
    return str(swapped.args[0].kernels) if swapped.func is _forwards.mixing else _KERNELS[swapped.func]


def _products_are_slow(weight: Tensor) -> bool:
    """Where oneDNN does not serve a 16-bit type, PyTorch multiplies its matrices several times slower."""
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(weight.dtype)
    if name is None or not weight.is_cpu:
        return False
    return not (
        torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
    )


@functools.cache
def _activation_of(kind: Any) -> Activation | None:
    return next((ours for name, ours in _ACTIVATIONS.items() if kind is type(ACT2FN[name])), None)


def _ungated_activation(module: Any) -> Activation | None:
    if type(module) is nn.GELU:
        return "gelu_tanh" if module.approximate == "tanh" else "gelu_erf"
    activation = _activation_of(module.__class__)
    return activation if activation in _UNGATED and not getattr(module, "inplace", False) else None


def unfused_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """By name, all but the activations of the MLPs that have been swapped when their turn comes."""
    fused = set()
    for name, module in model.named_modules():
        if id(module) not in fused:
            yield name, module
        if kernel_of(module) == "gated_activation":
            fused.add(id(getattr(module, "act_fn", None)))


def choose(module: Any, linear: bool | None) -> tuple[str, Any] | str | None:
    """(the method's name, its replacement); or why a known module stays; or None for an unknown one."""
    if any(
        same_method(module, reference(*where))
        for where in (("llama", "LlamaRMSNorm"), ("gpt_oss", "GptOssRMSNorm"))
    ):
        return _swap(module, _forwards.norm)
    if same_method(module, reference("gemma2", "Gemma2RMSNorm")):
        return _swap(module, _forwards.offset_norm)
    if same_method(module, reference("gemma4", "Gemma4RMSNorm")):
        return _swap(module, _forwards.optional_norm)
    if same_method(module, nn.LayerNorm):
        if len(module.normalized_shape) != 1:
            return "it normalizes several axes"
        return _swap(module, _forwards.layer_norm)
    if "forward" not in vars(module) and (activation := _ungated_activation(module)) is not None:
        return _swap(module, _forwards.activate, activation)
    if same_method(module, reference("qwen3_5", "Qwen3_5RMSNormGated")):
        if getattr(module, "activation", "silu") not in ("silu", "swish"):
            return f"tkern's gated norm has no {module.activation} gate"
        return _swap(module, _forwards.gated_norm)
    if same_method(module, reference("llama", "LlamaMLP")):
        kind = module.act_fn.__class__
        if (activation := _activation_of(kind)) is None:
            return f"tkern has no kernel for {kind.__name__}"
        return _swap(module, _forwards.mlp, activation, kind)
    if same_method(module, reference("gpt_oss", "GptOssExperts"), "_apply_gate"):
        return _swap(module, _forwards.clamped_gate, method="_apply_gate")
    if same_method(module, nn.Linear):
        if _products_are_slow(module.weight) if linear is None else linear:
            return _swap(module, _forwards.linear)
        return "PyTorch has a fast product for this type and device" if linear is None else "linear=False"
    has_its_classes_code = "forward" not in vars(module) and hasattr(type(module), "forward")
    if has_its_classes_code and (code := code_of(module.__class__)).kernels:
        return _swap(module, _forwards.mixing, code)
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
    if not any(same_function(rotate, reference(family, ROTATE)) for family in families):
        return None
    return with_globals(owner.forward, {ROTATE: _forwards.rotation(rotate, tables_repeat)})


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
    repeat = any(same_method(tables, reference(*where)) for where in _REPEATING_TABLES)
    if not (repeat or same_method(tables, reference("gpt_oss", "GptOssRotaryEmbedding"))):
        return []
    return [
        (module, _swap(module, _forwards.rotating, _RotatingCode(module.__class__, repeat))[1])
        for module in stack.modules()
        if _forward_with_our_rope(module.__class__, repeat) is not None and "forward" not in vars(module)
    ]
