"""The domain com.microsoft, apart from its quantised operators.

Most are fusions of standard operators. They are taken apart at load, so that the passes fuse them
in coopml's own way, and move them to float16.
"""

from . import attention, cache, layers  # noqa: F401
from .expansions import EXPANSIONS

__all__ = ["EXPANSIONS"]
