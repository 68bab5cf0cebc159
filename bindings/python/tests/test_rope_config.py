"""Tables from whole configs, against the rotary modules that transformers builds from them."""

import copy
import importlib

import numpy as np
import pytest
import torch
import transformers
from float64 import assert_close

import tkern

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "head_dim": 16, "max_position_embeddings": 256}
FACTORS = {"short_factor": np.linspace(1, 2, 8).tolist(), "long_factor": np.linspace(1, 9, 8).tolist()}
ORIGINAL = {"original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 8.0}
DYNAMIC = {"type": "dynamic", "factor": 2.0}
ALPHA = {**DYNAMIC, "alpha": 50.0}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
GEMMA3 = {"rope_theta": 1e5, "rope_local_base_freq": 500.0, "rope_scaling": LINEAR}
# The model type, its module, what its config.json holds, and the layer type.
FILES = [
    ("llama", "Llama", {"rope_scaling": None}, None),
    ("llama", "Llama", {"rope_theta": 500.0, "rope_scaling": {"type": "yarn", "factor": 4.0}}, None),
    ("llama", "Llama", {"rope_parameters": {**YARN, "beta_fast": 0, "rope_theta": 500.0}}, None),
    ("llama", "Llama", {"rope_scaling": DYNAMIC, "max_position_embeddings": 64}, None),
    ("llama", "Llama", {"rope_scaling": {"rope_type": "proportional"}, "partial_rotary_factor": 0.5}, None),
    ("phi3", "Phi3", {"rope_theta": 1e4, "rope_scaling": {"type": "longrope", **FACTORS}, **ORIGINAL}, None),
    ("phi3", "Phi3", {"rope_theta": 1e4, "rope_scaling": {"type": "yarn", **FACTORS}, **ORIGINAL}, None),
    ("hunyuan_v1_dense", "HunYuanDenseV1", {"rope_theta": 1e4, "rope_scaling": ALPHA}, None),
    ("gpt_neox", "GPTNeoX", {"rotary_emb_base": 300, "rotary_pct": 0.5}, None),
    ("mixtral", "Mixtral", {}, None),
    ("gemma3_text", "Gemma3", GEMMA3, "sliding_attention"),
    ("gemma3_text", "Gemma3", GEMMA3, "full_attention"),
    ("gemma3_text", "Gemma3", {"rope_scaling": LINEAR}, "full_attention"),
    ("olmo3", "Olmo3", {"rope_theta": 5e5, "rope_scaling": YARN}, "sliding_attention"),
    ("gemma4_text", "Gemma4Text", {"global_head_dim": 32}, "full_attention"),
]  # fmt: skip


def tables_of(config, name, length, layer_type=None):
    module = importlib.import_module(type(config).__module__.replace(".configuration_", ".modeling_"))
    rotary = getattr(module, f"{name}RotaryEmbedding")(config)
    both = rotary(torch.zeros(1), torch.arange(length)[None], *([layer_type] if layer_type else []))
    return torch.stack(both)[:, 0].chunk(2, -1)[0]


@pytest.mark.parametrize(("kind", "name", "settings", "layer_type"), FILES, ids=[each[0] for each in FILES])
def test_a_config_gives_its_models_tables_in_any_form(kind, name, settings, layer_type):
    file = {"model_type": kind, **SIZES, **settings}
    config = transformers.AutoConfig.for_model(**copy.deepcopy(file))
    for length in (50, 100):
        expected = tables_of(config, name, length, layer_type)
        for form in (file, config, config.to_dict(), {"model_type": "any", "text_config": file}):
            tables = tkern.rope_table(
                2 * expected.shape[-1], range(length), config=form, layer_type=layer_type, length=length
            )
            assert_close(np.stack(tables), expected, 5e-5)


def test_short_and_long_mscale_replace_the_magnitude():
    scaling = {"type": "longrope", "short_mscale": 1.25, "long_mscale": 1.5, **FACTORS}
    config = {"rope_scaling": scaling, **SIZES, **ORIGINAL}
    for length, magnitude, factor in ((64, 1.25, 2), (65, 1.5, 9)):
        cos, sin = tkern.rope_table(16, [7], config=config, length=length)
        assert_close(np.hypot(cos, sin), np.full((1, 8), magnitude))
        assert_close(sin[0, -1] * 1e3, magnitude * np.sin(7 / factor / 1e4 ** (7 / 8)) * 1e3)


def test_longrope_without_its_original_length_warns():
    with pytest.warns(UserWarning, match="original_max_position_embeddings"):
        tkern.rope_table(16, [1], scaling={"type": "longrope", **FACTORS}, max_positions=256, length=9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": {"model_type": "gemma3_text", **GEMMA3}}, "layer_type: must be one of"),
        ({"config": GEMMA3}, "config: has a theta for each layer type"),
        ({"config": {"model_type": "abacus"}}, "config: has no rope_theta"),
        ({"config": {"layer_rope_theta": [1e4, 1e6]}}, "theta: must be given"),
        ({"config": {"rope_scaling": {"type": "longrope", **FACTORS}}}, "length: longrope"),
        ({"config": {}, "scaling": LINEAR}, "config: cannot be given together"),
        ({"layer_type": "full_attention"}, "layer_type: is only"),
    ],
)
def test_what_a_config_leaves_open_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        tkern.rope_table(16, [1], **arguments)
