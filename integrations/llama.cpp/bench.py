"""Prints llama-bench's tokens a second with tkern on, against stock llama.cpp's better attention."""

import argparse
import json
import os
import subprocess
from pathlib import Path

# Each column's TKERN_GGML, and whether it has flash attention.
COLUMNS = {
    "tkern": ("1", True),
    "Attention alone": ("attention", True),
    "Stock, `-fa 1`": ("0", True),
    "Stock, `-fa 0`": ("0", False),
}


def measure(arguments: argparse.Namespace, cache: str, depth: int, setting: str, flash: bool) -> list[float]:
    """The best repetition of prefill and of decode. Without flash attention, llama.cpp cannot quantize V."""
    command = [str(arguments.folder / "bin/llama-bench"), "-m", str(arguments.folder / "model.gguf")]
    command += f"-o json -p 512 -n 32 -d {depth} -t {arguments.threads} -r {arguments.repetitions}".split()
    command += f"-fa {int(flash)} -ctk {cache} -ctv {cache if flash else 'f16'}".split()
    environment = {**os.environ, "TKERN_GGML": setting}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return [max(test["samples_ts"]) for test in json.loads(done.stdout)]


def print_rows(arguments: argparse.Namespace, cache: str, depth: int) -> None:
    """With no cache to fill a run is short, so the columns take turns and noise hits them all."""
    turns = [
        [measure(arguments, cache, depth, *column) for column in COLUMNS.values()]
        for _ in range(2 if depth == 0 else 1)
    ]
    for test, work in enumerate(("Prefill", "Decode")):
        rates = [max(run[test] for run in runs) for runs in zip(*turns, strict=True)]
        cells = [f"{rate:.1f}" for rate in rates] + [f"{rate / max(rates[2:]):.2f}" for rate in rates[:2]]
        print(f"| {work} | {cache} | {depth} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run llama-cpp [SOURCE]", description=__doc__)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--depths", type=int, nargs="+", default=[0, 8192], help="tokens already in the cache"
    )
    parser.add_argument(
        "--caches", nargs="+", default=["f16"], help="such as q8_0, on which stock takes minutes"
    )
    parser.add_argument("--threads", type=int, default=min(2, os.cpu_count() or 1))
    parser.add_argument("--repetitions", type=int, default=3)
    arguments = parser.parse_args()
    print(f"| Work | Cache | Depth | {' | '.join(COLUMNS)} | Lead | Of attention alone |")
    print("|---|---|" + "--:|" * (len(COLUMNS) + 3))
    for depth in arguments.depths:
        for cache in arguments.caches:
            print_rows(arguments, cache, depth)


if __name__ == "__main__":
    main()
