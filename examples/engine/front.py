"""What the scripts here share: finding a checkpoint, tokenizing, and talking to the C++ engine."""

from __future__ import annotations

import contextlib
import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download, snapshot_download
from tokenizers import Tokenizer

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = [
    "generation_config.json",
    "tokenizer.json",
    "model*.safetensors",
    "model.safetensors.index.json",
]


class EngineError(Exception):
    """A failure whose text is meant for the user."""


def find_model(name: str, program: Path) -> Path:
    """A local folder as it is, or a hub model, whose weights are fetched only if its config is supported."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise EngineError(f"{name}: is a file; give the folder that holds config.json and the safetensors")
    try:
        config = Path(hf_hub_download(name, "config.json"))
        checked = subprocess.run(
            [program.absolute(), config.parent, "--check-config"], capture_output=True, check=False
        )
        if checked.returncode != 0:
            raise EngineError(checked.stderr.decode(errors="replace").strip())
        renamed = json.loads(config.read_bytes()).get("transformers_weights")
        patterns = [*MODEL_FILES, "*.safetensors", renamed] if renamed else MODEL_FILES
        return Path(snapshot_download(name, revision=config.parent.name, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise EngineError(f"{name}: is not a folder, and fetching it from the hub failed: {error}") from error


def load_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise EngineError(f"{path}: {error}") from error
    # Settings left over from training would cut or pad the prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def unapplied_settings(folder: Path) -> list[str]:
    """What generation_config.json sets that would change even transformers' greedy choice of tokens."""
    neutral = {"repetition_penalty": 1, "num_beams": 1, "guidance_scale": 1}
    names = (
        *neutral, "no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens",
        "sequence_bias", "min_length", "min_new_tokens", "forced_bos_token_id", "forced_eos_token_id",
        "exponential_decay_length_penalty", "stop_strings", "watermarking_config",
    )  # fmt: skip
    file = folder / "generation_config.json"
    settings = json.loads(file.read_bytes()) if file.exists() else {}
    return [name for name in names if settings.get(name) and settings[name] != neutral.get(name)]


class TextStream:
    """The text that each token adds to a prompt.

    The tokenizers library's own stream raises when a byte token turns earlier ones into invalid UTF-8.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self.tokenizer = tokenizer
        self.shown = list(prompt)  # A token's text depends on what precedes it.
        self.held: list[int] = []

    def add(self, token: int) -> str:
        """Nothing while the tokens end in part of a character."""
        self.held.append(token)
        text = self.rest()
        if not text or text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self.shown, self.held = self.held, []
        return text

    def rest(self) -> str:
        before: str = self.tokenizer.decode(self.shown)
        after: str = self.tokenizer.decode(self.shown + self.held)
        return after[len(before) :] if after.startswith(before) else self.tokenizer.decode(self.held)


def real_text() -> str:
    """Chapters of the Python Language Reference (Python Software Foundation, PSF License), from pydoc."""
    chapters = " ".join(topics[name] for name in ["objects", "execmodel", "types", "specialnames"])
    return " ".join(chapters.split())


@dataclass
class Result:
    tokens: list[list[int]]
    prefill_seconds: float
    decode_seconds: float
    decode_steps: int
    cache_bytes: int

    @property
    def decode_rate(self) -> float:
        return self.decode_steps / self.decode_seconds


class Engine:
    """A running tkern_engine. main.cc describes its requests and replies."""

    def __init__(self, program: Path, folder: Path, options: Sequence[str] = ()) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [program.absolute(), folder, *options],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
            errors="replace",
        )

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def run(
        self, prompts: list[list[int]], on_token: Callable[[int], None] | None = None, **request: object
    ) -> Result:
        assert self.process.stdout
        assert self.process.stderr
        with contextlib.suppress(BrokenPipeError):  # It has stopped, and the reason is read below.
            print(
                json.dumps({"prompts": prompts, **request}, default=str), file=self.process.stdin, flush=True
            )
        tokens: list[list[int]] = [[] for _ in prompts]
        for line in self.process.stdout:
            reply = json.loads(line)
            if "token" not in reply:
                return Result(tokens, **reply)
            tokens[reply["sequence"]].append(reply["token"])
            if on_token:
                on_token(reply["token"])
        raise EngineError(
            self.process.stderr.read().strip() or f"the engine ended with status {self.process.wait()}"
        )
