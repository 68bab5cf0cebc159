"""The calls that PyTorch runs faster. `./run compare-sdpa` times both sides of these rules."""

import torch
from torch import Tensor

import tkern

# From this many queries on, matrix products decide the time. Below it, reading K and V does.
PREFILL_QUERIES = 32

_CPU = torch.cpu.get_capabilities()
_HAS_MATRIX_INSTRUCTIONS = {
    torch.bfloat16: any(_CPU.get(name) for name in ("amx_bf16", "avx512_bf16", "bf16")),
    torch.float16: bool(_CPU.get("amx_fp16")),
}
# Of tkern's own bf16 products, only those on AMX have been timed against PyTorch's.
PYTORCH_LEADS_CPU_PREFILL = _HAS_MATRIX_INSTRUCTIONS | (
    {torch.bfloat16: False} if tkern.simd_target() == "AVX-512-AMX" else {}
)


def is_hopper(device: torch.device) -> bool:
    return bool(torch.cuda.get_device_properties(device).major == 9)


def _is_bias(query: Tensor, mask: Tensor | None) -> bool:
    """Whether the mask has a number of its own for each head and query."""
    return mask is not None and mask.is_floating_point() and mask.shape[-3:-1] == query.shape[1:3]


def _is_faster_on_the_cpu(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    queries, keys = query.shape[2], key.shape[2]
    is_native = _HAS_MATRIX_INSTRUCTIONS.get(query.dtype, query.dtype == torch.float32)
    products = query.numel() * keys
    if queries < PREFILL_QUERIES:  # In the cache, PyTorch is quick on a type that the CPU multiplies.
        return products // max(queries, 1) < (1 << 20 if is_native else 1 << 17)
    if PYTORCH_LEADS_CPU_PREFILL.get(query.dtype) or products < 1 << 21:
        return True
    return _is_bias(query, mask) or (is_native and min(queries, 2 * keys) < 128)


def _is_faster_on_cuda(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    """A call from Python takes longer to launch, so the kernel must be long enough to hide that."""
    if query.shape[2] < PREFILL_QUERIES:
        return key.numel() < 1 << 25
    if not is_hopper(query.device):
        return True
    products = query.numel() * key.shape[2]
    if query.dtype == torch.float32:
        return products < 1 << 31 or query.shape[3] > 256
    return products < 1 << 34 or _is_bias(query, mask)


def pytorch_is_faster(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    if not query.ndim == key.ndim == value.ndim == 4:  # PyTorch stores the scores, in a dozen operations.
        return False
    if query.is_cuda:
        return _is_faster_on_cuda(query, key, mask)
    return key.shape[3] == value.shape[3] and _is_faster_on_the_cpu(query, key, mask)
