"""From a prompt's bytes to tokens, and from tokens to the text that is streamed."""

import subprocess
import sys
from pathlib import Path

import front
import pytest
from tokenizers import Tokenizer, decoders, models

BAD = "\N{REPLACEMENT CHARACTER}"
WORD, END = 256, 257


@pytest.fixture(scope="module")
def byte_fallback():
    """As Llama 2's, in which tokens 0 to 255 are bytes."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁the": WORD}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.add_special_tokens(["</s>"])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@pytest.mark.parametrize(
    ("prompt", "tokens", "text"),
    [
        ([WORD], [*"é€".encode(), WORD], "é€ the"),
        ([WORD], [*"é".encode(), 0xFF, WORD, WORD], f"é{BAD} the the"),
        ([*"é".encode()], [0xFF, WORD], f"{BAD} the"),
        ([WORD], [END, WORD], " the"),
        ([WORD], [WORD, 0xE2], f" the{BAD}"),
    ],
    ids=["characters", "stray-byte", "stray-byte-after-the-prompt", "special-token", "cut-short"],
)
def test_any_bytes_can_be_streamed(byte_fallback, prompt, tokens, text):
    stream = front.TextStream(byte_fallback, prompt)
    assert "".join(map(stream.add, tokens)) + stream.rest() == text


@pytest.mark.parametrize("argument", [b"caf\xe9!", b"-"])
def test_a_prompt_that_is_not_utf8_is_named(program, tmp_path, argument):
    script = Path(front.__file__).with_name("generate.py")
    command = [sys.executable, script, "--engine", program, "--model", tmp_path, argument]
    done = subprocess.run(command, input=b"caf\xe9!", capture_output=True, check=False)
    assert done.stderr == b"error: the prompt is not UTF-8: invalid continuation byte at byte 3\n"


def test_generation_settings_that_change_greedy_decoding_are_named(tmp_path):
    assert front.unapplied_settings(tmp_path) == []
    settings = '{"temperature": 0.7, "num_beams": 1, "min_length": 0, "repetition_penalty": 1.1}'
    (tmp_path / "generation_config.json").write_text(settings)
    assert front.unapplied_settings(tmp_path) == ["repetition_penalty"]
