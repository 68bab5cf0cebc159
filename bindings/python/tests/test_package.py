import graphlib
import importlib.metadata
import re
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


def test_a_new_thread_follows_pytorchs_thread_count():
    before, seen = torch.get_num_threads(), []
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            worker = threading.Thread(target=lambda: seen.append(tkern.get_num_threads()))
            worker.start()
            worker.join()
    finally:
        torch.set_num_threads(before)
    assert seen == [1, 5]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_children_and_grandchildren_of_a_fork_compute_the_same_bits():
    code = """
import os, signal, threading, numpy as np, tkern
tkern.set_num_threads(2)
x = np.random.default_rng(0).standard_normal((1, 8, 512, 64), np.float32)
expected = tkern.attention(x, x, x).tobytes()

def compute_and_fork(generations):
    assert tkern.attention(x, x, x).tobytes() == expected
    if generations and (child := os.fork()) == 0:
        signal.alarm(30)
        compute_and_fork(generations - 1)
        os._exit(0)
    if generations:
        print(os.waitpid(child, 0)[1], tkern.attention(x, x, x).tobytes() == expected, flush=True)

compute_and_fork(2)
threading.Thread(target=compute_and_fork, args=(1,)).start()
"""
    assert run_python(code) == ["0", "True"] * 3


def test_the_modules_import_each_other_without_a_circle():
    imports = {
        path.stem: set(re.findall(r"(?:from \.|import tkern\.)(\w+)", path.read_text()))
        for path in Path(tkern.__file__).parent.glob("*.py")
    }
    assert "_torch" in imports["_library"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_package_carries_each_licence_that_its_notice_names():
    files = {file.name: file for file in importlib.metadata.files("tkern")}
    names = [word for word in files["NOTICE"].read_text().split() if word.endswith(".txt")]
    assert len(names) == 4
    assert all("warrant" in files[name].read_text().lower() for name in names)
