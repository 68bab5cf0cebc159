"""Tokens a second of a model in transformers, stock against patched. Needs the `hf` extra."""

import argparse
import copy
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import tkern.hf

from .race import Contestant, race

TYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
STEPS = 8


def random_cache(model: Any, tokens: int) -> Any:
    """A dynamic cache as a prompt leaves it, without the minutes that a slow prefill takes."""
    cache = model(torch.zeros(1, 1, dtype=torch.long)).cache
    for index, layer in enumerate(cache.layers):
        k, v = (torch.randn_like(x.expand(-1, -1, tokens - 1, -1)) for x in (layer.keys, layer.values))
        cache.update(k, v, index)
    return cache


def decode(model: Any, cache: Any, tokens: torch.Tensor) -> None:
    for token in tokens.split(1, dim=1):
        model(token, cache=cache)
    cache.crop(-tokens.shape[1])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare.hf", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--phases", nargs="+", choices=("prefill", "decode"), default=["prefill", "decode"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="of decode; the best one counts")
    parser.add_argument("--prefill-rounds", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    print("| Tokens a second | Stock | Patched, `linear=False` | Patched, `linear=True` |\n|---|---|---|---|")
    for name in arguments.types:
        stock = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=TYPES[name])
        models = {
            "stock": copy.deepcopy(stock),  # like the others, in memory of its own
            "patched": tkern.hf.patch(copy.deepcopy(stock), linear=False),
            "linear": tkern.hf.patch(copy.deepcopy(stock), linear=True),
        }
        prompt = torch.randint(stock.config.vocab_size, (1, arguments.context))
        cache = random_cache(stock, arguments.context)
        for phase in arguments.phases:
            if phase == "prefill":
                tokens, rounds = arguments.context, arguments.prefill_rounds
                runs = {key: partial(model, prompt, logits_to_keep=1) for key, model in models.items()}
            else:
                tokens, rounds = STEPS, arguments.rounds
                runs = {
                    key: partial(decode, model, cache, prompt[:, :STEPS]) for key, model in models.items()
                }
            seconds = race({key: Contestant([run]) for key, run in runs.items()}, rounds)
            cells = (f"{tokens / each:.1f} ({seconds['stock'] / each:.2f}x)" for each in seconds.values())
            print(f"| {name} {phase} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
