"""Registers the kernels as PyTorch custom ops, in torch.ops.tkern. Each writes into the outputs it is given.

tkern's functions switch to these ops by themselves under torch.compile, torch.export and torch.vmap.
"""

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _core, _transforms
from ._quantized import Quantized
from ._schemas import SCHEMAS, Parameter

_library = torch.library.Library("tkern", "DEF")
_LEFT_OUT = ("Trace?", "Cache?")


def _declare(parameter: Parameter) -> list[str]:
    kind, name = parameter.kind.replace("!", f"(to_{parameter.name}!)"), parameter.name
    if kind in _LEFT_OUT:
        return []
    fields = [(f"{kind.replace('Stored', 'Tensor')} {name}", parameter.default)]
    if kind.startswith("Stored"):
        many = "[]" if kind.endswith("[]") else ""
        fields += [
            (f"str{many} {name}_format", many or '""'),
            (f"SymInt{many} {name}_dim", many or "0"),
            (f"Tensor?{many} {name}_scale", many or "None"),
        ]
    return [f"{field}={default}" if parameter.default else field for field, default in fields]


def _take_apart(stored: Any) -> tuple[Any, str, int, Any]:
    if isinstance(stored, Quantized):
        return stored.data, stored.format, stored.dim, stored.scale
    return stored, "", 0, None


def _put_together(data: Any, format: str, dim: int, scale: Any) -> Any:
    return Quantized(data, format, dim, scale) if format else data


def _implementation(name: str, schema: Any) -> Callable[..., None]:
    kernel, kinds = getattr(_core, name), [each.kind for each in SCHEMAS[name]]
    defaults = tuple(each.default_value for each in schema.arguments)

    def run(*flat: Any) -> None:
        _transforms.refuse_what_would_drop_the_op(name)
        values = iter(flat + defaults[len(flat) :])  # The dispatcher leaves trailing defaults out.
        arguments = []
        for kind in kinds:
            if kind.startswith("Stored"):
                fields = [next(values) for _ in range(4)]
                arguments.append(
                    list(map(_put_together, *fields)) if kind == "Stored[]" else _put_together(*fields)
                )
            else:
                arguments.append(None if kind in _LEFT_OUT else next(values))
        kernel(*arguments)

    return run


def _op_arguments(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any] | None:
    """None if one of the kernel's arguments has no place in a graph."""
    flat: list[Any] = []
    for (kind, name, _), value in zip(parameters, arguments, strict=True):
        _transforms.refuse_gradients(name, value)
        if kind == "Stored[]":
            pages = [_take_apart(page) for page in value]
            flat += [[page[field] for page in pages] for field in range(4)]
        elif kind.startswith("Stored"):
            if isinstance(value, (list, tuple, _core.PageList)):
                return None
            flat += _take_apart(value)
        elif kind not in (*_LEFT_OUT, "BlockList[]"):
            flat.append(value)
        elif value is not None and kind != "Cache?":
            return None
    return flat


def _register(name: str) -> Any:
    if any(each.kind == "BlockList[]" for each in SCHEMAS[name]):
        return None
    _library.define(f"{name}({', '.join(text for each in SCHEMAS[name] for text in _declare(each))}) -> ()")
    op = getattr(torch.ops.tkern, name).default
    for device in ("CPU", "CUDA"):
        _library.impl(name, _implementation(name, op._schema), device)
    _library.impl(name, _transforms.meta_kernel(op._schema), "Meta")
    _library.impl(name, _transforms.autograd_kernel(op), "Autograd", with_keyset=True)
    torch.library.register_vmap(op, _transforms.vmap_rule(name, op), lib=_library)
    return op


def _traceable(name: str) -> Callable[..., None]:
    op, kernel, parameters = _register(name), getattr(_core, name), SCHEMAS[name]

    def call(*arguments: Any) -> None:
        flat = _op_arguments(parameters, arguments)
        if flat is None:
            _transforms.run_outside_graph(name, kernel, arguments)
        else:
            op(*flat)

    return call


def _without_tangents(name: str) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        for parameter, value in zip(SCHEMAS[name], arguments, strict=True):
            _transforms.refuse_tangents(parameter.name, value)
        getattr(_core, name)(*arguments)

    return call


# Both take the arguments of the extension's kernels.
traceable_kernels = types.SimpleNamespace(**{name: _traceable(name) for name in SCHEMAS})
kernels_without_tangents = types.SimpleNamespace(**{name: _without_tangents(name) for name in SCHEMAS})
