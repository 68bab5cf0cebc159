"""Checkpoints and configs as people have them: the same logits, or a message that names the cause."""

import json
import re
import shutil
import struct

import front
import pytest
import torch
from random_models import edit_config, random_prompt, run_engine, save_model
from safetensors.torch import load_file, save_file

PROMPTS = [random_prompt(20)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), tie_word_embeddings=True)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my modèle")


@pytest.fixture
def assert_unchanged(program, original, folder):
    def check(options=""):
        assert (
            run_engine(program, folder, PROMPTS, options)[1].tobytes()
            == run_engine(program, original, PROMPTS)[1].tobytes()
        )

    return check


@pytest.fixture
def assert_refused(program, folder):
    def check(message, prompts=PROMPTS, options="", **request):
        with pytest.raises(front.EngineError, match=re.escape(message)):
            run_engine(program, folder, prompts, options, **request)

    return check


def edit_tensors(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "// a note\n" + text,
        lambda text: text.replace('"hidden_size": 96', '"hidden_size": 96.0'),
        lambda text: text.replace('"mlp_bias": false', '"mlp_bias": null, "rope_scaling": null, "note": "é"'),
        lambda text: text.replace('"mlp_bias": false', '"rope_scaling": {}'),
    ],
    ids=["bom-crlf", "comment", "whole-float", "nulls", "empty-scaling"],
)
def test_config_is_read_however_it_was_saved(folder, assert_unchanged, rewrite):
    text = (folder / "config.json").read_text()
    assert rewrite(text) != text
    (folder / "config.json").write_bytes(rewrite(text).encode())
    assert_unchanged()


def test_settings_that_a_short_text_does_not_reach_change_nothing(folder, assert_unchanged):
    edit_config(folder, sliding_window=27, is_causal=True)
    assert_unchanged()


@pytest.mark.parametrize("name", ["real.safetensors", "real.safetensors.index.json"])
def test_weights_are_those_that_the_config_names(folder, assert_unchanged, name):
    shutil.copy(folder / "model.safetensors", folder / "real.safetensors")
    (folder / "real.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "real.safetensors"}}))
    edit_tensors(folder, lambda tensors: tensors["model.norm.weight"].neg_())
    edit_config(folder, transformers_weights=name)
    assert_unchanged()


def test_an_adapter_is_not_left_out_silently(folder, assert_refused):
    (folder / "adapter_config.json").write_text("{}")
    assert_refused("merge the adapter")


def test_one_logit_that_is_nan_is_noticed(folder, assert_refused):
    def spoil(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors["lm_head.weight"][50, 0] = torch.nan

    edit_tensors(folder, spoil)
    assert_refused("the logits are not finite")


def test_weights_may_stay_in_their_files(assert_unchanged):
    assert_unchanged("--mapped-weights")


def test_tensors_may_be_unaligned(folder, assert_unchanged):
    data = (folder / "model.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    (folder / "model.safetensors").write_bytes(
        struct.pack("<Q", size + 1) + data[8 : 8 + size] + b" " + data[8 + size :]
    )
    assert_unchanged("--mapped-weights")


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors: tensors.update({"lm_head.weight": tensors.pop("model.embed_tokens.weight")}),
        lambda tensors: tensors.update({"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}),
        lambda tensors: tensors.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)}),
    ],
    ids=["tied-under-the-head's-name", "tied-under-both-names", "saved-frequencies"],
)
def test_other_savers_tensor_names_are_understood(folder, assert_unchanged, edit):
    edit_tensors(folder, edit)
    assert_unchanged()


@pytest.mark.parametrize("kept", [0, 5, 100, 100000, -1])
def test_truncated_checkpoint_is_named(folder, assert_refused, kept):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused("the file is truncated")


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 380], "its 380 bytes do not match its type and shape"),
        ([0, 388], "its 388 bytes do not match its type and shape"),
        ([384, 0], "data_offsets must be a start and an end"),
        ([-384, 0], "data_offsets must be a start and an end"),
        ([0], "data_offsets must be a start and an end"),
    ],
)
def test_tensor_with_wrong_offsets_is_named(folder, assert_refused, offsets, message):
    data = (folder / "model.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + size])
    header["model.norm.weight"]["data_offsets"] = offsets
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data[8 + size :])
    assert_refused(f"model.norm.weight: {message}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "gpt2"}, 'config.json: model_type "gpt2" is not supported; use one of llama, qwen3'),
        ({"hidden_act": "mish"}, 'hidden_act "mish" is not supported'),
        ({"rope_parameters": {"rope_type": "su"}}, 'rope_type "su" is not supported'),
        ({"rope_parameters": {"rope_type": "linear"}}, "RoPE factor"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1e6}}}, "for each layer type"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_scaling hides the rope_theta"),
        ({"rope_scaling": "linear"}, 'rope_scaling must be an object or null, not "linear"'),
        ({"rope_interleaved": True}, "rope_interleaved: is not supported"),
        ({"is_causal": False}, "is_causal: must be true"),
        ({"sliding_window": 19}, "sliding_window: a llama that sets it is supported only up to its 19"),
        ({"sliding_window": 22}, "sliding_window: a llama that sets it is supported only up to its 22"),
        ({"attention_chunk_size": 8}, "attention_chunk_size: a llama that sets it"),
        ({"layer_types": ["chunked_attention"] * 2}, 'layer_types "chunked_attention" is not supported'),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 2}, "needs use_sliding_window"),
        ({"per_layer_config": {"0": {"rms_norm_eps": 1}}}, "per_layer_config: is not supported"),
        ({"num_kv_shared_layers": 1}, "num_kv_shared_layers: is not supported"),
        ({"transformers_weights": "other.safetensors"}, "other.safetensors: the file is missing"),
        ({"transformers_weights": "model.bin"}, "must name a safetensors file"),
        ({"transformers_weights": "a/../../model.safetensors"}, "must lie inside the model's folder"),
        ({"rms_norm_eps": -1}, "rms_norm_eps must be 0 to 1, not -1"),
        (
            {"model_type": "qwen3", "use_sliding_window": True, "layer_types": ["full_attention"]},
            "layer_types must have one entry for each layer",
        ),
        ({"model_type": "qwen3_5"}, "text_config must be an object"),
        ({"model_type": "qwen3_5_text", "hidden_act": "gelu"}, "hidden_act must be silu"),
        (
            {"model_type": "qwen3_5_text", "linear_num_value_heads": 3},
            "must be a multiple of linear_num_key_heads",
        ),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor must be 1"),
        ({"quantization_config": {"bits": 4}}, "quantized weights are not supported"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "96"}, 'hidden_size must be a whole number, not "96"'),
        ({"num_attention_heads": 0}, "num_attention_heads must be 1 to"),
        ({"num_key_value_heads": 4}, "must be a multiple of num_key_value_heads (4)"),
        (
            {"intermediate_size": 100},
            "gate_proj.weight: has shape [112,96], but config.json implies [100,96]",
        ),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight: is missing"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight: is in the checkpoint, but"),
        ({"tie_word_embeddings": False}, "lm_head.weight: is missing"),
    ],
)
def test_unsupported_config_is_named(folder, assert_refused, fields, message):
    edit_config(folder, **fields)
    assert_refused(message)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("config.json", b'{"model_type": "llama",', "config.json: invalid UTF-8 JSON"),
        ("config.json", b"[" * 100000, "nested too deeply"),
        ("config.json", b"[]", "config.json: must hold a JSON object, not array"),
        ("config.json", None, "config.json: cannot be read"),
        ("model.safetensors", None, "has neither model.safetensors nor"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["cut-config", "deep-config", "list-config", "no-config", "no-weights", "lfs-pointer"],
)
def test_damaged_file_is_named(folder, assert_refused, name, contents, message):
    (folder / name).unlink()
    if contents:
        (folder / name).write_bytes(contents)
    assert_refused(message)


def test_missing_or_repeated_shard_is_named(folder, assert_refused):
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_refused("two.safetensors: the file is missing")
    shutil.copy(folder / "one.safetensors", folder / "two.safetensors")
    assert_refused("two.safetensors: model.embed_tokens.weight is also in another shard")
    (folder / "model.safetensors.index.json").write_text("{}")
    assert_refused("index.json: weight_map is missing")


def test_unusable_weights_are_named(folder, assert_refused):
    edit_tensors(folder, lambda tensors: tensors["model.norm.weight"].fill_(torch.nan))
    assert_refused("the logits are not finite")
    edit_tensors(
        folder, lambda tensors: tensors.update({"model.norm.weight": torch.ones(96, dtype=torch.int8)})
    )
    assert_refused("model.norm.weight: is I8")


def test_bad_request_is_named(assert_refused):
    assert_refused("the prompt is empty", [[]])
    assert_refused("token 97 is outside the model's vocabulary", [[1, 97]])
    assert_refused("q5_0", options="--kv q5_0")
    assert_refused("the layers are 0 to 1, not 2", options="--exact-layers 0,2")
    assert_refused("the number of new tokens must be positive, not 0", new_tokens=0)
    assert_refused("chunk must be positive, not 0", chunk=0)


def test_unwritable_logits_file_is_named(program, folder):
    with front.Engine(program, folder) as engine, pytest.raises(front.EngineError, match="cannot be written"):
        engine.run(PROMPTS, new_tokens=1, logits=folder / "missing" / "logits")


def test_a_file_is_not_taken_for_a_hub_name(program, folder):
    with pytest.raises(front.EngineError, match="give the folder"):
        front.find_model(str(folder / "config.json"), program)
