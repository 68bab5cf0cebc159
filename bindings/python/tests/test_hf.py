import copy
import pickle

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import tkern.hf

SIZES = {
    "vocab_size": 99,
    "hidden_size": 96,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
COMMON = {"attention", "rms_norm", "rope_qk", "gated_activation"}
# Each model's settings, and the kernels that it must call once it is patched.
MODELS = {
    "qwen3": ({}, COMMON),
    "qwen3_5_text": (QWEN3_5, COMMON | {"gated_rms_norm", "linear_attention", "causal_conv"}),
    "gemma2": ({"sliding_window": 6, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 20}, COMMON),
    "gemma3_text": ({"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}, COMMON),
    "gpt_oss": (
        {"sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.0},
        COMMON,
    ),
}


@pytest.fixture(autouse=True)
def _inference():
    tkern.hf.register()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def called(monkeypatch):
    names = set()

    def record(name, function):
        return lambda *arguments, **keywords: (names.add(name), function(*arguments, **keywords))[1]

    for name in (
        *COMMON,
        "gated_rms_norm",
        "linear",
        "layer_norm",
        "activate",
        "linear_attention",
        "causal_conv",
    ):
        monkeypatch.setattr(tkern, name, record(name, getattr(tkern, name)))
    return names


def random_model(kind, implementation="eager", **settings):
    """Every parameter is large enough to matter, gains and sinks included."""
    settings = {**SIZES, **MODELS.get(kind, ({},))[0], **settings}
    config = transformers.AutoConfig.for_model(kind, **settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=implementation).eval()
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * (0.1 if parameter.ndim > 1 else 0.3))
    return model


def prompts(padded):
    mask = torch.ones(2, 21, dtype=torch.long)
    mask[1, : 8 * padded] = 0
    return {"input_ids": torch.randint(1, 99, mask.shape) * mask, "attention_mask": mask}


def assert_same_logits(model, reference, inputs, tolerance=2e-4):
    kept = inputs["attention_mask"].bool()
    actual, expected = model(**inputs).logits[kept], reference(**inputs).logits[kept]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same_generation(model, reference, inputs, cache, tolerance=2e-4):
    options = {
        "max_new_tokens": 6,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    actual, expected = (
        m.generate(**inputs, **options, cache_implementation=cache) for m in (model, reference)
    )
    torch.testing.assert_close(actual.logits, expected.logits, rtol=tolerance, atol=tolerance)
    assert torch.equal(actual.sequences, expected.sequences)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_random_models_agree_with_eager_attention(kind, padded, called):
    reference, inputs = random_model(kind), prompts(padded)
    assert_same_logits(random_model(kind, "tkern"), reference, inputs)
    assert called == {"attention"}
    model = tkern.hf.patch(random_model(kind))
    assert_same_logits(model, reference, inputs)
    for cache in ("dynamic", "static"):
        assert_same_generation(model, reference, inputs, cache)
    assert called == MODELS[kind][1]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_models_agree_with_eager_attention(name):
    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="tkern")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(["The capital of France is", "Hello,"], padding=True, return_tensors="pt")
    assert_same_logits(model, reference, inputs, 5e-4)
    tkern.hf.patch(model)
    for cache in ("dynamic", "static"):
        assert_same_generation(model, reference, inputs, cache, 5e-4)


def test_a_prompt_fed_in_chunks_agrees():
    reference, tokens = random_model("qwen3"), prompts(False)["input_ids"]
    model = tkern.hf.patch(random_model("qwen3"))
    for cache in (transformers.DynamicCache(), transformers.StaticCache(model.config, 40)):
        logits = [model(chunk, cache=cache).logits for chunk in tokens.split([9, 1, 11], dim=1)]
        torch.testing.assert_close(torch.cat(logits, 1), reference(tokens).logits, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("linear", [False, True])
def test_bf16_is_no_further_from_f32_than_stock_bf16(linear, called):
    inputs, stock = prompts(False), random_model("qwen3").bfloat16()
    exact = copy.deepcopy(stock).float()(**inputs).logits
    stock_error = (stock(**inputs).logits - exact).norm()
    assert (tkern.hf.patch(stock, linear=linear)(**inputs).logits - exact).norm() <= stock_error
    assert ("linear" in called) == linear


def test_linear_is_swapped_by_default_only_where_pytorch_has_no_fast_product(called):
    tkern.hf.patch(random_model("qwen3").bfloat16())(**prompts(False))
    fast = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    assert ("linear" in called) != fast


def test_a_patched_model_compiles_without_a_graph_break():
    reference, model = random_model("qwen3"), tkern.hf.patch(random_model("qwen3"))
    graphs = []
    compiled = torch.compile(
        model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward
    )
    assert_same_logits(compiled, reference, prompts(True))
    assert all(f"tkern.{name}" in graphs[0].code for name in COMMON)


def test_other_instances_stay_as_they_were_and_copies_keep_their_own_weights(called):
    inputs, model = prompts(False), tkern.hf.patch(tkern.hf.patch(random_model("qwen3")))
    reference = random_model("qwen3")
    reference(**inputs)
    assert not called
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for parameter in model.parameters():
        parameter.zero_()
    for each in copies:
        assert_same_logits(each, reference, inputs)


@pytest.mark.parametrize(
    ("kind", "settings", "kernels"),
    [
        (
            "helium",
            {"hidden_size": 192},
            {"attention", "gated_activation"},
        ),  # Llama's names, but neighbors turn together
        ("llama", {"hidden_act": "mish"}, COMMON - {"gated_activation"}),
        ("bloom", {}, {"layer_norm"}),  # adds the mask to its own scores
    ],
)
def test_code_that_is_not_recognized_is_left_alone(kind, settings, kernels, called):
    model = tkern.hf.patch(random_model(kind, "tkern", **settings))
    for padded in (False, True):
        assert_same_logits(model, random_model(kind, **settings), prompts(padded))
    assert called == kernels


def test_an_encoder_decoder_with_position_bias_agrees():
    def t5(implementation):
        torch.manual_seed(0)
        config = transformers.T5Config(vocab_size=99, d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2)
        return transformers.AutoModelForSeq2SeqLM.from_config(
            config, attn_implementation=implementation
        ).eval()

    for inputs in (prompts(False), prompts(True)):
        assert_same_logits(t5("tkern"), t5("eager"), {**inputs, "decoder_input_ids": inputs["input_ids"]})


def test_what_cannot_be_honored_is_refused():
    model, inputs = random_model("qwen3", "tkern", attention_dropout=0.1), prompts(False)
    with pytest.raises(ValueError, match="output_attentions"):
        model(**inputs, output_attentions=True)
    with torch.enable_grad(), pytest.raises(ValueError, match="gradients"):
        model(**inputs)
    x = torch.ones(1, 1, 2, 8)
    with pytest.raises(ValueError, match=r"^sinks: .*each token"):
        transformers.AttentionInterface()["tkern"](model, x, x, x, None, sinks=x[..., :1])
    with pytest.raises(ValueError, match="dropout"):
        model.train()(**inputs)
