"""Times causal prefill in bf16 beside cuDNN and FlashAttention 2, prints a Markdown table and draws a chart.

Timing is as in timing.py. The contestants take turns, each figure is the median of its rounds, and tkern's
outputs must agree with cuDNN's. A call counts as 2 * heads * tokens^2 * dim operations for each sequence.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import torch
from timing import (
    CUDNN,
    FLASH,
    PAGE_SIZE,
    Inputs,
    Kernel,
    Shape,
    heading,
    in_shuffled_pages,
    line,
    microseconds,
    peer_attention,
    require_gpu,
)

import tkern

SHAPES = [
    Shape(8, 9, 3, 64, 2048),
    Shape(1, 32, 8, 128, 512),
    Shape(4, 32, 8, 128, 2048),
    Shape(1, 32, 8, 128, 8192),
    Shape(1, 32, 8, 128, 32768),
    Shape(2, 8, 2, 256, 8192),
]
DENSE, PAGED = "tkern", f"tkern, pages of {PAGE_SIZE}"
COLORS = {FLASH: "#cbd5e0", CUDNN: "#718096", DENSE: "#2b6cb0", PAGED: "#90cdf4"}
REST_SECONDS = 0.1  # so that no contestant inherits the clock that the last one's power draw left

Rates = dict[str, float]


def paged_inputs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The arguments of paged_prefill for the same problem."""
    batch, _, keys, _ = k.shape
    starts = keys * torch.arange(batch + 1, device="cuda", dtype=torch.int32)
    return q.transpose(1, 2).flatten(0, 1).contiguous(), *in_shuffled_pages(k, v), starts


def paged_prefill(*arguments: torch.Tensor) -> torch.Tensor:
    q, k_pages, v_pages, table, lengths, starts = arguments
    return tkern.paged_attention(q, k_pages, v_pages, table, lengths, query_starts=starts)


def measure(shape: Shape, rounds: int) -> Rates:
    """TFLOP/s of each contestant."""
    dense = partial(shape.inputs, shape.keys)
    contestants: dict[str, tuple[Kernel, Inputs]] = {
        FLASH: (peer_attention(FLASH, causal=True), dense),
        CUDNN: (peer_attention(CUDNN, causal=True), dense),
        DENSE: (partial(tkern.attention, causal=True), dense),
        PAGED: (paged_prefill, lambda: paged_inputs(*dense())),
    }
    sample = dense()
    ours = contestants[DENSE][0](*sample)
    torch.testing.assert_close(ours, contestants[CUDNN][0](*sample), atol=2**-6, rtol=2**-6)
    paged = contestants[PAGED][0](*paged_inputs(*sample))
    torch.testing.assert_close(paged, ours.transpose(1, 2).flatten(0, 1), atol=0, rtol=0)

    moved_bytes = shape.kv_bytes * (1 + shape.heads / shape.kv_heads)
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, (kernel, inputs) in contestants.items():
            time.sleep(REST_SECONDS)
            times[name].append(microseconds(kernel, inputs, moved_bytes))
    operations = 2 * shape.batch * shape.heads * shape.keys**2 * shape.dim
    return {name: operations / statistics.median(each) / 1e6 for name, each in times.items()}


def draw_chart(results: dict[Shape, Rates], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panel = figure.subplots()
    for index, (name, color) in enumerate(COLORS.items()):
        places = [column + (index - 1.5) * 0.21 for column in range(len(results))]
        bars = panel.bar(places, [rates[name] for rates in results.values()], 0.2, color=color, label=name)
        panel.bar_label(bars, fmt="%.0f", fontsize=8)
    panel.set_xticks(range(len(results)), [str(shape).replace(", ", "\n") + " tokens" for shape in results])
    panel.set_ylabel("TFLOP/s")
    panel.set_title(f"Causal prefill in bf16, {torch.cuda.get_device_name()}", loc="left", fontweight="bold")
    panel.legend(frameon=False, loc="upper left")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an image file to write")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    require_gpu(parser)
    heading("Prefill, TFLOP/s", *COLORS, f"Over {FLASH}", f"Over {CUDNN}", "Paged over dense")
    results = {}
    for shape in SHAPES:
        rates = results[shape] = measure(shape, arguments.rounds)
        ratios = (rates[DENSE] / rates[FLASH], rates[DENSE] / rates[CUDNN], rates[PAGED] / rates[DENSE])
        line(shape, *[f"{rates[name]:.0f}" for name in COLORS], *[f"{ratio:.2f}" for ratio in ratios])
    print()
    for peer in (FLASH, CUDNN):
        lead = statistics.geometric_mean(rates[DENSE] / rates[peer] for rates in results.values())
        print(f"Geometric mean over {peer}: {lead:.2f}")
    if arguments.chart is not None:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
