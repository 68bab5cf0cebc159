"""Transformer kernels on NumPy arrays and PyTorch tensors.

Arrays are read in place, with any strides on the leading axes, and results are of the first argument's kind.
Bad arguments raise an error that names them, before anything is written.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._attention import Block, attention, block_attention, paged_attention, ragged_attention
from ._cache import (
    append_slots,
    copy_pages,
    copy_slots,
    decode_step,
    mix_pages,
    prepare_attention,
    score_pages,
    write_kv,
)
from ._core import (
    BlockList,
    PageList,
    Trace,
    built_with_cuda,
    get_num_threads,
    set_num_threads,
    set_simd_target,
    simd_target,
)
from ._formats import dequantize, quantize
from ._merge import merge_attention
from ._quantized import FORMATS, Quantized, row_bytes
from ._recurrent import causal_conv, linear_attention
from ._rope import rope, rope_qk, rope_table
from ._rows import (
    activate,
    add_layer_norm,
    add_rms_norm,
    gated_activation,
    gated_rms_norm,
    hadamard,
    layer_norm,
    linear,
    rms_norm,
    softmax,
    swiglu,
)

__version__ = "0.2.0"

__all__ = [
    "FORMATS", "Block", "BlockList", "PageList", "Quantized", "Trace", "activate", "add_layer_norm",
    "add_rms_norm", "append_slots", "attention", "block_attention", "built_with_cuda", "causal_conv",
    "copy_pages", "copy_slots", "decode_step", "dequantize", "gated_activation", "gated_rms_norm",
    "get_num_threads", "hadamard", "layer_norm", "linear", "linear_attention", "merge_attention", "mix_pages",
    "paged_attention", "prepare_attention", "quantize", "ragged_attention", "rms_norm", "rope", "rope_qk",
    "rope_table", "row_bytes", "score_pages", "set_num_threads", "set_simd_target", "simd_target", "softmax",
    "swiglu", "write_kv",
]  # fmt: skip

if TYPE_CHECKING:
    from . import flash_attn as flash_attn
    from . import hf as hf
    from . import ops as ops
    from . import sdpa as sdpa
else:

    def __getattr__(name: str) -> ModuleType:
        """These modules import PyTorch, so they load on first use."""
        if name in ("flash_attn", "hf", "ops", "sdpa"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
