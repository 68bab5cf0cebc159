"""Times the engine against llama.cpp on one Llama model, with 16-bit weights and KV on both sides.

Contestants take turns and each keeps its best round. llama.cpp runs with flash attention on and off.
"""

import argparse
import contextlib
import ctypes
import json
import os
import tempfile
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from front import DEFAULT_MODEL, Engine, find_model, load_tokenizer, real_text
from numpy.typing import NDArray
from safetensors import deserialize

CHUNK = 512  # llama.cpp's default micro-batch, and the engine's default chunk
STEPS = 16  # timed in each round of decode


def read_tensors(folder: Path) -> dict[str, NDArray[np.float32]]:
    tensors = {}
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):
        if tensor["dtype"] == "BF16":
            values = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(tensor["data"], {"F16": "<f2", "F32": "<f4"}[tensor["dtype"]]).astype(
                np.float32
            )
        tensors[name] = values.reshape(tensor["shape"])
    return tensors


def write_gguf(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in read_tensors(folder).items():
        values = stored
        if (
            "q_proj" in name or "k_proj" in name
        ):  # llama.cpp rotates neighbors where transformers rotates halves.
            values = (
                stored.reshape(-1, 2, head_dim // 2, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
            )
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        assert gguf_name, name
        writer.add_tensor(gguf_name, values.astype(np.float16 if values.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, path: Path, context: int, threads: int, flash: bool) -> None:
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        assert model, f"llama.cpp cannot load {path}"
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = context
        settings.n_ubatch = CHUNK
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        created = llama_cpp.llama_init_from_model(model, settings)
        assert created, "llama.cpp cannot make a context"
        self.context = created
        self.vocab = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.state_prefix = f"{path}.{llama_cpp.__version__}.{flash}"

    def step(self, tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        status = llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(array, len(tokens)))
        assert status == 0, f"llama_decode returned {status}"
        return int(
            np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self.context, -1), [self.vocab]).argmax()
        )

    def prefill(self, tokens: list[int]) -> tuple[float, int]:
        """Tokens a second from an empty cache, and the next token."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        start = time.perf_counter()
        token = self.step(tokens)
        return len(tokens) / (time.perf_counter() - start), token

    def fill(self, tokens: list[int]) -> None:
        """Prefills, or loads the cache that an earlier run saved: a long one takes minutes."""
        path = Path(f"{self.state_prefix}.{len(tokens)}.state")
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if not path.exists():
            self.prefill(tokens)
            llama_cpp.llama_state_seq_save_file(self.context, bytes(path), 0, array, len(tokens))
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        count = ctypes.c_size_t()
        loaded = llama_cpp.llama_state_seq_load_file(
            self.context, bytes(path), 0, array, len(tokens), ctypes.byref(count)
        )
        if not loaded or list(array) != tokens:
            raise SystemExit(f"{path} is stale; delete it")

    def decode(self, token: int) -> float:
        token = self.step([token])  # untimed, like the engine's one-token prompt
        start = time.perf_counter()
        for _ in range(STEPS):
            token = self.step([token])
        return STEPS / (time.perf_counter() - start)


def print_row(work: str, rounds: list[list[float]]) -> None:
    ours, flash, plain = np.max(rounds, axis=0)
    print(f"| {work} | {ours:.1f} | {flash:.1f} | {plain:.1f} | {ours / max(flash, plain):.2f} |", flush=True)


def compare_prefill(engine: Engine, peers: list[LlamaCpp], prompt: list[int], rounds: int) -> None:
    rates = []
    for _ in range(rounds):
        ours = engine.run([prompt], new_tokens=1, chunk=CHUNK)
        theirs = [peer.prefill(prompt) for peer in peers]
        assert all([[token]] == ours.tokens for _, token in theirs), "the contestants chose different tokens"
        rates.append([len(prompt) / ours.prefill_seconds, *(rate for rate, _ in theirs)])
    print_row(f"Prefill of {len(prompt)} tokens", rates)


def compare_decode(engine: Engine, peers: list[LlamaCpp], prompt: list[int], rounds: int) -> None:
    engine.run([prompt], new_tokens=1, chunk=CHUNK)
    for peer in peers:
        peer.fill(prompt)
    rates = []
    for _ in range(rounds):
        ours = engine.run([prompt[:1]], new_tokens=STEPS + 1, resume=True)
        rates.append([ours.decode_rate, *(peer.decode(prompt[0]) for peer in peers)])
    print_row(f"Decode after {len(prompt)} tokens", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, required=True)
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the GGUF and llama.cpp's caches between runs"
    )
    parser.add_argument("--threads", type=int, default=min(2, os.cpu_count() or 1))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prefill", type=int, nargs="*", default=[32, 512], help="prompt lengths")
    parser.add_argument("--decode", type=int, nargs="*", default=[32, 8192], help="context lengths")
    parser.add_argument("--mapped-weights", action="store_true", help="passed on to the engine")
    arguments = parser.parse_args()
    folder = find_model(DEFAULT_MODEL, arguments.engine)
    text = load_tokenizer(folder).encode(real_text()).ids
    longest = max(arguments.prefill + arguments.decode)
    assert longest <= len(text), f"the text has only {len(text)} tokens"
    silent = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(silent, ctypes.c_void_p())

    with contextlib.ExitStack() as stack:
        work = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        work.mkdir(parents=True, exist_ok=True)
        path = work / "model-f16.gguf"
        if not path.exists():
            write_gguf(folder, path)
        context = longest + arguments.rounds * (STEPS + 1)
        peers = [LlamaCpp(path, context, arguments.threads, flash) for flash in (True, False)]
        options = [f"--threads={arguments.threads}", *["--mapped-weights"] * arguments.mapped_weights]
        engine = stack.enter_context(Engine(arguments.engine, folder, options))
        print("| Tokens/s | tkern | llama.cpp, flash attention on | off | Lead |\n|---|--:|--:|--:|--:|")
        for length in arguments.prefill:
            compare_prefill(engine, peers, text[:length], arguments.rounds)
        for length in arguments.decode:
            compare_decode(engine, peers, text[:length], arguments.rounds)


if __name__ == "__main__":
    main()
