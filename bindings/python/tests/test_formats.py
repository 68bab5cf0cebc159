import threading

import float64
import numpy as np
import pytest
import torch
from float64 import assert_close, random

import tkern

# The bytes of a row of 40 values, and a bound on the relative error of normally distributed ones.
FORMATS = {
    "f32": (160, 0),
    "f16": (80, 0.0005),
    "bf16": (80, 0.004),
    "q8_0": (68, 0.01),
    "q4_0": (36, 0.12),
    "q4_1": (40, 0.12),
    "affine3": (32, 0.25),
    "affine2": (24, 0.5),
    "fp8_e4m3": (40, 0.04),
}


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("name", FORMATS)
def test_attention_on_each_format_equals_attention_on_its_values(name, make):
    q, x = make(random(1, 4, 3, 40)), make(random(1, 2, 50, 40))
    encoded = tkern.quantize(x, name)
    decoded = tkern.dequantize(encoded)
    size, error = FORMATS[name]
    assert (encoded.shape, encoded.nbytes, type(decoded)) == (x.shape, 100 * size, type(x))
    assert np.linalg.norm(decoded - x) <= error * np.linalg.norm(x)
    expected = float64.attention(q, decoded[:, :, 5:], decoded[:, :, 5:, 32:])[0]
    assert_close(tkern.attention(q, encoded[:, :, 5:], encoded[..., 5:, 32:]), expected)


def test_bytes_from_elsewhere_are_read_in_ggmls_layout():
    group = np.concatenate(
        [np.float16([0.5]).view(np.uint8), np.arange(-16, 16, dtype=np.int8).view(np.uint8)]
    )
    assert_close(tkern.dequantize(tkern.Quantized(group, "q8_0", 32)), np.arange(-16, 16) / 2, 0)


def test_fp8_agrees_with_pytorch_and_takes_a_scale_for_each_head():
    x, scale = torch.from_numpy(random(1, 2, 9, 32)), torch.tensor([0.25, 4.0])
    encoded, theirs = (
        tkern.quantize(x, "fp8_e4m3", scale=scale),
        (x / scale[:, None, None]).to(torch.float8_e4m3fn),
    )
    assert torch.equal(encoded.data, theirs.view(torch.uint8))
    values = theirs.float() * scale[:, None, None]
    assert_close(tkern.dequantize(encoded[0, :, 2:]), values[0, :, 2:], 0)
    assert_close(tkern.attention(x, encoded, theirs), float64.attention(x, values, theirs.float())[0])
    with pytest.raises(ValueError, match="scale for each head"):
        encoded[:, 1]


@pytest.mark.parametrize("prepare", [list, tkern.PageList])
def test_pages_of_mixed_formats_are_written_and_read(prepare):
    names = ("q4_0", "fp8_e4m3", "q8_0", "f16")
    k_pages, v_pages = (
        [tkern.quantize(np.zeros((2, 8, 32), np.float32), name) for name in names] for _ in range(2)
    )
    q, k, v = random(1, 4, 32), random(32, 2, 32), random(32, 2, 32)
    tkern.write_kv(k, v, prepare(k_pages), prepare(v_pages), range(32))
    np.testing.assert_array_equal(k_pages[2].data, tkern.quantize(k[16:24].swapaxes(0, 1), "q8_0").data)
    k_pages[3] = tkern.quantize(k_pages[3], "affine3")
    dense = [
        np.concatenate([tkern.dequantize(page) for page in pages], 1)[None] for pages in (k_pages, v_pages)
    ]
    out = tkern.paged_attention(q, prepare(k_pages), prepare(v_pages), [[0, 1, 2, 3]], [32])
    assert_close(out, float64.attention(q[:, :, None], *dense)[0][:, :, 0])


def test_page_steps_add_up_to_attention():
    q = random(3, 4, 32)
    keys = [tkern.quantize(random(2, 16, 32), "q4_1"), random(2, 5, 32)]
    values = [random(2, 16, 8), random(2, 5, 8)]
    dense_k = np.concatenate([tkern.dequantize(keys[0]), keys[1]], 1)[None]
    expected, _, expected_weights = float64.attention(
        q.swapaxes(0, 1)[None], dense_k, np.concatenate(values, 1)[None]
    )
    logits, weights, out = tkern.decode_step(q, keys, values)
    assert_close(logits, tkern.score_pages(q, keys))
    assert_close(weights, expected_weights[0].swapaxes(0, 1))
    assert_close(out, expected[0].swapaxes(0, 1))
    assert_close(tkern.mix_pages(weights, values, np.ones_like(out)), out + 1)
    known = [None, tkern.score_pages(q, keys[1])]
    keys[1][:] = np.nan
    assert_close(tkern.decode_step(q, keys, values, known_logits=known)[2], out)


def test_a_trace_adds_up_over_calls_and_threads():
    q, kv, trace = random(1, 2, 1, 32), tkern.quantize(random(1, 1, 512, 32), "q4_0"), tkern.Trace()
    workers = [
        threading.Thread(target=tkern.attention, args=(q, kv, kv), kwargs={"trace": trace}) for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (trace.payload_bytes, trace.metadata_bytes, trace.pages_skipped) == (6 * 512 * 16, 6 * 512 * 2, 0)
    assert trace.peak_scratch_bytes > 0
    tkern.attention(q, kv, kv, causal=True, window=8, trace=trace)
    assert trace.pages_skipped > 0


def test_a_row_is_not_cut_inside_a_group():
    with pytest.raises(ValueError, match="multiples of 32"):
        tkern.quantize(random(2, 64), "q4_0")[:, :40]


def test_integer_query_changes_the_result_within_its_bound():
    q, kv = random(1, 4, 1, 64), tkern.quantize(random(1, 1, 300, 64), "q8_0")
    exact, rounded = (tkern.attention(q, kv, kv, integer_query=option) for option in (False, True))
    assert (exact != rounded).any()
    assert_close(rounded, exact, 1e-4)


@pytest.mark.parametrize(
    "form", [np.asarray, list, lambda v: tkern.PageList(list(v))], ids=["pool", "list", "PageList"]
)
def test_pages_and_slots_change_places(form):
    k, v = tkern.quantize(random(3, 2, 4, 64), "q4_0"), random(3, 2, 4, 8)
    old_k, old_v = k.data.copy(), v.copy()
    v_pages = form(v)
    tkern.copy_pages(k, v_pages, [0, 1, 0], [1, 0, -1])
    assert np.array_equal(k.data, old_k[[1, 0, 2]])
    tkern.copy_slots(v_pages, None, [9, 11], [8, 9])
    old_v[2, :, :2] = old_v[2, :, 1::2].copy()
    assert np.array_equal(v, old_v[[1, 0, 2]])


def scaled_by_head(*shape):
    scale = np.float32(8) ** np.arange(shape[-3], dtype=np.float32)
    encoded = tkern.quantize(random(*shape) * scale[:, None, None], "fp8_e4m3", scale=scale)
    return encoded, tkern.dequantize(encoded)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (0, 2), (-2, -3)])
@pytest.mark.parametrize("shape", [(2, 2, 2, 32), (3, 2, 5, 32)])
def test_scales_follow_their_heads_through_swapaxes(shape, axes, wrapped):
    encoded, values = scaled_by_head(*shape)
    if wrapped:
        encoded = tkern.Quantized(encoded.data, "fp8_e4m3", 32, encoded.scale)
    swapped, values = encoded.swapaxes(*axes), values.swapaxes(*axes)
    assert_close(tkern.dequantize(swapped), values, 0)
    assert_close(tkern.dequantize(swapped[..., 16:]), values[..., 16:], 0)
    assert_close(tkern.dequantize(tkern.quantize(swapped, "f32")), values, 0)
    assert_close(tkern.dequantize(tkern.quantize(swapped, "fp8_e4m3", scale=encoded.scale)), values, 0)
    tkern.quantize(-values, "fp8_e4m3", out=swapped)
    assert_close(tkern.dequantize(encoded), -values.swapaxes(*axes), 0)
    with pytest.raises(ValueError, match="heads must stay"):
        swapped[(slice(None),) * (4 + swapped.head_axis) + (slice(None, None, -1),)]


def test_attention_takes_scales_only_on_its_own_head_axis():
    (pool, values), q = scaled_by_head(1, 2, 2, 32), random(1, 2, 32) / 8
    swapped = pool.swapaxes(1, 2)
    expected = tkern.attention(q[:, :, None], values, values)[:, :, 0]
    assert_close(tkern.ragged_attention(q, swapped[0], swapped[0], [2]), expected)
    by_slot = tkern.Quantized(swapped.data.copy(), "fp8_e4m3", 32, pool.scale).swapaxes(1, 2)
    assert_close(tkern.paged_attention(q, by_slot, by_slot, [[0]], [2]), expected)
    for call in (
        lambda: tkern.attention(q[:, :, None], pool, swapped),
        lambda: tkern.ragged_attention(q, pool[0], pool[0], [2]),
        lambda: tkern.paged_attention(q, swapped, pool, [[0]], [2]),
        lambda: tkern.write_kv(q, None, swapped, None, [0]),
        lambda: tkern.prepare_attention(q, q, None, None, None, None, swapped, None, [0]),
        lambda: tkern.score_pages(q, [pool[0], swapped[0]]),
        lambda: tkern.quantize(pool, "fp8_e4m3", out=swapped),
    ):
        with pytest.raises(ValueError, match="scales belong to axis"):
            call()
    with pytest.raises(ValueError, match="last axis"):
        pool.swapaxes(0, 3)
