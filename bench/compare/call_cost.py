"""Microseconds of a small call from Python, the allocation of its result included."""

import math
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tkern

from .race import Run

ROUNDS = 100  # many short ones, so that each call meets a quiet moment
CALLS = 200


def calls(make: Callable[[Any], Any]) -> dict[str, Run]:
    x, weight, heads = (make(np.ones(shape, np.float32)) for shape in ((1, 64), 64, (1, 1, 1, 64)))
    cos, sin = map(make, tkern.rope_table(64, [0]))
    out = make(np.empty((1, 64), np.float32))
    empty_like: Any = np.empty_like if isinstance(x, np.ndarray) else torch.empty_like
    return {
        "empty_like alone": lambda: empty_like(x),
        "rms_norm": lambda: tkern.rms_norm(x, weight),
        "rms_norm with out": lambda: tkern.rms_norm(x, weight, out=out),
        "add_rms_norm": lambda: tkern.add_rms_norm(x, x, weight),
        "swiglu": lambda: tkern.swiglu(x, x),
        "rope": lambda: tkern.rope(heads, cos, sin),
        "attention": lambda: tkern.attention(heads, heads, heads),
    }


def main() -> None:
    kinds = {"NumPy": calls(np.asarray), "PyTorch": calls(torch.from_numpy)}
    best = {(kind, name): math.inf for kind in kinds for name in kinds[kind]}
    for _ in range(ROUNDS):
        for kind, name in best:
            best[kind, name] = min(best[kind, name], timeit.timeit(kinds[kind][name], number=CALLS) / CALLS)
    print(f"| Microseconds | {' | '.join(kinds)} |\n|---|---|---|")
    for name in kinds["NumPy"]:
        cells = [f"{best[kind, name] * 1e6:.1f}" for kind in kinds]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
