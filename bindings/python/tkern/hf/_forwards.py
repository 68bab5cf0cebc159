"""What a swapped module runs. Each function hands a call that it cannot take to the module's own code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tkern

from .._rows import Activation
from ._tensors import are_plain_floats, is_sharded, with_whole_rows


def _needs_pytorch(x: Tensor, *parameters: Tensor | None) -> bool:
    """For gradients, or because autocast gives some of PyTorch's functions a result of another type."""
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, *parameters)):
        return True
    return torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")


def is_observed(module: nn.Module) -> bool:
    """Whether more than its class's code runs when the module is called."""
    every = nn.modules.module
    hooks = (
        module._forward_hooks, module._forward_pre_hooks, every._global_forward_hooks,
        every._global_forward_pre_hooks,
    )  # fmt: skip
    return any(len(each) > 0 for each in hooks) or "forward" in module.__dict__


def norm(self: Any, hidden_states: Tensor) -> Any:
    if not are_plain_floats(hidden_states, self.weight) or self.weight.shape != hidden_states.shape[-1:]:
        return type(self).forward(self, hidden_states)
    return tkern.rms_norm(with_whole_rows(hidden_states), self.weight, eps=self.variance_epsilon)


def offset_norm(self: Any, x: Tensor) -> Any:
    if not are_plain_floats(x) or is_sharded(self.weight) or self.weight.shape != x.shape[-1:]:
        return type(self).forward(self, x)
    return tkern.rms_norm(with_whole_rows(x), self.weight, eps=self.eps, weight_offset=1.0)


def optional_norm(self: Any, hidden_states: Tensor) -> Any:
    """Gemma 4's, which may have no weight."""
    x, weight = hidden_states, self.weight if self.with_scale else None
    is_odd = weight is not None and (is_sharded(weight) or weight.shape != x.shape[-1:])
    if is_odd or not are_plain_floats(x):
        return type(self).forward(self, x)
    return tkern.rms_norm(with_whole_rows(x), weight, eps=self.variance_epsilon)


def layer_norm(self: Any, input: Tensor) -> Any:
    weight, bias = self.weight, self.bias
    usual = are_plain_floats(input) if weight is None else are_plain_floats(input, weight)
    if not usual or self.normalized_shape != input.shape[-1:] or _needs_pytorch(input, weight, bias):
        return type(self).forward(self, input)
    return tkern.layer_norm(with_whole_rows(input), weight, bias, eps=self.eps)


def activate(activation: Activation, self: Any, input: Tensor) -> Any:
    if not are_plain_floats(input) or input.stride(-1) != 1 or _needs_pytorch(input):
        return type(self).forward(self, input)
    return tkern.activate(input, activation, out=torch.empty_like(input))  # laid out as the original's result


def gated_norm(self: Any, hidden_states: Tensor, gate: Tensor) -> Any:
    usual = are_plain_floats(hidden_states, gate) and gate.shape == hidden_states.shape
    if not usual or is_sharded(self.weight):
        return type(self).forward(self, hidden_states, gate)
    x, gate = with_whole_rows(hidden_states), with_whole_rows(gate)
    return tkern.gated_rms_norm(x, gate, self.weight, eps=self.variance_epsilon)


def mlp(activation: Activation, fused_class: Any, self: Any, x: Tensor) -> Any:
    if type(self.act_fn) is not fused_class or is_observed(self.act_fn):
        return type(self).forward(self, x)
    gate, up = self.gate_proj(x), self.up_proj(x)
    if not are_plain_floats(gate, up):
        return self.down_proj(self.act_fn(gate) * up)
    return self.down_proj(
        tkern.gated_activation(with_whole_rows(gate), with_whole_rows(up), activation=activation)
    )


def clamped_gate(self: Any, gate_up: Tensor) -> Any:
    if not are_plain_floats(gate_up):
        return type(self)._apply_gate(self, gate_up)
    x = with_whole_rows(gate_up)
    return tkern.gated_activation(
        x, activation="clamped_silu", alpha=self.alpha, limit=self.limit, interleaved=True
    )


def linear(self: Any, input: Tensor) -> Any:
    plain = type(self.weight) is nn.Parameter and self.weight.stride(-1) == 1 and input.is_cpu
    if not (plain and are_plain_floats(input, self.weight)) or torch.is_autocast_enabled("cpu"):
        return type(self).forward(self, input)
    return tkern.linear(with_whole_rows(input), self.weight, self.bias)


def rotating(code: Any, self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """An attention module's own `forward`, which finds `rotation` in place of the function that it calls."""
    return code.forward(self, *arguments, **keywords)


def mixing(code: Any, self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A recurrent module's own `forward`, which finds the functions of _recurrent.py in place of its own."""
    return code.forward(self, *arguments, **keywords)


def rotation(original: Callable[..., Any], tables_repeat: bool) -> Callable[..., Any]:
    """Llama's tables hold each frequency twice, and gpt-oss's once."""

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
        usual = (
            unsqueeze_dim == 1 and q.ndim == 4 and cos.ndim == 3 and q.shape[2] == k.shape[2] == cos.shape[1]
        )
        if not (usual and are_plain_floats(q, k, cos, sin)):
            return original(q, k, cos, sin, unsqueeze_dim)
        if tables_repeat:
            pairs = cos.shape[-1] // 2
            cos, sin = cos[..., :pairs], sin[..., :pairs]
        q, k = with_whole_rows(q), with_whole_rows(k)
        out = torch.empty_like(q), torch.empty_like(k)  # laid out as the original's results are
        return tkern.rope_qk(q, k, with_whole_rows(cos), with_whole_rows(sin), out=out)

    return rotate
