"""Small random checkpoints, saved by transformers, and the two ways of running them."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from front import Engine

VOCAB = 97
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 96,
    "intermediate_size": 112,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "bos_token_id": None,
    "eos_token_id": None,
}
QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}


def randomize(module):
    """transformers starts gains at 1 or 0 and biases at 0, where leaving one out would not show."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if name.endswith("A_log"):
                weight.normal_(-2, 1)  # states that last for some tokens, so that losing one would show
            elif weight.ndim == 2:
                weight.normal_(0, weight.shape[1] ** -0.5)
            else:
                weight.add_(torch.randn_like(weight) / 4)
    return module.eval()


def save_model(folder, model_type="llama", dtype=torch.float32, shard="1GB", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **{**SIZES, **settings})
    model = randomize(transformers.AutoModelForCausalLM.from_config(config))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def edit_config(folder, remove=(), **fields):
    path = folder / "config.json"
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps({**kept, **fields}))


def random_prompt(length, seed=0):
    return np.random.default_rng(seed).integers(VOCAB, size=length).tolist()


def run_engine(program, folder, prompts, options="", new_tokens=8, **request):
    """The result, and the logits before each new token as [sequence, step, vocab]."""
    with tempfile.TemporaryDirectory() as work, Engine(program, folder, options.split()) as engine:
        path = Path(work) / "logits"
        result = engine.run(prompts, new_tokens=new_tokens, logits=path, **request)
        return result, np.fromfile(path, np.float32).reshape(len(prompts), len(result.tokens[0]), -1)


def assert_agrees_with_transformers(program, folder, prompt, new_tokens=8, tolerance=1e-4, **request):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    ids = torch.tensor([prompt])
    theirs = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=new_tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ours, logits = run_engine(program, folder, [prompt], "--kv f32", new_tokens, **request)
    assert ours.tokens[0] == theirs.sequences[0, len(prompt) :].tolist()
    np.testing.assert_allclose(logits[0], torch.cat(theirs.logits).numpy(), rtol=0, atol=tolerance)
