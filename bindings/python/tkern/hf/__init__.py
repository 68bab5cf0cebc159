"""tkern inside Hugging Face transformers, for inference."""

from ._attention import register
from ._patch import patch

__all__ = ["patch", "register"]
