"""Prints llama-bench's tokens a second with tkern on, against stock llama.cpp's better attention."""

import argparse
import json
import os
import subprocess
from pathlib import Path


def measure(arguments: argparse.Namespace, depth: int, options: str, tkern: bool) -> list[float]:
    """The best repetition of prefill and of decode."""
    command = [str(arguments.folder / "bin/llama-bench"), "-m", str(arguments.folder / "model.gguf")]
    command += (
        f"-o json -p 512 -n 32 -d {depth} -t {arguments.threads} -r {arguments.repetitions} {options}".split()
    )
    environment = {**os.environ, "TKERN_GGML": str(int(tkern))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return [max(test["samples_ts"]) for test in json.loads(done.stdout)]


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
    print("| Tokens/s | Cache | Depth | tkern | Stock, -fa 1 | Stock, -fa 0 | Lead |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for cache in arguments.caches:
        for depth in arguments.depths:
            flash = f"-fa 1 -ctk {cache} -ctv {cache}"
            plain = f"-fa 0 -ctk {cache}"  # Without flash attention, llama.cpp cannot quantize V.
            runs = [
                measure(arguments, depth, *run) for run in ((flash, True), (flash, False), (plain, False))
            ]
            for work, (ours, *stock) in zip(("Prefill", "Decode"), zip(*runs, strict=True), strict=True):
                rates = " | ".join(f"{rate:.1f}" for rate in (ours, *stock))
                print(f"| {work} | {cache} | {depth} | {rates} | {ours / max(stock):.2f} |", flush=True)


if __name__ == "__main__":
    main()
