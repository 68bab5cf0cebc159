"""The calls on which a model is compared. Each returns the tensors to compare."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

import tkern.hf

TOKENS = 14
Call = Callable[[Any], list[Tensor]]


def _setting(config: Any, names: str, default: Any) -> Any:
    parts = [config, *(getattr(config, name, None) for name in config.sub_configs)]
    found = (getattr(part, name, None) for part in parts for name in names.split())
    return next((each for each in found if each), default)


def _signals(config: Any, names: Mapping[str, Any]) -> Iterator[dict[str, Tensor]]:
    """Guesses at the images, videos and sounds that a model takes."""
    size = _setting(config, "image_size", 224)
    image = (_setting(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size))
    if "grid_thw" in names:
        patch = 3 * _setting(config, "temporal_patch_size", 1) * _setting(config, "patch_size", 14) ** 2
        yield {next(iter(names)): torch.randn(32, patch), "grid_thw": torch.tensor([[1, 4, 4]] * 2)}
    for name in {"pixel_values", "pixel_values_videos"} & set(names):
        yield {name: torch.randn(2, *image)}
        yield {name: torch.randn(1, _setting(config, "num_frames", 2), *image)}
    if "input_values" in names:
        yield {"input_values": torch.randn(2, 4000)}
        yield {"input_values": torch.randn(2, 1, 4000)}
        yield {"input_values": torch.randn(2, _setting(config, "max_length", 64), 128)}
    if "input_features" in names:
        bins = _setting(
            config, "num_mel_bins input_feat_per_channel feature_projection_input_dim input_dim", 128
        )
        yield {"input_features": torch.randn(2, 64, bins)}
        yield {"input_features": torch.randn(2, bins, 2 * _setting(config, "max_source_positions", 32))}
    for name in {"inputs_embeds", "hidden_states", "query_embeds"} & set(names):
        yield {name: torch.randn(2, TOKENS, _setting(config, "hidden_size", 128))}


def inputs(model: Any) -> Iterator[dict[str, Tensor]]:
    torch.manual_seed(1)
    names, tokens = inspect.signature(model.forward).parameters, torch.randint(4, 24, (2, TOKENS))
    text = {name: tokens for name in ("input_ids", "decoder_input_ids") if name in names}
    if "input_ids" in text:
        yield text
    for signal in _signals(model.config, names):
        yield {**text, **signal}
        if "input_ids" in text:
            yield signal


def _floats(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output] if output.is_floating_point() and output.numel() > 0 else []
    parts = (
        output.values()
        if isinstance(output, Mapping)
        else output
        if isinstance(output, (tuple, list))
        else ()
    )
    return [each for part in parts for each in _floats(part)]


def _forward(arguments: dict[str, Any], model: Any) -> list[Tensor]:
    outputs = model(**copy.deepcopy(arguments))  # Some models write to their inputs.
    if isinstance(outputs, Mapping):  # A few give attention weights unasked, and tkern has none.
        outputs = [each for name, each in outputs.items() if "attentions" not in name]
    return _floats(outputs)


def with_other_padding(call: Any) -> Call | None:
    """A pad may see no key. Eager attention then averages all values and tkern gives zeros, so an output
    that changes with the pads' content is not compared."""
    arguments, *others = call.args
    if (mask := arguments.get("attention_mask")) is None:
        return None
    name = next(
        each for each in ("inputs_embeds", "input_ids", "input_values", "input_features") if each in arguments
    )
    changed = arguments[name].clone()
    if changed.shape[:2] != mask.shape:
        return None
    changed[mask == 0] = changed[mask == 0] + 1 if name == "input_ids" else -changed[mask == 0]
    return partial(call.func, {**arguments, name: changed}, *others)


def _generate(arguments: dict[str, Any], cache: str, model: Any) -> list[Tensor]:
    given = {name: x.clone() for name, x in arguments.items() if name != "decoder_input_ids"}
    if cache == "tkern":
        ours = model.config.get_text_config(decoder=True)._attn_implementation == "tkern"
        cache_class = partial(tkern.hf.Cache, format="f32") if ours else transformers.DynamicCache
        tkern.hf.Cache(model.config)  # raises for a model that it does not serve
        given["cache"] = cache_class(config=model.config)
    options = transformers.GenerationConfig(
        max_new_tokens=3, do_sample=False, num_beams=1, output_logits=True, return_dict_in_generate=True,
        cache_implementation=None if "cache" in given else cache,
        pad_token_id=0, decoder_start_token_id=5, disable_compile=True,
    )  # fmt: skip
    return list(model.generate(**given, generation_config=options).logits)


def calls(model: Any, arguments: dict[str, Any]) -> dict[str, Call]:
    found: dict[str, Call] = {"plain": partial(_forward, arguments)}
    names, left = inspect.signature(model.forward).parameters, arguments
    sequence = next((arguments[name] for name in ("input_ids", "inputs_embeds") if name in arguments), None)
    if sequence is not None and "attention_mask" in names:
        mask = (torch.arange(TOKENS) >= torch.tensor([[0], [4]])).long()
        left = {**arguments, "attention_mask": mask}
        found["left padding"] = partial(_forward, left)
        found["right padding"] = partial(_forward, {**arguments, "attention_mask": mask.flip(1)})
    elif "attention_mask" in names and (sounds := {"input_values", "input_features"} & set(arguments)):
        frames = arguments[sounds.pop()].shape[1]
        mask = (torch.arange(frames) < torch.tensor([[frames], [frames * 2 // 3]])).long()
        found["right padding"] = partial(_forward, {**arguments, "attention_mask": mask})
    if "logits_to_keep" in names:
        found["logits_to_keep"] = partial(_forward, {**arguments, "logits_to_keep": 3})
    if model.can_generate():
        caches = ("dynamic", "static") if model.config.is_encoder_decoder else ("dynamic", "static", "tkern")
        found |= {f"{cache} cache": partial(_generate, left, cache) for cache in caches}
    return found
