"""Swaps a model's norms, RoPE and gated activations for tkern's, on that one instance."""

import functools
import importlib
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

import tkern

from .._rows import Activation
from ._attention import NAME, register, with_whole_rows
from ._recognize import same_function, same_method, with_global

Model = TypeVar("Model", bound=nn.Module)

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_ROTATE = "apply_rotary_pos_emb"
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "relu": "relu",
    "sigmoid": "sigmoid",
}


@functools.cache
def _reference(family: str, name: str) -> Any:
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


def _fits(x: Tensor, *others: Tensor) -> bool:
    """Mixed types, as under autocast, follow PyTorch's promotion rules and so stay with the original code."""
    return x.dtype in _FLOATS and x.ndim <= 4 and all(other.dtype == x.dtype for other in others)


def _norm(self: Any, hidden_states: Tensor) -> Any:
    if not _fits(hidden_states, self.weight) or self.weight.shape != hidden_states.shape[-1:]:
        return type(self).forward(self, hidden_states)
    return tkern.rms_norm(with_whole_rows(hidden_states), self.weight, eps=self.variance_epsilon)


def _offset_norm(self: Any, x: Tensor) -> Any:
    if not _fits(x) or self.weight.shape != x.shape[-1:]:
        return type(self).forward(self, x)
    return tkern.rms_norm(with_whole_rows(x), self.weight, eps=self.eps, weight_offset=1.0)


def _gated_norm(self: Any, hidden_states: Tensor, gate: Tensor) -> Any:
    if not _fits(hidden_states, gate) or gate.shape != hidden_states.shape:
        return type(self).forward(self, hidden_states, gate)
    x, gate = with_whole_rows(hidden_states), with_whole_rows(gate)
    return tkern.gated_rms_norm(x, gate, self.weight, eps=self.variance_epsilon)


def _mlp(self: Any, x: Tensor) -> Any:
    gate, up = self.gate_proj(x), self.up_proj(x)
    if not _fits(gate, up):
        return self.down_proj(self.act_fn(gate) * up)
    activation = self.tkern_activation
    return self.down_proj(
        tkern.gated_activation(with_whole_rows(gate), with_whole_rows(up), activation=activation)
    )


def _clamped_gate(self: Any, gate_up: Tensor) -> Any:
    if not _fits(gate_up):
        return type(self)._apply_gate(self, gate_up)
    x = with_whole_rows(gate_up)
    return tkern.gated_activation(
        x, activation="clamped_silu", alpha=self.alpha, limit=self.limit, interleaved=True
    )


def _linear(self: Any, input: Tensor) -> Any:
    plain = type(self.weight) is nn.Parameter and self.weight.stride(-1) == 1
    if not (plain and input.is_cpu and _fits(input, self.weight)) or torch.is_autocast_enabled("cpu"):
        return type(self).forward(self, input)
    return tkern.linear(with_whole_rows(input), self.weight, self.bias)


def _rotation(original: Callable[..., Any], tables_repeat: bool) -> Callable[..., Any]:
    """Llama's tables hold each frequency twice, and gpt-oss's once."""

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
        usual = (
            unsqueeze_dim == 1 and q.ndim == 4 and cos.ndim == 3 and q.shape[2] == k.shape[2] == cos.shape[1]
        )
        if not (usual and _fits(q, k, cos, sin)):
            return original(q, k, cos, sin, unsqueeze_dim)
        if tables_repeat:
            pairs = cos.shape[-1] // 2
            cos, sin = cos[..., :pairs], sin[..., :pairs]
        return tkern.rope_qk(
            with_whole_rows(q), with_whole_rows(k), with_whole_rows(cos), with_whole_rows(sin)
        )

    return rotate


def _replace(module: nn.Module, function: Callable[..., Any], name: str = "forward") -> None:
    # Under the name of the method that it replaces, a pickled model comes back with the original.
    function.__name__ = name
    setattr(module, name, types.MethodType(function, module))


def _activation_of(mlp: Any) -> Activation | None:
    return next((ours for name, ours in _ACTIVATIONS.items() if type(mlp.act_fn) is type(ACT2FN[name])), None)


def _products_are_slow(weight: Tensor) -> bool:
    """Where oneDNN does not serve a 16-bit type, PyTorch multiplies its matrices several times slower."""
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(weight.dtype)
    if name is None or not weight.is_cpu:
        return False
    return not (
        torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
    )


def _patch_module(module: Any, linear: bool | None) -> None:
    if any(
        same_method(module, _reference(*where))
        for where in (("llama", "LlamaRMSNorm"), ("gpt_oss", "GptOssRMSNorm"))
    ):
        _replace(module, _norm)
    elif same_method(module, _reference("gemma2", "Gemma2RMSNorm")):
        _replace(module, _offset_norm)
    elif same_method(module, _reference("qwen3_5", "Qwen3_5RMSNormGated")):
        if getattr(module, "activation", "silu") in ("silu", "swish"):
            _replace(module, _gated_norm)
    elif same_method(module, _reference("llama", "LlamaMLP")):
        if activation := _activation_of(module):
            module.tkern_activation = activation
            _replace(module, _mlp)
    elif same_method(module, _reference("gpt_oss", "GptOssExperts"), "_apply_gate"):
        _replace(module, _clamped_gate, "_apply_gate")
    elif same_method(module, nn.Linear) and (_products_are_slow(module.weight) if linear is None else linear):
        _replace(module, _linear)


@functools.cache
def _forward_with_our_rope(owner: Any, tables_repeat: bool) -> types.FunctionType | None:
    forward = inspect.unwrap(owner.forward)
    if not isinstance(forward, types.FunctionType) or _ROTATE not in forward.__code__.co_names:
        return None
    rotate: Any = forward.__globals__.get(_ROTATE)
    families = ("llama", "qwen3_5") if tables_repeat else ("gpt_oss",)
    if not any(same_function(rotate, _reference(family, _ROTATE)) for family in families):
        return None
    return with_global(owner.forward, _ROTATE, _rotation(rotate, tables_repeat))


def _patch_rope(stack: Any) -> None:
    """The layout of cos and sin is known only where the module that makes them is known too."""
    repeating = (
        ("llama", "LlamaRotaryEmbedding"),
        ("gemma3", "Gemma3RotaryEmbedding"),
        ("qwen3_5", "Qwen3_5TextRotaryEmbedding"),
    )
    tables_repeat = any(same_method(stack.rotary_emb, _reference(*where)) for where in repeating)
    if tables_repeat or same_method(stack.rotary_emb, _reference("gpt_oss", "GptOssRotaryEmbedding")):
        for module in stack.modules():
            forward = _forward_with_our_rope(module.__class__, tables_repeat)
            if forward is not None and "forward" not in vars(module):
                _replace(module, forward)


def patch(model: Model, *, linear: bool | None = None) -> Model:
    """Switches a transformers model to tkern's attention, norms, RoPE and gated activations, and returns it.

    Only this instance changes, and its parameters stay as they are. A module whose code is not recognized is
    left alone. `linear` says whether to swap nn.Linear on the CPU too; by default, only for a 16-bit type
    that PyTorch has no fast product for on this CPU.
    """
    set_attention = getattr(model, "set_attn_implementation", None)
    if not callable(set_attention):
        raise TypeError(f"model: must be a transformers model, not {type(model).__name__}")
    register()
    set_attention(NAME)
    for module in model.modules():
        _patch_module(module, linear)
        if isinstance(getattr(module, "rotary_emb", None), nn.Module):
            _patch_rope(module)
    return model
