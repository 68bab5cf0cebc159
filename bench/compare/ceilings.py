"""Hardware limits as contestants, so that they are measured in the same rounds as the kernels."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from . import data
from .race import Contestant

FMA_OPERATIONS = 10**9
READ_BYTES = 2**28


@functools.cache
def _library() -> ctypes.CDLL:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/ceilings.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def fma(threads: int) -> Contestant:
    return Contestant([functools.partial(_library().multiply_add, ctypes.c_int64(FMA_OPERATIONS), threads)])


def read(threads: int) -> Contestant:
    halves = data.kv_sets("f32", (READ_BYTES // 4096, 1024), at_most=1)[0]
    arguments = [(ctypes.c_void_p(half.ctypes.data), ctypes.c_int64(READ_BYTES), threads) for half in halves]
    return Contestant([functools.partial(_library().read_memory, *each) for each in arguments])
