"""Says what of a model runs on tkern."""

import inspect
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ._attention import NAME
from ._forwards import is_observed
from ._patch import Record, record_of
from ._swaps import calls_rotation, choose, kernel_of, unfused_modules

_NOT_PATCHED = "the model is not patched"


@dataclass
class Report:
    """By each module's name. Printed, it counts the modules of a class together."""

    swapped: dict[str, str] = field(default_factory=dict)  # the kernels that a module calls
    left: dict[str, str] = field(default_factory=dict)  # why a module, or a step of it, does not
    classes: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, entries in (("Swapped", self.swapped), ("Left alone", self.left)):
            counts = Counter((self.classes[name], text) for name, text in entries.items())
            lines.append(f"{title}:" if counts else f"{title}: nothing")
            lines += [f"{count:6} x {kind}: {text}" for (kind, text), count in counts.items()]
        return "\n".join(lines)


def _calls_attention_interface(module: nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _has_attention_of_its_own(module: nn.Module) -> bool:
    return type(module).__name__.endswith("Attention") and not any(
        _calls_attention_interface(each) or "Attention" in type(each).__name__ for each in module.children()
    )


def _why_not_swapped(module: Any, record: Record | None) -> str | None:
    """None for a module that tkern has nothing for, such as an embedding."""
    choice = choose(module, record.linear if record else None)
    looks_known = re.search("Norm|MLP|Linear$", type(module).__name__) or calls_rotation(type(module))
    if choice is None and not looks_known:
        return None
    if record is None:
        return _NOT_PATCHED
    if choice is not None:
        return choice if isinstance(choice, str) else "it was added or changed after patch"
    if "forward" in vars(module):
        return "another library has wrapped its forward"
    if calls_rotation(type(module)):
        return "its RoPE, or the module that makes its tables, is not one that tkern knows"
    return "its code is not one that tkern knows"


def _describe(module: Any, record: Record | None) -> tuple[list[str], list[str]]:
    kernels = [kernel] if (kernel := kernel_of(module)) else []
    reasons = [] if kernels or (reason := _why_not_swapped(module, record)) is None else [reason]
    if kernels and isinstance(getattr(module, "act_fn", None), nn.Module) and is_observed(module.act_fn):
        kernels, reasons = [], ["its activation has a hook"]
    if _calls_attention_interface(module):
        implementation = getattr(getattr(module, "config", None), "_attn_implementation", None)
        if implementation == NAME:
            kernels.insert(0, "attention")
        else:
            reasons.insert(0, f"its attention is set to {implementation}")
    elif _has_attention_of_its_own(module) and "linear_attention" not in "".join(kernels):
        reasons.insert(0, "it computes attention itself")
    return kernels, reasons


def report(model: nn.Module) -> Report:
    """Which of a model's modules run on which kernels, which do not, and why."""
    record, result = record_of(model), Report()
    for name, module in unfused_modules(model):
        for entries, texts, joint in zip(
            (result.swapped, result.left), _describe(module, record), (", ", "; "), strict=True
        ):
            if texts:
                entries[name], result.classes[name] = joint.join(texts), type(module).__name__
    return result
