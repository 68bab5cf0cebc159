"""Times the attention calls of a serving engine beside the fastest of FlashInfer, cuDNN and FlexAttention.

A figure is the median of 21 replays of a CUDA graph of one call, each after the L2 cache is flushed. The
error is relative, in the 2-norm, against a few rows computed in f32 or better.
"""

import argparse
import re
import statistics
import sys

import torch
from serving_calls import DECODE, PREFILL, VARIATIONS, Call, Problem
from timing import heading, line, require_gpu

REPLAYS = 21
WORST_ERROR = 0.1  # past which a contestant computed something else


def cold_microseconds(call: Call) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    evictor = torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    times = []
    for _ in range(REPLAYS):
        start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
        evictor.sum()  # also keeps the GPU busy while the graph is enqueued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times)


def measure(problem: Problem, call: Call) -> tuple[float, float]:
    """Microseconds and error."""
    error = problem.error(call())
    if not error < WORST_ERROR:
        raise ValueError(f"the result is off by {error:.2g}")
    return cold_microseconds(call), error


def time_peers(title: str, problem: Problem) -> dict[str, float]:
    from serving_peers import peers_of

    times = {}
    for name, make in peers_of(problem).items():
        try:
            times[name] = measure(problem, make())[0]
        except (RuntimeError, ValueError) as error:
            print(f"{name} is left out of {title}: {str(error)[:200]}", file=sys.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=re.compile, default="", help="a pattern for their titles")
    parser.add_argument("--alone", action="store_true", help="without the peers, which compile for minutes")
    arguments = parser.parse_args()
    require_gpu(parser)
    for kind, rows in {"Prefill": PREFILL, "Decode": DECODE, "Variation": VARIATIONS}.items():
        alone = arguments.alone or rows is VARIATIONS
        heading(kind, "tkern, us", "Error", *([] if alone else ["Fastest peer", "us", "Lead"]))
        leads = []
        for title in filter(arguments.rows.search, rows):
            problem = rows[title]()
            peers = {} if alone else time_peers(title, problem)
            ours, error = measure(problem, problem.ours())
            cells = [f"{ours:.1f}", f"{error:.4f}"]
            if peers:
                best = min(peers, key=peers.__getitem__)
                leads.append(peers[best] / ours)
                cells += [best, f"{peers[best]:.1f}", f"{leads[-1]:.2f}"]
            line(title, *cells)
        if leads:
            print(f"\nGeometric mean of the leads: {statistics.geometric_mean(leads):.2f}")


if __name__ == "__main__":
    main()
