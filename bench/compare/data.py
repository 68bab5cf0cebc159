"""Random data, made once. Every contestant reads the same memory."""

import functools
import math

import numpy as np

import tkern

from .race import Array

POOL_VALUES = 150_000_000  # 600 MB in f32: decode walks it, so KV comes from memory as a model's layers do
GROUP = 32


def aligned_empty(shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@functools.cache
def _sample() -> Array:
    """Its length is a prime number of groups, so repeating it never makes two rows of a head equal."""
    return np.random.default_rng(0).standard_normal((131071, GROUP), dtype=np.float32)


def random(*shape: int, seed: int = 1) -> Array:
    result = aligned_empty(shape)
    np.random.default_rng(seed).standard_normal(dtype=np.float32, out=result)
    return result


@functools.cache
def _pool(kv_format: str) -> Array:
    """[group, bytes]: the same values in every format."""
    encoded = tkern.quantize(_sample(), kv_format).data
    pool = aligned_empty((POOL_VALUES // GROUP, encoded.shape[1]), np.uint8)
    for start in range(0, len(pool), len(encoded)):
        part = pool[start : start + len(encoded)]
        part[:] = encoded[: len(part)]
    return pool


def kv_sets(kv_format: str, shape: tuple[int, ...], at_most: int) -> list[tuple[Array, Array]]:
    """Disjoint K and V of `shape`, as bytes: [..., bytes of a row]."""
    groups = math.prod(shape) // GROUP
    pool = _pool(kv_format)
    count = min(at_most, len(pool) // (2 * groups))
    return [(k, v) for k, v in pool[: count * 2 * groups].reshape(count, 2, *shape[:-1], -1)]
