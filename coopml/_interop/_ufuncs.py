"""What NumPy's ufuncs, and so its operators, do with an Array."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from .._array._dtypes import dtype_of
from .._core import Array
from .._functions._creation import as_arrays, asarray
from .._functions._views import one_axis
from ._numpy_forms import delivered, lacking, like_ufunc, on_host, refuse
from ._numpy_functions import Function, counterparts, same, translation

# The NumPy functions that are a ufunc's method, along axis 0 unless another is given.
_METHODS: dict[tuple[np.ufunc, str], Function] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}
_EXTREMES: dict[np.ufunc, Any] = {np.maximum: "max", np.minimum: "min"}
_DEFAULTS = {"casting": "same_kind", "dtype": None, "order": "K", "subok": True, "where": True}


def array_ufunc(x: Array, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    outs = options.get("out", ())
    if any(map(_has_own_ufuncs, inputs + outs)):
        return NotImplemented
    written = inputs[:1] if method == "at" else outs
    if written and all(isinstance(each, np.ndarray) for each in written):
        # The caller gave a host array to fill, as `ndarray += Array` does.
        options = {name: on_host(value) for name, value in options.items()}
        return getattr(ufunc, method)(*map(on_host, inputs), **options)

    options = {k: v for k, v in options.items() if k not in _DEFAULTS or not same(v, _DEFAULTS[k])}
    if outs:
        options["out"] = outs[0] if len(outs) == 1 else outs
    if (ufunc, method) in _METHODS:
        return translation(_METHODS[ufunc, method]).call(x, inputs, {"axis": 0} | options)
    if method == "accumulate" and ufunc in _EXTREMES:
        return _running_extreme(ufunc, asarray(inputs[0], device=x.device), **options)
    if method not in ("__call__", "outer") or ufunc not in counterparts():
        raise lacking(f"the ufunc {ufunc.__name__}" + f".{method}".removesuffix(".__call__"))
    if method == "outer":
        a, b = as_arrays(*inputs)
        inputs = a.reshape(a.shape + (1,) * b.ndim), b
    return _call(ufunc, inputs, options)


def _has_own_ufuncs(operand: object) -> bool:
    """Whether another library's array, such as a quantity with units, should have its turn."""
    numpys = np.ndarray.__array_ufunc__
    return getattr(type(operand), "__array_ufunc__", numpys) not in (numpys, array_ufunc)


def _call(ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    function = counterparts()[ufunc]
    # The core's functions write straight to `out`.
    if not options or (options.keys() == {"out"} and inspect.isbuiltin(function)):
        return function(*inputs, **options)

    # For these, NumPy's dtype is the result's alone.
    gives_bool = "f" * ufunc.nin + "->?" in ufunc.types
    if gives_bool and options.get("dtype") is not None and dtype_of(options["dtype"]) == np.bool:
        del options["dtype"]
    own = {"axis": options.pop("axis")} if ufunc is np.vecdot and "axis" in options else {}
    return like_ufunc(f"the ufunc {ufunc.__name__}", partial(function, **own), inputs, **options)


def _running_extreme(
    ufunc: np.ufunc, x: Array, axis: int = 0, out: Array | None = None, **others: Any
) -> Array:
    refuse(f"the ufunc {ufunc.__name__}", others)
    result = _core.scan(_EXTREMES[ufunc], *one_axis(x, axis), None, False)
    return delivered(result, out, "unsafe", True)
