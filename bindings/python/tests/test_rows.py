import math

import float64
import numpy as np
import pytest
import torch
from float64 import assert_close, random, sigmoid, wide

import tkern

# How an array is made, and one unit in the last place of its type.
KINDS = {
    "numpy f32": (np.asarray, 1e-5),
    "numpy f16": (lambda x: x.astype(np.float16), 2**-10),
    "torch f32": (torch.from_numpy, 1e-5),
    "torch f16": (lambda x: torch.from_numpy(x).half(), 2**-10),
    "torch bf16": (lambda x: torch.from_numpy(x).bfloat16(), 2**-7),
}


@pytest.mark.parametrize("kind", KINDS)
def test_results_are_right_and_of_the_input_kind(kind):
    make, tolerance = KINDS[kind]
    x, other, weight, matrix = (make(random(*shape)) for shape in ((2, 3, 40), (2, 3, 40), (40,), (3, 40)))
    silu = wide(other) * sigmoid(other)
    total, normed = tkern.add_rms_norm(x, other, weight, eps=0.5, weight_offset=1.0)
    cases = [
        (tkern.rms_norm(x, weight, eps=0.5, weight_offset=1.0), float64.rms_norm(x, weight, 0.5, 1.0)),
        (total, wide(x) + wide(other)),
        (normed, float64.rms_norm(total, weight, 0.5, 1.0)),
        (tkern.gated_rms_norm(x, other, weight), float64.rms_norm(x, weight) * silu),
        (tkern.swiglu(other, x), silu * wide(x)),
        (tkern.swiglu(other), silu[..., :20] * wide(other)[..., 20:]),
        (tkern.softmax(x, other[0], scale=0.5), float64.softmax(wide(x) * 0.5 + wide(other)[0])),
        (tkern.linear(x, matrix, weight[:3]), wide(x) @ wide(matrix).T + wide(weight)[:3]),
    ]
    for actual, expected in cases:
        assert (type(actual), actual.dtype) == (type(x), x.dtype)
        assert_close(actual, expected, tolerance)


ACTIVATIONS = {
    "silu": lambda g, u: g * sigmoid(g) * u,
    "gelu_erf": lambda g, u: g * (1 + np.vectorize(math.erf)(g / 2**0.5)) / 2 * u,
    "gelu_tanh": lambda g, u: g * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3))) / 2 * u,
    "relu": lambda g, u: np.maximum(g, 0) * u,
    "sigmoid": lambda g, u: sigmoid(g) * u,
    "quick_gelu": lambda g, u: g * sigmoid(1.702 * g) * u,
    "relu_squared": lambda g, u: np.maximum(g, 0) ** 2 * u,
    "clamped_silu": lambda g, u: np.minimum(g, 1) * sigmoid(1.5 * np.minimum(g, 1)) * (np.clip(u, -1, 1) + 1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_name_selects_its_formula(name):
    both = random(5, 66)
    actual = tkern.gated_activation(both, activation=name, alpha=1.5, limit=1.0, interleaved=True)
    assert_close(actual, ACTIVATIONS[name](wide(both[:, ::2]), wide(both[:, 1::2])))


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "clamped_silu"])
def test_each_activation_works_without_a_gate(name):
    x = random(5, 33)
    assert_close(tkern.activate(x, name), ACTIVATIONS[name](wide(x), 1))


def test_the_norms_without_a_weight_have_a_gain_of_one():
    x, other, ones = random(3, 40), random(3, 40), np.ones(40, np.float32)
    np.testing.assert_array_equal(tkern.rms_norm(x, eps=0.5), tkern.rms_norm(x, ones, eps=0.5))
    np.testing.assert_array_equal(tkern.add_rms_norm(x, other), tkern.add_rms_norm(x, other, ones))
    np.testing.assert_array_equal(tkern.gated_rms_norm(x, other), tkern.gated_rms_norm(x, other, ones))
    np.testing.assert_array_equal(tkern.layer_norm(x), tkern.layer_norm(x, ones))


def test_layer_norm_is_pytorchs_in_float64_even_with_a_large_mean():
    x, weight, bias = torch.randn(3, 100) + 1e6, torch.randn(100), torch.randn(100)
    expected = torch.layer_norm(x.double(), (100,), weight.double() + 1, bias.double(), 0.5)
    assert_close(tkern.layer_norm(x, weight, bias, eps=0.5, weight_offset=1.0), expected.numpy())


def test_softmax_combines_causal_and_boolean_masks():
    weights = tkern.softmax(np.zeros((3, 3), np.float32), np.array([False, True, True]), causal=True)
    assert_close(weights, [[0, 0, 0], [0, 1, 0], [0, 0.5, 0.5]])


def test_hadamard_is_the_sylvester_matrix():
    step = np.array([[1, 1], [1, -1]]) / 2**0.5
    assert_close(tkern.hadamard(np.eye(8, dtype=np.float32)), np.kron(step, np.kron(step, step)))


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_strided_slice_is_updated_in_place_and_its_neighbors_are_not(make):
    buffer, weight = random(6, 3, 24), random(8)
    expected = wide(buffer)
    expected[::2, :, 8:16] = float64.rms_norm(buffer[::2, :, 8:16], weight)
    part = make(buffer)[::2, :, 8:16].swapaxes(0, 1)
    assert tkern.rms_norm(part, weight, out=part) is part
    assert_close(buffer, expected)


def test_reversed_broadcast_and_read_only_inputs_are_read_in_place():
    x, weight = np.broadcast_to(random(4, 16)[::-1], (3, 4, 16)), random(16)
    assert_close(tkern.rms_norm(x, weight), float64.rms_norm(x, weight))


def test_add_rms_norm_can_leave_out_the_sum():
    x, update, weight = random(3, 16), random(3, 16), random(16)
    total, normed = tkern.add_rms_norm(x, update, weight, out=(None, np.empty_like(x)))
    assert total is None
    np.testing.assert_array_equal(normed, tkern.add_rms_norm(x, update, weight)[1])


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_empty_input_gives_an_empty_result(make):
    assert tkern.rms_norm(make(random(0, 8)), random(8)).shape == (0, 8)
    assert tkern.dequantize(tkern.quantize(make(random(0, 33)), "q8_0")).shape == (0, 33)
