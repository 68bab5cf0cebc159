"""`patch` takes nothing from a model, changes no other, and can be undone."""

import inspect
import subprocess
import sys

import pytest
import torch
import transformers
from test_hf import _inference, assert_same_logits, called, prompts, random_model  # noqa: F401

import tkern.hf


def halve(module, inputs, output=None):
    if "SiLU" in type(module).__name__:
        return inputs[0] / 2 if output is None else output / 2


CHANGES = {
    "hook": lambda mlp: mlp.act_fn.register_forward_hook(halve),
    "pre-hook": lambda mlp: mlp.act_fn.register_forward_pre_hook(halve),
    "hook on a projection": lambda mlp: mlp.up_proj.register_forward_hook(lambda module, x, y: y / 2),
    "wrapped forward": lambda mlp: setattr(mlp.act_fn, "forward", torch.tanh),
    "new activation": lambda mlp: setattr(mlp, "act_fn", torch.nn.Tanh()),
}


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_what_is_done_to_a_swapped_modules_children_still_counts(change, before):
    model, reference = random_model("qwen3"), random_model("qwen3")
    if not before:
        tkern.hf.patch(model, linear=True)
    for each in (model, reference):
        CHANGES[change](each.model.layers[0].mlp)
    assert_same_logits(tkern.hf.patch(model, linear=True) if before else model, reference, prompts(True))


def test_a_hook_on_every_module_sees_the_activation():
    with torch.nn.modules.module.register_module_forward_hook(halve):
        assert_same_logits(tkern.hf.patch(random_model("qwen3")), random_model("qwen3"), prompts(False))


def small_llava():
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config={**sizes, "model_type": "clip_vision_model"}, text_config={**sizes, "vocab_size": 99}
    )
    model = transformers.LlavaForConditionalGeneration(config)
    model.set_attn_implementation({"vision_config": "eager", "text_config": "sdpa"})
    return model


def implementations(model):
    return [each.config._attn_implementation for each in model.modules() if hasattr(each, "config")]


def test_a_model_that_shares_the_config_is_left_alone():
    model = small_llava()
    twin = type(model)(model.config)
    before = implementations(twin)
    tkern.hf.patch(model)
    assert implementations(twin) == before
    assert set(implementations(model)) == {"tkern"}
    assert model.model.language_model.config is model.config.text_config
    later_twin = type(model)(model.config)
    tkern.hf.unpatch(model)
    assert implementations(model) == before
    assert later_twin.config._attn_implementation == "tkern"


def test_unpatch_gives_back_the_same_bits_and_gradients(called):  # noqa: F811
    model, inputs = random_model("gpt_oss"), prompts(True)
    expected = model(**inputs).logits
    attributes = [set(vars(each)) for each in model.modules()]
    signature = inspect.signature(model.model.layers[0].self_attn.forward)
    tkern.hf.patch(tkern.hf.patch(model), linear=True)
    assert inspect.signature(model.model.layers[0].self_attn.forward) == signature
    assert tkern.hf.unpatch(tkern.hf.unpatch(model)) is model
    assert [set(vars(each)) for each in model.modules()] == attributes
    with torch.enable_grad():
        assert torch.equal(model(**inputs).logits, expected)
    assert not called


def test_unpatch_works_beneath_a_wrapper_that_came_later(called):  # noqa: F811
    model = tkern.hf.patch(random_model("qwen3"))
    for module in model.model.modules():
        module.forward = lambda *arguments, inner=module.forward, **keywords: inner(*arguments, **keywords)
    assert tkern.hf.report(model).swapped["model.norm"] == "rms_norm"
    assert_same_logits(tkern.hf.unpatch(model), random_model("qwen3"), prompts(False))
    assert not called


def test_a_saved_model_runs_patched_in_a_new_process(tmp_path):
    model, tokens = tkern.hf.patch(random_model("qwen3")), prompts(False)["input_ids"]
    torch.save((model, tokens, model(tokens).logits), tmp_path / "saved")
    code = """
import sys, torch
model, tokens, logits = torch.load(sys.argv[1], weights_only=False)
with torch.no_grad():
    assert torch.equal(model(tokens).logits, logits)
import tkern.hf
assert tkern.hf.unpatch(model).config._attn_implementation == "eager"
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "saved"], check=True)


def test_the_report_says_what_was_swapped_and_why_not():
    model = random_model("llama", hidden_act="mish")
    assert not tkern.hf.report(model).swapped
    assert tkern.hf.report(model).left["model.norm"] == "the model is not patched"
    model.model.norm.forward = model.model.norm.forward
    report = tkern.hf.report(tkern.hf.patch(model, linear=False))
    assert report.swapped["model.layers.0.self_attn"] == "attention, rope_qk"
    assert "MishActivation" in report.left["model.layers.0.mlp"]
    assert "wrapped" in report.left["model.norm"]
    assert "4 x LlamaRMSNorm: rms_norm" in str(report)
    assert "15 x Linear: linear=False" in str(report)
    bloom = tkern.hf.report(tkern.hf.patch(random_model("bloom")))
    assert bloom.left["transformer.h.0.self_attention"] == "it computes attention itself"
    with pytest.raises(TypeError, match="must be a transformers model"):
        tkern.hf.report(torch.nn.Linear(1, 1))
