"""Registers the kernels as PyTorch custom ops, in torch.ops.tkern. Each writes into the outputs it is given.

tkern's functions switch to these ops by themselves under torch.compile and torch.export.

The extension describes each kernel by a schema, with three types that PyTorch lacks:

    Stored     a tensor or a Quantized. An op takes its data, format ("" for a tensor), dim and scale.
    Trace      left out of the op.
    BlockList  has no op.
"""

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from . import _core
from ._formats import Quantized

_library = torch.library.Library("tkern", "DEF")


class _Parameter(NamedTuple):
    kind: str
    name: str


def _declare(parameter: _Parameter) -> list[str]:
    kind, name = parameter.kind.replace("!", f"(to_{parameter.name}!)"), parameter.name
    if not kind.startswith("Stored"):
        return [] if kind == "Trace?" else [f"{kind} {name}"]
    many = "[]" if kind.endswith("[]") else ""
    data = kind.replace("Stored", "Tensor")
    return [
        f"{data} {name}",
        f"str{many} {name}_format",
        f"SymInt{many} {name}_dim",
        f"Tensor?{many} {name}_scale",
    ]


def _take_apart(stored: Any) -> tuple[Any, str, int, Any]:
    if isinstance(stored, Quantized):
        return stored.data, stored.format, stored.dim, stored.scale
    return stored, "", 0, None


def _put_together(data: Any, format: str, dim: int, scale: Any) -> Any:
    return Quantized(data, format, dim, scale) if format else data


def _refuse_gradients(name: str, value: Any) -> None:
    for tensor in value if isinstance(value, (list, tuple)) else (value,):
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name}: requires gradients, but tkern has no backward pass; use torch.no_grad()"
            )


def _implementation(kernel: Callable[..., None], parameters: Sequence[_Parameter]) -> Callable[..., None]:
    def run(*flat: Any) -> None:
        values = iter(flat)
        arguments = []
        for kind, _ in parameters:
            if kind.startswith("Stored"):
                fields = [next(values) for _ in range(4)]
                arguments.append(
                    list(map(_put_together, *fields)) if kind == "Stored[]" else _put_together(*fields)
                )
            else:
                arguments.append(None if kind == "Trace?" else next(values))
        kernel(*arguments)

    return run


def _caller(op: Any, kernel: Callable[..., None], parameters: Sequence[_Parameter]) -> Callable[..., None]:
    """Takes the kernel's arguments and calls the op, unless one of them has no place in a graph."""

    def call(*arguments: Any) -> None:
        flat: list[Any] = []
        for (kind, name), value in zip(parameters, arguments, strict=True):
            _refuse_gradients(name, value)
            if kind == "Stored[]":
                pages = [_take_apart(page) for page in value]
                flat += [[page[field] for page in pages] for field in range(4)]
            elif kind.startswith("Stored"):
                if isinstance(value, (list, tuple, _core.PageList)):
                    return _run_outside_graph(kernel, arguments)
                flat += _take_apart(value)
            elif kind != "Trace?":
                flat.append(value)
            elif value is not None:
                return _run_outside_graph(kernel, arguments)
        op(*flat)
        return None

    return call


def _run_outside_graph(kernel: Callable[..., None], arguments: Sequence[Any]) -> None:
    torch.compiler.disable(lambda: kernel(*arguments))()


def _register(schema: str) -> tuple[str, Callable[..., None]]:
    name, listing = schema.removesuffix(")").split("(")
    parameters = tuple(_Parameter(*entry.split()) for entry in listing.split(", "))
    kernel = getattr(_core, name)
    if "BlockList" in schema:
        return name, lambda *arguments: _run_outside_graph(kernel, arguments)
    _library.define(f"{name}({', '.join(text for each in parameters for text in _declare(each))}) -> ()")
    for device in ("CPU", "CUDA"):
        _library.impl(name, _implementation(kernel, parameters), device)
    _library.impl(name, lambda *arguments: None, "Meta")
    return name, _caller(getattr(torch.ops.tkern, name).default, kernel, parameters)


traceable_kernels = types.SimpleNamespace(**dict(map(_register, _core.schemas)))
