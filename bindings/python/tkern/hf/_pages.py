"""The pages of tkern.hf.Cache, as they are stored and as attention reads them."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tkern

from .._quantized import Quantized
from ._deferred import Deferred
from ._tensors import by_token, with_whole_rows

# Half a page is unused on average, and each page costs every call a little.
PAGE_SIZE = 128


class Block:
    """A page of K and a page of V for each of some rows: [row, kv head, slot, dim]."""

    def __init__(self, sides: Sequence[Quantized[Tensor]]) -> None:
        self.sides, self.format, self.rows = sides, sides[0].format, len(sides[0].data)
        self.pages = [[Quantized(page, x.format, x.dim) for page in x.data] for x in sides]

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.sides,)  # Pickled one by one, the pages would no longer be views.

    @staticmethod
    def empty(states: Sequence[Tensor], format: str) -> "Block":
        def side(x: Tensor) -> Quantized[Tensor]:
            shape = (*x.shape[:2], PAGE_SIZE, tkern.row_bytes(format, x.shape[3]))
            return Quantized(x.new_zeros(shape, dtype=torch.uint8), format, x.shape[3])

        return Block([side(x) for x in states])

    def encoded_as(self, format: str) -> "Block":
        return Block([tkern.quantize(x, format) for x in self.sides])

    def with_rows(self, rows: Tensor) -> "Block":
        """In place if there are as many as before."""
        if len(rows) != self.rows:
            return Block([Quantized(x.data[rows], x.format, x.dim) for x in self.sides])
        for x in self.sides:
            x.data.copy_(x.data[rows])
        return self

    def write(self, states: Sequence[Tensor], slot: int) -> None:
        for x, side in zip(states, self.sides, strict=True):
            target = Quantized(side.data.narrow(2, slot, x.shape[2]), self.format, side.dim)
            tkern.quantize(with_whole_rows(x), self.format, out=target)


class Pages:
    """Blocks as paged attention takes them. It serves until a block is added, dropped or replaced."""

    def __init__(self, blocks: Sequence[Block], device: torch.device) -> None:
        self.blocks = list(blocks)
        self.lists = [
            tkern.PageList([page for block in blocks for page in block.pages[side]]) for side in (0, 1)
        ]
        firsts = itertools.accumulate((block.rows for block in blocks[:-1]), initial=0)
        self.first_pages = torch.tensor(list(firsts), device=device)


class Stored(Deferred):
    """A layer's K or V, [batch, kv head, key, dim]. Only code other than our attention decodes it."""

    pages: Pages
    rows: Tensor  # [batch, block]: the row of each block that a sequence uses
    side: int
    skipped: int  # slots of the first page that a window has passed
    sizes: tuple[int, ...]  # the shape, which is slow to ask a tensor subclass for

    def compute(self) -> Tensor:
        parts = []
        for block, rows in zip(self.pages.blocks, self.rows.T, strict=True):
            side = block.sides[self.side]
            decoded = torch.empty(side.shape, dtype=self.dtype, device=self.device)
            parts.append(tkern.dequantize(side, out=decoded)[rows])
        return torch.cat(parts, 2).narrow(2, self.skipped, self.sizes[2])


def stored(blank: Tensor, pages: Pages, rows: Tensor, side: int, skipped: int, keys: int) -> Tensor:
    _, heads, _, dim = pages.blocks[0].sides[side].shape
    sizes = (len(rows), heads, keys, dim)
    x = blank.expand(sizes).as_subclass(Stored)
    x.computed, x.pages, x.rows, x.side, x.sizes = None, pages, rows, side, sizes
    x.skipped = skipped
    return x


def skipped(key: Any) -> int:
    return int(key.skipped)


def are_stored(key: Any, value: Any) -> bool:
    """Whether these are one layer's K and V, untouched."""
    return (
        isinstance(key, Stored)
        and isinstance(value, Stored)
        and (key.computed is None and value.computed is None)
        and (key.side, value.side) == (0, 1)
        and key.pages is value.pages
    )


@torch.compiler.disable
def attend(query: Tensor, key: Any, out: Tensor, mask: Tensor | None = None, **options: Any) -> None:
    """`out` is [batch, token, head, dim]."""
    batch, heads, tokens, _ = query.shape
    table, keys, q = key.rows + key.pages.first_pages, key.sizes[2], by_token(query)
    if key.skipped > 0:
        start, window = options.get("query_start") or 0, options.get("window")
        if mask is None and not (window is not None and window <= start + 1):
            mask = query.new_ones(keys, dtype=torch.bool)  # Some models leave their window to the cache.
        if mask is not None:
            mask = torch.nn.functional.pad(
                mask, (key.skipped, 0), value=-torch.inf if mask.is_floating_point() else 0
            )
        keys, options["query_start"] = keys + key.skipped, start + key.skipped
    if mask is not None:
        mask = mask.expand(batch, heads, tokens, keys).transpose(1, 2)
    # A mask has a row for each token, so sequences share a call only if that needs no copy of it.
    step = batch if mask is None or tokens == 1 else 1
    k_pages, v_pages = key.pages.lists
    lengths = table.new_full((step,), keys)
    if tokens > 1:
        options["query_starts"] = torch.arange(0, step * tokens + 1, tokens, device=table.device)
    for first in range(0, batch, step):
        some = slice(first, first + step)
        tkern.paged_attention(
            q[first * tokens : some.stop * tokens], k_pages, v_pages, table[some], lengths,
            mask=None if mask is None else mask[some].flatten(0, 1), out=out[some].flatten(0, 1), **options,
        )  # fmt: skip
