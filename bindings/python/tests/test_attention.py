import float64
import numpy as np
import pytest
import torch
from float64 import assert_close, random

import tkern

OPTIONS = {
    "plain": {},
    "causal": {"causal": True},
    "scale": {"scale": 0.3},
    "query_start": {"causal": True, "query_start": 7},
    "query_positions": {"causal": True, "query_positions": [40, 3, 69, 0, 11]},
    "window": {"causal": True, "window": 9},
    "chunk": {"chunk": 17},
    "softcap": {"softcap": 1.5},
    "alibi": {"alibi_slopes": abs(random(6))},
    "sinks": {"sinks": random(6)},
    "additive mask": {"mask": random(2, 1, 5, 70)},
    "boolean mask": {"mask": random(70) > 0},
}


def tokens_first(x):
    """From one sequence of [1, head, token, dim] to [token, head, dim], and back with [None]."""
    return x[0].swapaxes(0, 1)


@pytest.mark.parametrize("option", OPTIONS)
def test_each_option_reaches_the_kernel(option):
    q, k, v = random(2, 6, 5, 24), random(2, 2, 70, 24, dtype=np.float16), random(2, 2, 70, 16)
    out, lse = tkern.attention(q, k, v, return_lse=True, **OPTIONS[option])
    expected_out, expected_lse, _ = float64.attention(q, k, v, **OPTIONS[option])
    assert_close(out, expected_out)
    assert_close(lse, expected_lse)


def test_transposed_bf16_tensors_agree_with_float64():
    q, k, v = (torch.from_numpy(random(2, 90, heads, 32)).bfloat16().transpose(1, 2) for heads in (6, 2, 2))
    out = tkern.attention(q, k, v, causal=True)
    assert out.dtype == torch.bfloat16
    assert_close(out, float64.attention(q, k, v, causal=True)[0], 2**-7)


def test_keys_past_kv_lens_are_never_read():
    q, k = random(2, 2, 1, 8), random(2, 1, 9, 8)
    k[0, :, 4:] = k[1] = np.nan
    out = tkern.attention(q, k, k, kv_lens=[4, 0])
    assert_close(out[:1], float64.attention(q[:1], k[:1, :, :4], k[:1, :, :4])[0])
    assert not out[1].any()


def test_chunk_invariant_prefill_has_the_bits_of_decode():
    q, k, v = random(1, 4, 200, 32), random(1, 2, 200, 32), random(1, 2, 200, 32)
    whole = tkern.attention(q, k, v, causal=True, chunk_invariant=True)
    last = tkern.attention(q[:, :, -1:], k, v, causal=True, chunk_invariant=True)
    np.testing.assert_array_equal(whole[:, :, -1:], last)


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_paged_and_ragged_batches_equal_each_sequence_alone(make):
    kv_lens, query_lens = [37, 5, 20], [1, 5, 3]
    table = np.array([[6, 2, 4], [1, -1, -1], [0, 5, -1]], np.int32)
    q, k, v = random(9, 4, 16), random(62, 2, 16), random(62, 2, 16)
    expected = [
        tokens_first(float64.attention(*(x.swapaxes(0, 1)[None] for x in one), causal=True, window=30)[0])
        for one in zip(np.split(q, [1, 6]), np.split(k, [37, 42]), np.split(v, [37, 42]), strict=True)
    ]
    slots = [int(row[i // 16]) * 16 + i % 16 for row, n in zip(table, kv_lens, strict=True) for i in range(n)]
    k_pages, v_pages = make(np.full((2, 7, 16, 2, 16), np.nan, np.float32)).swapaxes(2, 3)
    q, k, v = make(q), make(k), make(v)
    tkern.write_kv(k, v, k_pages, v_pages, slots)
    paged = tkern.paged_attention(
        q, k_pages, v_pages, make(table), kv_lens, make(np.int32(query_lens)), window=30
    )
    assert_close(paged, np.concatenate(expected))
    csr = {"page_starts": [0, 3, 4, 6], "last_page_lens": [5, 5, 4], "window": 30}
    assert_close(
        tkern.paged_attention(q, k_pages, v_pages, [6, 2, 4, 1, 0, 5], None, query_lens, **csr), paged, 0
    )
    by_starts = tkern.paged_attention(
        q, k_pages, v_pages, make(table), kv_lens, query_starts=[0, 1, 6, 9], window=30
    )
    assert_close(by_starts, paged, 0)
    assert_close(tkern.ragged_attention(q, k, v, kv_lens, query_lens, causal=True, window=30), paged, 0)


def test_page_mass_sums_each_pages_weights():
    q, pages = random(1, 4, 16), random(3, 2, 8, 16)
    mass = np.empty((1, 4, 3), np.float32)
    tkern.paged_attention(q, pages, pages, [[0, 1, 2]], [24], page_mass=mass)
    dense = np.concatenate(pages, axis=1)[None]
    weights = float64.attention(q[:, :, None], dense, dense)[2]
    assert_close(mass, weights.reshape(1, 4, 3, 8).sum(-1))
    by_halves = np.empty((1, 4, 1, 2), np.float32)
    tkern.attention(q[:, :, None], dense, dense, page_mass=by_halves, mass_page_size=12)
    assert_close(by_halves, weights.reshape(1, 4, 1, 2, 12).sum(-1))


@pytest.mark.parametrize("prepare", [list, tkern.BlockList])
def test_unordered_blocks_of_mixed_formats_equal_dense_attention(prepare):
    q, k, v = random(3, 4, 32), random(2, 2, 16, 32), random(2, 2, 16, 8)
    old_k = tkern.quantize(k[0], "fp8_e4m3", scale=0.25)
    blocks = prepare([tkern.Block(k[1], v[1], 16, 10), tkern.Block(old_k, v[0], 0, 16)])
    out = tkern.block_attention(q, [blocks, blocks, prepare([])], np.array([12, 25, 3]))
    dense_k = np.concatenate([tkern.dequantize(old_k), k[1, :, :10]], axis=1)[None]
    dense_v = np.concatenate([v[0], v[1, :, :10]], axis=1)[None]
    expected = float64.attention(
        q[:2].swapaxes(0, 1)[None], dense_k, dense_v, causal=True, query_positions=[12, 25]
    )
    assert_close(out[:2], tokens_first(expected[0]))
    assert not out[2].any()


@pytest.mark.parametrize("gather", [list, np.stack])
def test_merged_parts_equal_the_whole(gather):
    q, k, v = random(1, 4, 3, 16), random(1, 2, 50, 16), random(1, 2, 50, 16)
    cuts = (slice(0, 20), slice(20, 20), slice(20, 50))
    outs, lses = zip(
        *(tkern.attention(q, k[:, :, cut], v[:, :, cut], return_lse=True) for cut in cuts), strict=True
    )
    out, lse = tkern.merge_attention(gather(outs), gather(lses))
    expected_out, expected_lse, _ = float64.attention(q, k, v)
    assert_close(out, expected_out)
    assert_close(lse, expected_lse)


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_one_pass_before_attention_has_the_bits_of_separate_calls(make):
    projection, q_weight, k_weight = make(random(5, 8, 32)), make(random(32)), make(random(32))
    q, k, v = projection[:, :4], projection[:, 4:6], projection[:, 6:]
    positions, slots = [9, 2, 3, 4, 5], [7, -1, 0, 1, 4]
    cos, sin = tkern.rope_table(16, range(10))
    fused, separate = (tkern.quantize(make(np.zeros((2, 2, 4, 32), np.float32)), "q8_0") for _ in range(2))
    fused_v, separate_v = make(np.zeros((2, 2, 2, 4, 32), np.float16))
    norm = {"eps": 0.1, "weight_offset": 1.0}
    out = tkern.prepare_attention(
        q, k, v, cos, sin, positions, fused, fused_v, slots,
        q_norm_weight=q_weight, k_norm_weight=k_weight, interleaved=True, hadamard=True, **norm,
    )  # fmt: skip
    q, k = (tkern.rms_norm(x, weight, **norm).swapaxes(0, 1) for x, weight in ((q, q_weight), (k, k_weight)))
    q, k = (
        tkern.hadamard(x).swapaxes(0, 1) for x in tkern.rope_qk(q, k, cos, sin, positions, interleaved=True)
    )
    tkern.write_kv(k, v, separate, separate_v, slots)
    assert fused.data.any()
    for actual, expected in ((out, q), (fused.data, separate.data), (fused_v, separate_v)):
        assert_close(actual, expected, 0)


def test_the_shared_keywords_are_the_kernels_options():
    in_kernel = {each.name for each in tkern._schemas.SCHEMAS["attention"] if each.default}
    assert set(tkern._attention_options.MaskOptions.__annotations__) == in_kernel | {"out"}
    assert all(f"\n{name}:" in tkern.attention.__doc__ for name in in_kernel)
    x = np.ones((1, 1, 1, 8), np.float32)
    with pytest.raises(TypeError, match=r"^casual: is an unexpected keyword"):
        tkern.attention(x, x, x, casual=True, window=1)


def test_the_hints_keep_the_meaning_and_are_checked():
    q, pages = random(3, 4, 32), random(5, 2, 4, 32)
    arguments = (q, pages, pages, [[0, 1], [0, 2], [3, 4]], [7, 6, 8])
    plain = tkern.paged_attention(*arguments)
    assert_close(tkern.paged_attention(*arguments, prefix_groups=[0, 2, 3], prefix_lens=[4, 0]), plain)
    assert_close(tkern.paged_attention(*arguments, precision="fast"), plain, 0.1)
    with pytest.raises(ValueError, match="shared_prefix: sequences 0 and 2 name different pages"):
        tkern.paged_attention(*arguments, shared_prefix=4)
    with pytest.raises(ValueError, match="precision: must be"):
        tkern.paged_attention(*arguments, precision="quick")


def test_a_mask_cache_changes_no_result_and_must_fit():
    q, mask, cache = random(1, 2, 9, 32), np.tri(9, dtype=bool), np.zeros(128 + 5 * 9, np.int32)
    assert np.array_equal(tkern.attention(q, q, q, mask, mask_cache=cache), tkern.attention(q, q, q, mask))
    with pytest.raises(ValueError, match="mask_cache: has 172 words, but this mask needs 173"):
        tkern.attention(q, q, q, mask, mask_cache=cache[1:])


def test_a_tree_and_a_two_sided_window_are_the_masks_that_they_stand_for():
    q, k = random(1, 4, 3, 32), random(1, 2, 9, 32)
    tree = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]], bool)
    expected = tkern.attention(q, k, k, np.hstack([np.ones((3, 6), bool), tree]))
    assert_close(tkern.attention(q, k, k, tree_mask=tree), expected)
    rows = (q[0].swapaxes(0, 1), k[0].swapaxes(0, 1), k[0].swapaxes(0, 1))
    ragged = tkern.ragged_attention(*rows, None, query_starts=[0, 3], key_starts=[0, 9], tree_mask=tree)
    assert_close(ragged, expected[0].swapaxes(0, 1))
    ahead = np.arange(9) - np.arange(6, 9)[:, None]
    expected = tkern.attention(q, k, k, (ahead >= -3) & (ahead <= 1))
    assert_close(tkern.attention(q, k, k, window_left=3, window_right=1), expected)


@pytest.mark.parametrize("queries", [3, 200], ids=["drafts", "more rows than one run holds"])
def test_a_shared_prefix_combines_with_trees_and_a_csr_table(queries):
    q, pages = random(4 * queries, 8, 16), random(6, 2, 256, 16)
    tree = np.tile(np.eye(queries, dtype=bool) | (np.arange(queries) == 0), (4, 1))
    table = {"page_starts": [0, 2, 4, 6, 8], "last_page_lens": [200, 256, 201, 230]}
    arguments = (q, pages, pages, [5, 0, 5, 1, 5, 2, 5, 3], None, [queries] * 4)
    apart = tkern.paged_attention(*arguments, tree_mask=tree, **table)
    assert_close(tkern.paged_attention(*arguments, tree_mask=tree, shared_prefix=256, **table), apart)
