"""What the custom ops do under PyTorch's derivatives, vmap and tracers: work, or raise."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_map

from ._quantized import Quantized

# These treat every leading axis alike, so vmap's can be one more.
_ROW_OPS = (
    "rms_norm", "add_rms_norm", "gated_rms_norm", "unweighted_rms_norm", "unweighted_add_rms_norm",
    "unweighted_gated_rms_norm", "layer_norm", "add_layer_norm", "activate", "gated_activation", "hadamard",
    "linear",
)  # fmt: skip
_SHARED_BY_ROWS = ("weight", "bias")
_MAX_RANK = 4


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Quantized):
        yield from tensors_in((value.data, value.scale))
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from tensors_in(each)


def refuse_gradients(name: str, value: Any) -> None:
    for tensor in tensors_in(value):
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name}: requires gradients, but tkern has no backward pass; use torch.no_grad()"
            )


def refuse_tangents(name: str, value: Any) -> None:
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors_in(value)):
        raise ValueError(f"{name}: has a tangent, but tkern has no forward derivatives")


def refuse_what_would_drop_the_op(name: str) -> None:
    """For an op's implementation, which saved programs reach too. Transforms have unwrapped its tensors."""
    if forward_ad._current_level >= 0:
        raise ValueError(f"tkern.{name}: has no forward derivatives, so it cannot run while they are taken")
    onnx = sys.modules.get("torch.onnx")
    if onnx is not None and onnx.is_in_onnx_export():
        raise RuntimeError(f"tkern.{name}: has no ONNX operator, so it cannot be exported to ONNX")


def run_outside_graph(name: str, kernel: Callable[..., None], arguments: Sequence[Any]) -> None:
    """torch.compile breaks its graph here. The other tracers would record a graph without the kernel."""

    def run() -> None:
        recorded = torch.jit.is_tracing() or get_proxy_mode() is not None or torch.compiler.is_exporting()
        if recorded or torch._C._are_functorch_transforms_active():
            raise RuntimeError(
                f"tkern.{name}: cannot be traced or transformed with a trace, a list of pages or blocks"
            )
        kernel(*arguments)

    torch.compiler.disable(run)()


def autograd_kernel(op: Any) -> Callable[..., None]:
    """Only here does an op see what torch.func.grad tracks beneath a vmap, or in a recorded graph."""
    names = [each.name for each in op._schema.arguments]

    def check(keys: Any, *arguments: Any) -> None:
        if torch.is_grad_enabled():
            for name, value in zip(names, arguments, strict=False):
                refuse_gradients(name, value)
        with torch._C._AutoDispatchBelowAutograd():
            op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    return check


def meta_kernel(schema: Any) -> Callable[..., None]:
    """One argument on the meta device brings the whole call here, where nothing is written."""
    outputs = [(at, each.name) for at, each in enumerate(schema.arguments) if each.is_write]

    def check(*arguments: Any) -> None:
        for at, name in outputs:
            if not all(tensor.is_meta for tensor in tensors_in(arguments[at : at + 1])):
                raise ValueError(f"{name}: holds data, but another argument is on the meta device")

    return check


def _mapped_axis_first(value: Any, axis: int | None) -> Any:
    if axis is None:
        return value
    moved = value.movedim(axis, 0)
    return moved if moved.stride(-1) == 1 else moved.contiguous()


def _is_one_call(name: str, given: Sequence[tuple[Any, Any, Any]]) -> bool:
    return name in _ROW_OPS and all(
        axis is None if each.name in _SHARED_BY_ROWS else axis is not None and 1 < value.ndim <= _MAX_RANK
        for each, value, axis in given
        if isinstance(value, Tensor)
    )


def _entry(index: int, values: Any, axes: Any) -> Any:
    return tree_map(lambda value, axis: value if axis is None else value[index], values, axes)


def vmap_rule(name: str, op: Any) -> Callable[..., tuple[None, None]]:
    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[None, None]:
        given = list(zip(op._schema.arguments, arguments, axes, strict=False))
        for each, value, axis in given:
            if each.is_write and value is not None and axis is None:
                raise ValueError(
                    f"{each.name}: is not mapped by vmap, though an input is; results follow the first "
                    "argument, so map that too"
                )
        moved = tree_map(_mapped_axis_first, arguments, axes)
        if _is_one_call(name, given):
            op(*moved)
        else:
            for index in range(info.batch_size):
                op(*_entry(index, moved, axes))
        for (each, value, axis), written in zip(given, moved, strict=True):
            if each.is_write and value is not None and value.movedim(axis, 0).stride(-1) != 1:
                value.movedim(axis, 0).copy_(written)
        return None, None

    return rule
