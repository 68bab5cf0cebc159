"""Times tkern beside PyTorch, ONNX Runtime and ggml. Shapes are heads / KV heads x head size, keys."""

import argparse
import importlib.metadata
import itertools
import re
from pathlib import Path

import cpuinfo
import torch

import tkern

from . import attention, recurrent, report, rows
from .race import Outcome, run_heat


def describe_setting(threads: int) -> str:
    packages = ("torch", "onnxruntime", "llama-cpp-python")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"{cpuinfo.get_cpu_info()['brand_raw']}, {tkern.simd_target()}, {threads} threads; {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run compare", description=__doc__)
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern for the rows' titles"
    )
    parser.add_argument("--list", action="store_true", help="print the titles and stop")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="the best one counts")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="write compare.md and compare.png there")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(arguments.threads)
    tkern.set_num_threads(arguments.threads)

    outcomes: list[Outcome] = []
    for heat in itertools.chain(*(each.heats(arguments.threads) for each in (attention, rows, recurrent))):
        selected = [row for row in heat.rows if arguments.filter.search(row.title)]
        if arguments.list:
            print(*(f"{row.title}\n" for row in selected), sep="", end="")
            continue
        for outcome in run_heat(heat, selected, arguments.rounds):
            print(report.progress_line(outcome), flush=True)
            outcomes.append(outcome)
    if arguments.list:
        return
    if not outcomes:
        parser.error(f"no row's title matches {arguments.filter.pattern!r}; --list prints them")
    print(f"\n{report.summary(outcomes)}")
    if arguments.out:
        setting = describe_setting(arguments.threads)
        (arguments.out / "compare.md").write_text(report.markdown(outcomes, setting))
        report.draw_chart(outcomes, setting, arguments.out / "compare.png")


if __name__ == "__main__":
    main()
