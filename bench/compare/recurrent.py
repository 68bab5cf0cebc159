"""The gated delta rule and the causal convolution in f32. Decode walks more states than the caches hold."""

import functools
from collections.abc import Iterator
from ctypes import c_int64
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import tkern

from . import data, ggml
from .race import Array, Contestant, Heat, Row

WALKED_BYTES = 300_000_000
DIM = 128
CHANNELS, WIDTH = 8192, 4


def _copy(sources: Array, targets: Array) -> Contestant:
    pairs = zip(map(torch.from_numpy, sources), map(torch.from_numpy, targets), strict=True)
    return Contestant([partial(target.copy_, source) for source, target in pairs])


@dataclass
class DeltaRule:
    sequences: int
    tokens: int
    value_heads: int
    threads: int
    key_heads: int = 16

    def __str__(self) -> str:
        return f"{self.sequences} x {self.tokens} tokens, {self.key_heads}/{self.value_heads}x{DIM}"

    @functools.cached_property
    def inputs(self) -> tuple[Array, ...]:
        """q, k, v, decay and beta, each [sequence, token, head, ...]."""
        each = (self.sequences, self.tokens)
        q, k = (data.random(*each, self.key_heads, DIM, seed=seed) for seed in (1, 2))
        for x in (q, k):
            x /= np.linalg.norm(x, axis=-1, keepdims=True)
        decay, beta = (data.random(*each, self.value_heads, 1, seed=seed) for seed in (3, 4))
        decay[:], beta[:] = -abs(decay) / 10, 1 / (1 + np.exp(beta))
        return q, k, data.random(*each, self.value_heads, DIM), decay, beta

    def states(self) -> Array:
        shape = (self.sequences, self.value_heads, DIM, DIM)
        states = data.aligned_empty(
            (1 if self.tokens > 8 else WALKED_BYTES // (4 * int(np.prod(shape))), *shape)
        )
        states[:] = data.random(DIM, DIM)
        return states

    def tkern(self, transposed: bool) -> Contestant:
        q, k, v, decay, beta = (x.reshape(-1, *x.shape[2:]) for x in self.inputs)
        starts, out = np.arange(self.sequences + 1) * self.tokens, data.aligned_empty(v.shape)
        step = partial(
            tkern.linear_attention, q, k, v, decay=decay[..., 0], beta=beta[..., 0], query_starts=starts
        )
        runs = [partial(step, x.swapaxes(2, 3) if transposed else x, out=out) for x in self.states()]
        return Contestant(runs)

    def ggml(self) -> Contestant:
        context, states, runs = ggml.Context(self.threads), self.states(), []
        inputs = [context.tensor(x) for x in self.inputs]
        for state in states:
            result = data.aligned_empty((self.inputs[2].size + state.size,))
            result.fill(0)
            runs.append(
                context.runner(
                    context.op("gated_delta_net", *inputs, context.tensor(state), c_int64(1), out=result)
                )
            )
        return Contestant(runs)

    def copy(self) -> Contestant:
        return _copy(self.states(), self.states())


@dataclass
class Convolution:
    sequences: int
    tokens: int

    @functools.cached_property
    def arrays(self) -> tuple[Array, ...]:
        """x, out, the weight and the state."""
        x, out = (data.random(self.sequences * self.tokens, CHANNELS) for _ in range(2))
        return x, out, data.random(CHANNELS, WIDTH), data.random(self.sequences, CHANNELS, WIDTH - 1)

    def tkern(self) -> Contestant:
        x, out, weight, state = self.arrays
        starts = np.arange(self.sequences + 1) * self.tokens
        return Contestant(
            [partial(tkern.causal_conv, x, weight, state, activation="silu", query_starts=starts, out=out)]
        )

    def pytorch(self) -> Contestant:
        x, _, weight, state = map(torch.from_numpy, self.arrays)

        def run() -> torch.Tensor:
            inputs = torch.cat([state, x.view(self.sequences, self.tokens, CHANNELS).mT], -1)
            state.copy_(inputs[..., 1 - WIDTH :])
            return functional.silu(torch.conv1d(inputs, weight[:, None], groups=CHANNELS))

        return Contestant([run])

    def copy(self) -> Contestant:
        return _copy(self.arrays[0][None], self.arrays[1][None])


def heats(threads: int) -> Iterator[Heat]:
    for sequences, tokens, heads in ((1, 512, 16), (1, 2048, 32), (1, 1, 32), (16, 1, 32), (1, 4, 32)):
        rule = DeltaRule(sequences, tokens, heads, threads)
        section, target = ("delta rule prefill", 3.0) if tokens > 8 else ("delta rule decode", 1.5)
        ceiling = ("copy", 1.0) if tokens == 1 else None
        ours = {"tkern": partial(rule.tkern, False), "tkern, ggml's layout": partial(rule.tkern, True)}
        rows = [
            Row(section, f"{rule}{name.removeprefix('tkern')}", name, ("ggml",), target, ceiling=ceiling)
            for name in ours
        ]
        yield Heat({"ggml": rule.ggml, "copy": rule.copy, **ours}, rows)
    for sequences, tokens in ((1, 4096), (1, 1), (16, 1)):
        conv, ceiling = Convolution(sequences, tokens), ("copy", 1.0) if tokens > 1 else None
        row = Row(
            "causal_conv",
            f"{sequences} x {tokens} tokens, {CHANNELS}",
            "tkern",
            ("PyTorch",),
            1.0,
            ceiling=ceiling,
        )
        yield Heat({"PyTorch": conv.pytorch, "copy": conv.copy, "tkern": conv.tkern}, [row])
