"""Makes tkern known to transformers."""

from transformers import AttentionInterface, AttentionMaskInterface

from ._attention import NAME, attention
from ._batching import admit
from ._mask import make_mask


def register() -> None:
    """Makes attn_implementation="tkern" available to from_pretrained and set_attn_implementation."""
    AttentionInterface.register(NAME, attention)
    AttentionMaskInterface.register(NAME, make_mask)
    admit(NAME)
