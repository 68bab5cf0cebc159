"""The mask of attn_implementation="tkern": eager attention's to a model, and its meaning to the kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.utils.import_utils import is_fake_tensor

from ._deferred import Deferred, placeholder
from ._pattern import Pattern, recognize
from ._tensors import is_readable
from ._visibility import Visibility


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(visible, visible.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


class Mask(Deferred):
    """[batch, 1, query, key]. It keeps its meaning when queries are sliced off or it moves to a device."""

    visibility: Visibility
    visible: Callable[[], Tensor]
    _visible: Tensor | None

    def kept_visible(self) -> Tensor:
        """As booleans, made once for all layers."""
        if self._visible is None:
            self._visible = self.visible()
        return self._visible

    def compute(self) -> Tensor:
        return _additive(self.visible(), self.dtype)

    def shortcut(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> Any:
        if function is Tensor.__getitem__:
            return self._sliced(arguments[0] if isinstance(arguments[0], tuple) else (arguments[0],))
        if function is Tensor.to:
            target = torch.empty(0, dtype=self.dtype, device=self.device).to(*arguments, **keywords)
            if target.dtype == self.dtype and target.device != self.device:
                device = target.device
                return _mask(
                    self.shape,
                    self.dtype,
                    device,
                    self.visibility.on(device),
                    lambda: self.visible().to(device),
                )
        return super().shortcut(function, arguments, keywords)

    def _sliced(self, index: tuple[Any, ...]) -> Any:
        if index and index[0] is Ellipsis:
            index = (*[slice(None)] * (5 - len(index)), *index[1:])
        if len(index) > 4 or not all(isinstance(each, slice) and each.step is None for each in index):
            return None
        shape, index = self.shape, (*index, *[slice(None)] * (4 - len(index)))
        bounds = [each.indices(size)[:2] for each, size in zip(index, shape, strict=True)]
        begin, end = bounds[2]
        if end <= begin or any(bounds[axis] != (0, shape[axis]) for axis in (0, 1, 3)):
            return None
        if end - begin == shape[2]:
            return self
        visibility, smaller = self.visibility.of_queries(begin, end), (*shape[:2], end - begin, shape[3])
        return _mask(smaller, self.dtype, self.device, visibility, lambda: self.visible()[:, :, begin:end])


def _mask(
    shape: Sequence[int],
    dtype: torch.dtype,
    device: Any,
    visibility: Visibility,
    visible: Callable[[], Tensor],
) -> Tensor:
    blank = placeholder(dtype, device)
    if not torch.compiler.is_dynamo_compiling() and (is_fake_tensor(blank) or torch.jit.is_tracing()):
        return _additive(visible(), dtype)  # These tracers have no room for a subclass.
    mask = blank.expand(shape).as_subclass(Mask)
    mask.computed, mask._visible, mask.visibility, mask.visible = None, None, visibility, visible
    return mask


def _visibility(
    pattern: Pattern, tokens: int, first_query: Any, first_key: int, keys: int, padding: Tensor | None
) -> Visibility | None:
    if isinstance(first_query, Tensor) and tokens > 1 and is_readable(first_query):
        first_query = int(first_query)
    visibility = Visibility(tokens, pattern.causal, pattern.window, None, first_query - first_key)
    if padding is not None:
        kept = prepare_padding_mask(padding, keys, first_key)[:, first_key : first_key + keys].bool()
        # What follows the last query is unused slots of a static cache.
        ends = pattern.causal and not isinstance(first_query, Tensor)
        if not is_readable(kept) or not (kept[:, : visibility.first_query + tokens] if ends else kept).all():
            visibility.mask = kept[:, None, None]
    if pattern.documents is not None:
        if not is_readable(pattern.documents) or pattern.documents.shape[1] != keys:
            return None
        visibility.segments = pattern.documents
    if pattern.chunk is not None and pattern.chunk_origins is not None:
        if tokens == 1 or not is_readable(pattern.chunk_origins):
            return None
        shifts = (first_key - pattern.chunk_origins) % pattern.chunk
        if shifts.any():
            visibility.segments = (
                torch.arange(keys, device=shifts.device) + shifts[:, None]
            ) // pattern.chunk
        else:
            visibility.chunk = pattern.chunk
    return visibility


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Any = causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    use_vmap: bool = False,
    device: Any = "cpu",
    **hints: Any,
) -> Tensor:
    """Never None, which means different things to different models."""
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # A static cache advances its own in place.
    visible = functools.partial(
        sdpa_mask, batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask,
        allow_is_causal_skip=False, use_vmap=use_vmap, device=device,
    )  # fmt: skip
    pattern = recognize(mask_function, hints) if attention_mask is None or attention_mask.ndim == 2 else None
    visibility = None
    if pattern is not None:
        visibility = _visibility(pattern, q_length, q_offset, kv_offset, kv_length, attention_mask)
    if visibility is None:
        visibility = Visibility(q_length, mask=visible())
    return _mask((batch_size, 1, q_length, kv_length), dtype, device, visibility, visible)
