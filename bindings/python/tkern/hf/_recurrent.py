"""transformers' functions for linear attention, Mamba-2 and their convolution, on tkern's kernels.

Each takes the function that it stands for, and hands it a call that the kernels cannot take.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

import tkern

from ._tensors import are_plain_floats, with_whole_rows

Original = Callable[..., Any]
_CONV_ACTIVATIONS: dict[str | None, Any] = {None: None, "silu": "silu", "swish": "silu"}


def _is_packed(others: dict[str, Any]) -> bool:
    return others.get("cu_seqlens") is not None or others.get("seq_idx") is not None


def _end_to_end(x: Tensor) -> Tensor:
    return with_whole_rows(x.flatten(0, 1))


def _starts(x: Tensor) -> Tensor | None:
    """Of the sequences of [batch, token, ...], laid end to end."""
    return None if x.shape[1] == 1 else torch.arange(x.shape[0] + 1, device=x.device) * x.shape[1]


def _new_state(initial: Tensor | None, like: Tensor, *shape: int) -> tuple[Tensor, Tensor | None]:
    """And what it starts from. A cache may still need the initial state, to roll back to."""
    if initial is None:
        return like.new_zeros(shape, dtype=torch.float32), None
    initial = initial.to(like.device, torch.float32).contiguous()
    return (initial.clone(), None) if like.shape[1] == 0 else (torch.empty_like(initial), initial)


def _convolve(x: Tensor, weight: Tensor, state: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
    """x and the result are [batch, channel, token]."""
    x = x.transpose(1, 2)
    out = tkern.causal_conv(_end_to_end(x), weight, state, bias=bias, query_starts=_starts(x), **options)
    return out.view(x.shape).transpose(1, 2)


def conv(
    original: Original,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **others: Any,
) -> Any:
    x = hidden_states
    if _is_packed(others) or activation not in _CONV_ACTIVATIONS or not are_plain_floats(x, weight):
        return original(x, weight, bias, activation=activation, dilation=dilation, **others)
    state = x.new_zeros(x.shape[0], weight.shape[1] * dilation, x.shape[1]).transpose(1, 2)
    return _convolve(x, weight, state, bias, activation=_CONV_ACTIVATIONS[activation], dilation=dilation)


def conv_step(
    original: Original,
    hidden_states: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    x = hidden_states
    if activation not in _CONV_ACTIVATIONS or not are_plain_floats(x, weight, conv_state):
        return original(x, conv_state, weight, bias, activation=activation)
    return _convolve(x, weight, conv_state, bias, activation=_CONV_ACTIVATIONS[activation])


def delta_rule(original: Original, query: Tensor, key: Tensor, value: Tensor, **others: Any) -> Any:
    """`g` is the decay, for each head or for each key channel."""
    if _is_packed(others) or not are_plain_floats(query, key, value):
        return original(query, key, value, **others)
    batch, _, heads, value_dim = value.shape
    state, initial = _new_state(others.get("initial_state"), value, batch, heads, key.shape[3], value_dim)
    out = tkern.linear_attention(
        _end_to_end(query), _end_to_end(key), _end_to_end(value), state,
        decay=_end_to_end(others["g"]), beta=_end_to_end(others["beta"]), query_starts=_starts(value),
        normalize_qk=others.get("use_qk_l2norm_in_kernel", False), initial_state=initial,
    )  # fmt: skip
    return out.view(value.shape), state if others.get("output_final_state") else None


def _time_steps(dt: Tensor, bias: Tensor | None, is_softplus: bool) -> Tensor:
    dt = dt if bias is None else dt + bias.to(dt.dtype)
    return softplus(dt) if is_softplus else dt


def _scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor, initial: Tensor | None = None
) -> Tensor:
    """Mamba-2 is linear attention from C to the keys B, with the transposed state."""
    dt = dt.float()
    out = tkern.linear_attention(
        _end_to_end(c.float()), _end_to_end(b.float()), _end_to_end(x * dt[..., None]), state.transpose(2, 3),
        decay=_end_to_end(a.float() * dt), query_starts=_starts(x), scale=1.0,
        initial_state=None if initial is None else initial.transpose(2, 3),
    )  # fmt: skip
    return out.view(x.shape)


def state_space(
    original: Original, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, **others: Any
) -> Any:
    if _is_packed(others) or others.get("z") is not None or not are_plain_floats(x, b, c):
        return original(x, dt, a, b, c, **others)
    dt = _time_steps(dt, others.get("dt_bias"), others.get("dt_softplus", False))
    state, initial = _new_state(others.get("initial_states"), x, x.shape[0], *x.shape[2:], b.shape[3])
    out = _scan(x, dt.clamp(*others.get("dt_limit", (0.0, torch.inf))), a, b, c, state, initial)
    if others.get("D") is not None:
        out = out.addcmul_(x, others["D"][:, None])
    return (out, state) if others.get("return_final_states") else out


def state_space_step(
    original: Original,
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None = None,
    **others: Any,
) -> Any:
    """dt, A and dt_bias come expanded from one number for each head."""
    bias = others.get("dt_bias")
    by_head = dt.stride(2) == a.stride(1) == a.stride(2) == 0 and (bias is None or bias.stride(1) == 0)
    usual = by_head and state.dtype == torch.float32 and others.get("z") is None and not _is_packed(others)
    if not (usual and are_plain_floats(x, b, c)):
        return original(state, x, dt, a, b, c, d, **others)
    dt = _time_steps(dt[..., 0], None if bias is None else bias[:, 0], others.get("dt_softplus", False))
    out = _scan(x[:, None], dt[:, None], a[:, 0, 0], b[:, None], c[:, None], state)[:, 0]
    return (out if d is None else out.addcmul_(x, d)).to(x.dtype)
