"""Recognizes code by what it does, not by its name.

transformers copies a layer into every model that uses it, and gives variants the same names. So a function is
taken for a known one only if its instructions, and those of the helpers that it calls, are the same.
"""

import dis
import functools
import inspect
import types
from typing import Any


def _original(function: Any) -> Any:
    """Without decorators. With the `kernels` package installed, one turns a function into a module."""
    if hasattr(function, "kernel_layer_name") and hasattr(type(function), "forward"):
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return inspect.unwrap(function)


@functools.cache
def _instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    return [(step.opname, step.argval) for step in dis.get_instructions(code)]


def same_function(function: Any, reference: Any, owner: Any = None, reference_owner: Any = None) -> bool:
    """The owners are the classes of two methods."""
    function, reference = _original(function), _original(reference)
    if not (isinstance(function, types.FunctionType) and isinstance(reference, types.FunctionType)):
        return False
    if function is reference and owner is reference_owner:
        return True
    names = reference.__code__.co_names
    if (function.__code__.co_names, function.__defaults__) != (names, reference.__defaults__):
        return False
    helpers = [
        (function.__globals__.get(name), reference.__globals__.get(name), None, None) for name in names
    ]
    helpers += [
        (getattr(owner, n, None), getattr(reference_owner, n, None), owner, reference_owner) for n in names
    ]
    return _instructions(function.__code__) == _instructions(reference.__code__) and all(
        same_function(*helper)
        for helper in helpers
        if inspect.isfunction(helper[1]) and helper[1].__module__ == reference.__module__
    )


def same_method(module: object, reference: type, name: str = "forward") -> bool:
    """False too if the instance has its own method, as after an earlier patch or a hook of accelerate's."""
    method = None if name in vars(module) else getattr(type(module), name, None)
    return same_function(method, getattr(reference, name, None), type(module), reference)


def with_global(function: types.FunctionType, name: str, value: object) -> types.FunctionType:
    """A copy of a function, inside copies of its decorators, that sees `value` as the global `name`."""
    scope, closure = function.__globals__, function.__closure__
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        # Given a module's name, torch.compile would look the globals up in that module instead.
        scope = {key: each for key, each in scope.items() if key != "__name__"} | {name: value}
    elif closure is not None:
        replaced = types.CellType(with_global(inner, name, value))
        closure = tuple(replaced if cell.cell_contents is inner else cell for cell in closure)
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, function.__module__
    copy.__dict__["__signature__"] = inspect.signature(function)
    return copy
