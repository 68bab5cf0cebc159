import importlib.metadata
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from float64 import random

import tkern


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.split()


def test_everything_public_is_documented_and_typed():
    assert all(getattr(tkern, name).__doc__ for name in tkern.__all__)
    assert {"py.typed", "_core.pyi"} <= {path.name for path in Path(tkern.__file__).parent.iterdir()}
    assert tkern.__version__ == importlib.metadata.version("tkern")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_runs_without_pytorch_on_its_own_highway_and_later_shares_pytorchs_threads():
    code = """
import os, sys, numpy as np, tkern
x = np.ones((4096, 512), np.float32)
tkern.set_num_threads(1)
tkern.rms_norm(x, x[0])
assert "torch" not in sys.modules
import torch
torch.set_num_threads(3)
torch.from_numpy(x).exp()
threads = set(os.listdir("/proc/self/task"))
tkern.set_num_threads(None)
tkern.rms_norm(x, x[0])
assert tkern.get_num_threads() == 3 and set(os.listdir("/proc/self/task")) == threads
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line or "libhwy" in line})
"""
    libraries = [Path(name) for name in run_python(code)]
    assert sum("libgomp" in path.name for path in libraries) == 1
    assert all(
        path.parent == Path(tkern.__file__).parent.resolve() for path in libraries if "libhwy" in path.name
    )


def test_results_do_not_depend_on_the_thread_count():
    q, kv = random(1, 4, 1, 64), random(1, 1, 9000, 64)
    results = []
    for count in (1, 3, None):
        tkern.set_num_threads(count)
        assert tkern.get_num_threads() == (count or torch.get_num_threads())
        results.append(tkern.attention(q, kv, kv).tobytes())
    assert len(set(results)) == 1


def test_other_python_threads_run_during_a_kernel():
    x = random(1, 8, 2048, 64)
    out = np.full_like(x, np.nan)
    worker = threading.Thread(target=tkern.attention, args=(x, x, x), kwargs={"out": out})
    # Without forced switches, this thread can run before the worker ends only if the kernel lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        unfinished = any(value != value for value in out[0, :, ::256, 0].ravel().tolist())
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert unfinished
    assert np.isfinite(out).all()
