"""Which keys each query sees, in the terms of tkern's attention functions."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ._tensors import is_readable

_HIDDEN = -1


def masks_are_slow(device: torch.device) -> bool:
    """The CPU skips the tiles that a mask hides. A GPU reads them, and on a slower kernel."""
    return device.type == "cuda"


@dataclass
class Visibility:
    """Positions count from the first key that attention is given."""

    tokens: int
    causal: bool = False
    window: int | None = None
    chunk: int | None = None
    first_query: int | Tensor = 0  # a tensor where reading it would stall a GPU or break a graph
    mask: Tensor | None = None  # bool [batch, 1, 1 or token, key]
    segments: Tensor | None = None  # [batch, key]: a query sees only the run of equal numbers that it is in
    is_array: bool = False  # the mask is the model's own: any that broadcasts, and perhaps additive

    def __post_init__(self) -> None:
        self._plan: tuple[str, Any] | None = None

    @property
    def by_position(self) -> bool:
        return self.causal or self.window is not None or self.chunk is not None or self.segments is not None

    def of_queries(self, begin: int, end: int) -> "Visibility":
        mask = self.mask if self.mask is None or self.mask.shape[2] == 1 else self.mask[:, :, begin:end]
        return replace(self, tokens=end - begin, first_query=self.first_query + begin, mask=mask)

    def on(self, device: torch.device) -> "Visibility":
        moved = {name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]

    def options(self) -> dict[str, Any]:
        """All but the mask and the segments."""
        options: dict[str, Any] = {"causal": self.causal, "window": self.window, "chunk": self.chunk}
        if isinstance(self.first_query, Tensor):
            steps = torch.arange(self.tokens, device=self.first_query.device)
            return {**options, "query_positions": steps + self.first_query}
        return {**options, "query_start": self.first_query}

    def plan(self) -> tuple[str, Any]:
        """How to attend to dense K and V, worked out once for all layers. One of:

        "options", keywords of `attention`.
        "ragged", (keys used of each sequence, key_starts, query_starts), with the batch laid end to end.
        "dense", None: only a [query, key] array can say it.
        """
        if self._plan is None:
            self._plan = self._make_plan()
        return self._plan

    def plain_plan(self) -> tuple[str, Any]:
        """A plan that has no lengths or ranges of its own."""
        return (
            ("options", {**self.options(), "mask": self.mask}) if self.segments is None else ("dense", None)
        )

    def _make_plan(self) -> tuple[str, Any]:
        has_padding = (
            not self.is_array and self.mask is not None and self.mask.shape[2] == 1 and self.tokens > 1
        )
        decisive = self.mask if self.segments is None and has_padding else self.segments
        if decisive is None or not is_readable(decisive):
            return self.plain_plan()
        kept = None if self.mask is None else self.mask[:, 0, 0]
        used = int(self.first_query) + self.tokens
        if kept is not None:
            seen = kept[:, :used] if self.causal else kept
            steps = seen.cpu().int().diff(prepend=torch.zeros(len(seen), 1, dtype=torch.int))
            if self.segments is None and not (steps[:, 1:] > 0).any():
                return "options", {**self.options(), "kv_lens": seen.sum(1)}
            # Ranges copy K and V, which only a whole prompt repays.
            left_padded = self.causal and self.chunk is None and self.first_query == 0 and steps.min() >= 0
            if self.segments is None and not (left_padded and masks_are_slow(kept.device)):
                return self.plain_plan()
            if ((steps > 0).sum(1) > 1).any():
                return "dense", None
        segments: Any = torch.zeros_like(seen, dtype=torch.long) if self.segments is None else self.segments
        if used > segments.shape[1] or (used < segments.shape[1] and not self.causal):
            return "dense", None
        numbers = segments[:, :used] if kept is None else segments[:, :used].where(kept[:, :used], _HIDDEN)
        lengths = torch.tensor([(0, 0), *_ranges(numbers.cpu(), used - self.tokens)])
        return "ragged", (used, *lengths.cumsum(0).T.contiguous().to(numbers.device))


def _ranges(numbers: Tensor, first_query: int) -> list[tuple[int, int]]:
    """(keys, queries) for each run. A hidden run's queries get no keys, and its keys no queries."""
    ranges: list[tuple[int, int]] = []
    for row in numbers:
        end = 0
        for number, keys in zip(
            *(x.tolist() for x in row.unique_consecutive(return_counts=True)), strict=True
        ):
            end += keys
            queries = min(keys, max(end - first_query, 0))
            ranges += [(0, queries), (keys, 0)] if number == _HIDDEN else [(keys, queries)]
    return ranges
