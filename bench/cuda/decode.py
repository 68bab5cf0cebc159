"""The tables of decode attention."""

import statistics
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from timing import (
    PAGE_SIZE,
    PEERS,
    Shape,
    heading,
    in_shuffled_pages,
    line,
    microseconds,
    normal,
    peer_attention,
)

import tkern

DECODE = [
    Shape(1, 9, 3, 64, 2048),
    Shape(1, 32, 8, 128, 4096),
    Shape(1, 32, 8, 128, 32768),
    Shape(16, 32, 8, 128, 4096),
    Shape(64, 32, 8, 128, 4096),
    Shape(16, 8, 2, 256, 8192),
]
FORMATS = ["q8_0", "fp8_e4m3", "q4_0", "q4_1", "affine3", "affine2"]
MLA = [Shape(1, 16, 1, 576, 4096), Shape(64, 16, 1, 576, 4096), Shape(16, 128, 1, 576, 4096)]
MLA_VALUE_DIM = 512
TOP_K = 2048
SPARSE = [
    Shape(1, 32, 8, 128, 131072),
    Shape(8, 32, 8, 128, 131072),
    Shape(1, 128, 1, 576, 131072),
    Shape(32, 128, 1, 576, 131072),
]


def paged_inputs(shape: Shape) -> tuple[torch.Tensor, ...]:
    q, k, v = shape.inputs()
    return q[:, :, 0], *in_shuffled_pages(k, v)


def compare_decode() -> None:
    peer_titles = [f"{peer}, us" for peer in PEERS]
    heading("Decode", *peer_titles, "tkern, us", "TB/s", "Lead", f"Pages of {PAGE_SIZE}, us", "Over dense")
    leads = []
    for shape in DECODE:
        peers = [microseconds(peer_attention(peer), shape.inputs, shape.kv_bytes) for peer in PEERS]
        ours = microseconds(tkern.attention, shape.inputs, shape.kv_bytes)
        paged = microseconds(tkern.paged_attention, partial(paged_inputs, shape), shape.kv_bytes)
        leads.append(min(peers) / ours)
        times = [f"{time:.1f}" for time in (*peers, ours)]
        rate = f"{shape.kv_bytes / ours / 1e6:.2f}"
        line(shape, *times, rate, f"{leads[-1]:.2f}", f"{paged:.1f}", f"{paged / ours - 1:+.0%}")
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


def mla_inputs(shape: Shape) -> tuple[torch.Tensor, ...]:
    pool, table, lengths = in_shuffled_pages(normal(shape.batch, 1, shape.keys, shape.dim))
    return normal(shape.batch, shape.heads, shape.dim), pool, pool[..., :MLA_VALUE_DIM], table, lengths


def time_mla() -> None:
    heading(f"MLA decode, pages of {PAGE_SIZE}", "tkern, us", "TB/s", "TFLOP/s")
    for shape in MLA:
        moved_bytes = shape.kv_bytes / 2
        operations = 2 * shape.batch * shape.heads * shape.keys * (shape.dim + MLA_VALUE_DIM)
        time = microseconds(tkern.paged_attention, partial(mla_inputs, shape), moved_bytes)
        line(shape, f"{time:.1f}", f"{moved_bytes / time / 1e6:.2f}", f"{operations / time / 1e6:.0f}")


def top_k_inputs(shape: Shape, format_name: str) -> tuple[Any, ...]:
    q, k, v = shape.inputs()
    if shape.dim > MLA_VALUE_DIM:
        v = k[..., :MLA_VALUE_DIM]
    indices = (
        torch.rand(shape.batch, 1, shape.keys, device=q.device).topk(min(TOP_K, shape.keys)).indices.int()
    )
    if format_name != "bf16":
        return q, tkern.quantize(k, format_name), tkern.quantize(v, format_name), indices
    return q, k, v, indices


def time_top_k() -> None:
    def named(q: torch.Tensor, k: Any, v: Any, indices: torch.Tensor) -> torch.Tensor:
        return tkern.attention(q, k, v, key_indices=indices)

    def contiguous(q: torch.Tensor, k: Any, v: Any, _: torch.Tensor) -> torch.Tensor:
        return tkern.attention(q, k, v)

    heading(f"Top {TOP_K} keys", "Contiguous, us", "key_indices, us", "Ratio")
    for shape in SPARSE:
        short = replace(shape, keys=TOP_K)
        for name in ["bf16"] if shape.dim > MLA_VALUE_DIM else ["bf16", "q8_0"]:
            alone = microseconds(contiguous, partial(top_k_inputs, short, name), short.kv_bytes)
            chosen = microseconds(named, partial(top_k_inputs, shape, name), short.kv_bytes)
            line(f"{shape}, {name}", f"{alone:.1f}", f"{chosen:.1f}", f"{chosen / alone:.2f}")
