"""Times tkern's CUDA kernels beside cuDNN, FlashAttention 2 and torch.compile, in bf16.

A figure is the median replay of a CUDA graph that cycles through some hundred megabytes of inputs, so that
it includes neither launch gaps nor the help of the L2 cache. Lead is the fastest peer's time over tkern's.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tkern

Kernel = Callable[..., Any]
Inputs = Callable[[], tuple[Any, ...]]

CYCLED_BYTES = 400e6
PAGE_SIZE = 16


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    kv_heads: int
    dim: int
    keys: int

    def __str__(self) -> str:
        return f"{self.batch} x {self.heads}/{self.kv_heads}x{self.dim}, {self.keys}"

    @property
    def kv_bytes(self) -> int:
        return 4 * self.batch * self.kv_heads * self.keys * self.dim

    def inputs(self, queries: int = 1) -> tuple[torch.Tensor, ...]:
        kv = (self.batch, self.kv_heads, self.keys, self.dim)
        return normal(self.batch, self.heads, queries, self.dim), normal(*kv), normal(*kv)


DECODE = [
    Shape(1, 9, 3, 64, 2048),
    Shape(1, 32, 8, 128, 4096),
    Shape(1, 32, 8, 128, 32768),
    Shape(16, 32, 8, 128, 4096),
    Shape(64, 32, 8, 128, 4096),
    Shape(16, 8, 2, 256, 8192),
]
FORMATS = ["q8_0", "fp8_e4m3", "q4_0", "q4_1", "affine3", "affine2"]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def microseconds(kernel: Kernel, inputs: Inputs, moved_bytes: float) -> float:
    sets = [inputs() for _ in range(min(max(int(CYCLED_BYTES // moved_bytes), 2), 32))]
    kernel(*sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [kernel(*each) for each in sets]
    times = []
    for _ in range(15):
        start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / len(outputs))
    return statistics.median(times)


def line(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    line(*titles)
    line(*["---"] * len(titles))


def sdpa(backend: SDPBackend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def paged_inputs(shape: Shape) -> tuple[torch.Tensor, ...]:
    pages = shape.batch * shape.keys // PAGE_SIZE
    pool = (pages, shape.kv_heads, PAGE_SIZE, shape.dim)
    table = torch.randperm(pages, device="cuda", dtype=torch.int32).view(shape.batch, -1)
    lengths = torch.full((shape.batch,), shape.keys, device="cuda", dtype=torch.int32)
    return normal(shape.batch, shape.heads, shape.dim), normal(*pool), normal(*pool), table, lengths


def compare_decode() -> None:
    heading("Decode", "FlashAttention 2, us", "cuDNN, us", "tkern, us", "TB/s", "Lead", "Pages of 16, us")
    leads = []
    for shape in DECODE:
        backends = (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION)
        peers = [microseconds(partial(sdpa, backend), shape.inputs, shape.kv_bytes) for backend in backends]
        ours = microseconds(tkern.attention, shape.inputs, shape.kv_bytes)
        paged = microseconds(tkern.paged_attention, partial(paged_inputs, shape), shape.kv_bytes)
        leads.append(min(peers) / ours)
        times = [f"{time:.1f}" for time in (*peers, ours)]
        line(shape, *times, f"{shape.kv_bytes / ours / 1e6:.2f}", f"{leads[-1]:.2f}", f"{paged:.1f}")
    print(f"\nGeometric mean of the leads: {statistics.geometric_mean(leads):.2f}")


def compressed_inputs(shape: Shape, name: str) -> tuple[Any, ...]:
    q, k, v = shape.inputs()
    return q, tkern.quantize(k, name), tkern.quantize(v, name)


def compare_compressed() -> None:
    heading("Times faster than bf16", *FORMATS)
    for shape in DECODE[2:]:
        plain = microseconds(tkern.attention, shape.inputs, shape.kv_bytes)
        kernel = partial(microseconds, tkern.attention, moved_bytes=shape.kv_bytes / 6)
        line(shape, *[f"{plain / kernel(partial(compressed_inputs, shape, name)):.2f}" for name in FORMATS])


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * (weight.float() + 1)).to(x.dtype)


def add_rms_norm(
    x: torch.Tensor, update: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = x + update
    return total, rms_norm(total, weight)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate) * up


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def softmax(scores: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (scores.float() * 0.125 + mask).softmax(-1).to(scores.dtype)


def normals(*shapes: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(normal(*shape) for shape in shapes)


def rope_inputs() -> tuple[torch.Tensor, ...]:
    return (
        normal(1, 32, 16384, 128),
        normal(16384, 64, dtype=torch.float32),
        normal(16384, 64, dtype=torch.float32),
    )


def row_work() -> Iterator[tuple[str, Kernel, Kernel, Inputs, int]]:
    """A label, the peer before it is compiled, tkern's kernel, their inputs, and the bytes that must move."""
    for rows, width in [(1, 4096), (512, 4096), (16384, 4096), (262144, 128)]:
        x, label = (rows, width), f"{rows} x {width}"
        ours: Kernel = partial(tkern.rms_norm, weight_offset=1.0)
        yield f"rms_norm {label}", rms_norm, ours, partial(normals, x, (width,)), 4 * rows * width
        ours = partial(tkern.add_rms_norm, weight_offset=1.0)
        yield f"add_rms_norm {label}", add_rms_norm, ours, partial(normals, x, x, (width,)), 8 * rows * width
    for rows in (1, 512, 8192):
        x = (rows, 14336)
        yield f"swiglu {rows} x 14336", swiglu, tkern.swiglu, partial(normals, x, x), 6 * rows * 14336
    yield "rope 32 x 16384 x 128", rope, tkern.rope, rope_inputs, 4 * 32 * 16384 * 128
    inputs = partial(normals, (32, 2048, 2048), (2048, 2048))
    yield (
        "masked softmax 32 x 2048 x 2048",
        softmax,
        partial(tkern.softmax, scale=0.125),
        inputs,
        4 * 32 * 2048 * 2048,
    )


def compare_rows() -> None:
    ceiling = (6 << 29) / microseconds(torch.add, partial(normals, (1 << 29,), (1 << 29,)), 6 << 29)
    print(f"\nMemory ceiling, from torch.add on 3 GiB: {ceiling / 1e6:.2f} TB/s")
    heading("Rows", "torch.compile, us", "tkern, us", "Share of ceiling", "Lead")
    leads = []
    for label, peer, kernel, inputs, moved_bytes in row_work():
        torch.compiler.reset()
        theirs = microseconds(torch.compile(peer, dynamic=False), inputs, moved_bytes)
        ours = microseconds(kernel, inputs, moved_bytes)
        leads.append(theirs / ours)
        line(label, f"{theirs:.1f}", f"{ours:.1f}", f"{moved_bytes / ours / ceiling:.0%}", f"{leads[-1]:.2f}")
    print(f"\nGeometric mean of the leads, without softmax: {statistics.geometric_mean(leads[:-1]):.2f}")


def main() -> None:
    tables = {"decode": compare_decode, "compressed": compare_compressed, "rows": compare_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    chosen = parser.parse_args().tables
    if not (torch.cuda.is_available() and tkern.built_with_cuda):
        parser.error(
            "this needs a GPU, a PyTorch built for CUDA, and a tkern installed with nvcc on the path"
        )
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
