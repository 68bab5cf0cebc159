"""A transformers cache that keeps K and V compressed, in pages."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import CacheLayerMixin, DynamicLayer, DynamicSlidingWindowLayer

import tkern

from ._deferred import placeholder, value_of
from ._pages import PAGE_SIZE, Block, Pages, stored

_EXACT = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


class Layer(CacheLayerMixin):
    """Grows by a block at a time. Beams share their blocks, and only the one being written is copied."""

    is_croppable = True
    supports_early_init = False

    def __init__(self, format: str, exact_tokens: int, sliding_window: int | None) -> None:
        self.format, self.exact_tokens, self.sliding_window = format, exact_tokens, sliding_window
        self.is_sliding, self.record_past = sliding_window is not None, False
        self.reset()

    def reset(self) -> None:
        self.blocks: list[Block] = []
        self.first = self.length = 0  # the positions that the blocks hold
        self.is_initialized = self.is_reordered = False
        self._pages: Pages | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pages": None}

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        if key_states.dtype not in _EXACT:
            raise ValueError(f"key_states: must be float32, float16 or bfloat16, not {key_states.dtype}")
        self.dtype, self.device = key_states.dtype, key_states.device
        self.blanks = [placeholder(x.dtype, self.device) for x in (key_states, value_states)]
        self.rows = torch.empty(len(key_states), 0, dtype=torch.long, device=self.device)
        self.is_initialized = True

    def _format_at(self, block: int, length: int) -> str:
        is_old = self.first + (block + 1) * PAGE_SIZE <= length - self.exact_tokens
        return self.format if is_old or self.exact_tokens == 0 else _EXACT[self.dtype]

    def _replace(self, index: int, block: Block) -> None:
        if block is not self.blocks[index]:
            self.blocks[index], self._pages = block, None

    def _writable(self, index: int, states: tuple[Tensor, Tensor], length: int) -> Block:
        """The last block or a new one, with a row for each sequence."""
        format = self._format_at(index, length)
        if index == len(self.blocks):
            self.blocks.append(Block.empty(states, format))
            self._pages = None
        elif self.is_reordered:
            self._replace(index, self.blocks[index].with_rows(self.rows[:, index]))
        if index == self.rows.shape[1] or self.is_reordered:
            own = torch.arange(len(self.rows), device=self.device)
            self.rows, self.is_reordered = torch.cat([self.rows[:, :index], own[:, None]], 1), False
        if self.blocks[index].format != format:
            self._replace(index, self.blocks[index].encoded_as(format))
        return self.blocks[index]

    def _append(self, states: tuple[Tensor, Tensor]) -> None:
        begin, end = self.length, self.length + states[0].shape[2]
        while self.length < end:
            index, slot = divmod(self.length - self.first, PAGE_SIZE)
            count = min(PAGE_SIZE - slot, end - self.length)
            parts = [x.narrow(2, self.length - begin, count) for x in states]
            self._writable(index, states, end).write(parts, slot)
            self.length += count
        oldest_exact = max(begin - self.exact_tokens - self.first, 0) // PAGE_SIZE
        for index in range(oldest_exact, max(end - self.exact_tokens - self.first, 0) // PAGE_SIZE):
            if self.blocks[index].format != self.format:
                self._replace(index, self.blocks[index].encoded_as(self.format))

    def _first_needed(self, length: int) -> int:
        return 0 if self.sliding_window is None else max(length - self.sliding_window + 1, 0)

    def _drop_what_left_the_window(self) -> None:
        count = (self._first_needed(self.length) - self.first) // PAGE_SIZE
        if count > 0:
            self.blocks, self.rows, self._pages = self.blocks[count:], self.rows[:, count:], None
            self.first += count * PAGE_SIZE

    def _side(self, side: int, begin: int) -> Any:
        if not self.blocks:
            return None
        if self._pages is None:
            self._pages = Pages(self.blocks, self.device)
        return stored(
            self.blanks[side], self._pages, self.rows, side, begin - self.first, self.length - begin
        )

    @property
    def keys(self) -> Any:
        return self._side(0, self._first_needed(self.length))

    @property
    def values(self) -> Any:
        return self._side(1, self._first_needed(self.length))

    @torch.compiler.disable
    def update(self, key_states: Tensor, value_states: Tensor, *others: Any, **keywords: Any) -> Any:
        states, is_prompt = (value_of(key_states), value_of(value_states)), self.length == 0
        if is_prompt:
            self.lazy_initialization(*states)
        if len(key_states) != len(self.rows):
            raise ValueError(
                f"key_states: has {len(key_states)} sequences, but the cache has {len(self.rows)}"
            )
        begin = self._first_needed(self.length)
        self._append(states)
        seen = states if is_prompt else (self._side(0, begin), self._side(1, begin))
        if not self.record_past:
            self._drop_what_left_the_window()
        return seen

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        begin = self._first_needed(self.length)
        return self.length - begin + query_length, begin

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return -1 if self.sliding_window is None else self.sliding_window

    def activate_past_recording(self, **keywords: Any) -> None:
        """Keeps what leaves the window until the next `crop`."""
        self.record_past = True

    def length_after_crop(self, tokens_to_remove: int) -> int:
        if tokens_to_remove > 0:
            raise ValueError(f"crop: takes minus the number of tokens to remove, not {tokens_to_remove}")
        length = max(self.length + int(tokens_to_remove), 0)
        if length > 0 and self._first_needed(length) < self.first:
            raise RuntimeError(
                "crop: needs tokens that left the window; call activate_past_recording earlier"
            )
        return length

    def crop(self, tokens_to_remove: int) -> None:
        self.length = self.length_after_crop(tokens_to_remove)
        if self.length == 0:
            return self.reset()
        count = -((self.first - self.length) // PAGE_SIZE)
        if count < len(self.blocks):
            self.blocks, self.rows, self._pages = self.blocks[:count], self.rows[:, :count], None
            self.is_reordered = True  # The block that is now the last may be shared.
        return self._drop_what_left_the_window()

    def batch_select_indices(self, indices: Any) -> None:
        if self.is_initialized:
            self.rows, self.is_reordered = self.rows[torch.as_tensor(indices, device=self.device)], True

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.is_initialized:
            self.rows, self.is_reordered = self.rows.repeat_interleave(repeats, 0), True


class Cache(DynamicCache):
    """Keeps K and V in `format`, one of tkern.FORMATS. A patched model attends to them as they lie.

    At least the newest `exact_tokens` stay in the model's own type. Layers that keep more than K and V,
    such as those of linear attention, are transformers' own.
    """

    def __init__(self, config: PreTrainedConfig, *, format: str = "q8_0", exact_tokens: int = 0) -> None:
        if not isinstance(config, PreTrainedConfig):
            raise TypeError(f"config: must be a transformers config, not {type(config).__name__}")
        tkern.row_bytes(format, 1)
        if not isinstance(exact_tokens, int) or exact_tokens < 0:
            raise ValueError(f"exact_tokens: must be an integer of 0 or more, not {exact_tokens!r}")
        super().__init__(config=config)
        self.layers: list[Any] = [
            Layer(format, exact_tokens, getattr(layer, "sliding_window", None))
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
            else layer
            for layer in self.layers
        ]
        if not self._own_layers():
            raise ValueError(f"config: no layer of a {config.model_type} model keeps K and V alone")

    def _own_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    @property
    def nbytes(self) -> int:
        """The memory of the pages."""
        return sum(x.nbytes for layer in self._own_layers() for block in layer.blocks for x in block.sides)

    def crop(self, tokens_to_remove: int) -> None:
        for layer in self._own_layers():
            layer.length_after_crop(tokens_to_remove)  # raises before any layer has changed
        super().crop(tokens_to_remove)
