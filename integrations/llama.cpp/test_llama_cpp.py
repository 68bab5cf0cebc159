"""llama.cpp's own programs, with tkern on against off. `./run test-llama-cpp` builds them and runs this."""

import contextlib
import json
import os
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
SOURCES = Path(__file__).parents[2] / "tests/released/0.1"  # a text that never changes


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


def served(output):
    return sum(map(int, re.findall(r"tkern: served (\d+)", output)))


def test_ggmls_own_cases_pass():
    output = run("test-backend-ops", "test", "-b", "CPU", "-o", "FLASH_ATTN_EXT")
    print(*re.findall(r"tkern: (?:served|left).*|\d+/\d+ tests passed", output), sep="\n")
    assert served(output) > 1000


# Any change of rounding gives a 4-bit cache other codes. On 500 tokens that alone moves perplexity by 1.5%.
@pytest.mark.parametrize(
    ("cache", "chunks"), [("f16", 2), ("bf16", 2), ("q8_0", 2), ("q4_0", 16), ("q4_1", 16)]
)
def test_perplexity_agrees(cache, chunks, tmp_path):
    text = tmp_path / "text"
    text.write_text(
        "".join((SOURCES / name).read_text() for name in ("operations.cc", "types.cc", "calls.c"))
    )
    options = [*MODEL, "-f", text, "-c", 512, "--chunks", chunks, "-fa", "on", "-ctk", cache, "-ctv", cache]
    on, off = (run("llama-perplexity", *options, setting=setting) for setting in ("report", "0"))
    assert served(on) > 0
    assert "tkern: left" not in on
    assert "tkern:" not in off
    ours, stock = (float(re.search(r"Final estimate: PPL = ([\d.]+)", output)[1]) for output in (on, off))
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
