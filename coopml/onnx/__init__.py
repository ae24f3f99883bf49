"""Running ONNX models. It needs the `onnx` package: `pip install "coopml[onnx]"`."""

try:
    import onnx as _onnx
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        'coopml.onnx needs the onnx package: pip install "coopml[onnx]"', name=_error.name
    ) from _error

if [int(_part) for _part in _onnx.__version__.split(".")[:2]] < [1, 23]:
    raise ImportError(
        f"coopml.onnx needs onnx 1.23 or later, since a damaged model can crash {_onnx.__version__}"
        ': pip install --upgrade "onnx>=1.23"',
        name="onnx",
    )

from ._custom import register_operator
from ._interface import Tensor
from ._model import Model, load
from ._session import InferenceSession

__all__ = ["InferenceSession", "Model", "Tensor", "load", "register_operator"]

# Pickles and messages then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
