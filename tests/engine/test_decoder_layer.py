"""The decoder layer's three configurations against transformers' own modules."""

import json
import subprocess

import numpy as np
import pytest
import torch
from random_models import SIZES, randomize
from safetensors.torch import save_file
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen3 import modeling_qwen3 as qwen3
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen35

TOKENS = 70
THETA = 50000.0
ROPE = {"rope_type": "default", "rope_theta": THETA}


def llama_layer():
    config = llama.LlamaConfig(**SIZES, rope_parameters=ROPE, attention_bias=True, mlp_bias=True)
    return config, llama.LlamaDecoderLayer, llama.LlamaRotaryEmbedding, {}


def qwen3_layer():
    return (
        qwen3.Qwen3Config(**SIZES, rope_parameters=ROPE),
        qwen3.Qwen3DecoderLayer,
        qwen3.Qwen3RotaryEmbedding,
        {},
    )


def qwen35_layer():
    sections = [11, 11, 10]
    rope = {**ROPE, "partial_rotary_factor": 0.25, "mrope_section": sections, "mrope_interleaved": True}
    config = qwen35.Qwen3_5TextConfig(
        **{**SIZES, "head_dim": 256}, rope_parameters=rope, layer_types=["full_attention"] * 2
    )
    settings = {"rotary_dim": 64, "sections": sections, "weight_offset": 1, "output_gate": True}
    return config, qwen35.Qwen3_5DecoderLayer, qwen35.Qwen3_5TextRotaryEmbedding, settings


@pytest.mark.parametrize("describe", [llama_layer, qwen3_layer, qwen35_layer])
def test_layer_agrees_with_transformers(program, tmp_path, describe):
    config, layer_type, rotary_type, settings = describe()
    config._attn_implementation = "eager"
    layer = randomize(layer_type(config, 0))
    x = torch.randn(1, TOKENS, config.hidden_size)
    positions = torch.randint(100, (3, TOKENS) if "sections" in settings else (TOKENS,))
    causal = torch.full((1, 1, TOKENS, TOKENS), -torch.inf).triu(1)
    with torch.no_grad():
        tables = rotary_type(config)(x, positions.unsqueeze(-2))
        theirs = layer(x, position_embeddings=tables, attention_mask=causal)

    save_file({**layer.state_dict(), "x": x[0], "positions": positions}, tmp_path / "model.safetensors")
    settings |= {"head_dim": config.head_dim, "eps": config.rms_norm_eps, "theta": THETA}
    output = subprocess.check_output([program.with_name("tkern_run_layer"), tmp_path, json.dumps(settings)])
    np.testing.assert_allclose(np.frombuffer(output, np.float32), theirs.flatten(), rtol=0, atol=3e-5)
