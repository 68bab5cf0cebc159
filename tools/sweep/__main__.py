"""Compares a small random model of each type in transformers, patched, with its eager attention."""

import argparse
import collections
import contextlib
import gc
import multiprocessing
import resource
import sys
import warnings
from typing import Any
from unittest import mock

import torch
import transformers

import tkern
import tkern.hf

from .calls import Call, calls, inputs, with_other_padding
from .models import candidates, model_types

TOLERANCE = 2e-3  # of an output's largest value
SECONDS = 30  # of CPU time for a type's eager results
FAULTS = ("WRONG", "CRASHED")
# The arguments that tkern.hf refuses, by which its errors start.
REFUSALS = ("block_indices:", "output_attentions:", "dropout:", "sinks: tkern")


def run(call: Call, model: Any) -> list[torch.Tensor]:
    torch.manual_seed(2)
    return call(model)


def expected_of(call: Call, model: Any) -> list[torch.Tensor]:
    """NaN where nothing is expected."""
    outputs, other = run(call, model), with_other_padding(call)
    if other is not None:
        pairs = zip(outputs, run(other, model), strict=True)
        outputs = [
            x.where(torch.isclose(x, y, 1e-5, 1e-5).all(-1, keepdim=True), torch.nan) for x, y in pairs
        ]
    if not any(x.isfinite().any() for x in outputs):
        raise ArithmeticError("eager attention gives nothing, or NaN")
    return outputs


def eager_results(kind: str) -> tuple[Any, dict[str, tuple[Call, list[torch.Tensor]]]]:
    """The first model that runs, and the calls that it takes with their results."""
    errors: list[str] = []
    for model in candidates(kind, errors):
        for arguments in inputs(model):
            results = {}
            for name, call in calls(model, arguments).items():
                try:
                    results[name] = call, expected_of(call, model)
                except Exception as error:
                    errors.append(repr(error))
                    if name == "plain":
                        break
            if results:
                return model, results
        if not list(inputs(model)):
            break
    raise LookupError(errors[0] if errors else "its inputs are of no known kind")


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    finite = expected.abs() < 1e30
    if not finite.any():
        return 0.0
    return float((actual - expected)[finite].abs().max() / expected[finite].abs().max().clamp(min=1e-6))


def compare(model: Any, results: dict[str, tuple[Call, list[torch.Tensor]]]) -> tuple[str, str]:
    with mock.patch.object(tkern, "attention", wraps=tkern.attention) as attention:
        for name, (call, expected) in results.items():
            try:
                errors = [error_of(*pair) for pair in zip(run(call, model), expected, strict=True)]
            except Exception as error:
                refused = isinstance(error, ValueError) and str(error).startswith(REFUSALS)
                return "refused" if refused else "CRASHED", f"{name}: {error!r}"
            if not all(error <= TOLERANCE for error in errors):
                return "WRONG", f"{name}: off by {max(errors):.2g}"
    return "matches" if attention.called else "matches, with attention of its own", ", ".join(results)


def is_chaotic(model: Any, results: dict[str, tuple[Call, list[torch.Tensor]]]) -> bool:
    """As when a model picks its top few among scores that are all but equal."""
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.mul_(1 + 2e-7 * torch.randn_like(parameter))
    return compare(model, results)[0] == "WRONG"


@torch.no_grad()
def judge(kind: str, pipe: Any) -> None:
    """Sends a verdict for each stage, so that the last one stands if the process dies."""
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, 4 * SECONDS))
    pipe.send(("not built", "it took too long, or too much memory"))
    try:
        model, results = eager_results(kind)
    except Exception as error:
        pipe.send(("has no model" if isinstance(error, ModuleNotFoundError) else "not built", str(error)))
        return
    resource.setrlimit(resource.RLIMIT_CPU, (4 * SECONDS, 4 * SECONDS))
    pipe.send(("CRASHED", "patch raised, or the process died or hung"))
    verdict = compare(tkern.hf.patch(model), results)
    if verdict[0] == "WRONG" and is_chaotic(tkern.hf.unpatch(model), results):
        verdict = (
            "not judged",
            f"a rounding of the weights changes eager attention's result too; {verdict[1]}",
        )
    pipe.send(verdict)


def judge_in_a_process(kind: str) -> tuple[str, str]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=judge, args=(kind, sender))
    process.start()
    sender.close()
    verdict = "CRASHED", "the process did not start"
    with contextlib.suppress(EOFError):
        while receiver.poll(10 * SECONDS):
            verdict = receiver.recv()
    process.kill()
    process.join()
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run sweep", description=__doc__)
    parser.add_argument("types", nargs="*", help="model types, such as llama; by default all")
    kinds = parser.parse_args().types or model_types()
    if unknown := set(kinds) - set(model_types()):
        parser.error(f"transformers has no model type {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)  # A pool of threads would not survive the forks.
    tiny = transformers.LlamaConfig(vocab_size=8, hidden_size=64, intermediate_size=8, num_hidden_layers=1)
    # This imports once what every process needs.
    tkern.hf.patch(transformers.LlamaForCausalLM(tiny)).generate(max_new_tokens=1)
    gc.freeze()
    counts: collections.Counter[str] = collections.Counter()
    for kind in kinds:
        verdict, detail = judge_in_a_process(kind)
        counts[verdict] += 1
        print(f"{kind}: {verdict} ({' '.join(detail.split())[:160]})", flush=True)
    print(f"\n{len(kinds)} types in transformers {transformers.__version__}")
    for verdict, count in counts.most_common():
        print(f"{count:5} {verdict}")
    sys.exit(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
