"""Reads what one of transformers' mask functions means, from the parts that it was put together of."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils as masks

from ._tensors import is_readable

_ALL = masks.and_masks().__code__
_ANY = masks.or_masks().__code__
_LEFT_WINDOW = masks.sliding_window_overlay(0).__code__
_TWO_SIDED_WINDOW = masks.sliding_window_bidirectional_overlay(0).__code__
_CHUNKS = masks.chunked_overlay(0, None).__code__
_BLOCKS = masks.blockwise_overlay(None).__code__
_PACKED = masks.packed_sequence_mask_function(None).__code__
_BY_POSITION_IDS = masks.remap_positions_for_packed_sequence(None, None).__code__


@dataclass
class Pattern:
    causal: bool = False
    window: int | None = None
    chunk: int | None = None
    chunk_origins: Tensor | None = None  # [batch]: where each sequence's first chunk starts
    documents: Tensor | None = None  # [batch, token]: which of the packed sequences a token is in


def _captured(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def _code(function: Any) -> Any:
    return getattr(function, "__code__", None)


def _has_no_blocks(function: Any) -> bool:
    """As in a vision model that is given text alone."""
    if _code(function) is not _BLOCKS:
        return False
    ids = _captured(function, "block_sequence_ids")
    return is_readable(ids) and bool(torch.all(ids < 0))


def _conditions(function: Any) -> list[Any]:
    """The functions that must all hold for a key to be seen."""
    if _code(function) is _ALL:
        return [each for part in _captured(function, "mask_functions") for each in _conditions(part)]
    if _code(function) is _ANY:
        parts = [part for part in _captured(function, "mask_functions") if not _has_no_blocks(part)]
        return _conditions(parts[0]) if len(parts) == 1 else [function]
    return [function]


def _from_hints(function: Any, hints: dict[str, Any]) -> Pattern | None:
    """torch.compile cannot look into a closure. But a mask may be skipped only if it has no further parts."""
    if function is masks.causal_mask_function or function is masks.bidirectional_mask_function:
        return Pattern(causal=function is masks.causal_mask_function)
    window = hints.get("local_size")
    if window is None or getattr(hints.get("config"), "attention_chunk_size", None) == window:
        return None
    if hints.get("allow_is_bidirectional_skip"):
        return Pattern(window=window + 1)
    return Pattern(causal=True, window=window) if hints.get("allow_is_causal_skip") else None


def recognize(function: Any, hints: dict[str, Any]) -> Pattern | None:
    """None for a function with a part that attention has no option for."""
    if torch.compiler.is_dynamo_compiling():
        return _from_hints(function, hints)
    pattern, conditions = Pattern(), _conditions(function)
    if len(conditions) == 2 and _code(conditions[0]) is _BY_POSITION_IDS and _code(conditions[1]) is _PACKED:
        # Within a document, position ids differ as the tokens' numbers do.
        pattern.documents = _captured(conditions[1], "packed_sequence_mask")
        conditions = _conditions(_captured(conditions[0], "mask_function"))
    pattern.causal = any(each is masks.causal_mask_function for each in conditions)
    for each in conditions:
        if each is masks.causal_mask_function or each is masks.bidirectional_mask_function:
            continue
        if _code(each) is _LEFT_WINDOW and pattern.causal and pattern.window is None:
            pattern.window = _captured(each, "sliding_window")
        elif _code(each) is _TWO_SIDED_WINDOW and pattern.window is None:
            pattern.window = _captured(each, "sliding_window") + 1
        elif (
            _code(each) is _CHUNKS and pattern.causal and pattern.chunk is None and pattern.documents is None
        ):
            pattern.chunk = _captured(each, "chunk_size")
            pattern.chunk_origins = _captured(each, "left_padding")
        else:
            return None
    return pattern if pattern.window is None or pattern.window > 0 else None
