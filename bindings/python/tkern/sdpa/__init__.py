"""PyTorch's scaled_dot_product_attention on tkern's kernels.

Call `scaled_dot_product_attention` here in its place, or `enable()` to serve PyTorch's own function.
"""

from ._dispatch import disable, enable, is_enabled
from ._function import scaled_dot_product_attention

__all__ = ["disable", "enable", "is_enabled", "scaled_dot_product_attention"]
