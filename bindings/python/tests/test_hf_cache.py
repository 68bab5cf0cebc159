"""tkern.hf.Cache gives what transformers' own cache gives, from pages that it neither decodes nor moves."""

import copy
import pickle

import pytest
import torch
import transformers
from test_hf import _inference, random_model  # noqa: F401
from test_hf_masks import PATTERNS, assert_close

import tkern.hf
from tkern.hf import _cache, _pages

MODELS = {
    **{name: PATTERNS[name] for name in ("causal", "window", "chunks", "last queries")},
    "a window that only the cache knows": ("llama", {"sliding_window": 6}),
    "sinks": ("gpt_oss", {}),
    "linear attention": ("qwen3_5_text", {}),
}
GREEDY = {"max_new_tokens": 20, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for module in (_cache, _pages):
        monkeypatch.setattr(module, "PAGE_SIZE", 8)


@pytest.fixture
def no_decoding(monkeypatch):
    monkeypatch.setattr(_pages.Stored, "compute", lambda self: pytest.fail("the cache was decoded"))


def pair(name):
    kind, settings = MODELS[name]
    return tkern.hf.patch(random_model(kind, **settings)), random_model(kind, **settings)


def prompts():
    mask = (torch.arange(21) >= torch.tensor([[0], [9]])).long()
    return {"input_ids": torch.randint(1, 99, mask.shape), "attention_mask": mask}


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_generation_agrees_with_the_dynamic_cache(name, beams, no_decoding):
    (model, reference), inputs = pair(name), prompts()
    cache = tkern.hf.Cache(model.config, format="f32")
    actual = model.generate(**inputs, **GREEDY, num_beams=beams, cache=cache)
    expected = reference.generate(**inputs, **GREEDY, num_beams=beams)
    assert torch.equal(actual.sequences, expected.sequences)
    assert_close(actual.logits, expected.logits)


@pytest.mark.parametrize("name", ["causal", "window", "chunks"])
@pytest.mark.parametrize("patched", [True, False])
def test_padded_chunks_agree_after_forks_and_crops(name, patched):
    model, reference = pair(name)
    model = model if patched else reference
    cache, tokens = tkern.hf.Cache(model.config, format="f32"), torch.randint(1, 99, (2, 0))
    cache.activate_past_recording()
    pads = torch.tensor([[0], [3]])
    for count, rows, cropped in [
        (19, [1, 0, 0], 0),
        (9, [2, 2, 0], 7),
        (1, [1], 0),
        (12, [0, 0], 11),
        (3, [1], 0),
    ]:
        tokens = torch.cat([tokens, torch.randint(1, 99, (len(tokens), count))], 1)
        mask = (torch.arange(tokens.shape[1]) >= pads).long()
        actual = model(tokens[:, -count:], mask, cache=cache).logits
        kept = mask[:, -count:].bool()
        assert_close(actual[kept], reference(tokens, mask).logits[:, -count:][kept])
        cache.batch_select_indices(torch.tensor(rows))
        cache.crop(-cropped)
        tokens, pads = tokens[rows, : tokens.shape[1] - cropped], pads[rows]


def test_assisted_generation_gives_the_same_tokens(no_decoding):
    (model, reference), tokens = pair("window"), torch.tensor([[5, 6, 7, 8] * 5])
    options = {"max_new_tokens": 30, "do_sample": False}
    cache = tkern.hf.Cache(model.config, format="f32")
    actual = model.generate(tokens, **options, prompt_lookup_num_tokens=9, cache=cache)
    assert torch.equal(actual, reference.generate(tokens, **options))


@pytest.mark.parametrize("exact", [0, 5, 16])
@pytest.mark.parametrize("format", ["q8_0", "q4_0", "fp8_e4m3", "bf16"])
def test_old_tokens_are_compressed_and_the_newest_exact(format, exact):
    config = transformers.LlamaConfig(num_hidden_layers=1)
    cache, (k, v) = tkern.hf.Cache(config, format=format, exact_tokens=exact), torch.randn(2, 2, 3, 60, 64)
    for begin, end in [(0, 20), *((at, at + 1) for at in range(20, 45)), (45, 60)]:
        cache.update(k[:, :, begin:end], v[:, :, begin:end], 0)
        old = max(end - exact, 0) // 8 * 8 if exact else end
        for held, x in ((cache.layers[0].keys, k), (cache.layers[0].values, v)):
            assert torch.equal(held[:, :, :old], tkern.dequantize(tkern.quantize(x[:, :, :old], format)))
            assert torch.equal(held[:, :, old:], x[:, :, old:end])


def test_attention_sees_the_compressed_values():
    (model, reference), tokens = pair("causal"), torch.randint(1, 99, (2, 30))
    cache = tkern.hf.Cache(model.config, format="q4_0", exact_tokens=4)
    model(tokens[:, :29], cache=cache)
    decoded = transformers.DynamicCache([(layer.keys + 0, layer.values + 0) for layer in cache.layers])
    assert_close(model(tokens[:, 29:], cache=cache).logits, reference(tokens[:, 29:], cache=decoded).logits)


def test_pages_stay_where_they_are_and_a_window_frees_its_own():
    model, _ = pair("window")
    cache = tkern.hf.Cache(model.config)
    model(torch.ones(1, 20, dtype=torch.long), cache=cache)
    addresses = [block.sides[0].data.data_ptr() for block in cache.layers[1].blocks]
    for _ in range(44):
        model(torch.ones(1, 1, dtype=torch.long), cache=cache)
    assert [block.sides[0].data.data_ptr() for block in cache.layers[1].blocks[:3]] == addresses
    assert cache.nbytes == (64 + 8) * 2 * 2 * 34
    with pytest.raises(RuntimeError, match="left the window"):
        cache.crop(-30)
    assert cache.get_seq_length(0) == cache.get_seq_length(1) == 64


def test_copies_go_their_own_way_and_a_reset_cache_starts_again():
    (model, reference), tokens = pair("causal"), torch.randint(1, 99, (3, 14))
    tokens[:, :11] = tokens[0, :11]
    cache, expected = tkern.hf.Cache(model.config, format="f32"), reference(tokens).logits
    model(tokens[:1, :11], cache=cache)
    caches = [cache, copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))]
    for at in range(11, 14):
        for row, each in enumerate(caches):
            assert_close(model(tokens[row, None, at, None], cache=each).logits[0, 0], expected[row, at])
    cache.reset()
    assert_close(model(tokens, cache=cache).logits, expected)


def test_a_compiled_model_takes_the_cache(no_decoding):
    (model, reference), tokens = pair("causal"), torch.randint(1, 99, (1, 12))
    cache = tkern.hf.Cache(model.config, format="f32")
    model(tokens[:, :11], cache=cache)
    actual = torch.compile(model, backend="eager")(tokens[:, 11:], cache=cache).logits
    assert_close(actual, reference(tokens).logits[:, 11:])


def test_bad_arguments_are_refused():
    config = transformers.LlamaConfig(num_hidden_layers=1)
    for name, arguments in (("format", {"format": "q9"}), ("exact_tokens", {"exact_tokens": -1})):
        with pytest.raises(ValueError, match=f"^{name}: must be"):
            tkern.hf.Cache(config, **arguments)
    with pytest.raises(ValueError, match="no layer of a mamba model"):
        tkern.hf.Cache(transformers.MambaConfig())
    cache, x = tkern.hf.Cache(config), torch.ones(2, 1, 1, 32)
    cache.update(x, x, 0)
    with pytest.raises(ValueError, match="has 1 sequences, but the cache has 2"):
        cache.update(x[:1], x[:1], 0)
