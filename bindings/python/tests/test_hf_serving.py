"""Continuous batching and tensor parallelism."""

import subprocess
import sys
from unittest import mock

import pytest
import torch
import transformers
from test_hf import _inference, random_model  # noqa: F401

import tkern.hf

SMALL = {"num_blocks": 64, "page_size": 8, "max_batch_tokens": 16}


def check_generate_batch(kind, device="cpu", **batching):
    model, reference = tkern.hf.patch(random_model(kind)).to(device), random_model(kind).to(device)
    shared = torch.randint(1, 99, (17,)).tolist()
    requests = [[*shared, 3], [4], torch.randint(1, 99, (40,)).tolist(), [*shared, 5, 6]]
    settings = transformers.GenerationConfig(max_new_tokens=12, do_sample=False, eos_token_id=-1)
    config = transformers.ContinuousBatchingConfig(**batching)
    results = model.generate_batch(requests, settings, continuous_batching_config=config, progress_bar=False)
    assert len(results) == len(requests)
    for result in results.values():
        prompt = torch.tensor([result.prompt_ids], device=device)
        expected = reference.generate(prompt, max_new_tokens=12, do_sample=False)
        assert result.generated_tokens == expected[0, prompt.shape[1] :].tolist()
    assert model.config._attn_implementation == "tkern"


@pytest.mark.parametrize("kind", ["qwen3", "gemma2", "gpt_oss"])
def test_generate_batch_gives_the_tokens_of_generate(kind):
    with mock.patch.object(tkern, "paged_attention", wraps=tkern.paged_attention) as paged:
        check_generate_batch(kind, **SMALL)
    assert paged.called == (kind == "qwen3")  # transformers has no block table for a window


def test_other_models_batch_as_before():
    model = random_model("qwen3")
    manager = model.init_continuous_batching(
        continuous_batching_config=transformers.ContinuousBatchingConfig(**SMALL)
    )
    assert model.config._attn_implementation == "paged|eager"
    assert manager.continuous_batching_config.max_blocks_per_request == 0


SPLIT = """
import sys, torch, tkern.hf
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

torch.set_grad_enabled(False)
torch.manual_seed(0)
tokens, mask = torch.randint(1, 99, (2, 12)), (torch.arange(12) >= torch.tensor([[0], [3]])).long()
for folder in sys.argv[1:]:
    expected = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")(tokens, mask).logits
    model = AutoModelForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=2))
    assert any(hasattr(each, "placements") for each in model.parameters())
    cache = tkern.hf.Cache(tkern.hf.patch(model, linear=True).config, format="f32")
    assert tkern.hf.report(model).swapped["model.layers.0.self_attn"] == "attention, rope_qk"
    steps = [model(tokens[:, a:b], mask[:, :b], cache=cache).logits for a, b in ((0, 11), (11, 12))]
    torch.testing.assert_close(torch.cat(steps, 1)[mask.bool()], expected[mask.bool()], rtol=1e-3, atol=1e-3)
torch.distributed.destroy_process_group()
"""


def test_a_model_split_over_two_processes_gives_the_logits_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    kinds = ("qwen3", "gemma2", "gpt_oss")
    for kind in kinds:
        random_model(kind, vocab_size=100, num_attention_heads=4).save_pretrained(tmp_path / kind)
    (tmp_path / "split.py").write_text(SPLIT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", "split.py", *kinds], cwd=tmp_path, check=True, timeout=300
    )
