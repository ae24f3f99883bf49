"""tiny-cuda-nn's modules for PyTorch, and any of coopml's. It needs the `torch` package."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "coopml.torch needs PyTorch: pip install torch", name=_error.name
    ) from _error

from ._tcnn import (
    Encoding,
    Module,
    Network,
    NetworkWithInputEncoding,
    free_temporary_memory,
    supports_jit_fusion,
)
from ._wrap import Wrapped, wrap

__all__ = [
    "Encoding",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "Wrapped",
    "free_temporary_memory",
    "supports_jit_fusion",
    "wrap",
]

# Pickles and messages then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
