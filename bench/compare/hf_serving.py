"""Stock transformers against a patched model: caches, padded prompts, short calls and continuous batching."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import tkern.hf

from .hf import STEPS, TYPES, decode
from .race import Contestant, Run, race

# Llama 3 8B's layers, for a machine that cannot download a model.
RANDOM = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4, "num_key_value_heads": 8}


def filled(cache: Any, model: Any, tokens: int) -> Any:
    """As a prompt leaves it, without the minutes that a slow prefill takes."""
    probe = model(torch.zeros(1, 1, dtype=torch.long, device=model.device)).cache
    k = torch.randn_like(probe.layers[0].keys.expand(-1, -1, tokens, -1))
    for index in range(len(probe.layers)):
        cache.update(k, k, index)
    return cache


def megabytes(cache: Any) -> float:
    if isinstance(cache, tkern.hf.Cache):
        return cache.nbytes / 1e6
    return float(sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers) / 1e6)


def timed(runs: dict[str, Run], device: torch.device, rounds: int) -> dict[str, float]:
    def finished(run: Run) -> None:
        run()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return race({name: Contestant([partial(finished, run)]) for name, run in runs.items()}, rounds)


def compare_caches(stock: Any, patched: Any, arguments: argparse.Namespace) -> None:
    config, context = stock.config, arguments.context
    ours = partial(tkern.hf.Cache, config)
    entrants: dict[str, tuple[Any, Callable[[], Any]]] = {
        "Stock": (stock, partial(transformers.DynamicCache, config=config)),
        "Stock, static cache": (stock, partial(transformers.StaticCache, config, context + STEPS)),
        "Patched": (patched, partial(transformers.DynamicCache, config=config)),
        **{f"Patched, `{name}`": (patched, partial(ours, format=name)) for name in ("f16", "q8_0", "q4_0")},
        "Patched, `q4_0`, 128 exact tokens": (patched, partial(ours, format="q4_0", exact_tokens=128)),
    }
    caches = {name: filled(make(), model, context) for name, (model, make) in entrants.items()}
    tokens = torch.randint(config.vocab_size, (1, STEPS), device=stock.device)
    runs: dict[str, Run] = {name: partial(decode, entrants[name][0], x, tokens) for name, x in caches.items()}
    seconds = timed(runs, stock.device, arguments.rounds)
    print(f"| Decode at {context} tokens | MB | Tokens a second | Over stock |\n|---|---|---|---|")
    for name, each in seconds.items():
        print(
            f"| {name} | {megabytes(caches[name]):.0f} | {STEPS / each:.1f} | {seconds['Stock'] / each:.2f} |"
        )


def compare_prompts(stock: Any, patched: Any, arguments: argparse.Namespace) -> None:
    length, device = arguments.prompt, stock.device
    tokens = torch.randint(stock.config.vocab_size, (4, length), device=device)
    left = (torch.arange(length) >= torch.arange(4)[:, None] * length // 8).long().to(device)
    print(f"| Prefill of 4 x {length}, ms | Stock | Patched | Over stock |\n|---|---|---|---|")
    for name, mask in (("No padding", None), ("Left padding", left), ("Right padding", left.flip(1))):
        runs: dict[str, Run] = {
            key: partial(model, tokens, mask, logits_to_keep=1)
            for key, model in (("stock", stock), ("patched", patched))
        }
        theirs, ours = timed(runs, device, arguments.rounds).values()
        print(f"| {name} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} | {theirs / ours:.2f} |", flush=True)


def compare_short_calls(stock: Any, patched: Any, arguments: argparse.Namespace) -> None:
    """Where the time to make each call counts most."""
    device, models = stock.device, {"stock": stock, "patched": patched}
    tokens = torch.randint(stock.config.vocab_size, (4, 16), device=device)
    left = (torch.arange(16) >= 3 * torch.arange(4)[:, None]).long().to(device)
    steps = {"min_new_tokens": STEPS, "max_new_tokens": STEPS, "do_sample": False, "pad_token_id": 0}
    calls: dict[str, Callable[[Any], Any]] = {
        "Prompt of 1 x 4": lambda model: model(tokens[:1, :4], logits_to_keep=1),
        "Prompt of 1 x 16": lambda model: model(tokens[:1], logits_to_keep=1),
        "Prompt of 4 x 16, left padding": lambda model: model(tokens, left, logits_to_keep=1),
        "Prompt of 4 x 16, right padding": lambda model: model(tokens, left.flip(1), logits_to_keep=1),
        f"{STEPS} new tokens after 1 x 4": lambda model: model.generate(tokens[:1, :4], **steps),
        f"{STEPS} new tokens after 4 x 16, left padding": lambda model: model.generate(
            tokens, attention_mask=left, **steps
        ),
    }
    print("| Short calls, ms | Stock | Patched | Over stock |\n|---|---|---|---|")
    for name, call in calls.items():
        runs: dict[str, Run] = {key: partial(call, model) for key, model in models.items()}
        theirs, ours = timed(runs, device, arguments.rounds).values()
        print(f"| {name} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} | {theirs / ours:.2f} |", flush=True)


def compare_batching(stock: Any, patched: Any, arguments: argparse.Namespace) -> None:
    lengths = [arguments.prompt * part // 8 for part in range(1, 9)]
    requests = [torch.randint(stock.config.vocab_size, (length,)).tolist() for length in lengths]
    settings = transformers.GenerationConfig(max_new_tokens=32, do_sample=False, eos_token_id=-1)

    def serve(model: Any) -> None:
        pool = transformers.ContinuousBatchingConfig(
            num_blocks=arguments.prompt // 32 + 16, max_batch_tokens=1024
        )
        results = model.generate_batch(
            requests, settings, continuous_batching_config=pool, progress_bar=False
        )
        if any(len(each.generated_tokens) != settings.max_new_tokens for each in results.values()):
            raise SystemExit("a request failed")

    runs: dict[str, Run] = {"stock": partial(serve, stock), "patched": partial(serve, patched)}
    theirs, ours = timed(runs, stock.device, arguments.rounds).values()
    print(f"generate_batch, 8 prompts of up to {arguments.prompt} tokens and 32 new ones: ", end="")
    print(f"stock {theirs:.2f} s, patched {ours:.2f} s, {theirs / ours:.2f} times as fast")


PARTS = {
    "caches": compare_caches,
    "prompts": compare_prompts,
    "short": compare_short_calls,
    "batching": compare_batching,
}


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare.hf_serving", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or random")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--type", choices=TYPES, default="bf16")
    parser.add_argument("--context", type=int, default=8192)
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    auto, dtype = transformers.AutoModelForCausalLM, TYPES[arguments.type]
    if arguments.model == "random":
        with torch.device(arguments.device):
            loaded = auto.from_config(transformers.LlamaConfig(**RANDOM), dtype=dtype).eval()
    else:
        loaded = auto.from_pretrained(arguments.model, dtype=dtype).to(arguments.device)
    stock, patched = copy.deepcopy(loaded), tkern.hf.patch(copy.deepcopy(loaded))
    for part in arguments.parts:
        PARTS[part](stock, patched, arguments)


if __name__ == "__main__":
    main()
