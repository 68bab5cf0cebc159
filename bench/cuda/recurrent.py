"""The tables of the gated delta rule, beside flash-linear-attention, and of the causal convolution."""

from functools import partial

import torch
from timing import heading, line, microseconds, normal

import tkern

KEY_HEADS, HEADS, DIM = 16, 32, 128
CHANNELS, WIDTH = 8192, 4


def delta_inputs(sequences: int, tokens: int) -> tuple[torch.Tensor, ...]:
    """q, k, v, decay and beta as [sequence, token, head, ...], and the states."""
    q, k, v = (normal(sequences, tokens, heads, DIM) for heads in (KEY_HEADS, KEY_HEADS, HEADS))
    gates = normal(2, sequences, tokens, HEADS, dtype=torch.float32)
    states = normal(sequences, HEADS, DIM, DIM, dtype=torch.float32)
    return q, k, v, -gates[0].abs() / 10, gates[1].sigmoid().bfloat16(), states


def ours(starts: torch.Tensor | None, *inputs: torch.Tensor) -> torch.Tensor:
    q, k, v, decay, beta = (x.flatten(0, 1) for x in inputs[:-1])
    return tkern.linear_attention(
        q, k, v, inputs[-1], decay=decay, beta=beta, query_starts=starts, normalize_qk=True
    )


def theirs(*inputs: torch.Tensor) -> torch.Tensor:
    from fla.ops import gated_delta_rule as fla

    q, k, v, decay, beta, states = inputs
    rule = fla.chunk_gated_delta_rule if q.shape[1] > 8 else fla.fused_recurrent_gated_delta_rule
    out: torch.Tensor = rule(
        q,
        k,
        v,
        g=decay,
        beta=beta,
        initial_state=states,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )[0]
    return out.flatten(0, 1)


def compare_delta_rule() -> None:
    heading(
        f"Delta rule, {KEY_HEADS}/{HEADS}x{DIM}",
        "flash-linear-attention, us",
        "tkern, us",
        "Lead",
        "Difference",
    )
    for sequences, tokens in ((1, 8192), (4, 2048), (1, 512), (128, 1), (1, 1), (32, 4)):
        starts = torch.arange(sequences + 1, device="cuda") * tokens if tokens > 1 else None
        kernels, inputs = (theirs, partial(ours, starts)), partial(delta_inputs, sequences, tokens)
        sample = inputs()
        want, got = (kernel(*sample).float() for kernel in kernels)
        peer, own = (microseconds(kernel, inputs, sum(x.nbytes for x in sample)) for kernel in kernels)
        difference = (got - want).norm() / want.norm()
        line(f"{sequences} x {tokens}", f"{peer:.0f}", f"{own:.0f}", f"{peer / own:.2f}", f"{difference:.1e}")


def conv_inputs(sequences: int, tokens: int) -> tuple[torch.Tensor, ...]:
    return (
        normal(sequences * tokens, CHANNELS),
        normal(CHANNELS, WIDTH),
        normal(sequences, WIDTH - 1, CHANNELS).mT,
    )


def time_conv() -> None:
    heading(f"causal_conv, {CHANNELS} channels", "A copy of x, us", "tkern, us", "Share")
    for sequences, tokens in ((1, 8192), (128, 64), (128, 1)):
        starts = torch.arange(sequences + 1, device="cuda") * tokens if tokens > 1 else None
        kernels = (
            lambda x, *_: x.clone(),
            partial(tkern.causal_conv, activation="silu", query_starts=starts),
        )
        inputs = partial(conv_inputs, sequences, tokens)
        copy, own = (microseconds(kernel, inputs, 4 * sequences * tokens * CHANNELS) for kernel in kernels)
        line(f"{sequences} x {tokens}", f"{copy:.1f}", f"{own:.1f}", f"{copy / own:.0%}")
