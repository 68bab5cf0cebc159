import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "engine"))


@pytest.fixture(scope="session")
def program():
    if "TKERN_ENGINE" not in os.environ:
        pytest.skip("set TKERN_ENGINE to the built tkern_engine, or use ./run test-python")
    return Path(os.environ["TKERN_ENGINE"])
