"""The keywords that the attention functions share, and their way to a kernel.

A keyword has its type and description here. Its default and its place come from the kernel's schema.
"""

import ast
import inspect
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar, get_type_hints

from ._arrays import Array, Indices, Library
from ._core import Trace
from ._library import as_indices
from ._schemas import SCHEMAS

Function = TypeVar("Function", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The keywords that all four functions share.

    causal:          hides the keys after each query.
    scale:           defaults to 1 / sqrt(dim).
    query_start:     the first query's position. By default the queries are the last tokens.
    window:          keeps the keys with |query - key| < window.
    softcap:         a score s becomes softcap * tanh(s / softcap).
    alibi_slopes:    [head]; adds -slope * |query - key|.
    sinks:           [head]; one more logit, in the denominator only.
    out:             an existing array, to receive the result.
    query_positions: [token] or [batch, token], instead of query_start.
    chunk:           keeps the keys with key // chunk == query // chunk.
    page_mass:       float32 [batch, head, token, page], to receive each page's share of the attention.
    mass_page_size:  the keys in each entry of page_mass.
    chunk_invariant: gives a token the same bits however its sequence is cut into prefill and decode calls.
    integer_query:   lets decode on q8_0 or q4_0 keys round q to 16-bit integers, which is faster. Each
                     element is then off by at most 2^-16 of its row's largest.
    trace:           a Trace that counts the work.
    precision:       "fast" lets a kernel round q, the weights and the rows that it reads to 8 bits.
    shared_prefix:   for paged_attention: all sequences name the same pages for their first so many keys.
    prefix_groups:   [group + 1] offsets that divide the sequences into runs, each with a prefix of its own.
    prefix_lens:     [group]; the keys that each of those shares, instead of shared_prefix.
    window_left:     keeps the keys with key >= query - window_left.
    window_right:    keeps the keys with key <= query + window_right.
    tree_mask:       bool [token, draft] or [batch, token, draft]. A sequence of n queries has its last n keys
                     as drafts, and a query sees those for which its row has True.
    mask_cache:      int32 [128 + 5 * rows * ceil(keys / 64)] for a mask of so many rows. A kernel may keep
                     there what it finds out about the mask. Its first word must be 0 for each new mask.
    key_indices:     the keys that each query sees, in any order; a repeat counts once, and -1 pads. It is
                     [token, k], [batch, token, k] or [batch, kv head, token, k]; where q is [token, head,
                     dim], [token, k] or [token, kv head, k]. `causal`, windows and masks still apply.
    """

    causal: bool
    scale: float | None
    query_start: int | None
    window: int | None
    softcap: float | None
    alibi_slopes: Array | None
    sinks: Array | None
    out: Array | None
    query_positions: Indices | None
    chunk: int | None
    page_mass: Array | None
    mass_page_size: int | None
    chunk_invariant: bool
    integer_query: bool
    trace: Trace | None
    precision: Literal["exact", "fast"]
    shared_prefix: int | None
    prefix_groups: Indices | None
    prefix_lens: Indices | None
    window_left: int | None
    window_right: int | None
    tree_mask: Array | None
    mask_cache: Array | None
    key_indices: Indices | None


class MaskOptions(Options, total=False):
    mask: Array | None


class RaggedOptions(MaskOptions, total=False):
    query_starts: Indices | None
    key_starts: Indices | None


class PagedOptions(MaskOptions, total=False):
    page_starts: Indices | None
    last_page_lens: Indices | None
    query_starts: Indices | None


# In the kernels' order.
_DEFAULTS = {each.name: ast.literal_eval(each.default) for each in SCHEMAS["attention"] if each.default}
_INDICES = tuple(name for name, hint in get_type_hints(Options).items() if hint == Indices | None)


def documents_options(function: Function) -> Function:
    """Spells `**options` out in the function's signature and docstring."""
    signature = inspect.signature(function)
    named = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=hint)
        for name, hint in get_type_hints(Options).items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=named + shared)
    descriptions = (inspect.getdoc(Options) or "").partition("\n\n")[2]
    function.__doc__ = f"{inspect.getdoc(function)}\n{descriptions}"
    return function


def attend(
    library: Library, kernel: Any, q: Any, kv: tuple[Any, ...], value_dim: int, options: dict[str, Any]
) -> Any:
    """Takes `options` over. Besides the kernel's own, it may hold `out` and `return_lse`."""
    out, return_lse = options.pop("out", None), options.pop("return_lse", False)
    for name in _INDICES:
        if name in options:
            options[name] = as_indices(library, q, options[name], name)
    settings = {**_DEFAULTS, **options}
    if len(settings) != len(_DEFAULTS):
        raise TypeError(f"{list(settings)[-1]}: is an unexpected keyword argument")
    if out is None:
        out = library.empty(q, (*q.shape[:-1], value_dim))
    lse = library.empty(q, q.shape[:-1], library.float32) if return_lse else None
    kernel(q, *kv, out, lse, *settings.values())
    return (out, lse) if return_lse else out
