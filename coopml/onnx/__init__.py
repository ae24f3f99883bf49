"""Running ONNX models. It needs the `onnx` package: `pip install "coopml[onnx]"`."""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        'coopml.onnx needs the onnx package: pip install "coopml[onnx]"', name=_error.name
    ) from _error

from ._interface import Tensor
from ._model import Model, load

__all__ = ["Model", "Tensor", "load"]

# Pickles and messages then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
