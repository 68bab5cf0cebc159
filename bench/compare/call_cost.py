"""Microseconds of a small call from Python, the allocation of its result included."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tkern

from .race import Contestant, Run, race


def calls(make: Callable[[Any], Any]) -> dict[str, Run]:
    x, weight, heads = (make(np.ones(shape, np.float32)) for shape in ((1, 64), 64, (1, 1, 1, 64)))
    cos, sin = map(make, tkern.rope_table(64, [0]))
    out = make(np.empty((1, 64), np.float32))
    return {
        "rms_norm": lambda: tkern.rms_norm(x, weight),
        "rms_norm with out": lambda: tkern.rms_norm(x, weight, out=out),
        "add_rms_norm": lambda: tkern.add_rms_norm(x, x, weight),
        "swiglu": lambda: tkern.swiglu(x, x),
        "rope": lambda: tkern.rope(heads, cos, sin),
        "attention": lambda: tkern.attention(heads, heads, heads),
    }


def main() -> None:
    kinds = {"NumPy": calls(np.asarray), "PyTorch": calls(torch.from_numpy)}
    print(f"| Microseconds | {' | '.join(kinds)} |\n|---|---|---|")
    for name in kinds["NumPy"]:
        seconds = race({kind: Contestant([runs[name]]) for kind, runs in kinds.items()}, rounds=5)
        print(f"| {name} | {' | '.join(f'{each * 1e6:.1f}' for each in seconds.values())} |")


if __name__ == "__main__":
    main()
