"""The tables of the row kernels and of the cache write."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from timing import PAGE_SIZE, Inputs, Kernel, heading, line, microseconds, normal
from torch.nn import functional

import tkern

HEADS, KV_HEADS, DIM = 32, 8, 128
CACHE_BYTES = {"bf16": 2.0, "fp8_e4m3": 1.0, "q8_0": 34 / 32}  # for each value


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * (weight.float() + 1)).to(x.dtype)


def add_rms_norm(
    x: torch.Tensor, update: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = x + update
    return total, rms_norm(total, weight)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def add_layer_norm(
    x: torch.Tensor, update: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = x + update
    return total, layer_norm(total, weight, bias)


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
    for rows, width in [(512, 4096), (16384, 4096), (65536, 768)]:
        x, row, label = (rows, width), (width,), f"{rows} x {width}"
        inputs = partial(normals, x, row, row)
        yield f"layer_norm {label}", layer_norm, tkern.layer_norm, inputs, 4 * rows * width
        inputs = partial(normals, x, x, row, row)
        yield f"add_layer_norm {label}", add_layer_norm, tkern.add_layer_norm, inputs, 8 * rows * width
    gelu = partial(tkern.activate, activation="gelu_erf")
    yield "gelu 8192 x 14336", functional.gelu, gelu, partial(normals, (8192, 14336)), 4 * 8192 * 14336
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
    heading("Rows", "torch.compile, us", "tkern, us", "Lead", "Share of ceiling", "A plain copy's share")
    leads = []
    for label, peer, kernel, inputs, moved_bytes in row_work():
        torch.compiler.reset()
        theirs = microseconds(torch.compile(peer, dynamic=False), inputs, moved_bytes)
        ours = microseconds(kernel, inputs, moved_bytes)
        leads.append(theirs / ours)
        copy = microseconds(torch.clone, partial(normals, (moved_bytes // 4,)), moved_bytes)
        shares = [f"{moved_bytes / time / ceiling:.0%}" for time in (ours, copy)]
        line(label, f"{theirs:.1f}", f"{ours:.1f}", f"{leads[-1]:.2f}", *shares)
    print(f"\nGeometric mean of the leads, without softmax: {statistics.geometric_mean(leads[:-1]):.2f}")


def step_inputs(tokens: int, name: str) -> tuple[Any, ...]:
    """The arguments of prepare_step, with q, k and v in one projection and the slots in shuffled pages."""
    q, k, v = normal(tokens, HEADS + 2 * KV_HEADS, DIM).split([HEADS, KV_HEADS, KV_HEADS], 1)
    pages = torch.randperm(-(-tokens // PAGE_SIZE), device="cuda")
    slots = (PAGE_SIZE * pages[:, None] + torch.arange(PAGE_SIZE, device="cuda")).flatten()[:tokens].int()
    pools: list[Any] = [normal(len(pages), KV_HEADS, PAGE_SIZE, DIM) for _ in "kv"]
    pools = [pool if name == "bf16" else tkern.quantize(pool, name) for pool in pools]
    tables = tkern.rope_table(DIM, torch.arange(tokens, device="cuda"))
    return k, v, *pools, slots, q, *tables, normal(DIM)


def write_step(*arguments: Any) -> None:
    tkern.write_kv(*arguments[:5])


def prepare_step(*arguments: Any) -> Any:
    k, v, k_pages, v_pages, slots, q, cos, sin, weight = arguments
    return tkern.prepare_attention(
        q, k, v, cos, sin, None, k_pages, v_pages, slots, q_norm_weight=weight, k_norm_weight=weight
    )


def time_cache() -> None:
    title = f"Tokens of {HEADS}/{KV_HEADS}x{DIM}, cache"
    heading(title, "write_kv, us", "TB/s", "prepare_attention, us", "TB/s")
    for tokens, name in [(1, "bf16"), *[(8192, name) for name in CACHE_BYTES]]:
        kv_bytes = 2 * tokens * KV_HEADS * DIM * (2 + CACHE_BYTES[name])
        cells = []
        for step, moved_bytes in [
            (write_step, kv_bytes),
            (prepare_step, kv_bytes + 4 * tokens * HEADS * DIM),
        ]:
            time = microseconds(step, partial(step_inputs, tokens, name), moved_bytes)
            cells += [f"{time:.1f}", f"{moved_bytes / time / 1e6:.2f}"]
        line(f"{tokens}, {name}", *cells)
