"""Tensors whose values are computed only if something other than tkern's attention reads them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

# With what torch.compile asks of an input.
_DESCRIBING = tuple(
    getattr(Tensor, name)
    for name in (
        "size", "dim", "numel", "is_floating_point", "element_size", "stride", "storage_offset",
        "is_inference", "is_conj", "is_neg", "_is_view", "untyped_storage",
    )
)  # fmt: skip
_VIEWS = tuple(getattr(Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "data", "real"))
_COPYING_NOTHING = (Tensor.contiguous, Tensor.detach)


class Deferred(Tensor):
    """Has the shape, type and device of its value. Any operation on it runs on that value.

    So a model may treat it as the tensor that eager attention would get, at eager attention's cost. Once
    computed the value may be written to, and is then all that counts.
    """

    computed: Tensor | None

    def compute(self) -> Tensor:
        raise NotImplementedError

    def shortcut(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> Any:
        """What a method returns, where that is known without the value; otherwise None."""
        if function in _COPYING_NOTHING:
            return self
        if function is Tensor.to:
            target = torch.empty(0, dtype=self.dtype, device=self.device).to(*arguments, **keywords)
            if (target.dtype, target.device) == (self.dtype, self.device) and not keywords.get("copy"):
                return self
        return None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in _DESCRIBING or (function.__name__ == "__get__" and function not in _VIEWS):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **keywords)
        if arguments and is_pending(arguments[0]):
            result = arguments[0].shortcut(function, arguments[1:], keywords)
            if result is not None:
                return result
        return function(*tree_map(value_of, arguments), **tree_map(value_of, keywords))


def placeholder(dtype: torch.dtype, device: Any) -> Tensor:
    """The one number that a Deferred is expanded from: NaN, in case anything reads its memory."""
    return torch.full((), torch.nan, dtype=dtype, device=device)


def is_pending(x: Any) -> bool:
    return isinstance(x, Deferred) and x.computed is None


def value_of(x: Any) -> Any:
    if not isinstance(x, Deferred):
        return x
    if x.computed is None:
        x.computed = x.compute()
    return x.computed
