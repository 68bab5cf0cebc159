"""Against transformers' own modules, whose float32 angles set the tolerance."""

import numpy as np
import pytest
import torch
import transformers
from float64 import assert_close, random
from transformers.models.cohere import modeling_cohere
from transformers.models.llama import modeling_llama
from transformers.models.qwen2_vl import modeling_qwen2_vl
from transformers.models.qwen3_5 import modeling_qwen3_5

import tkern

SIZES = {"hidden_size": 128, "num_attention_heads": 2, "head_dim": 64, "max_position_embeddings": 256}
ORIGINAL = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 32).tolist(),
    "long_factor": np.linspace(1, 9, 32).tolist(),
    **ORIGINAL,
}
SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 4.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 2.0, "high_freq_factor": 5.0, **ORIGINAL},
    YARN,
    {**YARN, "truncate": False, "beta_fast": 8.0, "beta_slow": 2.0},
    {**YARN, "mscale": 1.0, "mscale_all_dim": 0.7},
    {**YARN, "attention_factor": 1.5},
    LONGROPE,
    {**LONGROPE, "factor": 16.0},
]


def heads(tokens):
    return torch.from_numpy(random(2, 4, tokens, 64)), torch.from_numpy(random(2, 2, tokens, 64))


@pytest.mark.parametrize("length", [50, 300])
@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_each_scaling_agrees_with_transformers(scaling, length):
    scaling = {**scaling, "rope_theta": 50000.0}
    module = modeling_llama.LlamaRotaryEmbedding(
        transformers.LlamaConfig(rope_parameters=dict(scaling), **SIZES)
    )
    (q, k), positions = heads(length), torch.arange(length)
    expected = modeling_llama.apply_rotary_pos_emb(q, k, *module(q, positions[None]))
    cos, sin = tkern.rope_table(64, positions, scaling=scaling, max_positions=256, length=length)
    assert_close(tkern.rope(q, cos, sin), expected[0], 2e-4)
    assert_close(tkern.rope_qk(q, k, cos, sin)[1], expected[1], 2e-4)


def test_an_old_style_dict_means_the_same():
    old = tkern.rope_table(
        64, range(9), theta=500, scaling={"type": "yarn", "factor": 4, "mscale": None}, max_positions=64
    )
    assert_close(old, tkern.rope_table(64, range(9), scaling={**YARN, "rope_theta": 500.0}), 0)


def test_own_frequencies_are_exact_at_far_positions():
    cos, sin = tkern.rope_table(2, [257, 2**24 + 1], frequencies=np.ones(1), magnitude=2.0)
    assert_close(np.hstack([cos, sin]) / 2, [[0.8193055, -0.5733572], [0.9943840, 0.1058326]], 1e-6)


def test_neighbor_pairing_agrees_with_cohere():
    config = transformers.CohereConfig(**SIZES)
    (q, k), positions = heads(7), torch.randint(0, 99, (2, 7))
    expected, _ = modeling_cohere.apply_rotary_pos_emb(
        q, k, *modeling_cohere.CohereRotaryEmbedding(config)(q, positions)
    )
    cos, sin = tkern.rope_table(64, range(99), scaling=config.rope_parameters)
    assert_close(tkern.rope(q, cos, sin, positions, interleaved=True), expected, 1e-4)


def test_interleaved_partial_mrope_agrees_with_qwen3_5():
    scaling = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [7, 5, 4],
    }
    module = modeling_qwen3_5.Qwen3_5TextRotaryEmbedding(
        transformers.Qwen3_5TextConfig(rope_parameters=scaling, **SIZES)
    )
    (q, k), positions = heads(7), torch.randint(0, 99, (3, 2, 7))
    expected, _ = modeling_qwen3_5.apply_rotary_pos_emb(q, k, *module(q, positions))
    cos, sin = tkern.rope_table(32, range(99), scaling=scaling)
    assert_close(
        tkern.rope(q, cos, sin, positions, sections=[7, 5, 4], interleaved_sections=True), expected, 1e-4
    )


def test_mrope_in_sections_agrees_with_qwen2_vl():
    scaling = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [8, 12, 12]}
    module = modeling_qwen2_vl.Qwen2VLRotaryEmbedding(
        transformers.Qwen2VLTextConfig(rope_parameters=scaling, **SIZES)
    )
    (q, k), positions = heads(7), torch.randint(0, 99, (3, 2, 7))
    expected, _ = modeling_qwen2_vl.apply_rotary_pos_emb(q, k, *module(q, positions))
    cos, sin = tkern.rope_table(64, range(99), scaling=scaling)
    assert_close(tkern.rope(q, cos, sin, positions, sections=[8, 12, 12]), expected, 1e-4)
