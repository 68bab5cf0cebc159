"""Switches one instance of a model to tkern, and back."""

import copy
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from ._attention import NAME, PRECISION
from ._swaps import choose, choose_rotations, install, kernel_of, remove, unfused_modules

Model = TypeVar("Model", bound=nn.Module)

_RECORD = "_tkern_patch"


@dataclass
class Record:
    """What `patch` leaves on a model and on the models inside it."""

    linear: bool | None
    attention_before: list[tuple[Any, str | None]]  # for each config


def record_of(model: nn.Module) -> Record | None:
    if not (isinstance(model, nn.Module) and callable(getattr(model, "set_attn_implementation", None))):
        raise TypeError(f"model: must be a transformers model, not {type(model).__name__}")
    return next((vars(each)[_RECORD] for each in model.modules() if _RECORD in vars(each)), None)


def _take_own_configs(model: nn.Module) -> dict[int, Any]:
    """Another model may have been built from the same ones. Returns the copies and their parts, by id."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, (PreTrainedConfig, Record)):
                vars(module)[name] = copy.deepcopy(value, copies)
    return {id(each): each for each in copies.values() if isinstance(each, PreTrainedConfig)}


def _align(module: nn.Module) -> None:
    """A checkpoint that is mapped from its file may start at any byte, which the kernels refuse."""
    is_read = kernel_of(module) is not None or isinstance(module, nn.Conv1d)
    for each in module.parameters(recurse=False):
        is_plain = type(each) is nn.Parameter and each.is_cpu
        if is_plain and (is_read or each.ndim == 1) and each.data_ptr() % each.element_size() != 0:
            with torch.inference_mode(each.is_inference()):
                each.data = each.data.clone()


def patch(
    model: Model, *, linear: bool | None = None, precision: Literal["exact", "fast"] = "exact"
) -> Model:
    """Switches a model to tkern's attention, recurrences, norms, RoPE and activations, and returns it.

    Only this instance changes: it gets a copy of its config, and its parameters and hooks stay. A module
    whose code is not recognized is left alone; `report` lists them. `linear` says whether to swap nn.Linear
    on the CPU too; by default, only for a 16-bit type that PyTorch has no fast product for on this CPU.
    `precision` is that of `tkern.attention`.
    """
    if precision not in ("exact", "fast"):
        raise ValueError(f'precision: must be "exact" or "fast", not {precision!r}')
    unpatch(model)
    record = Record(linear, [(each, each._attn_implementation) for each in _take_own_configs(model).values()])
    transformers_model: Any = model
    transformers_model.set_attn_implementation(NAME)
    for _, module in unfused_modules(model):
        if isinstance(module, PreTrainedModel):
            vars(module)[_RECORD] = record
        if precision != "exact":
            vars(module)[PRECISION] = precision
        choice = choose(module, linear)
        if isinstance(choice, tuple):
            install(module, *choice)
        for attention, forward in choose_rotations(module):
            install(attention, "forward", forward)
        _align(module)
    return model


def unpatch(model: Model) -> Model:
    """Gives a model back its own code and the attention that it had before `patch`, and returns it."""
    if record_of(model) is not None:
        _take_own_configs(model)
    for module in model.modules():
        record = vars(module).pop(_RECORD, None)
        for config, before in record.attention_before if record else ():
            if config._attn_implementation == NAME:
                config._attn_implementation_internal = before
        vars(module).pop(PRECISION, None)
        remove(module)
    return model
