"""Indices may be of any integer type and strides."""

import numpy as np
import pytest
import torch
from float64 import assert_close, random

import tkern


def every_call(indices, values):
    q, pages, rows = (values(np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape))
                      for shape in ((3, 2, 8), (4, 2, 100, 8), (300, 2, 8)))  # fmt: skip
    cos, sin = (values(np.asarray(each)) for each in tkern.rope_table(8, indices([4, 0, 100])))
    tkern.write_kv(q, q, pages[:2], pages[2:], indices([3, 101, 7]))
    heads = q.swapaxes(0, 1)[None]
    return [
        tkern.rope(heads, cos, sin, indices([2, 0, 1])),
        tkern.attention(heads, pages[:1], pages[:1], kv_lens=indices([9])),
        tkern.attention(heads, pages[:1], pages[:1], causal=True, query_positions=indices([5, 1, 2])),
        tkern.ragged_attention(q, rows, rows, indices([100, 100, 100]), indices([1, 0, 2])),
        tkern.paged_attention(q, pages, pages, indices([[3, 1], [0, 2]]), indices([120, 9]), indices([2, 1])),
    ]


@pytest.mark.parametrize("values", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32"])
def test_any_integer_type_and_stride_means_the_same(dtype, values):
    def strided(numbers):
        return values(np.array(numbers, dtype).repeat(2, -1))[..., ::2]

    for got, expected in zip(every_call(strided, values), every_call(list, values), strict=True):
        assert_close(got, expected, 0)


@pytest.mark.parametrize("values", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_the_largest_unsigned_number_is_not_taken_for_minus_one(dtype, values):
    k, pages, slots = map(
        values, (random(1, 1, 8), random(1, 1, 4, 8), np.array([np.iinfo(dtype).max], dtype))
    )
    with pytest.raises(ValueError, match="slots: holds"):
        tkern.write_kv(k, None, pages, None, slots)
