"""Eight random layers of Qwen3.5-0.8B's shape in transformers, stock against patched."""

import argparse
import copy
from functools import partial
from typing import Any

import torch
import transformers

import tkern.hf

from .hf import STEPS, TYPES
from .race import Contestant, race

SHAPE = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "vocab_size": 1024,  # The layers alone are timed, without the output projection.
}


def decode(model: Any, cache: Any, tokens: torch.Tensor) -> None:
    for token in tokens.split(1, dim=1):
        model(token, cache=cache)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare.hf_hybrid", description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--type", choices=TYPES, default="f32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="the best one counts")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    config = transformers.AutoConfig.for_model("qwen3_5_text", **SHAPE)
    stock = transformers.AutoModel.from_config(config, dtype=TYPES[arguments.type]).eval()
    models = {"stock": stock, "patched": tkern.hf.patch(copy.deepcopy(stock))}
    prompt = torch.randint(config.vocab_size, (1, arguments.tokens))
    results = {name: model(prompt) for name, model in models.items()}
    theirs, ours = (each.last_hidden_state.float() for each in results.values())
    if not (error := (ours - theirs).norm() / theirs.norm()) < (1e-4 if arguments.type == "f32" else 0.05):
        raise SystemExit(f"the patched model differs from stock by {error:.1e}")

    steps = prompt[:, :STEPS]
    print("| Tokens a second | Stock | Patched | Over stock |\n|---|---|---|---|")
    for title, tokens, runs in (
        ("Prefill", arguments.tokens, {name: partial(model, prompt) for name, model in models.items()}),
        (
            "Decode",
            STEPS,
            {name: partial(decode, models[name], x.cache, steps) for name, x in results.items()},
        ),
    ):
        before, after = race(
            {name: Contestant([run]) for name, run in runs.items()}, arguments.rounds
        ).values()
        print(
            f"| {title} | {tokens / before:.1f} | {tokens / after:.1f} | {before / after:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
