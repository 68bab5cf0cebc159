"""Small random models of any type, made by shrinking the type's default config."""

import copy
import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY = 320
MAX_PARAMETERS = 60_000_000
_HEADS = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")
_DEPTHS = (
    "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers depth "
    "num_encoder_layers encoder_num_hidden_layers decoder_num_hidden_layers"
)
# Settings that little else depends on. Windows and chunks are shorter than the prompts.
_FREE = {
    "intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size mlp_dim dff "
    "moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp shared_intermediate_size "
    "expert_ffn_hidden_size dense_intermediate_size": 64,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 8,
    "num_experts_per_tok moe_topk moe_k top_k_experts attn_layer_period": 2,
    "n_group topk_group first_k_dense_replace num_kv_shared_layers attn_layer_offset num_codebooks": 1,
    "sliding_window attention_chunk_size local_attention": 6,
    "index_topk": 8,
    "mamba_chunk_size mamba_d_state linear_head_dim": 16,
    "vocab_size vocab_size_per_layer_input text_vocab_size src_vocab_size tgt_vocab_size": VOCABULARY,
}
# What some default configs leave out, though their model needs it.
_UNSET: dict[str, Any] = {
    "vocab_size": VOCABULARY, "pad_token_id": 0, "prediction_length": 4, "moe_intermediate_size": 64,
    "num_experts": 8, "n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2,
    "top_k_experts": 2, "attn_layer_indices": [1], "vocabulary_map": {"<image>": 3},
}  # fmt: skip
# Hybrid and sparse types whose settings depend on each other. A config derives again what is None.
_BY_TYPE: dict[str, dict[str, Any]] = {
    "bailing_hybrid": {"num_expert_group": 1},
    "glm5_next_text": {"index_kpool": 2},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "mistral_large4_text": {"kv_source_layers": None, "indexer_types": None},
    "qwen4_exp_text": {
        "indexer_n_heads": 8, "indexer_kv_heads": 1, "indexer_head_dim": 32, "indexer_budget": 8,
        "indexer_compress_ratio": 2,
    },
    "zamba2": {
        "attention_hidden_size": 256, "attention_head_dim": 64, "mamba_headdim": 32, "hybrid_layer_ids": [2],
    },
}  # fmt: skip
_WIDTHS = (
    "hidden_size d_model n_embd embed_dim dim emb_dim embedding_size word_embed_proj_dim out_hidden_size"
)
_HEAD_COUNTS = "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads"
_HEAD_SIZES = {"head_dim d_kv rotary_dim kv_channels attention_head_dim": 32, "q_lora_rank kv_lora_rank": 32}
_LEVELS: tuple[dict[str, int], ...] = (
    {**_FREE, _HEAD_COUNTS: 4, _WIDTHS: 128, **_HEAD_SIZES},
    {**_FREE, _HEAD_COUNTS: 4, _WIDTHS: 512},
    {**_FREE, _HEAD_COUNTS: 4, _WIDTHS: 256},
    _FREE,
    {},
)


def model_types() -> list[str]:
    return sorted(transformers.CONFIG_MAPPING.keys())


def _model_class(kind: str) -> Any:
    """One that generates, if there is one."""
    for mapping in (*(f"MODEL_FOR_{head}_MAPPING_NAMES" for head in _HEADS), "MODEL_MAPPING_NAMES"):
        name = getattr(modeling_auto, mapping).get(kind)
        found = name and getattr(transformers, name if isinstance(name, str) else name[0])
        if found and found.config_class is transformers.CONFIG_MAPPING[kind]:
            return found
    config = transformers.CONFIG_MAPPING[kind]
    module = importlib.import_module(config.__module__.replace("configuration_", "modeling_"))
    for found in vars(module).values():
        is_model = inspect.isclass(found) and issubclass(found, transformers.PreTrainedModel)
        if is_model and found.config_class is config and found.forward is not torch.nn.Module.forward:
            return found
    raise ModuleNotFoundError("it configures a part of another type")


def _keep_few_layers(settings: dict[str, Any]) -> None:
    """One of each kind."""
    for name in _DEPTHS.split():
        depth = settings.get(name)
        if not isinstance(depth, int) or depth <= 2:
            continue
        lists = {key: x for key, x in settings.items() if isinstance(x, list) and len(x) == depth}
        kinds = lists.get("layer_types") or lists.get("layers_block_type") or [0] * depth
        kept = sorted({0, 1 if lists else 0, depth - 1, *(kinds.index(kind) for kind in kinds)})
        if settings.get("num_kv_shared_layers") and len(kept) < depth:
            kept = sorted({*kept, depth - 2})
        settings.update({key: [x[at] for at in kept] for key, x in lists.items()}, **{name: len(kept)})
        for derived in ("per_layer_config", "out_features", "out_indices", "stage_names"):
            settings.pop(derived, None)


def _shrunk(settings: dict[str, Any], sizes: dict[str, int], few_layers: bool) -> dict[str, Any]:
    small: dict[str, Any] = {
        key: _shrunk(x, sizes, few_layers) if isinstance(x, dict) and "model_type" in x else x
        for key, x in settings.items()
    }
    if few_layers:
        _keep_few_layers(small)
    for names, size in sizes.items():
        small.update(
            {key: size for key in names.split() if type(small.get(key)) is int and small[key] > size}
        )
    if settings.get("num_key_value_heads") and small.get("num_attention_heads") != settings.get(
        "num_attention_heads"
    ):
        small["num_key_value_heads"] = (
            4 if settings["num_key_value_heads"] == settings["num_attention_heads"] else 2
        )
    if sizes:
        small.update({key: size for key, size in _UNSET.items() if key in small and small[key] is None})
    if (
        sizes
        and type(small.get("hidden_size")) is int
        and type(heads := small.get("num_attention_heads")) is int
    ):
        derived = {"head_dim": small["hidden_size"] // max(heads, 1), "num_key_value_heads": heads}
        small.update({key: size for key, size in derived.items() if key in small and small[key] is None})
    for key, x in settings.items():  # A width that was the model's stays so.
        if _WIDTHS in sizes and key in ("text_hidden_size", "audio_hidden_size") and type(x) is int:
            small[key] = min(x, sizes[_WIDTHS])
        is_width = key.endswith(("_dim", "_size", "_channels")) and not re.search(
            "head|image|vocab|window|chunk", key
        )
        if is_width and type(x) is int and x == small.get(key) == settings.get("hidden_size"):
            small[key] = small["hidden_size"]
    if all(type(small.get(key)) is int for key in ("mamba_n_heads", "mamba_d_head", "mamba_expand")):
        inner = small.get("mamba_d_ssm") or small["mamba_expand"] * small["hidden_size"]
        small["mamba_n_heads"] = inner // small["mamba_d_head"]
    if _HEAD_COUNTS in sizes and all(type(small.get(key)) is int for key in ("image_size", "patch_size")):
        small["image_size"] = min(small["image_size"], 8 * small["patch_size"])
    for key, x in small.items():
        if sizes and key.endswith(("token_id", "token_index", "padding_idx")) and x is not None:
            small[key] = x if isinstance(x, int) and x < VOCABULARY else VOCABULARY - 1 - len(key)
    return small | _BY_TYPE.get(settings.get("model_type", ""), {})


def _make_every_weight_matter(model: Any) -> None:
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel() > 0:
            fan_in = parameter[0].numel() if parameter.ndim == 4 else max(parameter.shape[-2:], default=1)
            if parameter.ndim > 1:
                parameter.normal_(std=fan_in**-0.5)
            else:
                parameter.add_(torch.randn_like(parameter) * 0.1 * parameter.where(parameter != 0, 1))


def candidates(kind: str, errors: list[str]) -> Iterator[Any]:
    """Models with eager attention, the most shrunk first. Adds to `errors` why others could not be built."""
    model_class, config_class = _model_class(kind), transformers.CONFIG_MAPPING[kind]
    defaults = config_class().to_dict()
    tried: list[dict[str, Any]] = []
    for few_layers in (True, False):
        for sizes in _LEVELS:
            try:
                if (settings := _shrunk(defaults, sizes, few_layers)) in tried:
                    continue
                tried.append(copy.deepcopy(settings))
                config = config_class.from_dict(settings, attn_implementation="eager")
                with torch.device("meta"):
                    if model_class(config).num_parameters() > MAX_PARAMETERS:
                        errors.append("it is too large")
                        return
                torch.manual_seed(0)
                model = model_class(config).float().eval()
            except Exception as error:
                errors.append(repr(error))
                continue
            _make_every_weight_matter(model)
            yield model
