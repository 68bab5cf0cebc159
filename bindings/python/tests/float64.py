"""Plain float64 versions of the kernels, and random inputs."""

import numpy as np
import torch

generator = np.random.default_rng(0)


def random(*shape, dtype=np.float32):
    return generator.standard_normal(shape).astype(dtype)


def wide(array):
    return array.double().numpy() if isinstance(array, torch.Tensor) else np.asarray(array, np.float64)


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(
        wide(actual), wide(expected), rtol=tolerance, atol=tolerance, equal_nan=False, strict=True
    )


def rms_norm(x, weight, eps=1e-6, offset=0.0):
    x = wide(x)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * (offset + wide(weight))


def sigmoid(x):
    return 1 / (1 + np.exp(-wide(x)))


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(
    q, k, v, mask=None, causal=False, scale=None, query_start=None, query_positions=None, window=None,
    chunk=None, softcap=None, alibi_slopes=None, sinks=None,
):  # fmt: skip
    """Returns the output, the log-sum-exp and the weights. Every row must see a key."""
    q = wide(q)
    k, v = (np.repeat(wide(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    tokens, keys = q.shape[2], k.shape[2]
    if query_positions is None:
        query_positions = np.arange(tokens) + (keys - tokens if query_start is None else query_start)
    query, key = np.asarray(query_positions)[:, None], np.arange(keys)
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores -= wide(alibi_slopes)[:, None, None] * abs(query - key)
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    hidden = causal & (key > query)
    hidden |= abs(query - key) >= (window or np.inf)
    hidden |= key // chunk != query // chunk if chunk else False
    weights = np.where(hidden, 0, np.exp(scores))
    total = weights.sum(-1) + (0 if sinks is None else np.exp(wide(sinks))[:, None])
    weights /= total[..., None]
    return weights @ v, np.log(total), weights
