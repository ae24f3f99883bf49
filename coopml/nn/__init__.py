"""Neural networks. A dense one that is at most 128 wide runs in a single kernel."""

from ._conversion._from_config import from_config
from ._encodings._composite import Composite
from ._encodings._encoding import Encoding
from ._encodings._fixed_encodings import (
    Frequency,
    Identity,
    OneBlob,
    Ones,
    SphericalHarmonics,
    TriangleWave,
)
from ._encodings._grid import DenseGrid, HashGrid, TiledGrid
from ._export._export import Export, export_shader
from ._modules._bank import MLPBank
from ._modules._conv2d import Conv2d
from ._modules._dropout import Dropout
from ._modules._embedding import Embedding
from ._modules._layer_norm import LayerNorm, RMSNorm
from ._modules._linear import Linear
from ._modules._mlp import MLP
from ._modules._module import Module
from ._modules._quantized_linear import QuantizedLinear
from ._modules._sequential import Sequential
from ._training._trainer import Trainer
from ._training._vjp import BankGradients, Gradients

__all__ = [
    "MLP",
    "BankGradients",
    "Composite",
    "Conv2d",
    "DenseGrid",
    "Dropout",
    "Embedding",
    "Encoding",
    "Export",
    "Frequency",
    "Gradients",
    "HashGrid",
    "Identity",
    "LayerNorm",
    "Linear",
    "MLPBank",
    "Module",
    "OneBlob",
    "Ones",
    "QuantizedLinear",
    "RMSNorm",
    "Sequential",
    "SphericalHarmonics",
    "TiledGrid",
    "Trainer",
    "TriangleWave",
    "export_shader",
    "from_config",
]

# Pickles and messages then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
