"""Row kernels in f32, in and out of cache: each library's call, and the rows that compare them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from onnx import helper
from torch.nn import functional

import tkern

from . import data, ggml, onnx_runtime
from .race import Array, Contestant, Heat, Row

WIDTH = 4096
HEAD_DIM = 128
EPS = 1e-6
SCALE = 0.125
# How many arrays of [rows, WIDTH] each kernel reads or writes.
ARRAYS = {"rms_norm": 2, "add_rms_norm": 4, "swiglu": 3, "softmax": 3, "rope": 2}


@dataclass
class Problem:
    """One size, as each contestant runs it. RoPE sees a row as one token's heads."""

    rows: int
    threads: int

    @functools.cached_property
    def inputs(self) -> tuple[Array, Array, Array]:
        """x, a second operand, and the norm's weight."""
        return (
            data.random(self.rows, WIDTH),
            data.random(self.rows, WIDTH, seed=2),
            data.random(WIDTH, seed=3),
        )

    @functools.cached_property
    def outputs(self) -> tuple[Array, Array]:
        """The result and an intermediate, shared by all contestants."""
        return data.aligned_empty((self.rows, WIDTH)), data.aligned_empty((self.rows, WIDTH))

    def contestant(self, run: Callable[[], object]) -> Contestant:
        def result() -> Array:
            self.outputs[0].fill(0)
            run()
            return self.outputs[0].copy()

        return Contestant([run], result)

    def copy(self) -> Contestant:
        return Contestant(
            [partial(torch.from_numpy(self.outputs[0]).copy_, torch.from_numpy(self.inputs[0]))]
        )

    def tkern(self, kernel: str) -> Contestant:
        (x, other, weight), (y, total) = self.inputs, self.outputs
        cos, sin = tkern.rope_table(HEAD_DIM, np.arange(self.rows))
        x_heads, y_heads = (a.reshape(1, self.rows, -1, HEAD_DIM).swapaxes(1, 2) for a in (x, y))
        runs: dict[str, Callable[[], object]] = {
            "rms_norm": lambda: tkern.rms_norm(x, weight, eps=EPS, out=y),
            "add_rms_norm": lambda: tkern.add_rms_norm(x, other, weight, eps=EPS, out=(total, y)),
            "swiglu": lambda: tkern.swiglu(x, other, out=y),
            "softmax": lambda: tkern.softmax(x, other, scale=SCALE, out=y),
            "rope": lambda: tkern.rope(x_heads, cos, sin, out=y_heads),
        }
        return self.contestant(runs[kernel])

    def pytorch(self, kernel: str) -> Contestant:
        """PyTorch allocates its results, and has no RoPE kernel."""
        x, other, weight = map(torch.from_numpy, self.inputs)
        runs: dict[str, Callable[[], torch.Tensor]] = {
            "rms_norm": lambda: functional.rms_norm(x, (WIDTH,), weight, EPS),
            "add_rms_norm": lambda: functional.rms_norm(x + other, (WIDTH,), weight, EPS),
            "swiglu": lambda: functional.silu(x).mul_(other),
            "softmax": lambda: torch.softmax(torch.add(other, x, alpha=SCALE), -1),
        }
        return Contestant([runs[kernel]], lambda: runs[kernel]().numpy())

    def ggml(self, kernel: str) -> Contestant:
        context, (y, total) = ggml.Context(self.threads), self.outputs
        x, other, weight = map(context.tensor, self.inputs)
        if kernel == "swiglu":
            result = context.op("swiglu_split", x, other, out=y)
        elif kernel == "softmax":
            result = context.op("soft_max_ext", x, other, SCALE, 0.0, out=y)
        elif kernel == "rope":
            positions = data.aligned_empty((self.rows,), np.int32)
            positions[:] = np.arange(self.rows)
            heads = context.tensor(self.inputs[0].reshape(self.rows, -1, HEAD_DIM))
            in_halves = 2
            result = context.op("rope", heads, context.tensor(positions, "i32"), HEAD_DIM, in_halves, out=y)
        else:
            summed = context.op("add", x, other, out=total) if kernel == "add_rms_norm" else x
            result = context.op("mul", context.op("rms_norm", summed, EPS, out=y), weight, out=y)
        return self.contestant(context.runner(result))

    def onnx_runtime(self, kernel: str) -> Contestant:
        (x, other, weight), (y, total) = self.inputs, self.outputs
        cos, sin = tkern.rope_table(HEAD_DIM, np.arange(self.rows))
        node, contrib = helper.make_node, partial(helper.make_node, domain=onnx_runtime.CONTRIB)
        nodes = {
            "rms_norm": [node("RMSNormalization", ["x", "weight"], ["y"], epsilon=EPS)],
            "add_rms_norm": [
                contrib(
                    "SkipSimplifiedLayerNormalization",
                    ["x", "other", "weight"],
                    ["y", "", "", "sum"],
                    epsilon=EPS,
                )
            ],
            "swiglu": [contrib("QuickGelu", ["x"], ["a"], alpha=1.0), node("Mul", ["a", "other"], ["y"])],
            "softmax": [
                node("Mul", ["x", "scale"], ["a"]),
                node("Add", ["a", "other"], ["b"]),
                node("Softmax", ["b"], ["y"]),
            ],
            "rope": [contrib("RotaryEmbedding", ["x", "positions", "cos", "sin"], ["y"])],
        }[kernel]
        arrays = {
            "x": x[None],
            "other": other[None],
            "weight": weight,
            "scale": np.full(1, SCALE, np.float32),
        }
        arrays |= {"positions": np.arange(self.rows)[None], "cos": cos, "sin": sin}
        inputs = {name: arrays[name] for each in nodes for name in each.input if name in arrays}
        outputs = {name: {"y": y, "sum": total}[name][None] for name in nodes[-1].output if name}
        session = onnx_runtime.session(nodes, inputs, outputs, self.threads)
        return self.contestant(onnx_runtime.runner(session, inputs, outputs))


def heats(threads: int) -> Iterator[Heat]:
    for section, rows in (("rows in cache", 64), ("rows out of cache", 4096)):
        problem, small = Problem(rows, threads), rows == 64
        for kernel, arrays in ARRAYS.items():
            peers: dict[str, Callable[[], Contestant]] = {
                "PyTorch": partial(problem.pytorch, kernel),
                "ONNX Runtime": partial(problem.onnx_runtime, kernel),
                "ggml": partial(problem.ggml, kernel),
            }
            if kernel == "rope":
                del peers["PyTorch"]
            target = 1.0 if not small else 1.2 if kernel == "swiglu" else 1.5
            ceiling = None if small else ("copy", arrays / 2)
            row = Row(section, f"{kernel}, {rows}x{WIDTH}", "tkern", tuple(peers), target, True, ceiling)
            yield Heat({**peers, "copy": problem.copy, "tkern": partial(problem.tkern, kernel)}, [row])
