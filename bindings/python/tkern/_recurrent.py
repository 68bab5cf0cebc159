"""Linear attention and the causal convolution, which update a pool of states in place.

Sequences lie end to end along the token axis, one token each unless `query_lens` or `query_starts` is given.
"""

from typing import Any, Literal

from ._arrays import Array, ArrayT, Indices, Library
from ._library import as_indices, either_starts, library_of


def _batch(
    library: Library, like: Array, starts: Any, lengths: Any, slots: Any, snapshots: Any
) -> tuple[Any, ...]:
    return (
        either_starts(library, like, starts, "query_starts", lengths, "query_lens"),
        as_indices(library, like, slots, "slots"),
        as_indices(library, like, snapshots, "snapshot_slots"),
    )


def linear_attention(
    q: Array,
    k: Array,
    v: ArrayT,
    state: Array,
    *,
    decay: Array | None = None,
    beta: Array | None = None,
    query_lens: Indices | None = None,
    query_starts: Indices | None = None,
    slots: Indices | None = None,
    snapshot_slots: Indices | None = None,
    scale: float | None = None,
    normalize_qk: bool = False,
    tiled_heads: bool = False,
    sigmoid_beta: bool = False,
    log_rate: Array | None = None,
    decay_bias: Array | None = None,
    initial_state: Array | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """For each token: S *= exp(decay); S += outer(k, beta * (v - k @ S)); out = scale * q @ S.

    q and k are [token, key head, key dim], and v is [token, value head, value dim]. `state` is float32
    [slot, value head, key dim, value dim]; either of its last two axes may be the contiguous one.

    decay:           [token, value head] or [token, value head, key dim], a logarithm; -inf forgets.
    beta:            [token, value head]. Without it, S += outer(k, v).
    slots:           [sequence]; by default sequence i has slot i. No slot may be named twice.
    snapshot_slots:  [sequence, n], for the states after each of the last n tokens; -1 keeps none.
    scale:           by default 1 / sqrt(key dim).
    normalize_qk:    divides q and k by sqrt(sum of their squares + 1e-6) first.
    tiled_heads:     value head h uses key head h % key heads, instead of h // (value heads / key heads).
    sigmoid_beta:    beta is the sigmoid of what is given.
    log_rate:        [value head]; `decay` then stands for -exp(log_rate) * softplus(decay + decay_bias).
    initial_state:   [sequence, ...] in the layout of `state`, whose slots are then only written.
    """
    library = library_of(v, "v")
    y: ArrayT = library.empty_like(v) if out is None else out
    library.kernels(v).linear_attention(
        q, k, v, state, y, *_batch(library, v, query_starts, query_lens, slots, snapshot_slots),
        decay, beta, scale, normalize_qk, tiled_heads, sigmoid_beta, log_rate, decay_bias, initial_state,
    )  # fmt: skip
    return y


def causal_conv(
    x: ArrayT,
    weight: Array,
    state: Array,
    *,
    bias: Array | None = None,
    activation: Literal["silu", "swish"] | None = None,
    dilation: int = 1,
    query_lens: Indices | None = None,
    query_starts: Indices | None = None,
    slots: Indices | None = None,
    snapshot_slots: Indices | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Convolves each channel of x, [token, channel], with weight, [channel, width], newest tap last.

    `state` is [slot, channel, past] in the type of x, and holds each slot's last inputs, the newest last.
    past is at least (width - 1) * dilation. Either of its last two axes may be the contiguous one. `slots`
    and `snapshot_slots` are as in linear_attention.
    """
    if activation not in (None, "silu", "swish"):
        raise ValueError(f"activation: must be None, silu or swish, not {activation!r}")
    library = library_of(x, "x")
    y: ArrayT = library.empty_like(x) if out is None else out
    batch = _batch(library, x, query_starts, query_lens, slots, snapshot_slots)
    library.kernels(x).causal_conv(x, weight, state, y, *batch, bias, activation is not None, dilation)
    return y
