"""PyTorch's scaled_dot_product_attention beside tkern's function, and as tkern.sdpa.enable() serves it."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

import tkern.sdpa

from .race import Contestant, Run, race

# Batch, heads, KV heads, queries, keys, head size, and what hides keys.
Shape = tuple[int, int, int, int, int, int, str]
SHAPES: dict[str, list[Shape]] = {
    "cpu": [
        (1, 6, 6, 1, 32, 64, "none"),
        (1, 6, 6, 1, 1500, 64, "none"),
        (1, 32, 8, 1, 8192, 128, "none"),
        (8, 12, 12, 32, 32, 64, "padding"),
        (1, 6, 6, 257, 257, 64, "none"),
        (1, 6, 6, 1500, 1500, 64, "none"),
        (1, 8, 2, 1024, 1024, 128, "causal"),
        (1, 8, 8, 512, 512, 64, "bias"),
    ],
    "cuda": [
        (1, 32, 8, 1, 2048, 128, "none"),
        (1, 32, 8, 1, 65536, 128, "none"),
        (64, 32, 8, 1, 4096, 128, "none"),
        (64, 32, 32, 1, 1024, 128, "padding"),
        (64, 12, 12, 257, 257, 64, "none"),
        (16, 20, 20, 1500, 1500, 64, "none"),
        (1, 32, 8, 2048, 2048, 128, "causal"),
        (1, 32, 8, 8192, 8192, 128, "causal"),
        (1, 16, 16, 8192, 8192, 128, "none"),
        (4, 32, 32, 2048, 2048, 128, "padding"),
        (4, 16, 16, 2048, 2048, 64, "bias"),
    ],
}


def call_of(shape: Shape, dtype: torch.dtype, device: str) -> Callable[[Callable[..., Any]], Any]:
    batch, heads, kv_heads, queries, keys, dim, hiding = shape
    random = partial(torch.randn, dtype=dtype, device=device)
    q = random(batch, queries, heads, dim).transpose(1, 2)
    k, v = random(2, batch, kv_heads, keys, dim)
    mask = random(1, heads, queries, keys) if hiding == "bias" else None
    if hiding == "padding":
        lengths = torch.linspace(keys // 2, keys, batch, device=device)
        mask = (torch.arange(keys, device=device) < lengths[:, None])[:, None, None]
    return lambda function: function(
        q, k, v, mask, is_causal=hiding == "causal", enable_gqa=heads != kv_heads
    )


def models() -> Iterator[tuple[str, Run]]:
    from transformers import AutoModel, WhisperForConditionalGeneration

    whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound, prompt = torch.randn(1, 80, 3000), torch.tensor([[50258, 50259, 50359, 50363]])
    yield "whisper-tiny, 30 s of sound", lambda: whisper(sound, decoder_input_ids=prompt).logits
    dino = AutoModel.from_pretrained("facebook/dinov2-small")
    for pixels in (224, 518):
        image = torch.randn(1, 3, pixels, pixels)
        yield f"dinov2-small, {pixels} pixels", partial(lambda x: dino(x).last_hidden_state, image)


def milliseconds(runs: dict[str, Run], device: str, rounds: int) -> dict[str, float]:
    repeats = 8 if device == "cuda" else 1  # so that launches overlap the kernels, as in a model

    def timed(run: Run) -> None:
        for _ in range(repeats):
            run()
        if device == "cuda":
            torch.cuda.synchronize()

    best: dict[str, float] = {}
    for _, name in itertools.product(range(rounds), runs):
        (tkern.sdpa.enable if name == "enabled" else tkern.sdpa.disable)()
        runs[name]()
        seconds = race({name: Contestant([partial(timed, runs[name])])}, 1)[name] / repeats
        best[name] = min(best.get(name, seconds), seconds)
    tkern.sdpa.disable()
    return {name: 1e3 * seconds for name, seconds in best.items()}


def compare_calls(device: str, rounds: int) -> None:
    print("| Batch x heads x size | Queries x keys | Mask | Type | PyTorch, ms | Function | Enabled |")
    print("|---" * 7 + "|")
    for dtype, shape in itertools.product((torch.float32, torch.bfloat16), SHAPES[device]):
        batch, heads, kv_heads, queries, keys, dim, hiding = shape
        if device == "cuda" and dtype == torch.float32 and queries * keys > 1 << 22:
            continue  # PyTorch may store the scores.
        call = call_of(shape, dtype, device)
        theirs = partial(call, scaled_dot_product_attention)
        ours = partial(call, tkern.sdpa.scaled_dot_product_attention)
        torch.testing.assert_close(ours(), theirs(), rtol=0.05, atol=0.05)
        times = milliseconds({"stock": theirs, "function": ours, "enabled": theirs}, device, rounds)
        stock = times["stock"]
        print(
            f"| {batch} x {heads}/{kv_heads} x {dim} | {queries} x {keys} | {hiding} | {str(dtype)[6:]} "
            f"| {stock:.3f} | {stock / times['function']:.2f}x | {stock / times['enabled']:.2f}x |"
        )


def compare_models(rounds: int) -> None:
    print("| Model, f32 | Stock, ms | Enabled | Largest difference |\n|---|---|---|---|")
    for title, run in models():
        expected: Any = run()
        with tkern.sdpa.enable():
            difference = (run() - expected).abs().max()
        times = milliseconds({"stock": run, "enabled": run}, "cpu", rounds)
        stock = times["stock"]
        print(f"| {title} | {stock:.0f} | {stock / times['enabled']:.2f}x | {difference:.0e} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=["cpu", "cuda", "models"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with torch.no_grad():
        if arguments.subject == "models":
            compare_models(arguments.rounds)
        else:
            compare_calls(arguments.subject, arguments.rounds)


if __name__ == "__main__":
    main()
