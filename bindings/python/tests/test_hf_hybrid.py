"""Models with linear attention, Mamba-2 or an indexer, and the row kernels of encoders and Gemma 4."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import transformers
from test_hf import (  # noqa: F401
    QWEN3_5,
    _inference,
    assert_same_generation,
    assert_same_logits,
    called,
    prompts,
    random_model,
)

import tkern.hf

GROUPED = {**QWEN3_5, "linear_num_value_heads": 4, "linear_value_head_dim": 24}
LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
    "mlp_layer_types": ["dense"] * 2,
}
HYBRIDS = {
    "qwen3_5_text": GROUPED,
    "qwen3_next": {**GROUPED, "mlp_only_layers": [0, 1]},
    "kimi_linear": {
        **LATENT,
        "layer_types": QWEN3_5["layer_types"],
        "linear_head_dim": 16,
        "linear_num_heads": 2,
    },
    "bamba": {
        "attn_layer_indices": [1],
        "mamba_n_heads": 8,
        "mamba_n_groups": 2,
        "mamba_d_state": 16,
        "mamba_chunk_size": 8,
    },
}
RECURRENT = {"linear_attention", "causal_conv"}


def pair(kind, **settings):
    reference = random_model(kind, **HYBRIDS.get(kind, {}), **settings)
    return tkern.hf.patch(copy.deepcopy(reference)), reference


@pytest.mark.parametrize("kind", HYBRIDS)
def test_hybrids_agree_with_transformers(kind, called):  # noqa: F811
    model, reference = pair(kind)
    assert "causal_conv, linear_attention" in tkern.hf.report(model).swapped.values()
    assert "it computes attention itself" not in tkern.hf.report(model).left.values()
    for cache, padded in (("dynamic", True), ("static", False)):
        assert_same_logits(model, reference, prompts(padded))
        assert_same_generation(model, reference, prompts(padded), cache)
    assert called >= RECURRENT


@pytest.mark.parametrize("kind", HYBRIDS)
def test_a_cache_holds_what_transformers_would_put_in_it(kind, called):  # noqa: F811
    models, tokens = pair(kind), prompts(False)["input_ids"]
    caches = [transformers.DynamicCache(config=model.config) for model in models]
    for chunk in tokens.split([2, 1, 1, 16, 1], dim=1):
        called.clear()
        logits = [model(chunk, cache=cache).logits for model, cache in zip(models, caches, strict=True)]
        assert called >= RECURRENT
        states = [(cache.layers[0].conv_states, cache.layers[0].recurrent_states) for cache in caches]
        torch.testing.assert_close(*zip(logits, states, strict=True), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("drafted", [2, 3])
@pytest.mark.parametrize("kind", ["qwen3_5_text", "bamba"])
def test_drafted_tokens_can_be_taken_back(kind, drafted):
    (model, reference), tokens = pair(kind), prompts(False)["input_ids"]
    cache = model(tokens[:, :9]).cache
    cache.activate_past_recording(recurrent_states_to_keep=2)
    positions, kept = torch.arange(tokens.shape[1])[None], 7 + drafted
    draft = torch.cat([tokens[:, 9:kept], tokens[:, :2]], dim=1)
    model(draft, position_ids=positions[:, 9 : 9 + drafted], cache=cache)
    cache.crop(-2)
    logits = model(tokens[:, kept:], position_ids=positions[:, kept:], cache=cache).logits
    torch.testing.assert_close(logits, reference(tokens).logits[:, kept:], rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "bamba"])
def test_a_hybrid_in_bf16_is_about_as_near_to_f32_as_stock(kind, called):  # noqa: F811
    inputs, stock = prompts(False), pair(kind)[1].bfloat16()
    exact = copy.deepcopy(stock).float()(**inputs).logits
    stock_error = (stock(**inputs).logits - exact).norm()
    assert (tkern.hf.patch(stock)(**inputs).logits - exact).norm() <= 1.25 * stock_error
    cache = stock(**inputs).cache
    called.clear()
    stock(inputs["input_ids"][:, :1], cache=cache)
    assert called >= RECURRENT


def test_a_hybrid_can_be_copied_compiled_and_unpatched(called):  # noqa: F811
    (model, reference), inputs = pair("qwen3_5_text"), prompts(True)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_same_logits(compiled, reference, inputs)
    called.clear()
    assert_same_logits(pickle.loads(pickle.dumps(model)), reference, inputs)
    assert called >= RECURRENT
    called.clear()
    assert torch.equal(tkern.hf.unpatch(model)(**inputs).logits, reference(**inputs).logits)
    assert not called


@pytest.mark.parametrize("kind", ["deepseek_v32", "glm_moe_dsa"])
def test_an_indexers_keys_are_listed_unless_a_long_prompt_sees_most_keys(kind, monkeypatch):
    model, reference = pair(kind, **LATENT, q_lora_rank=16, index_topk=10, index_head_dim=16, index_n_heads=8)
    attention = mock.Mock(wraps=tkern.attention)
    monkeypatch.setattr(tkern, "attention", attention)
    for cache in ("dynamic", "static"):
        assert_same_generation(model, reference, prompts(True), cache)
    assert all(call.kwargs["key_indices"].shape[-1] == 10 for call in attention.call_args_list)
    for length, is_listed in ((36, False), (50, True)):
        tokens = torch.randint(1, 99, (1, length))
        assert_same_logits(model, reference, {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})
        assert ("key_indices" in attention.call_args.kwargs) == is_listed


def test_weights_may_lie_at_any_address():
    model, reference = pair("bamba")
    for each in model.parameters():
        shifted = torch.frombuffer(bytearray(each.nbytes + 1), dtype=each.dtype, offset=1)
        each.data = shifted.view(each.shape).copy_(each)
    assert_same_logits(tkern.hf.patch(model, linear=True), reference, prompts(True))


def test_gemma_4s_norms_are_swapped_with_and_without_a_weight():
    model, reference = pair("gemma4_text", sliding_window=6, vocab_size_per_layer_input=99)
    swapped = tkern.hf.report(model).swapped
    norms = {name: module for name, module in model.named_modules() if "RMSNorm" in type(module).__name__}
    assert {module.with_scale for module in norms.values()} == {False, True}
    assert {swapped[name] for name in norms} == {"rms_norm"}
    assert_same_logits(model, reference, prompts(True))


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu2"])
def test_an_encoders_layer_norms_and_activations_are_swapped(activation, called):  # noqa: F811
    model, reference = pair("bert", hidden_act=activation)
    assert_same_logits(model, reference, prompts(True), 2e-5)
    assert called == {"attention", "layer_norm", "activate"}
    with torch.autocast("cpu"):
        assert_same_logits(model, reference, prompts(False), 0.2)


def test_a_model_with_no_other_kernel_still_has_gradients():
    model, reference = pair("bloom")
    with torch.enable_grad():
        for each in (model, reference):
            each(torch.arange(5)[None]).logits.sum().backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, reference)))
