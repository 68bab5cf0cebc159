"""Prints a table of what each KV format costs and saves on real text."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from front import DEFAULT_MODEL, Engine, find_model, load_tokenizer, real_text
from numpy.typing import NDArray

FORMATS = ["q8_0", "fp8_e4m3", "q4_1", "q4_0", "affine3", "affine2"]
CACHES = [
    "--kv f16",
    "--kv bf16",
    *(f"--kv {name}" for name in FORMATS),
    "--kv q4_0 --hadamard",
    "--k-format q8_0 --v-format q4_0",
    *(f"--kv {name} --exact-tokens 128" for name in ["q4_0", "affine2"]),
    "--kv q4_0 --exact-tokens 128 --hadamard",
    "--kv q4_0 --exact-tokens 128 --hadamard --exact-layers 0,1",
]
# Pages age between chunks, so small chunks make each token see the cache nearly as it would in decode.
CHUNK = 32


def read_log_probabilities(path: Path, rows: int) -> NDArray[np.float32]:
    logits = np.fromfile(path, np.float32).reshape(rows, -1)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=2048, help="of text")
    parser.add_argument("--scored", type=int, default=256, help="the last tokens, whose logits are compared")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3, help="of timing, in which the caches take turns")
    parser.add_argument(
        "--cache", action="append", help="engine options for one row; the first is the baseline"
    )
    arguments = parser.parse_args()
    folder = find_model(arguments.model, arguments.engine)
    text = load_tokenizer(folder).encode(real_text()).ids[: arguments.tokens]
    caches = arguments.cache or CACHES

    with contextlib.ExitStack() as stack:
        logits = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "logits"
        engines: list[Engine] = []
        cells, baseline = [], None
        for cache in caches:
            print(f"{len(engines) + 1} of {len(caches)}: {cache}", file=sys.stderr)
            engine = stack.enter_context(
                Engine(arguments.engine, folder, ["--threads", arguments.threads, *cache.split()])
            )
            result = engine.run(
                [text], new_tokens=1, chunk=CHUNK, prompt_logits=arguments.scored, logits=logits
            )
            ours = read_log_probabilities(logits, arguments.scored)
            baseline = ours if baseline is None else baseline
            divergence = (np.exp(baseline) * (baseline - ours)).sum(axis=1).mean()
            agreement = (baseline.argmax(axis=1) == ours.argmax(axis=1)).mean()
            engines.append(engine)
            cells.append(
                f"`{cache}` | {result.cache_bytes / len(text):,.0f} | {divergence:.2g} | {agreement:.1%}"
            )
        rates = [
            [engine.run([text[:1]], new_tokens=13, resume=True).decode_rate for engine in engines]
            for _ in range(arguments.rounds)
        ]

    print("| Cache | Bytes a token | KL divergence | Greedy agreement | Decode, tokens/s |")
    print("|---|--:|--:|--:|--:|")
    for row, rate in zip(cells, np.max(rates, axis=0), strict=True):
        print(f"| {row} | {rate:.1f} |")


if __name__ == "__main__":
    main()
