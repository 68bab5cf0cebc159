"""Has a module that calls transformers' linear attention or Mamba-2 call tkern's instead."""

import functools
import types
from typing import Any

from . import _recurrent
from ._recognize import reference, same_function, undecorated, with_globals

# By name: the model that has the known function, what stands for it, and its kernel.
_KNOWN: dict[str, tuple[str, Any, str]] = {
    "causal_conv1d_fn": ("qwen3_5", _recurrent.conv, "causal_conv"),
    "causal_conv1d_update": ("qwen3_5", _recurrent.conv_step, "causal_conv"),
    "torch_chunk_gated_delta_rule": ("qwen3_5", _recurrent.delta_rule, "linear_attention"),
    "torch_recurrent_gated_delta_rule": ("qwen3_5", _recurrent.delta_rule, "linear_attention"),
    "chunk_kimi_delta_attention": ("kimi_linear", _recurrent.delta_rule, "linear_attention"),
    "recurrent_kimi_delta_attention": ("kimi_linear", _recurrent.delta_rule, "linear_attention"),
    "mamba2_chunk_scan": ("mamba2", _recurrent.state_space, "linear_attention"),
    "mamba2_selective_state_update": ("mamba2", _recurrent.state_space_step, "linear_attention"),
}
# These keep the cache, and call the above.
_CALLERS = ("causal_conv1d_forward", "mamba2_scan_forward")


def _replacements(function: Any) -> tuple[dict[str, Any], set[str]]:
    """The globals to replace in a function, and the kernels that it then calls."""
    function = undecorated(function)
    names = function.__code__.co_names if isinstance(function, types.FunctionType) else ()
    replacements: dict[str, Any] = {}
    kernels: set[str] = set()
    for name in names:
        called = function.__globals__.get(name)
        if name in _KNOWN and called is not None:
            family, ours, kernel = _KNOWN[name]
            if same_function(called, reference(family, name)):
                replacements[name] = functools.partial(ours, called)
                kernels.add(kernel)
        elif name in _CALLERS and called is not None:
            inner, inner_kernels = _replacements(called)
            replacements[name] = with_globals(undecorated(called), inner) if inner else called
            kernels |= inner_kernels
    return replacements, kernels


class MixerCode:
    """A class's `forward` on tkern's kernels. Is pickled as the way to make that, which has no name."""

    def __init__(self, owner: Any) -> None:
        replacements, kernels = _replacements(owner.forward)
        self.owner, self.kernels = owner, ", ".join(sorted(kernels))
        self.forward = with_globals(owner.forward, replacements) if kernels else owner.forward

    def __reduce__(self) -> tuple[Any, ...]:
        return code_of, (self.owner,)


@functools.cache
def code_of(owner: Any) -> MixerCode:
    return MixerCode(owner)
