"""tkern.flash_attn against flash-attn's documented meaning, computed in float64, on each device."""

import itertools
from pathlib import Path

import pytest
import torch

import tkern
from tkern.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

DEVICES = ["cpu", *["cuda"] * (tkern.built_with_cuda and torch.cuda.is_available())]
OPTIONS = [
    {},
    {"causal": True},
    {"window_size": (3, 0), "softmax_scale": 0.3},
    {"window_size": (0, 2), "softcap": 2.0},
    {"window_size": (-1, 1)},
    {"window_size": (2, 5), "causal": True},
]


@pytest.fixture(params=DEVICES, autouse=True)
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def reference(q, k, v, slopes=None, causal=False, window_size=(-1, -1), softmax_scale=None, softcap=0.0):
    """One sequence of [token, head, dim]. Returns out and the log-sum-exp."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * (softmax_scale or q.shape[2] ** -0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    ahead = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]
    if slopes is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    left, right = (side if side >= 0 else torch.inf for side in window_size)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v), scores.logsumexp(-1)


def assert_close(got, expected, tolerance=2e-5):
    for ours, exact in zip(got, expected, strict=True):
        torch.testing.assert_close(ours.double(), exact.double(), rtol=tolerance, atol=tolerance)


def slopes_for(form, sequences):
    """What is passed, and each sequence's."""
    slopes = {"none": None, "heads": torch.rand(4), "sequences": torch.rand(sequences, 4)}[form]
    return slopes, slopes if form == "sequences" else [slopes] * sequences


@pytest.mark.parametrize("alibi", ["none", "heads", "sequences"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_dense(options, alibi):
    slopes, each = slopes_for(alibi, 2)
    for queries, keys in ((7, 7), (3, 9), (9, 3)):
        q, (k, v) = torch.randn(2, queries, 4, 16), torch.randn(2, 2, keys, 2, 16)
        out, lse, _ = flash_attn_func(q, k, v, alibi_slopes=slopes, return_attn_probs=True, **options)
        assert out.is_contiguous()
        for s in range(2):
            assert_close((out[s], lse[s]), reference(q[s], k[s], v[s], each[s], **options))


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("alibi", ["none", "sequences"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("padding", [0, 2])
def test_variable_lengths(options, alibi, paged, padding):
    query_starts, key_starts = [0, 5, 5, 6, 10], [0, 8, 11, 11, 17]
    q, (k, v) = torch.randn(10 + padding, 4, 16), torch.randn(2, 17, 2, 16)
    slopes, each = slopes_for(alibi, 4)
    keys = [slice(*pair) for pair in itertools.pairwise(key_starts)]
    stored, table = (k, v), None
    if paged:
        stored, table = torch.full((2, 8, 4, 2, 16), torch.nan), torch.randperm(8).int().view(4, 2)
        for s, own in enumerate(keys):
            for at, key in enumerate(range(own.start, own.stop)):
                stored[:, table[s, at // 4], at % 4] = torch.stack([k[key], v[key]])
    out, lse, _ = flash_attn_varlen_func(
        q, *stored, ints(query_starts), ints(key_starts), 5, 8, alibi_slopes=slopes, return_attn_probs=True,
        block_table=table, **options,
    )  # fmt: skip
    for s, own in enumerate(itertools.starmap(slice, itertools.pairwise(query_starts))):
        assert_close((out[own], lse[:, own]), reference(q[own], k[keys[s]], v[keys[s]], each[s], **options))


def rotated(x, angles, interleaved):
    """The first 8 channels of [token, head, dim]."""
    first, second = (slice(0, 8, 2), slice(1, 8, 2)) if interleaved else (slice(4), slice(4, 8))
    turned = torch.complex(x[..., first], x[..., second]) * torch.polar(torch.ones(()), angles)[:, None]
    y = x.clone()
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


@pytest.mark.parametrize("layout", ["dense", "indexed", "paged", "padded", "indexed and padded"])
@pytest.mark.parametrize("rotary", ["none", "halves", "neighbors"])
@pytest.mark.parametrize(("queries", "new"), [(1, 1), (3, 3), (3, 2), (1, 4), (2, 0)])
@pytest.mark.parametrize("options", OPTIONS[:3], ids=str)
def test_cache(layout, rotary, queries, new, options):
    lengths, padding = [5, 2, 8], [1, 0, 6] if "padded" in layout else [0, 0, 0]
    cache = torch.full((2, 10, 4, 2, 16) if layout == "paged" else (2, 4, 12, 2, 16), torch.nan)
    table = torch.randperm(10)[:9].view(3, 3) if layout == "paged" else torch.randperm(4)[:3, None]
    given = {"cache_leftpad": ints(padding)} if "padded" in layout else {}
    if layout == "paged":
        given["block_table"] = table.int()
    elif "indexed" in layout:
        given["cache_batch_idx"] = table[:, 0].int()
    else:
        table = torch.arange(3)[:, None]

    def places(s, begin, end):
        at = torch.arange(begin, end)
        return slice(None), table[s, at // cache.shape[2]], at % cache.shape[2]

    for s in range(3):
        cache[places(s, padding[s], lengths[s])] = torch.randn(2, lengths[s] - padding[s], 2, 16)
    q, kv, angles = torch.randn(3, queries, 4, 16), torch.randn(2, 3, new, 2, 16), torch.randn(12, 4)
    rotates = rotary != "none" and new > 0
    if new:
        given |= {"k": kv[0], "v": kv[1]}
    if rotates:
        given |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
    slopes, each = slopes_for("sequences" if new == 2 else "none", 3)
    expected, untouched = cache.clone(), q.clone()
    out, lse = flash_attn_with_kvcache(
        q, *cache, cache_seqlens=ints(lengths), rotary_interleaved=rotary == "neighbors", alibi_slopes=slopes,
        return_softmax_lse=True, **given, **options,
    )  # fmt: skip

    assert torch.equal(q, untouched)
    for s, length in enumerate(lengths):
        own_q, (k, v) = q[s], kv[:, s]
        if rotates:
            own_q = rotated(
                own_q, angles[length : length + (queries if options else 1)], rotary == "neighbors"
            )
            k = rotated(k, angles[length : length + new], rotary == "neighbors")
        expected[places(s, length, length + new)] = torch.stack([k, v])
        seen = expected[places(s, padding[s], length + new)]
        assert_close((out[s], lse[s]), reference(own_q, *seen, each[s], **options))
    torch.testing.assert_close(cache, expected, equal_nan=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_decoding_continues_a_prefill(dtype, tolerance):
    q, (k, v) = torch.randn(2, 70, 4, 64, dtype=dtype), torch.randn(2, 2, 70, 2, 64, dtype=dtype)
    cache = torch.empty(2, 2, 80, 2, 64, dtype=dtype)
    steps = [
        flash_attn_with_kvcache(q[:, a:b], *cache, k[:, a:b], v[:, a:b], cache_seqlens=a, causal=True)
        for a, b in itertools.pairwise([0, 68, 69, 70])
    ]
    expected = torch.stack([reference(*one, causal=True)[0] for one in zip(q, k, v, strict=True)])
    assert_close([torch.cat(steps, 1), flash_attn_func(q, k, v, causal=True)], [expected] * 2, tolerance)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"cache_seqlens": ints([7, 1])}, "do not fit in its 8 slots"),
        (lambda: {"cache_seqlens": 7}, "do not fit"),
        (lambda: {"cache_seqlens": ints([-1, 1])}, "the negative length -1"),
        (lambda: {"cache_seqlens": None}, "cache_seqlens: must say"),
        (lambda: {"cache_batch_idx": ints([0, 2])}, "cache_batch_idx: holds 2"),
        (lambda: {"cache_batch_idx": ints([0, -1])}, "cache_batch_idx: holds -1"),
        (lambda: {"block_table": ints([[5, 1], [1, 0]]), "cache_seqlens": 8}, "block_table: holds 5"),
        (lambda: {"block_table": ints([[-1, 1], [1, 0]]), "cache_seqlens": 8}, "block_table: holds -1"),
        (lambda: {"cache_leftpad": ints([0, 7])}, "cache_leftpad: must be"),
        (lambda: {"q": torch.ones(2, 2, 3, 16)}, "3 heads must be a multiple"),
        (lambda: {"q": torch.ones(2, 2, 4, 8)}, "q: has head size 8"),
        (lambda: {"v": None}, "give both"),
        (lambda: {"rotary_cos": torch.ones(2, 4), "rotary_sin": torch.ones(2, 4)}, "positions: holds 2"),
    ],
)
def test_a_bad_call_leaves_the_cache_alone(device, changes, message):
    if device != "cpu":
        pytest.skip("what tables hold is not checked on a GPU")
    cache, new = torch.zeros(2, 2, 8, 2, 16), torch.ones(2, 2, 2, 16)
    arguments = {"q": torch.ones(2, 2, 4, 16), "k": new, "v": new, "cache_seqlens": 1, **changes()}
    with pytest.raises(ValueError, match=message):
        flash_attn_with_kvcache(k_cache=cache[0], v_cache=cache[1], **arguments)
    assert not cache.any()


def test_dropout_and_gradients_are_refused():
    q = torch.ones(1, 2, 1, 8)
    with pytest.raises(ValueError, match="dropout_p: must be 0"):
        flash_attn_func(q, q, q, 0.1)
    with pytest.raises(ValueError, match="requires gradients"):
        flash_attn_func(q.requires_grad_(), q, q)


def test_a_decode_step_compiles_whole():
    q, new, cache = torch.randn(2, 1, 4, 16), torch.randn(2, 1, 2, 16), torch.randn(2, 2, 8, 2, 16)
    compiled = torch.compile(flash_attn_with_kvcache, backend="aot_eager", fullgraph=True)
    results = []
    for function in (compiled, flash_attn_with_kvcache):
        k_cache, v_cache = (each.clone() for each in cache)
        results.append((function(q, k_cache, v_cache, new, new, cache_seqlens=ints([3, 7])), k_cache))
    assert_close(*results, 0)


def test_the_manuals_example_runs(capsys):
    page = Path(__file__).parents[3] / "docs" / "flash-attn.md"
    exec(page.read_text().split("```python")[1].split("```")[0], {})
    assert "torch.Size" in capsys.readouterr().out
