"""What the CUDA benchmarks share: shapes, inputs, the peers' attention, the timer and Markdown tables.

A figure is the median replay of a CUDA graph that cycles through some hundred megabytes of inputs, so that
it includes neither launch gaps nor the help of the L2 cache. Lead is the fastest peer's time over tkern's.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tkern

Kernel = Callable[..., Any]
Inputs = Callable[[], tuple[Any, ...]]

CYCLED_BYTES = 400e6
PAGE_SIZE = 16
FLASH, CUDNN = "FlashAttention 2", "cuDNN"
PEERS = {FLASH: SDPBackend.FLASH_ATTENTION, CUDNN: SDPBackend.CUDNN_ATTENTION}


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


def peer_attention(peer: str, causal: bool = False) -> Kernel:
    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(PEERS[peer]):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    return attend


def in_shuffled_pages(*caches: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A pool for each dense cache, then their page table and lengths."""
    batch, _, keys, _ = caches[0].shape
    order = torch.randperm(batch * keys // PAGE_SIZE, device="cuda")
    pools = [
        x.unflatten(2, (-1, PAGE_SIZE)).transpose(1, 2).flatten(0, 1)[order].contiguous() for x in caches
    ]
    lengths = torch.full((batch,), keys, device="cuda", dtype=torch.int32)
    return *pools, order.argsort().int().view(batch, -1), lengths


def require_gpu(parser: argparse.ArgumentParser) -> None:
    """Also prints its name."""
    if not (torch.cuda.is_available() and tkern.built_with_cuda):
        parser.error(
            "this needs a GPU, a PyTorch built for CUDA, and a tkern installed with nvcc on the path"
        )
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
