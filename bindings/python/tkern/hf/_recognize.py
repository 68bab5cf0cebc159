"""Recognizes code by what it does, not by its name.

transformers copies a layer into every model that uses it, and gives variants the same names. So a function is
taken for a known one only if its instructions, and those of the helpers that it calls, are the same.
"""

import dis
import functools
import importlib
import inspect
import types
from typing import Any


@functools.cache
def reference(family: str, name: str) -> Any:
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


def undecorated(function: Any) -> Any:
    """Without decorators. With the `kernels` package installed, one turns a function into a module."""
    if hasattr(function, "kernel_layer_name") and hasattr(type(function), "forward"):
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return inspect.unwrap(function)


@functools.cache
def _instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Without line numbers, which the code of a comprehension would be compared by."""
    return [
        (step.opname, _instructions(step.argval) if inspect.iscode(step.argval) else step.argval)
        for step in dis.get_instructions(code)
    ]


def same_function(function: Any, known: Any, owner: Any = None, known_owner: Any = None) -> bool:
    """The owners are the classes of two methods."""
    function, known = undecorated(function), undecorated(known)
    if not (isinstance(function, types.FunctionType) and isinstance(known, types.FunctionType)):
        return False
    if function is known and owner is known_owner:
        return True
    names = known.__code__.co_names
    if (function.__code__.co_names, function.__defaults__) != (names, known.__defaults__):
        return False
    helpers = [(function.__globals__.get(name), known.__globals__.get(name), None, None) for name in names]
    helpers += [(getattr(owner, n, None), getattr(known_owner, n, None), owner, known_owner) for n in names]
    return _instructions(function.__code__) == _instructions(known.__code__) and all(
        same_function(*helper)
        for helper in helpers
        if inspect.isfunction(helper[1]) and helper[1].__module__ == known.__module__
    )


def same_method(module: object, known: type, name: str = "forward") -> bool:
    """False too if the instance has its own method, as after an earlier patch or a hook of accelerate's."""
    method = None if name in vars(module) else getattr(type(module), name, None)
    return same_function(method, getattr(known, name, None), type(module), known)


def with_globals(function: types.FunctionType, values: dict[str, Any]) -> types.FunctionType:
    """A copy of a function, inside copies of its decorators, that sees `values` in place of its globals."""
    scope, closure = function.__globals__, function.__closure__
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        # Given a module's name, torch.compile would look the globals up in that module instead.
        scope = {key: each for key, each in scope.items() if key != "__name__"} | values
    elif closure is not None:
        replaced = types.CellType(with_globals(inner, values))
        closure = tuple(replaced if cell.cell_contents is inner else cell for cell in closure)
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, function.__module__
    copy.__dict__["__signature__"] = inspect.signature(function)
    return copy
