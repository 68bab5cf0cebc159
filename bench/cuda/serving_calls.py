"""The attention calls of a serving engine: their shapes, their inputs, and tkern's way to make them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from timing import normal

import tkern

Call = Callable[[], torch.Tensor]
Rule = Callable[..., torch.Tensor]  # of batch, head, query and key, as FlexAttention takes it


def on_device(numbers: Any) -> torch.Tensor:
    return torch.as_tensor(numbers, dtype=torch.int32, device="cuda")


def offsets(counts: list[int]) -> torch.Tensor:
    return on_device(list(accumulate(counts, initial=0)))


@dataclass
class Paged:
    """Sequences on shuffled pages. With `value_dim`, V is the first channels of K, as in MLA."""

    queries: list[int]
    keys: list[int]
    heads: int = 32
    kv_heads: int = 8
    dim: int = 128
    value_dim: int | None = None
    page_size: int = 16
    fp8: bool = False
    format: str | None = None  # a grouped one, which no peer has
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shared = self.options.get("shared_prefix", 0) // self.page_size
        counts = [-(-keys // self.page_size) - shared for keys in self.keys]
        self.prefix_pages, *self.own_pages = torch.randperm(shared + sum(counts)).split([shared, *counts])
        self.pages = [torch.cat([self.prefix_pages, own]) for own in self.own_pages]
        self.table = on_device(torch.nn.utils.rnn.pad_sequence(self.pages, batch_first=True))
        self.lengths, self.query_starts = on_device(self.keys), offsets(self.queries)
        self.scale = (192 if self.value_dim else self.dim) ** -0.5
        self.q = normal(sum(self.queries), self.heads, self.dim)

        def pool() -> torch.Tensor:
            values = normal(shared + sum(counts), self.kv_heads, self.page_size, self.dim)
            return values.to(torch.float8_e4m3fn) if self.fp8 else values

        self.k = pool()
        self.v = self.k[..., : self.value_dim] if self.value_dim else pool()

    def ours(self) -> Call:
        k, v = (
            tkern.Quantized(x.view(torch.uint8), "fp8_e4m3", x.shape[-1]) if self.fp8 else x
            for x in (self.k, self.v)
        )
        if self.format is not None:
            k, v = tkern.quantize(self.k, self.format), tkern.quantize(self.v, self.format)
        options = {"query_starts": self.query_starts, "scale": self.scale, **self.options}
        return partial(tkern.paged_attention, self.q, k, v, self.table, self.lengths, **options)

    def error(self, out: torch.Tensor) -> float:
        """Of the last query of the first and of the last sequence."""
        errors = []
        for s in (0, len(self.keys) - 1):
            token = int(self.query_starts[s + 1]) - 1
            seen = slice(self.keys[s] - self.options.get("window", self.keys[s]), self.keys[s])
            k, v = (x.float()[self.pages[s]].transpose(0, 1).flatten(1, 2)[:, seen] for x in (self.k, self.v))
            q = self.q[token].float().unflatten(0, (self.kv_heads, -1))
            want = (q @ k.mT * self.scale).softmax(-1) @ v
            errors.append(relative_error(out[token], want.flatten(0, 1)))
        return max(errors)


@dataclass
class Dense:
    batch: int
    heads: int
    kv_heads: int
    dim: int
    tokens: int
    value_dim: int | None = None
    causal: bool = True
    rule: Rule | None = None
    dtype: torch.dtype = torch.bfloat16
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.q = normal(self.batch, self.heads, self.tokens, self.dim, dtype=self.dtype)
        self.k = normal(self.batch, self.kv_heads, self.tokens, self.dim, dtype=self.dtype)
        self.v = normal(self.batch, self.kv_heads, self.tokens, self.value_dim or self.dim, dtype=self.dtype)
        numbers = torch.arange(self.tokens, device="cuda")
        self.mask = self.rule(0, 0, numbers[:, None], numbers) if self.rule else None

    def ours(self) -> Call:
        return partial(tkern.attention, self.q, self.k, self.v, self.mask, causal=self.causal, **self.options)

    def error(self, out: torch.Tensor) -> float:
        """Of the last head, on every 97th query."""
        numbers = torch.arange(self.tokens, device="cuda")
        rows = numbers[96::97]
        scores = self.q[-1, -1, rows].double() @ self.k[-1, -1].double().T * self.dim**-0.5
        if self.causal:
            scores.masked_fill_(numbers > rows[:, None], -torch.inf)
        if self.mask is not None:
            scores.masked_fill_(~self.mask.expand(self.tokens, -1)[rows], -torch.inf)
        return relative_error(out[-1, -1, rows], scores.softmax(-1) @ self.v[-1, -1].double())


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got.double() - want).norm() / want.norm())


def alike(sequences: int, queries: int, keys: int, **more: Any) -> Paged:
    return Paged([queries] * sequences, [keys] * sequences, **more)


def mla(sequences: int, heads: int, keys: int, queries: int = 1, **more: Any) -> Paged:
    return alike(
        sequences, queries, keys, heads=heads, kv_heads=1, dim=576, value_dim=512, page_size=64, **more
    )


def masked(rule: Rule, kept: bool = False) -> Dense:
    options = {"mask_cache": on_device([0]).repeat(128 + 5 * 8192 * 128)} if kept else {}
    return Dense(1, 32, 8, 128, 8192, causal=False, rule=rule, options=options)


def documents(batch: Any, head: Any, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return (key <= query) & (key // 1000 == query // 1000)


Problem = Paged | Dense
SHORT_PROMPTS = list(range(20, 276, 2))

PREFILL: dict[str, Callable[[], Problem]] = {
    "4 x 2048": lambda: alike(4, 2048, 2048),
    "8192": lambda: alike(1, 8192, 8192),
    "Chunk of 2048 in 32768": lambda: alike(1, 2048, 32768),
    "128 short prompts": lambda: Paged(SHORT_PROMPTS, SHORT_PROMPTS),
    "8192, pages of 1": lambda: alike(1, 8192, 8192, page_size=1),
    "8192, fp8 cache, fast": lambda: alike(1, 8192, 8192, fp8=True, options={"precision": "fast"}),
    "Dense 8192": lambda: Dense(1, 32, 8, 128, 8192),
    "Dense 2 x 16/16x128, 8192, not causal": lambda: Dense(2, 16, 16, 128, 8192, causal=False),
    "Dense 32/32x192, V of 128, 8192": lambda: Dense(1, 32, 32, 192, 8192, value_dim=128),
    "Dense 32/32x96, 4096": lambda: Dense(1, 32, 32, 96, 4096),
    "Dense 4 x 16/16x72, 4096, not causal": lambda: Dense(4, 16, 16, 72, 4096, causal=False),
    "Dense 8/2x512, 4096": lambda: Dense(1, 8, 2, 512, 4096),
    "Mask: documents of 1000 in 8192": lambda: masked(documents),
    "Mask: open prefix of 1000 in 8192": lambda: masked(lambda b, h, q, k: (k <= q) | (k < 1000)),
}

DECODE: dict[str, Callable[[], Problem]] = {
    "64 x 4096": lambda: alike(64, 1, 4096),
    "256 x 1024": lambda: alike(256, 1, 1024),
    "1 x 131072": lambda: alike(1, 1, 131072),
    "100000 beside 127 short ones": lambda: Paged([1] * 128, [100000, *range(300, 1189, 7)]),
    "64 x 4096, pages of 1": lambda: alike(64, 1, 4096, page_size=1),
    "64 x 4096, fp8 cache": lambda: alike(64, 1, 4096, fp8=True),
    "128 x 64/8x64, window of 128": lambda: alike(128, 1, 4096, heads=64, dim=64, options={"window": 128}),
    "32 x 32/32x128, 2048": lambda: alike(32, 1, 2048, kv_heads=32),
    "32 x 4096, 4 drafts": lambda: alike(32, 4, 4096),
    "4 x 16384, 32 drafts": lambda: alike(4, 32, 16384),
    "63 x 4096 beside a chunk of 512": lambda: Paged([512] + [1] * 63, [4096] * 64),
    "64 x 256 after a shared 8192": lambda: alike(64, 1, 8448, options={"shared_prefix": 8192}),
    "MLA 1 x 16 heads, 16384": lambda: mla(1, 16, 16384),
    "MLA 64 x 16 heads, 4096": lambda: mla(64, 16, 4096),
    "MLA 32 x 128 heads, 4096": lambda: mla(32, 128, 4096),
    "MLA 32 x 128 heads, 4096, 2 drafts": lambda: mla(32, 128, 4096, queries=2),
}

# Variations of those, timed without peers.
VARIATIONS: dict[str, Callable[[], Problem]] = {
    "8192, q8_0 cache": lambda: alike(1, 8192, 8192, format="q8_0"),
    "8192, fp8 cache": lambda: alike(1, 8192, 8192, fp8=True),
    "4 x 2048, q8_0 cache": lambda: alike(4, 2048, 2048, format="q8_0"),
    "Chunk of 2048 in 32768, q8_0 cache": lambda: alike(1, 2048, 32768, format="q8_0"),
    "Chunk of 1024 in 100000": lambda: alike(1, 1024, 100000),
    "Chunk of 1024 in 100000, q8_0 cache": lambda: alike(1, 1024, 100000, format="q8_0"),
    "32768, fp8 cache, fast": lambda: alike(1, 32768, 32768, fp8=True, options={"precision": "fast"}),
    "4 x 2048, chunk_invariant": lambda: alike(4, 2048, 2048, options={"chunk_invariant": True}),
    "Dense 8192, key mask": lambda: Dense(1, 32, 8, 128, 8192, rule=lambda b, h, q, k: k < 8150),
    "Mask: documents, from its cache": lambda: masked(documents, kept=True),
    "32 x 4096, 8 drafts": lambda: alike(32, 8, 4096),
    "MLA 64 x 16 heads, 4096, fp8 cache": lambda: mla(64, 16, 4096, fp8=True),
}
