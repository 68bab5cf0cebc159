"""The example engine's logits: against transformers, against themselves, and on compressed caches."""

import shutil
import subprocess
import sys
from pathlib import Path

import front
import numpy as np
import pytest
import torch
from random_models import assert_agrees_with_transformers, edit_config, random_prompt, run_engine, save_model

ORIGINAL = {"original_max_position_embeddings": 32}
SCALINGS = {
    "linear": {"factor": 4.0},
    "dynamic": {"factor": 4.0},
    "proportional": {"factor": 2.0, "partial_rotary_factor": 0.5},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"factor": 4.0, "beta_fast": 4.0, **ORIGINAL},
    "longrope": {"short_factor": [1.5] * 16, "long_factor": [2 + i / 4 for i in range(16)], **ORIGINAL},
}
MODELS = {
    "llama-untied": {},
    "llama-tied-sharded-bf16": {"tie_word_embeddings": True, "shard": "50KB", "dtype": torch.bfloat16},
    "llama-biases-gelu-f16": {
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu",
        "dtype": torch.float16,
    },
    "qwen3-tied": {"model_type": "qwen3", "tie_word_embeddings": True},
    "qwen3-untied-sharded": {"model_type": "qwen3", "shard": "100KB", "dtype": torch.bfloat16},
    "qwen3-window": {
        "model_type": "qwen3",
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 1,
    },
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def smollm(program):
    return front.find_model(front.DEFAULT_MODEL, program)


@pytest.mark.parametrize("name", MODELS)
def test_checkpoint_agrees_with_transformers(program, tmp_path, name):
    save_model(tmp_path, **MODELS[name])
    assert (tmp_path / "model.safetensors.index.json").exists() == ("sharded" in name)
    assert_agrees_with_transformers(program, tmp_path, random_prompt(100), chunk=70)


@pytest.mark.parametrize("form", ["rope_parameters", "rope_type", "type"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_rope_scaling_agrees_with_transformers_in_each_config_form(program, llama, tmp_path, scaling, form):
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    if form == "rope_parameters":
        edit_config(
            tmp_path, rope_parameters={"rope_type": scaling, "rope_theta": 500.0, **SCALINGS[scaling]}
        )
    else:
        edit_config(
            tmp_path, ["rope_parameters"], rope_theta=500, rope_scaling={form: scaling, **SCALINGS[scaling]}
        )
    assert_agrees_with_transformers(program, tmp_path, random_prompt(140), chunk=25)


def test_smollm_agrees_with_transformers_on_a_short_prompt(program, smollm):
    prompt = front.load_tokenizer(smollm).encode("The capital of France is").ids
    assert_agrees_with_transformers(program, smollm, prompt, new_tokens=64, tolerance=5e-4)


def test_smollm_agrees_with_transformers_on_a_long_prompt(program, smollm):
    prompt = front.load_tokenizer(smollm).encode(front.real_text()).ids[:1100]
    assert len(prompt) == 1100
    assert_agrees_with_transformers(program, smollm, prompt, new_tokens=64, tolerance=2e-3)


def test_generate_prints_the_text_and_the_speed(program, smollm):
    script = front.__file__.replace("front.py", "generate.py")
    command = [
        sys.executable,
        script,
        "--engine",
        program,
        "--model",
        smollm,
        "--kv",
        "q8_0",
        "The capital of France is",
        "-n",
        "4",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("The capital of France is Paris.")
    assert "decode: 3 tokens" in done.stderr


@pytest.mark.parametrize("cache", ["--kv f16", "--k-format q8_0 --v-format q4_0 --hadamard"])
def test_logits_are_identical_alone_in_a_batch_and_in_chunks(program, llama, cache):
    prompts = [random_prompt(length, seed) for seed, length in enumerate([700, 3, 90])]
    options = f"{cache} --chunk-invariant"
    alone = np.concatenate(
        [run_engine(program, llama, [prompt], f"{options} --threads 1", chunk=1000)[1] for prompt in prompts]
    )
    for chunk, other in [(1000, "--threads 2"), (37, "--threads 3 --page-size 5"), (1, "--threads 1")]:
        assert (
            run_engine(program, llama, prompts, f"{options} {other}", chunk=chunk)[1].tobytes()
            == alone.tobytes()
        )


def test_logits_are_identical_alone_and_in_a_batch_by_default(program, llama):
    prompts = [random_prompt(length, seed) for seed, length in enumerate([300, 3, 90])]
    alone = np.concatenate([run_engine(program, llama, [prompt], chunk=128)[1] for prompt in prompts])
    assert run_engine(program, llama, prompts, chunk=128)[1].tobytes() == alone.tobytes()


@pytest.mark.parametrize(
    ("cache", "row_bytes", "error"),
    [("f16", 64, 0.003), ("bf16", 64, 0.03), ("q8_0", 34, 0.03), ("fp8_e4m3", 32, 0.15), ("q4_1", 20, 0.4),
     ("q4_0", 18, 0.4), ("affine3", 16, 0.7), ("affine2", 12, 2.5)],
)  # fmt: skip
def test_each_kv_format_has_its_size_and_stays_near_f32(program, llama, cache, row_bytes, error):
    prompts = [random_prompt(64)]
    _, exact = run_engine(program, llama, prompts, "--kv f32", new_tokens=1)
    result, logits = run_engine(program, llama, prompts, f"--kv {cache}", new_tokens=1)
    assert result.cache_bytes == 64 * 2 * 2 * 2 * row_bytes
    assert error / 100 < np.abs(logits - exact).max() < error


def test_hadamard_changes_an_exact_cache_only_by_rounding(program, llama):
    plain, rotated = (
        run_engine(program, llama, [random_prompt(64)], f"--kv f32 {flag}")[1] for flag in ["", "--hadamard"]
    )
    assert 0 < np.abs(plain - rotated).max() < 1e-4


def test_newest_tokens_stay_exact_and_older_pages_shrink(program, llama):
    def run(length, options):
        return run_engine(program, llama, [random_prompt(length)], options, new_tokens=1, chunk=1)

    mixed = "--kv q4_0 --exact-tokens 128"
    # The first page of 32 is compressed once 128 tokens follow it, so token 161 is the first to see that.
    assert run(160, mixed)[1].tobytes() == run(160, "")[1].tobytes()
    assert 0 < np.abs(run(161, mixed)[1] - run(161, "")[1]).max() < 0.4
    rows_in_a_layer = 2 * 2
    assert run(512, mixed)[0].cache_bytes == 2 * rows_in_a_layer * (128 * 64 + 384 * 18)
    assert run(512, f"{mixed} --exact-layers 1")[0].cache_bytes == rows_in_a_layer * (640 * 64 + 384 * 18)


def test_generation_stops_at_an_end_token(program, llama, tmp_path):
    prompts = [random_prompt(10)]
    tokens = run_engine(program, llama, prompts)[0].tokens[0]
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": [1000, {tokens[3]}]}}')
    stopped = run_engine(program, tmp_path, prompts, stop_at_end=True)[0].tokens[0]
    assert stopped == tokens[: tokens.index(tokens[3]) + 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compressing_old_pages_lowers_the_peak_memory(program, tmp_path):
    # Many wide KV heads and a short window: a large cache for little arithmetic.
    wide = {"hidden_size": 8, "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256}
    save_model(tmp_path, "qwen3", use_sliding_window=True, sliding_window=8, max_window_layers=0, **wide)

    def peak_and_cache_bytes(options):
        with front.Engine(program, tmp_path, options.split()) as engine:
            result = engine.run([random_prompt(2048)], chunk=32)
            status = Path(f"/proc/{engine.process.pid}/status").read_text()
        return np.array([1024 * int(status.split("VmHWM:")[1].split()[0]), result.cache_bytes])

    saved, expected = peak_and_cache_bytes("") - peak_and_cache_bytes("--kv q4_0 --exact-tokens 128")
    assert expected > 40e6
    assert saved > 0.8 * expected
