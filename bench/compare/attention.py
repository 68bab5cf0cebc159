"""Causal attention: the shapes, each library's call, and the rows that compare them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import helper

import tkern

from . import ceilings, data, ggml, onnx_runtime
from .race import Array, Contestant, Heat, Row, Run

COMPRESSED = ("q8_0", "q4_0", "q4_1", "affine3", "affine2", "fp8_e4m3")
INTEGER_QUERY = ("q8_0", "q4_0")  # these are also timed with that option
FAST = ("f16", "q8_0", "q4_0")  # and these with precision="fast"
PAGE_SIZE = 16
BLOCK_SIZE = 64


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    kv_heads: int
    dim: int
    queries: int
    keys: int

    @property
    def prefill(self) -> bool:
        return self.queries == self.keys

    def __str__(self) -> str:
        batch = f"{self.batch} x " if self.batch > 1 else ""
        queries = "" if self.prefill or self.queries == 1 else f", {self.queries} queries"
        return f"{batch}{self.heads}/{self.kv_heads}x{self.dim}, {self.keys}{queries}"


SHAPES = (
    Shape(1, 9, 3, 64, 512, 512),
    Shape(1, 9, 3, 64, 2048, 2048),
    Shape(1, 32, 8, 128, 2048, 2048),
    Shape(1, 8, 2, 256, 2048, 2048),
    Shape(1, 9, 3, 64, 1, 2048),
    Shape(1, 32, 8, 128, 1, 4096),
    Shape(1, 32, 8, 128, 1, 32768),
    Shape(16, 32, 8, 128, 1, 2048),
    Shape(1, 8, 2, 256, 1, 8192),
    Shape(1, 32, 32, 128, 1, 4096),
    Shape(1, 32, 8, 128, 8, 4096),
)
# The ends of the range between decode and prefill, compared with the peers only.
FEW_QUERIES = (Shape(1, 32, 8, 128, 2, 4096), Shape(1, 32, 8, 128, 63, 4096))


@dataclass
class Problem:
    """One shape, as each contestant runs it."""

    shape: Shape
    threads: int

    @functools.cached_property
    def q(self) -> Array:
        return data.random(self.shape.batch, self.shape.heads, self.shape.queries, self.shape.dim)

    def kv(self, kv_format: str, page_size: int | None = None) -> list[tuple[Array, Array]]:
        s = self.shape
        size = page_size or s.keys
        shape = (s.batch * s.keys // size, s.kv_heads, size, s.dim)
        return data.kv_sets(kv_format, shape, at_most=1 if s.prefill else 96)

    def stored(
        self, kv_format: str, page_size: int | None = None
    ) -> list[tuple[tkern.Quantized[Array], tkern.Quantized[Array]]]:
        wrap = partial(tkern.Quantized[Array], format=kv_format, dim=self.shape.dim)
        return [(wrap(k), wrap(v)) for k, v in self.kv(kv_format, page_size)]

    def additive_mask(self, rows: int) -> Array:
        s = self.shape
        return np.triu(np.full((rows, s.keys), -np.inf, np.float32), 1 + s.keys - s.queries)

    def token_major_q(self) -> Array:
        return np.ascontiguousarray(self.q.swapaxes(1, 2)).reshape(-1, self.shape.heads, self.shape.dim)

    def shuffled_table(self, page_size: int) -> Array:
        s = self.shape
        ids = np.random.default_rng(2).permutation(s.batch * s.keys // page_size)
        return ids.reshape(s.batch, -1).astype(np.int32)

    def dense(self, kv_format: str, **options: Any) -> Contestant:
        out = data.aligned_empty(self.q.shape)
        call = partial(tkern.attention, self.q, causal=True, out=out, **options)
        return _with_result([partial(call, k, v) for k, v in self.stored(kv_format)], lambda: out)

    def all_bf16(self) -> Contestant:
        """The queries and outputs are bf16 too, as PyTorch's are."""
        q = torch.from_numpy(self.q).bfloat16()
        out = torch.empty_like(q)
        call = partial(tkern.attention, q, causal=True, out=out)
        runs = [partial(call, *(torch.from_numpy(a).view(q.dtype) for a in kv)) for kv in self.kv("bf16")]
        return _with_result(runs, lambda: out.float().numpy())

    def paged(self, with_mass: bool = False) -> Contestant:
        s, q = self.shape, self.token_major_q()
        call = partial(
            tkern.paged_attention,
            q,
            block_table=self.shuffled_table(PAGE_SIZE),
            kv_lens=np.full(s.batch, s.keys, np.int32),
            query_lens=np.full(s.batch, s.queries, np.int32) if s.queries > 1 else None,
            page_mass=data.aligned_empty((len(q), s.heads, s.keys // PAGE_SIZE)) if with_mass else None,
            out=data.aligned_empty(q.shape),
        )
        return Contestant([partial(call, k, v) for k, v in self.stored("f16", PAGE_SIZE)])

    def blocks(self) -> Contestant:
        s, q = self.shape, self.token_major_q()
        positions = list(range(s.keys - s.queries, s.keys)) * s.batch
        out = data.aligned_empty(q.shape)
        runs: list[Run] = []
        for k, v in self.stored("f16", BLOCK_SIZE):
            sequences = [
                tkern.BlockList(
                    [tkern.Block(k[i], v[i], n * BLOCK_SIZE, BLOCK_SIZE) for n, i in enumerate(ids)]
                )
                for ids in self.shuffled_table(BLOCK_SIZE)
            ]
            lists = [blocks for blocks in sequences for _ in range(s.queries)]
            runs.append(partial(tkern.block_attention, q, lists, positions, out=out))
        return Contestant(runs)

    def pytorch(self, kv_format: str) -> Contestant:
        s, dtype = self.shape, torch.float32 if kv_format == "f32" else torch.bfloat16
        masked = 1 < s.queries < s.keys
        call = partial(
            torch.nn.functional.scaled_dot_product_attention,
            torch.from_numpy(self.q).to(dtype),
            attn_mask=torch.from_numpy(self.additive_mask(s.queries)).to(dtype) if masked else None,
            is_causal=s.prefill,
            enable_gqa=True,
        )
        runs = [partial(call, *(torch.from_numpy(a).view(dtype) for a in kv)) for kv in self.kv(kv_format)]
        return Contestant(runs, functools.cache(lambda: runs[0]().float().numpy()))

    def ggml(self, kv_format: str) -> Contestant:
        s, context = self.shape, ggml.Context(self.threads)
        mask = data.aligned_empty((-(-s.queries // 64) * 64, s.keys), np.float16)
        mask[:] = self.additive_mask(len(mask))
        out = data.aligned_empty((s.batch, s.queries, s.heads, s.dim))
        q, options = context.tensor(self.q), (context.tensor(mask, "f16"), s.dim**-0.5, 0.0, 0.0)
        runs = []
        for kv in self.kv(kv_format):
            k, v = (context.tensor(array, kv_format, s.dim) for array in kv)
            runs.append(context.runner(context.op("flash_attn_ext", q, k, v, *options, out=out)))
        return _with_result(runs, lambda: out.swapaxes(1, 2))

    def onnx_runtime(self) -> Contestant:
        """GroupQueryAttention appends the new tokens to the cache in place, as engines run it."""
        s = self.shape
        q = self.token_major_q().reshape(s.batch, s.queries, -1)
        out = data.aligned_empty(q.shape)
        bindings = []
        for kv in self.kv("f32"):
            k, v = (array.view(np.float32) for array in kv)
            new_k, new_v = (
                a[:, :, -s.queries :].swapaxes(1, 2).copy().reshape(*q.shape[:2], -1) for a in (k, v)
            )
            inputs = {"q": q, "k": new_k, "v": new_v, "past_k": k, "past_v": v}
            inputs |= {"last": np.full(s.batch, s.keys - 1, np.int32), "keys": np.array([s.keys], np.int32)}
            bindings.append((inputs, {"out": out, "present_k": k, "present_v": v}))
        inputs, outputs = bindings[0]
        node = helper.make_node(
            "GroupQueryAttention",
            list(inputs),
            list(outputs),
            domain=onnx_runtime.CONTRIB,
            num_heads=s.heads,
            kv_num_heads=s.kv_heads,
        )
        session = onnx_runtime.session([node], inputs, outputs, self.threads)
        runs = [onnx_runtime.runner(session, *binding) for binding in bindings]
        return _with_result(runs, lambda: out.reshape(s.batch, s.queries, s.heads, -1).swapaxes(1, 2))


def _with_result(runs: Sequence[Run], read: Callable[[], Array]) -> Contestant:
    @functools.cache
    def result() -> Array:
        if len(runs) > 1:  # otherwise the race has left it there
            runs[0]()
        return read()

    return Contestant(runs, result)


def _entrants(problem: Problem) -> dict[str, Callable[[], Contestant]]:
    return {
        "FMA": partial(ceilings.fma, problem.threads),
        "read": partial(ceilings.read, problem.threads),
        "ONNX Runtime f32": problem.onnx_runtime,
        **{f"PyTorch {name}": partial(problem.pytorch, name) for name in ("f32", "bf16")},
        **{f"ggml {name}": partial(problem.ggml, name) for name in ("f32", "f16", "q8_0", "q4_0", "q4_1")},
        **{f"tkern {name}": partial(problem.dense, name) for name in ("f32", "bf16", "f16", *COMPRESSED)},
        **{
            f"tkern {name} integer_query": partial(problem.dense, name, integer_query=True)
            for name in INTEGER_QUERY
        },
        **{f"tkern {name} fast": partial(problem.dense, name, precision="fast") for name in FAST},
        "tkern all bf16": problem.all_bf16,
        "tkern pages": problem.paged,
        "tkern pages with mass": partial(problem.paged, with_mass=True),
        "tkern blocks": problem.blocks,
        "tkern chunk-invariant": partial(problem.dense, "f16", chunk_invariant=True),
    }


def _ceiling(s: Shape, kv_format: str) -> tuple[str, float]:
    """Reading bounds decode, and arithmetic the rest."""
    if s.queries <= 2:
        size = 2 * s.batch * s.kv_heads * s.keys * tkern.row_bytes(kv_format, s.dim)
        return "read", size / ceilings.READ_BYTES
    operations = 2 * s.batch * s.heads * s.dim * s.queries * (2 * s.keys - s.queries)
    return "FMA", operations / ceilings.FMA_OPERATIONS


def _peer_rows(s: Shape, phase: str) -> Iterator[Row]:
    for name in ("f32", "f16", "bf16"):
        wide = name == "f32"
        peers = ("PyTorch f32", "ONNX Runtime f32", "ggml f32") if wide else ("PyTorch bf16", "ggml f16")
        target = 1.3 if s.prefill else 1.8 if wide else 2.5
        yield Row(f"{phase} {name}", str(s), f"tkern {name}", peers, target, True, _ceiling(s, name))


def _compressed_rows(s: Shape, phase: str, name: str, option: str = "") -> Iterator[Row]:
    section, ours = f"{phase} {name}{option}", f"tkern {name}{option}"
    if s.prefill:
        target = 1 / 1.1
    elif name in ("q8_0", "q4_0"):
        target = 1.2 if s.keys >= 32768 else 1.0
    else:
        target = 1 / 1.3
    yield Row(f"{section} against f16", str(s), ours, ("tkern f16",), target, False, _ceiling(s, name))
    # ggml needs seconds for each of the larger prefills.
    if name in ggml.TYPES and not (s.prefill and s.dim > 64):
        # ggml is slower on compressed KV than on f16, so the lead is over its fastest setting.
        rivals = (f"ggml {name}", "ggml f16", *(["ggml q8_0"] if name != "q8_0" else []))
        yield Row(f"{section} against ggml", str(s), ours, rivals, None, True)


def _dot_product_rows(s: Shape, phase: str) -> Iterator[Row]:
    vnni = tkern.simd_target().startswith("AVX-512-")
    target = (1.8 if vnni else 1.25) if s.prefill else (2.0 if vnni else 1.5)
    for name in FAST if s.prefill else FAST[1:] if s.queries == 1 and s.keys >= 4096 else ():
        yield Row(f"{phase} {name} fast against f16", str(s), f"tkern {name} fast", ("tkern f16",), target)
    if s.queries > 1:
        native = s.prefill and tkern.simd_target().endswith(("BF16", "AMX"))
        title, ours = f"{phase} all bf16 against", "tkern all bf16"
        yield Row(f"{title} f16", str(s), ours, ("tkern f16",), 1.4 if native else 1 / 1.1)
        yield Row(f"{title} PyTorch", str(s), ours, ("PyTorch bf16",), 1.5 if native else 1.3, True)


def _layout_rows(s: Shape, phase: str) -> Iterator[Row]:
    yield Row(f"{phase} pages against dense", str(s), "tkern pages", ("tkern f16",), 1 / 1.1)
    yield Row(f"{phase} blocks against dense", str(s), "tkern blocks", ("tkern f16",), 1 / 1.1)
    if s.prefill:
        yield Row("prefill cost of chunk_invariant", str(s), "tkern chunk-invariant", ("tkern f16",), 0.85)
    elif s.queries == 1:
        yield Row("decode cost of page_mass", str(s), "tkern pages with mass", ("tkern pages",), 1 / 1.1)


def heats(threads: int) -> Iterator[Heat]:
    for shape in SHAPES + FEW_QUERIES:
        phase = "prefill" if shape.prefill else "decode"
        rows = list(_peer_rows(shape, phase))
        if shape in SHAPES:
            for name in COMPRESSED:
                rows += _compressed_rows(shape, phase, name)
                if name in INTEGER_QUERY and not shape.prefill:
                    rows += _compressed_rows(shape, phase, name, " integer_query")
            rows += _dot_product_rows(shape, phase)
            rows += _layout_rows(shape, phase)
        yield Heat(_entrants(Problem(shape, threads)), rows)
