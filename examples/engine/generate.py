"""Continues a prompt with a Llama or Qwen3 model, choosing the likeliest token at each step."""

import argparse
import io
import subprocess
import sys
from pathlib import Path

from front import (
    DEFAULT_MODEL,
    Engine,
    EngineError,
    TextStream,
    find_model,
    load_tokenizer,
    unapplied_settings,
)


def read_prompt(argument: str) -> str:
    given = sys.stdin.buffer.read() if argument == "-" else argument.encode(errors="surrogateescape")
    try:
        return given.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EngineError(f"the prompt is not UTF-8: {error.reason} at byte {error.start}") from error


def generate(arguments: argparse.Namespace, engine_options: list[str]) -> None:
    text = read_prompt(arguments.prompt)
    folder = find_model(arguments.model, arguments.engine)
    tokenizer = load_tokenizer(folder)
    prompt = tokenizer.encode(text).ids
    stream = TextStream(tokenizer, prompt)
    unprinted = [text]  # The prompt is echoed once the engine has accepted it.

    def show(token: int) -> None:
        print(*unprinted, stream.add(token), sep="", end="", flush=True)
        unprinted.clear()

    with Engine(arguments.engine, folder, engine_options) as engine:
        result = engine.run([prompt], show, new_tokens=arguments.new_tokens, stop_at_end=True)
    print(*unprinted, stream.rest(), sep="", flush=True)
    if unapplied := unapplied_settings(folder):
        print(
            f"warning: generation_config.json sets {', '.join(unapplied)}, which is not applied",
            file=sys.stderr,
        )
    report = f"prefill: {len(prompt)} tokens, {len(prompt) / result.prefill_seconds:.1f} tokens/s"
    if result.decode_steps:
        report += f"; decode: {result.decode_steps} tokens, {result.decode_rate:.1f} tokens/s"
    print(f"{report}; KV cache: {result.cache_bytes / 1e6:.1f} MB", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run generate", description=__doc__, add_help=False, allow_abbrev=False
    )
    parser.add_argument("prompt", nargs="?", help="the text to continue, or - to read it from standard input")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a folder or a hub name (default: %(default)s)"
    )
    parser.add_argument("-n", "--new-tokens", type=int, default=64, help="at most (default: %(default)s)")
    parser.add_argument("--engine", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("-h", "--help", action="store_true", help="show these options and the engine's")
    switches = ["--hadamard", "--chunk-invariant", "--mapped-weights"]
    valued = ["--device", "--threads", "--kv", "--k-format", "--v-format", "--exact-tokens"]
    valued += ["--exact-layers", "--exact-format", "--page-size"]
    for name in switches + valued:  # The engine describes and checks these.
        parser.add_argument(
            name, dest=name, action="store_true" if name in switches else "store", help=argparse.SUPPRESS
        )
    arguments = parser.parse_args()
    if arguments.help:
        print(parser.format_help(), flush=True)
        sys.exit(subprocess.call([arguments.engine, "--help"]))
    if arguments.prompt is None:
        parser.error("give a prompt")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that is not UTF-8
    given = vars(arguments)
    options = [name for name in switches if given[name]]
    options += [f"{name}={given[name]}" for name in valued if given[name] is not None]
    try:
        generate(arguments, options)
    except EngineError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
