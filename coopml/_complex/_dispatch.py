"""Where the core's primitives go when they meet complex values."""

from typing import Any

from .. import _core
from .._core import Array
from . import _arrays, _casts, _operations, _products

_DEFINITIONS: dict[str, Any] = {
    "assign": _casts.assign,
    "copy": _casts.copy,
    "gather": _arrays.gather,
    "matmul": _products.matmul,
    "reduce": _arrays.reduce,
    "scan": _arrays.scan,
    "scatter": _arrays.scatter,
    "search": _arrays.search,
    "sort": _arrays.sort,
}


def run(name: str, args: tuple[Any, ...], out: Array | None) -> Any:
    """Runs a primitive, of which an operand, the dtype or `out` is complex."""
    if name in _DEFINITIONS:
        result = _DEFINITIONS[name](*args)
    elif name in _core.OPERATIONS:
        result = _operations.apply(name, args, out)
    else:
        raise TypeError(f"{name} takes real numbers, not complex ones")
    if out is None or result is out:
        return result
    if result.dtype.kind == "c" and out.dtype.kind != "c":
        raise TypeError(f"{name}: cannot cast the result from {result.dtype} to {out.dtype}")
    if result.shape != out.shape and (name == "matmul" or result.ndim > out.ndim):
        raise ValueError(f"{name}: a result of shape {result.shape} does not fit into {out.shape}")
    out[...] = result
    return out
