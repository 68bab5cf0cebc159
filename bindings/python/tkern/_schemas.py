"""The parameters of the extension's kernels, from the schemas that it gives.

A schema is in PyTorch's notation, with four types that PyTorch lacks:

    Stored     a tensor or a Quantized. An op takes its data, format ("" for a tensor), dim and scale.
    Trace      left out of the op.
    Cache      a tensor that only saves time. An op runs without it: saved programs fix what it may write.
    BlockList  has no op.

A program that was exported earlier passes an op fewer arguments, so a new one goes last and has a default.
"""

from typing import NamedTuple

from . import _core


class Parameter(NamedTuple):
    kind: str
    name: str
    default: str = ""


def _parse(schema: str) -> tuple[str, tuple[Parameter, ...]]:
    name, listing = schema.removesuffix(")").split("(")
    return name, tuple(Parameter(*entry.replace("=", " ").split()) for entry in listing.split(", "))


SCHEMAS = dict(map(_parse, _core.schemas))
