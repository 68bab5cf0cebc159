import subprocess
import sys
from pathlib import Path

import pytest


# With 3 processes the shards are uneven, and the first queries precede every key of the last two.
@pytest.mark.parametrize(("processes", "keys", "queries"), [(2, 4099, 1), (3, 100, 80)])
def test_sharded_result_equals_one_process(processes, keys, queries):
    script = Path(__file__).with_name("sharded_attention.py")
    options = [f"--processes={processes}", f"--keys={keys}", f"--queries={queries}"]
    printed = subprocess.run(
        [sys.executable, script, *options], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert f"on {processes} processes" in printed
    assert float(printed.split()[-1]) < 5e-6
