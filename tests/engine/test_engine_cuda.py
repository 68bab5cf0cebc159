"""The example engine's logits on the GPU, against its own on the CPU."""

import shutil

import numpy as np
import pytest
import torch
from random_models import QWEN3_5, random_prompt, run_engine, save_model

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") and torch.cuda.is_available()), reason="needs nvcc and a GPU"
)


@pytest.mark.parametrize("model", [{}, {"model_type": "qwen3"}, QWEN3_5], ids=["llama", "qwen3", "qwen3_5"])
def test_f32_logits_and_greedy_tokens_match_the_cpu(program, tmp_path, model):
    save_model(tmp_path, **model)
    prompts = [random_prompt(300), random_prompt(5, seed=1)]
    cpu, gpu = (
        run_engine(program, tmp_path, prompts, f"--kv f32 --device {name}", chunk=70)
        for name in ("cpu", "cuda")
    )
    assert gpu[0].tokens == cpu[0].tokens
    np.testing.assert_allclose(gpu[1], cpu[1], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "kv", "tolerance"), [(torch.float16, "f16", 0.01), (torch.bfloat16, "q8_0", 0.08)]
)
def test_16_bit_logits_are_near_those_of_the_cpus_f32_activations(program, tmp_path, dtype, kv, tolerance):
    save_model(tmp_path, dtype=dtype)
    prompts = [random_prompt(300), random_prompt(3, seed=1)]
    cpu, gpu = (
        run_engine(program, tmp_path, prompts, f"--kv {kv} --device {name}", 1)[1] for name in ("cpu", "cuda")
    )
    assert np.linalg.norm(gpu - cpu) <= tolerance * np.linalg.norm(cpu)
