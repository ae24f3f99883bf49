"""NumPy-style arrays, matmul and small networks on any GPU's matrix cores, through Vulkan."""

import importlib as _importlib
import typing as _typing

from numpy import (
    bool,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

try:
    _importlib.import_module("._core", __name__)
except ModuleNotFoundError as _error:
    if _error.name != f"{__name__}._core":
        raise
    raise ImportError(
        f"{__path__[0]} is coopml's source tree, and its C extension is not built there. Run "
        "`pip install -e .` in the checkout, or start Python in another folder to use an "
        "installed coopml."
    ) from None

from . import _core, _devices, _format, _ufuncs, nn
from ._core import (
    Array,
    CompileError,
    CoopmlError,
    Device,
    DeviceLostError,
    NoDeviceError,
    abs,
    add,
    divide,
    equal,
    exp,
    floor_divide,
    greater,
    greater_equal,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    positive,
    pow,
    remainder,
    sqrt,
    subtract,
    tanh,
)
from ._creation import asarray, astype, empty, full, ones, permute_dims, reshape, zeros
from ._devices import (
    SoftwareDeviceWarning,
    devices,
    empty_cache,
    get_device,
    max_tier,
    set_device,
    synchronize,
)
from ._products import linear, matmul
from ._profile import profile
from ._reductions import argmax, argmin, max, min, sum
from ._storage import load

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "CoopmlError",
    "Device",
    "DeviceLostError",
    "NoDeviceError",
    "SoftwareDeviceWarning",
    "abs",
    "add",
    "argmax",
    "argmin",
    "asarray",
    "astype",
    "bool",
    "devices",
    "divide",
    "empty",
    "empty_cache",
    "equal",
    "exp",
    "float16",
    "float32",
    "float64",
    "floor_divide",
    "full",
    "get_device",
    "greater",
    "greater_equal",
    "int8",
    "int16",
    "int32",
    "int64",
    "less",
    "less_equal",
    "linear",
    "load",
    "log",
    "matmul",
    "max",
    "max_tier",
    "maximum",
    "min",
    "minimum",
    "multiply",
    "negative",
    "nn",
    "not_equal",
    "ones",
    "permute_dims",
    "positive",
    "pow",
    "profile",
    "remainder",
    "reshape",
    "set_device",
    "sqrt",
    "subtract",
    "sum",
    "synchronize",
    "tanh",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
]

_core.set_hooks(_devices.get_device, _format.format_array, _devices.report, _ufuncs.array_ufunc)

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16
else:

    def __getattr__(name: str) -> object:
        # Imported on first use, to keep `import coopml` quick.
        if name == "bfloat16":
            return _importlib.import_module("ml_dtypes").bfloat16
        raise AttributeError(f"module 'coopml' has no attribute {name!r}")
