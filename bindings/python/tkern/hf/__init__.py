"""tkern inside Hugging Face transformers, for inference."""

from ._cache import Cache
from ._patch import patch, unpatch
from ._register import register
from ._report import Report, report

__all__ = ["Cache", "Report", "patch", "register", "report", "unpatch"]

register()  # A patched model that is loaded from a pickle imports this package, and calls nothing.
