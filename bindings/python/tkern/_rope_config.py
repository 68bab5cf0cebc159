"""From a Hugging Face config, or its RoPE dict alone, to the arguments of the table kernel."""

import warnings
from collections.abc import Mapping
from typing import Any

_ORIGINAL = "original_max_position_embeddings"
_OLD_NAMES = {"mrope": "default", "su": "longrope"}
# The rest of a scaling dict, in the kernel's order. 0 stands for a value that is derived if it is needed.
_DEFAULTS = {
    "factor": 0.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": True,
    "attention_factor": 0.0,
    "mscale": 0.0,
    "mscale_all_dim": 0.0,
    "short_factor": (),
    "long_factor": (),
    "partial_rotary_factor": 1.0,
    "alpha": 0.0,
    "short_mscale": 0.0,
    "long_mscale": 0.0,
}
# Older configs of single families give a theta for some of their layers under these names.
_OTHER_THETAS = ("rope_local_base_freq", "local_rope_theta", "swa_rope_theta", "compress_rope_theta")


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _kind(scaling: Mapping[str, Any]) -> Any:
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    if kind == "yarn" and "long_factor" in scaling:  # as the first Phi-3 configs called it
        return "longrope"
    return _OLD_NAMES.get(kind, kind)


def read_scaling(
    scaling: Mapping[str, Any], theta: float | None, max_positions: int | None, length: int | None
) -> list[Any]:
    if not isinstance(scaling, Mapping):
        raise TypeError(f"scaling: must be a dict, not {type(scaling).__name__}")
    given = _without_none(scaling)
    for key, value in given.items():
        if isinstance(value, Mapping):
            raise ValueError(
                f"scaling: holds one dict for each layer type; pass one, such as scaling[{key!r}]"
            )
    if "factor" in given and "rope_type" not in given and "type" not in given:
        raise ValueError("scaling: has a factor, but no rope_type")
    kind = _kind(given)
    switches = kind == "longrope" or (kind != "default" and "long_mscale" in given)
    if length is None and (switches or (kind == "dynamic" and not given.get("alpha"))):
        raise ValueError(f"length: {kind} scaling needs the length of the sequence")
    if switches and _ORIGINAL not in given:
        warnings.warn(
            f"scaling: has no {_ORIGINAL}, so max_positions stands for it. Some models keep it at the top "
            "level of their config; pass that as config=",
            stacklevel=3,
        )
    if theta is None:
        theta = given.get("rope_theta", 10000.0)
    for name in ("beta_fast", "beta_slow"):
        given[name] = given.get(name) or _DEFAULTS[name]
    original = given.get(_ORIGINAL, max_positions or 0)
    if isinstance(original, float) and original.is_integer():
        original = int(original)
    rest = [given.get(key, default) for key, default in _DEFAULTS.items()]
    return [kind, theta, max_positions or 0, original, length or 0, *rest]


def _as_dict(config: Any) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return _without_none(config)
    if hasattr(config, "to_dict"):
        lengths = {name: getattr(config, name, None) for name in ("max_position_embeddings", _ORIGINAL)}
        return _without_none({**config.to_dict(), **lengths})  # A class may store them under other names.
    if not hasattr(config, "__dict__"):
        raise TypeError(f"config: must be a dict or a config object, not {type(config).__name__}")
    return _without_none(vars(config))


def _means_what_its_family_says(config: dict[str, Any], layer_type: str | None) -> bool:
    """Whether an older config leaves its theta, or which layers it is for, to the model's class."""
    if "rope_parameters" in config or config.get("model_type", "llama") == "llama":
        return False
    stated = "rope_theta" in config or "rope_theta" in config.get("rope_scaling", ())
    return not stated or layer_type is not None or any(name in config for name in _OTHER_THETAS)


def _completed_by_transformers(config: dict[str, Any]) -> dict[str, Any]:
    from copy import deepcopy

    from transformers import CONFIG_MAPPING

    if config["model_type"] not in CONFIG_MAPPING:
        if "rope_theta" in config:
            return config
        raise ValueError(f"config: has no rope_theta, and its model_type {config['model_type']!r} is unknown")
    completed = _as_dict(CONFIG_MAPPING[config["model_type"]].from_dict(deepcopy(config)))
    if "rope_parameters" not in completed and "rotary_dim" not in completed:
        raise ValueError(f"config: a {config['model_type']} model has no RoPE settings")
    return completed


def _for_layer_type(scaling: Mapping[str, Any], layer_type: str | None) -> Mapping[str, Any]:
    types = [key for key, value in scaling.items() if isinstance(value, Mapping)]
    if not types:
        return scaling
    if layer_type is None and all(scaling[each] == scaling[types[0]] for each in types):
        layer_type = types[0]
    if layer_type not in types:
        raise ValueError(f"layer_type: must be one of {', '.join(types)} for this config, not {layer_type!r}")
    chosen: Mapping[str, Any] = scaling[layer_type]
    return chosen


def read_config(config: Any, layer_type: str | None, theta: float | None) -> tuple[dict[str, Any], Any]:
    """A scaling dict that lacks nothing which the config has elsewhere, and max_position_embeddings."""
    top = _as_dict(config)
    if "text_config" in top:
        top = _as_dict(config["text_config"] if isinstance(config, Mapping) else config.text_config)
    if theta is None and _means_what_its_family_says(top, layer_type):
        top = _completed_by_transformers(top)
    if theta is None:
        if "rope_parameters" not in top and any(name in top for name in _OTHER_THETAS):
            raise ValueError("config: has a theta for each layer type, but no model_type that says which")
        if len({each for each in top.get("layer_rope_theta", ()) if each}) > 1:
            raise ValueError("theta: must be given, since the config has one for each layer")
    given = top.get("rope_scaling") or top.get("rope_parameters") or {}
    if not isinstance(given, Mapping):
        raise TypeError(f"config: its RoPE settings must be a dict, not {type(given).__name__}")
    own = _for_layer_type(given, layer_type)
    scaling = _without_none(own)
    # The order of precedence is transformers'.
    if _ORIGINAL in top and own is given:
        scaling[_ORIGINAL] = top[_ORIGINAL]
    elsewhere = {
        "rope_theta": top.get("rope_theta", top.get("rope_parameters", {}).get("rope_theta")),
        "partial_rotary_factor": top.get("partial_rotary_factor"),
        _ORIGINAL: top.get("max_position_embeddings"),
    }
    if layer_thetas := [each for each in top.get("layer_rope_theta", ()) if each]:
        scaling["rope_theta"] = layer_thetas[0]
    return {**_without_none(elsewhere), **scaling}, top.get("max_position_embeddings")
