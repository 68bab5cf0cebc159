import numpy as np
import pytest
import torch
from float64 import assert_close

import tkern

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() and tkern.built_with_cuda else [])]


def problem(device, *list_heads):
    """q, k, v, indices with repeats and padding, and the mask that they stand for."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, heads, n, 32, device=device) for heads, n in ((4, 3), (2, 48), (2, 48)))
    indices = torch.randint(-1, 48, (2, *list_heads, 3, 20), device=device)
    mask = (indices[..., None] == torch.arange(48, device=device)).any(-2).view(2, -1, 3, 48)
    return q, k, v, indices, mask.repeat_interleave(4 // mask.shape[1], 1)


def in_float64(q, k, v, mask):
    wide = (each.double().cpu() for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*wide, mask.cpu(), enable_gqa=True).numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("list_heads", [(), (1,), (2,)])
def test_dense_ragged_and_paged_calls_see_the_keys_that_are_named(device, list_heads):
    q, k, v, indices, mask = problem(device, *list_heads)
    dense = tkern.attention(q, k, v, key_indices=indices, causal=True)
    assert_close(dense.cpu(), in_float64(q, k, v, mask.tril(45)))

    def by_token(x):
        return (x.transpose(1, 2) if x.ndim == 4 else x).flatten(0, 1)

    q, named = by_token(q), by_token(indices)
    ragged = tkern.ragged_attention(
        q, by_token(k), by_token(v), [48, 48], [3, 3], causal=True, key_indices=named
    )
    paged = tkern.paged_attention(q, k, v, [[0], [1]], [48, 48], [3, 3], key_indices=named)
    assert torch.equal(ragged, by_token(dense))
    assert torch.equal(paged, by_token(dense))


def test_lists_and_numpy_arrays_name_keys_too():
    q, v = np.zeros((1, 1, 2, 1), np.float32), np.arange(9, dtype=np.float32).reshape(1, 1, 9, 1)
    named = [[8, 2, 8], [-1, -1, -1]]
    for indices in (named, np.array(named, np.int16)):
        assert tkern.attention(q, v, v, key_indices=indices).ravel().tolist() == [5, 0]
    with pytest.raises(ValueError, match="key_indices: token 1 names key 9, but sequence 0 has 9 keys"):
        tkern.attention(q, v, v, key_indices=[[0], [9]])


def test_the_compiler_traces_key_indices():
    q, k, v, indices, mask = problem("cpu")
    attend = torch.compile(
        lambda: tkern.attention(q, k, v, key_indices=indices), backend="aot_eager", fullgraph=True
    )
    assert_close(attend(), in_float64(q, k, v, mask))
