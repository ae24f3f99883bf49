"""What NumPy's operators and ufuncs do with an Array."""

from typing import Any

import numpy as np

from . import _core
from ._core import Array
from ._products import matmul

# `ndarray + Array` arrives as a ufunc. These run on the device, as `Array + ndarray` does.
_OPERATORS: dict[np.ufunc, Any] = {
    np.add: _core.add,
    np.subtract: _core.subtract,
    np.multiply: _core.multiply,
    np.divide: _core.divide,
    np.floor_divide: _core.floor_divide,
    np.remainder: _core.remainder,
    np.power: _core.pow,
    np.equal: _core.equal,
    np.not_equal: _core.not_equal,
    np.less: _core.less,
    np.less_equal: _core.less_equal,
    np.greater: _core.greater,
    np.greater_equal: _core.greater_equal,
    np.matmul: matmul,
}


def array_ufunc(_: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and ufunc in _OPERATORS:
        return _OPERATORS[ufunc](*inputs)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(each, Array) for each in written):
        return NotImplemented
    # The caller asked NumPy, by name or with a host array to fill, as in `ndarray += Array`.
    options = {name: _on_host(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_on_host, inputs), **options)


def _on_host(value: object) -> object:
    return value.numpy() if isinstance(value, Array) else value
