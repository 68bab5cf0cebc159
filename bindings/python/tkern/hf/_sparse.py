"""Models whose indexer chooses each query's keys. They pass the keys' numbers, and the same as a mask."""

from typing import Any

from torch import Tensor

import tkern

from ..sdpa._speed import PREFILL_QUERIES
from ._deferred import value_of
from ._tensors import with_whole_rows

# A prompt's queries share each key that a mask keeps, so a listed one costs about this many of those.
_LISTED_KEY_COST = 4


def lists_are_faster(indices: Tensor, keys: int) -> bool:
    tokens, listed = indices.shape[-2:]
    return tokens < PREFILL_QUERIES or keys > _LISTED_KEY_COST * listed


def attend(query: Tensor, key: Tensor, value: Tensor, indices: Tensor, **options: Any) -> Tensor:
    """transformers ignores any entry that is out of range, and with a static cache it has some."""
    listed = indices.where((indices >= 0) & (indices < key.shape[2]), -1)
    q, k, v = with_whole_rows(query), with_whole_rows(value_of(key)), with_whole_rows(value_of(value))
    out = q.new_empty(size=(q.shape[0], q.shape[2], q.shape[1], v.shape[3]))
    tkern.attention(q, k, v, causal=False, key_indices=listed, out=out.transpose(1, 2), **options)
    return out
