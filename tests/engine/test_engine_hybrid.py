"""The example engine on Qwen3.5, whose layers are mostly Gated DeltaNet."""

import json

import numpy as np
import pytest
import torch
import transformers
from front import EngineError
from random_models import (
    QWEN3_5,
    SIZES,
    assert_agrees_with_transformers,
    edit_config,
    random_prompt,
    randomize,
    run_engine,
    save_model,
)
from safetensors.torch import load_file, save_file


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("hybrid"), **QWEN3_5)


def test_a_text_checkpoint_agrees_with_transformers(program, hybrid):
    assert_agrees_with_transformers(program, hybrid, random_prompt(100), chunk=70)


def test_the_text_half_of_a_multimodal_checkpoint_agrees_with_transformers(program, tmp_path):
    rope = {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    }
    text = {
        **SIZES,
        **QWEN3_5,
        "rope_parameters": rope,
        "linear_conv_kernel_dim": 3,
        "full_attention_interval": 2,
    }
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}
    text["tie_word_embeddings"] = True
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True)
    torch.manual_seed(0)
    randomize(transformers.Qwen3_5ForConditionalGeneration(config)).bfloat16().save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    save_file({**load_file(weights), "mtp.fc.weight": torch.ones(2, 2)}, weights, {"format": "pt"})
    saved = json.loads((tmp_path / "config.json").read_text())["text_config"]
    edit_config(tmp_path, text_config={**saved, "layer_types": None, "full_attention_interval": 2})
    assert_agrees_with_transformers(program, tmp_path, random_prompt(40))


def test_each_sequence_of_a_batch_has_its_own_state(program, hybrid):
    prompts = [random_prompt(length, seed) for seed, length in enumerate([150, 3, 40])]
    alone = np.concatenate([run_engine(program, hybrid, [prompt], "--kv f32")[1] for prompt in prompts])
    together = run_engine(program, hybrid, prompts, "--kv f32", chunk=37)[1]
    np.testing.assert_allclose(together, alone, rtol=0, atol=1e-4)


def test_only_its_attention_layer_has_pages_to_compress(program, hybrid):
    result, _ = run_engine(program, hybrid, [random_prompt(90)], "--kv q8_0 --exact-tokens 1", 1)
    assert result.cache_bytes == 2 * 2 * 32 * (2 * 34 + 64)


def test_chunk_invariance_is_refused(program, hybrid):
    with pytest.raises(EngineError, match="the bits of a DeltaNet layer depend on its chunks"):
        run_engine(program, hybrid, [[1]], "--chunk-invariant")
