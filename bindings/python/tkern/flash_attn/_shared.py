"""flash-attn's options and layouts in tkern's terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._attention import attention, paged_attention


def rows(x: Any, name: str, rank: int) -> Tensor:
    """A tensor of that rank, with its last axis made contiguous."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: must be a PyTorch tensor, not {type(x).__name__}")
    if x.ndim != rank:
        raise ValueError(f"{name}: must have rank {rank}, not {x.ndim}")
    return x if x.stride(-1) == 1 else x.contiguous()


def is_on_host(x: Tensor) -> bool:
    """Whether reading it stalls nothing."""
    return x.is_cpu and type(x) is Tensor and not torch.compiler.is_compiling()


def translate(
    dropout_p: float, scale: float | None, causal: bool, window_size: Sequence[int], softcap: float | None
) -> dict[str, Any]:
    if dropout_p != 0:
        raise ValueError(f"dropout_p: must be 0, since tkern is for inference, not {dropout_p}")
    if not all(each is None or abs(each) < 1e38 for each in (scale, softcap)):
        raise ValueError(f"softmax_scale, softcap: must be finite, not {scale} and {softcap}")
    if len(window_size) != 2:
        raise ValueError(f"window_size: must be (left, right), not {window_size!r}")
    left, right = (side if side >= 0 else None for side in window_size)
    return {
        "causal": bool(causal),
        "scale": scale,
        "window_left": left,
        "window_right": right,
        "softcap": softcap if softcap is not None and softcap > 0 else None,
    }


def slopes_by_sequence(slopes: Tensor | None, sequences: int, heads: int) -> Sequence[Tensor | None]:
    """One entry if the sequences share their slopes, else one for each."""
    if slopes is None:
        return [None]
    if tuple(slopes.shape) not in ((heads,), (sequences, heads)):
        raise ValueError(
            f"alibi_slopes: must have shape [{heads}] or [{sequences}, {heads}], not {list(slopes.shape)}"
        )
    if slopes.ndim == 1:
        return [slopes.contiguous()]
    if sequences == 0:
        return [None]
    return [slopes[0].contiguous()] if slopes.stride(0) == 0 else slopes.contiguous().unbind()


def attend_batch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kv_lens: Tensor | None,
    table: Tensor | None,
    slopes: Sequence[Tensor | None],
    with_lse: bool,
    options: dict[str, Any],
) -> tuple[Tensor, Any]:
    """q is [batch, token, head, dim]; k and v are [batch, key, head, dim], or pages if there is a table."""
    if len(slopes) > 1:
        outs, lses = [], []
        for s, own in enumerate(slopes):
            one = slice(s, s + 1)
            kv = (k[one], v[one]) if table is None else (k, v)
            lengths, pages = (None if each is None else each[one] for each in (kv_lens, table))
            out, lse = attend_batch(q[one], *kv, lengths, pages, [own], with_lse, options)
            outs.append(out)
            lses.append(lse)
        return torch.cat(outs), torch.cat(lses) if with_lse else None
    batch, tokens, heads, _ = q.shape
    out = q.new_empty((batch, tokens, heads, v.shape[3]))
    options = {**options, "alibi_slopes": slopes[0], "return_lse": with_lse}
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    if table is None:
        result = attention(q.transpose(1, 2), k, v, kv_lens=kv_lens, out=out.transpose(1, 2), **options)
        return out, result[1] if with_lse else None
    if tokens != 1:
        options["query_starts"] = torch.arange(batch + 1, device=q.device) * tokens
    result = paged_attention(q.flatten(0, 1), k, v, table, kv_lens, out=out.flatten(0, 1), **options)
    return out, result[1].view(batch, tokens, heads).transpose(1, 2).contiguous() if with_lse else None
