"""What a swapped module runs. Each function hands a call that it cannot take to the module's own code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tkern

from .._rows import Activation
from ._tensors import is_sharded, with_whole_rows

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _fits(x: Tensor, *others: Tensor) -> bool:
    """Mixed types, as under autocast, and DTensors follow PyTorch's rules and stay with the original."""
    if x.dtype not in _FLOATS or not 1 <= x.ndim <= 4 or is_sharded(x):
        return False
    return all(other.dtype == x.dtype and not is_sharded(other) for other in others)


def is_observed(module: nn.Module) -> bool:
    """Whether more than its class's code runs when the module is called."""
    every = nn.modules.module
    hooks = (
        module._forward_hooks, module._forward_pre_hooks, every._global_forward_hooks,
        every._global_forward_pre_hooks,
    )  # fmt: skip
    return any(len(each) > 0 for each in hooks) or "forward" in module.__dict__


def norm(self: Any, hidden_states: Tensor) -> Any:
    if not _fits(hidden_states, self.weight) or self.weight.shape != hidden_states.shape[-1:]:
        return type(self).forward(self, hidden_states)
    return tkern.rms_norm(with_whole_rows(hidden_states), self.weight, eps=self.variance_epsilon)


def offset_norm(self: Any, x: Tensor) -> Any:
    if not _fits(x) or is_sharded(self.weight) or self.weight.shape != x.shape[-1:]:
        return type(self).forward(self, x)
    return tkern.rms_norm(with_whole_rows(x), self.weight, eps=self.eps, weight_offset=1.0)


def gated_norm(self: Any, hidden_states: Tensor, gate: Tensor) -> Any:
    if not _fits(hidden_states, gate) or is_sharded(self.weight) or gate.shape != hidden_states.shape:
        return type(self).forward(self, hidden_states, gate)
    x, gate = with_whole_rows(hidden_states), with_whole_rows(gate)
    return tkern.gated_rms_norm(x, gate, self.weight, eps=self.variance_epsilon)


def mlp(activation: Activation, fused_class: Any, self: Any, x: Tensor) -> Any:
    if type(self.act_fn) is not fused_class or is_observed(self.act_fn):
        return type(self).forward(self, x)
    gate, up = self.gate_proj(x), self.up_proj(x)
    if not _fits(gate, up):
        return self.down_proj(self.act_fn(gate) * up)
    return self.down_proj(
        tkern.gated_activation(with_whole_rows(gate), with_whole_rows(up), activation=activation)
    )


def clamped_gate(self: Any, gate_up: Tensor) -> Any:
    if not _fits(gate_up):
        return type(self)._apply_gate(self, gate_up)
    x = with_whole_rows(gate_up)
    return tkern.gated_activation(
        x, activation="clamped_silu", alpha=self.alpha, limit=self.limit, interleaved=True
    )


def linear(self: Any, input: Tensor) -> Any:
    plain = type(self.weight) is nn.Parameter and self.weight.stride(-1) == 1
    if not (plain and input.is_cpu and _fits(input, self.weight)) or torch.is_autocast_enabled("cpu"):
        return type(self).forward(self, input)
    return tkern.linear(with_whole_rows(input), self.weight, self.bias)


def rotating(code: Any, self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """An attention module's own `forward`, which finds `rotation` in place of the function that it calls."""
    return code.forward(self, *arguments, **keywords)


def rotation(original: Callable[..., Any], tables_repeat: bool) -> Callable[..., Any]:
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
        q, k = with_whole_rows(q), with_whole_rows(k)
        out = torch.empty_like(q), torch.empty_like(k)  # laid out as the original's results are
        return tkern.rope_qk(q, k, with_whole_rows(cos), with_whole_rows(sin), out=out)

    return rotate
