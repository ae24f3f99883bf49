"""What NumPy's ufuncs, and so its operators, do with an Array."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from . import _core
from ._core import Array
from ._creation import as_arrays, as_operands, asarray
from ._dtypes import device_of, dtype_of
from ._numpy_forms import lacking, on_host, require_castable, store
from ._numpy_functions import Function, counterparts, same, translation
from ._views import one_axis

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
        options["out"] = outs[0]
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

    if ufunc.nout > 1:
        _refuse(ufunc, options)
    out = options.pop("out", None)
    casting, where, dtype = (options.pop(k, _DEFAULTS[k]) for k in ("casting", "where", "dtype"))
    _refuse(ufunc, options.keys() - ({"axis"} if ufunc is np.vecdot else set()))
    *inputs, _ = as_operands(*inputs, out)
    if dtype is not None:
        dtype, device = dtype_of(dtype), device_of(*inputs, out, where)
        # For a comparison, NumPy's dtype is the result's alone.
        if dtype == np.bool:
            raise lacking(f"the ufunc {ufunc.__name__} with dtype=bool")
        for each in inputs:
            require_castable(each, dtype, casting)
        inputs = [asarray(each, dtype, device=device) for each in inputs]
    result = function(*inputs, **options)
    if dtype is not None and result.dtype != dtype:
        raise lacking(f"the ufunc {ufunc.__name__} with dtype={dtype}")
    return _deliver(result, out, casting, where)


def _running_extreme(
    ufunc: np.ufunc, x: Array, axis: int = 0, out: Array | None = None, **others: Any
) -> Array:
    _refuse(ufunc, others)
    return _deliver(_core.scan(_EXTREMES[ufunc], *one_axis(x, axis), None, False), out)


def _deliver(result: Array, out: Array | None, *how: Any) -> Array:
    if out is None:
        return result
    store(out, result, *how)
    return out


def _refuse(ufunc: np.ufunc, names: Collection[str]) -> None:
    if names:
        raise lacking(f"the argument {min(names)!r} of the ufunc {ufunc.__name__}")
