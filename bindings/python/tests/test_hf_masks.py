"""A mask reaches the kernels as what it means, and a model that reads it sees what eager attention would."""

import pytest
import torch
import transformers
from test_hf import assert_same_logits, prompts, random_model
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import masking_utils

import tkern.hf
from tkern.hf import _stock, _visibility

GEMMA4 = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 6,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": 99,
    "hidden_size_per_layer_input": 8,
}
PATTERNS = {
    "causal": ("llama", {}),
    "window": ("gemma3_text", {}),
    "chunks": (
        "llama4_text",
        {"attention_chunk_size": 5, "intermediate_size_mlp": 32, "num_local_experts": 2},
    ),
    "two sides": ("llama", {"is_causal": False}),
    "two-sided window": ("mistral", {"is_causal": False, "sliding_window": 4}),
    "last queries": ("gemma4_text", GEMMA4),
}
HIDDEN = {"none": slice(0), "left": slice(8), "right": slice(15, None), "hole": slice(4, 9)}


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def dense_masks(monkeypatch):
    """The shapes of the [query, key] masks that reached attention."""
    shapes, attention = [], tkern.attention

    def record(*arguments, mask=None, **keywords):
        if mask is not None and mask.shape[-2] > 1:
            shapes.append(mask.shape)
        return attention(*arguments, mask=mask, **keywords)

    monkeypatch.setattr(tkern, "attention", record)
    return shapes


def pair(pattern):
    kind, settings = PATTERNS[pattern]
    return tkern.hf.patch(random_model(kind, **settings)), random_model(kind, **settings)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def in_steps(model, tokens, mask, cache):
    ends = (9, 10, 17, 21)
    return torch.cat(
        [
            model(tokens[:, begin:end], attention_mask=mask[:, :end], cache=cache).logits
            for begin, end in zip((0, *ends), ends, strict=False)
        ],
        1,
    )


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_padding_and_windows_arrive_without_a_dense_mask(pattern, as_on_a_gpu, dense_masks, monkeypatch):
    monkeypatch.setattr(_visibility, "masks_are_slow", lambda device: as_on_a_gpu)
    model, reference = pair(pattern)
    tokens = torch.randint(1, 99, (2, 21))
    for padding, hidden in HIDDEN.items():
        mask = torch.ones_like(tokens)
        mask[1, hidden] = 0
        kept = mask.bool()
        for last in (0, 1, 3):
            actual, expected = (m(tokens, mask, logits_to_keep=last).logits for m in (model, reference))
            assert_close(actual[kept[:, -last:]], expected[kept[:, -last:]])
        for cache in (transformers.DynamicCache, lambda config: transformers.StaticCache(config, 30)):
            if "two" not in pattern:
                actual, expected = (
                    in_steps(m, tokens, mask, cache(config=m.config)) for m in (model, reference)
                )
                assert_close(actual[kept], expected[kept])
        assert not dense_masks or (pattern, padding) == ("chunks", "hole")


@pytest.mark.parametrize("pattern", ["causal", "window", "two sides", "last queries"])
def test_the_prompts_that_are_left_to_pytorch_agree(pattern, monkeypatch):
    monkeypatch.setattr(_stock, "is_faster", lambda *call: True)
    monkeypatch.setattr(tkern, "attention", None)
    (model, reference), tokens = pair(pattern), torch.randint(1, 99, (2, 21))
    for padded in (False, True):
        assert_same_logits(model, reference, prompts(padded), 1e-3)
    if pattern != "two sides":
        cache = transformers.StaticCache(model.config, 30)
        assert_close(in_steps(model, tokens, torch.ones_like(tokens), cache), reference(tokens).logits)


@pytest.mark.parametrize("pattern", ["causal", "window", "last queries"])
def test_packed_sequences_arrive_as_ranges(pattern, dense_masks):
    tokens = torch.randint(1, 99, (2, 12))
    positions = torch.tensor([[*range(3), *range(9)], [*range(4, 14), 0, 1]])
    for last in (0, 3):
        options = {"position_ids": positions, "use_cache": False, "logits_to_keep": last}
        assert_close(*(model(tokens, **options).logits for model in pair(pattern)))
    assert not dense_masks


def test_a_decoder_that_is_causal_by_its_mask_alone_stays_causal():
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.PegasusXConfig(vocab_size=99, d_model=32, block_size=4, init_std=0.2, **sizes)
    model, tokens = transformers.PegasusXModel(config).eval(), torch.randint(1, 99, (1, 12))
    expected = model(tokens, decoder_input_ids=tokens).last_hidden_state
    assert_close(tkern.hf.patch(model)(tokens, decoder_input_ids=tokens).last_hidden_state, expected)


def test_no_mask_hides_nothing_even_in_a_layer_that_calls_itself_causal():
    """BridgeTower's cross-modal layers are such."""
    layer, q = torch.nn.Module(), torch.randn(1, 1, 5, 8)
    layer.is_causal, attention = True, transformers.AttentionInterface()["tkern"]
    for asked in (None, True):
        expected = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=bool(asked))
        assert_close(attention(layer, q, q, q, None, is_causal=asked)[0].transpose(1, 2), expected)


def test_masks_that_an_unpatched_parent_dropped_are_missed():
    model = random_model("qwen3", "sdpa")
    tkern.hf.patch(model.model)
    with pytest.raises(ValueError, match="patch the whole model"):
        model.generate(**prompts(False), max_new_tokens=4, cache_implementation="static")


def test_an_audio_tower_that_reshapes_its_mask_agrees():
    config = transformers.Gemma4AudioConfig(hidden_size=32, num_hidden_layers=1, output_proj_dims=8)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    features, mask = torch.randn(2, 100, 128), torch.arange(100) < torch.tensor([[100], [60]])
    expected = model(features, mask).last_hidden_state
    assert_close(tkern.hf.patch(model)(features, mask).last_hidden_state, expected)


def masks(**options):
    configs = (transformers.LlamaConfig(attn_implementation=name) for name in ("tkern", "eager"))
    padding = torch.tensor([[1] * 5, [0, 1, 1, 1, 1]])
    return [
        masking_utils.create_causal_mask(c, torch.ones(2, 5, 1), padding, None, **options) for c in configs
    ]


@pytest.mark.parametrize(
    "use",
    [
        lambda mask: 1 + mask,
        lambda mask: torch.cat([mask, mask], -1),
        lambda mask: mask[:, :, -2:].contiguous().clone(),
        lambda mask: mask[1:, ..., :3],
        lambda mask: mask.to(torch.float64).mT,
        lambda mask: torch.ones(5).add(other=mask),
    ],
)
def test_a_model_that_reads_the_mask_sees_the_one_of_eager_attention(use):
    assert torch.equal(*map(use, masks()))


@pytest.mark.parametrize("change", ["written", "overlaid"])
def test_a_mask_that_a_model_changes_is_honored(change):
    ours, eager = masks(**({"or_mask_function": lambda b, h, q, k: k == 3} if change == "overlaid" else {}))
    if change == "written":
        ours[..., 3] = eager[..., 3] = 0
    q = torch.randn(2, 1, 5, 8)
    out, _ = transformers.AttentionInterface()["tkern"](torch.nn.Module(), q, q, q, ours)
    assert_close(out.transpose(1, 2), (q @ q.mT / 8**0.5 + eager).softmax(-1) @ q)


def compiled(model, graphs):
    torch.compiler.reset()
    return torch.compile(
        model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward
    )


@pytest.mark.parametrize("pattern", ["window", "two-sided window"])
def test_a_compiled_model_builds_no_dense_mask(pattern):
    (model, reference), graphs = pair(pattern), []
    assert_same_logits(compiled(model, graphs), reference, prompts(True), 1e-3)
    assert "torch.where" not in graphs[0].code
    assert " <= " not in graphs[0].code


def test_a_compiled_model_may_read_its_mask():
    model = compiled(random_model("bloom", "tkern"), [])
    assert_same_logits(model, random_model("bloom"), prompts(True))


def test_a_compiled_step_takes_the_masks_that_generate_makes_for_a_static_cache():
    (model, reference), inputs, graphs = pair("causal"), prompts(True), []
    model.forward = compiled(model.forward, graphs)
    options = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    assert torch.equal(model.generate(**inputs, **options), reference.generate(**inputs, **options))
    assert len(graphs) <= 3


def test_an_exported_model_agrees():
    (model, reference), inputs = pair("window"), {**prompts(True), "use_cache": False}
    assert_same_logits(torch.export.export(model, (), inputs).module(), reference, inputs)


def test_a_padded_model_runs_where_the_masks_values_cannot_be_read():
    (model, reference), inputs = pair("window"), prompts(True)
    tokens, mask = inputs.values()
    recorded = make_fx(lambda tokens, mask: model(tokens, mask).logits)(tokens, torch.ones_like(mask))
    assert_close(recorded(tokens, mask)[mask.bool()], reference(tokens, mask).logits[mask.bool()])
    assert model.to("meta")(tokens.to("meta"), mask.to("meta")).logits.shape == (*tokens.shape, 99)


def test_a_compiled_layer_takes_a_packed_mask():
    (model, reference), tokens = pair("causal"), torch.randint(1, 99, (2, 12))
    model.model.layers[0] = compiled(model.model.layers[0], [])
    options = {"position_ids": torch.arange(12)[None] % 5, "use_cache": False}
    assert_close(model(tokens, **options).logits, reference(tokens, **options).logits)
