"""patch(precision="fast") reaches the kernels, and costs a real model little."""

from pydoc_data.topics import topics

import pytest
import torch
from test_hf import _inference, random_model  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

import tkern.hf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def log_probabilities(model, format, tokens, steps):
    """Of a chunk that follows a prompt, and of each of the last `steps` tokens alone."""
    cache = tkern.hf.Cache(model.config, format=format)
    prompt, chunk, rest = tokens.tensor_split([tokens.shape[1] // 2, -steps], dim=1)
    model(prompt, cache=cache, logits_to_keep=1)
    prefill = model(chunk, cache=cache).logits
    decode = torch.cat([model(token, cache=cache).logits for token in rest.split(1, dim=1)], dim=1)
    return prefill.log_softmax(-1), decode.log_softmax(-1)


def divergences(model, format, tokens, steps):
    exact = log_probabilities(tkern.hf.patch(model), format, tokens, steps)
    fast = log_probabilities(tkern.hf.patch(model, precision="fast"), format, tokens, steps)
    return [(p.exp() * (p - q)).sum(-1).mean().item() for p, q in zip(exact, fast, strict=True)]


def test_fast_precision_adds_little_divergence():
    if tkern.simd_target() in ("SSE2", "NEON"):
        pytest.skip("this target stays exact")
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(NAME)(" ".join(topics["objects"].split()), return_tensors="pt")
    for divergence in divergences(model, "q8_0", tokens.input_ids[:, :320], steps=64):
        assert 1e-6 < divergence < 0.002


def test_patching_again_returns_to_exact():
    model, tokens = tkern.hf.patch(random_model("llama")), torch.randint(1, 99, (1, 64))
    exact = model(tokens).logits
    tkern.hf.patch(model, precision="fast")
    with pytest.raises(ValueError, match='precision: must be "exact" or "fast"'):
        tkern.hf.patch(model, precision="quick")
    assert torch.equal(tkern.hf.patch(model)(tokens).logits, exact)
