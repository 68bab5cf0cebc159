"""How FlashInfer, cuDNN and FlexAttention make each call. What they plan on the host is not timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flashinfer
import torch
from serving_calls import Call, Dense, Paged, Problem, offsets, on_device
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

Peers = dict[str, Callable[[], Call]]


def workspace() -> torch.Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device="cuda")


def page_lists(lists: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return offsets([len(each) for each in lists]), on_device(torch.cat(lists))


def last_page_lengths(p: Paged) -> torch.Tensor:
    return (p.lengths - 1) % p.page_size + 1


def batch_prefill(p: Paged, backend: str, q: torch.Tensor, *scales: torch.Tensor, **more: Any) -> Call:
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace(), "HND", backend=backend)
    sizes = (p.heads, p.kv_heads, p.dim, p.page_size)
    options = {"causal": max(p.queries) > 1, "q_data_type": q.dtype, "kv_data_type": p.k.dtype, **more}
    wrapper.plan(p.query_starts, *page_lists(p.pages), last_page_lengths(p), *sizes, **options)
    return partial(wrapper.run, q, (p.k, p.v), *scales)


def batch_prefill_in_fp8(p: Paged) -> Call:
    scales = (torch.ones(heads, device="cuda") for heads in (p.heads, p.kv_heads, p.kv_heads))
    return batch_prefill(p, "fa3", p.q.to(p.k.dtype), *scales, o_data_type=p.q.dtype)


def xqa(p: Paged) -> Call:
    arguments = (p.q, (p.k, p.v), workspace(), p.table, p.lengths, max(p.keys), p.scale)
    left = p.options.get("window", 0) - 1
    return partial(
        flashinfer.decode.xqa_batch_decode_with_kv_cache, *arguments, window_left=left, kv_layout="HND"
    )


def persistent(p: Paged) -> Call:
    wrapper = flashinfer.BatchAttention("HND")
    sizes = (p.heads, p.kv_heads, p.dim, p.dim, p.page_size)
    types = {"q_data_type": p.q.dtype, "kv_data_type": p.k.dtype}
    wrapper.plan(p.query_starts, *page_lists(p.pages), p.lengths, *sizes, causal=True, **types)
    return lambda: wrapper.run(p.q, (p.k, p.v))[0]


def cascade(p: Paged) -> Call:
    wrapper = flashinfer.MultiLevelCascadeAttentionWrapper(2, workspace(), "HND")
    levels = [
        (offsets([len(p.q)]), *page_lists([p.prefix_pages]), on_device([p.page_size])),
        (p.query_starts, *page_lists(p.own_pages), last_page_lengths(p)),
    ]
    tables = [list(table) for table in zip(*levels, strict=True)]
    wrapper.plan(
        *tables, p.heads, p.kv_heads, p.dim, p.page_size, q_data_type=p.q.dtype, kv_data_type=p.k.dtype
    )
    return partial(wrapper.run, p.q, (p.k, p.v))


def batch_mla(p: Paged) -> Call:
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace(), backend="fa3")
    parts = [p.v.shape[-1], p.dim - p.v.shape[-1]]
    options = (p.page_size, max(p.queries) > 1, p.scale, p.q.dtype, p.k.dtype)
    wrapper.plan(p.query_starts, *page_lists(p.pages), p.lengths, p.heads, *parts, *options)
    return partial(wrapper.run, *p.q.split(parts, -1), *p.k[:, 0].split(parts, -1))


def paged_peers(p: Paged) -> Peers:
    if p.value_dim:
        return {"FlashInfer MLA": partial(batch_mla, p)}
    whole = "window" not in p.options
    served = [
        ("FlashInfer FA2", whole, partial(batch_prefill, p, "fa2", p.q)),
        ("FlashInfer FA3", whole and not p.fp8, partial(batch_prefill, p, "fa3", p.q)),
        ("FlashInfer FA3 in fp8", "precision" in p.options, partial(batch_prefill_in_fp8, p)),
        ("FlashInfer XQA", max(p.queries) == 1 and p.page_size >= 16, partial(xqa, p)),
        ("FlashInfer persistent", whole and not p.fp8, partial(persistent, p)),
        ("FlashInfer cascade", "shared_prefix" in p.options, partial(cascade, p)),
    ]
    return {name: make for name, serves, make in served if serves}


def cudnn(p: Dense) -> Call:
    def attend() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(p.q, p.k, p.v, p.mask, is_causal=p.causal, enable_gqa=True)

    return attend


def pytorch(p: Dense) -> Call:
    k, v = (x.repeat_interleave(p.heads // p.kv_heads, 1) for x in (p.k, p.v))
    return partial(scaled_dot_product_attention, p.q, k, v, is_causal=p.causal)


def flex(p: Dense) -> Call:
    assert p.rule is not None
    blocks = create_block_mask(p.rule, None, None, p.tokens, p.tokens)
    compiled: Callable[..., Any] = torch.compile(flex_attention, dynamic=False)
    return partial(compiled, p.q, p.k, p.v, block_mask=blocks, enable_gqa=True)


def ragged_fa3(p: Dense) -> Call:
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace(), "NHD", backend="fa3")
    starts = offsets([p.tokens] * p.batch)
    options = {"head_dim_vo": p.v.shape[-1], "causal": p.causal, "q_data_type": p.dtype}
    wrapper.plan(starts, starts, p.heads, p.kv_heads, p.dim, **options)
    by_token = [x.transpose(1, 2).flatten(0, 1).contiguous() for x in (p.q, p.k, p.v)]
    return lambda: wrapper.run(*by_token).unflatten(0, (p.batch, -1)).transpose(1, 2)


def dense_peers(p: Dense) -> Peers:
    if p.dim > 256:
        return {"PyTorch": partial(pytorch, p)}
    peers: Peers = {"cuDNN": partial(cudnn, p)}
    if p.rule is not None:
        peers["FlexAttention"] = partial(flex, p)
    elif p.dim % 64 == 0:
        peers["FlashInfer FA3"] = partial(ragged_fa3, p)
    return peers


def peers_of(problem: Problem) -> Peers:
    return paged_peers(problem) if isinstance(problem, Paged) else dense_peers(problem)
