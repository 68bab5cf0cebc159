"""The three inference functions of flash-attn 2, with its signatures and layouts, on the CPU and on CUDA."""

from ._kvcache import flash_attn_with_kvcache
from ._prefill import flash_attn_func, flash_attn_varlen_func

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]
