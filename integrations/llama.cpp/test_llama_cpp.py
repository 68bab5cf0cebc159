"""llama.cpp's own programs, with tkern on against off. `./run test-llama-cpp` builds them and runs this."""

import contextlib
import json
import os
import platform
import re
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

FOLDER = Path(os.environ["TKERN_LLAMA_CPP"])
MODEL = ["-m", str(FOLDER / "model.gguf"), "-t", os.environ.get("TKERN_LLAMA_CPP_THREADS", "2")]
ROOT = Path(__file__).parents[2]
# Code and prose that never change, about 33,000 tokens.
TEXTS = [
    *(
        ROOT / "tests/released/0.1" / name
        for name in ("operations.cc", "types.cc", "calls.c", "cuda.cc", "layout.c", "pages.cc")
    ),
    *(ROOT / "bindings/python/licenses" / name for name in ("highway.txt", "cuda-runtime.txt")),
]


def run(program, *arguments, setting="report"):
    done = subprocess.run(
        [FOLDER / "bin" / program, *map(str, arguments)],
        env={**os.environ, "TKERN_GGML": setting},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


def served(output, operation="FLASH_ATTN_EXT"):
    return sum(map(int, re.findall(rf"tkern: served (\d+) {operation}", output)))


@pytest.mark.parametrize(
    ("operation", "cases", "least"),
    [("FLASH_ATTN_EXT", ".", 1000), ("GATED_DELTA_NET", ".", 50), ("MUL_MAT", "type_a=(f32|f16|bf16),", 100)],
)
def test_ggmls_own_cases_pass(operation, cases, least):
    if operation == "MUL_MAT" and platform.machine() != "x86_64":
        pytest.skip("ggml keeps the projections on this CPU")
    output = run("test-backend-ops", "test", "-b", "CPU", "-o", operation, "-p", cases)
    print(*re.findall(r"tkern: (?:served|left).*|\d+/\d+ tests passed", output), sep="\n")
    assert served(output, operation) > least


# Any change of rounding gives a 4-bit cache other codes, which moves perplexity by about 1% on 1000 tokens,
# even in stock llama.cpp. On the whole text that is 0.2%.
@pytest.mark.parametrize(
    ("cache", "chunks"), [("f16", 2), ("bf16", 2), ("q8_0", 4), ("q4_0", 64), ("q4_1", 64)]
)
def test_perplexity_agrees(cache, chunks, tmp_path):
    text = tmp_path / "text"
    text.write_text("".join(path.read_text() for path in TEXTS))
    # Chunks of 512 tokens, of which this scores 496 and the default only half.
    options = [*MODEL, "-f", text, "-c", 264, "-b", 512, "--ppl-stride", 496, "--chunks", chunks]
    options += ["-fa", "on", "-ctk", cache, "-ctv", cache]
    on, off = (run("llama-perplexity", *options, setting=setting) for setting in ("report", "0"))
    assert served(on) > 0
    assert "tkern: left" not in on
    assert "tkern:" not in off
    ours, stock = (float(re.search(rf"\[{chunks}\]([\d.]+),", output)[1]) for output in (on, off))
    print(f"{cache}: perplexity {ours} with tkern, {stock} without")
    assert ours == pytest.approx(stock, rel=0.005)


def test_cli_uses_tkern_by_default():
    output = run(
        "llama-cli", *MODEL, "-p", "What is the capital of France?", "-n", 16, "--temp", 0, "--single-turn"
    )
    assert served(output) > 0
    assert "Paris" in output


@contextlib.contextmanager
def server(log, *options):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [FOLDER / "bin/llama-server", *MODEL, "--host", "127.0.0.1", "--port", str(port), *options]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(prompt):
        body = {"prompt": prompt, "n_predict": 24, "temperature": 0, "cache_prompt": False}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/completion",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with opener.open(request) as response:
            return json.load(response)["content"]

    environment = {**os.environ, "TKERN_GGML": "report"}
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process,
    ):
        try:
            while True:
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield complete
        finally:
            process.terminate()


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_four_parallel_requests_get_the_answers_that_they_get_alone(layout, tmp_path):
    prompts = [
        "The capital of France is",
        "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,",
        "def fibonacci(n):\n",
        "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday. " * 12,
    ]
    with server(tmp_path / "log", "-np", "4", "-c", "2048", layout) as complete:
        alone = [complete(prompt) for prompt in prompts]
        with ThreadPoolExecutor(len(prompts)) as pool:
            assert list(pool.map(complete, prompts)) == alone
    log = (tmp_path / "log").read_text()
    assert all(alone)
    assert served(log) > 0
    assert "tkern: left" not in log
