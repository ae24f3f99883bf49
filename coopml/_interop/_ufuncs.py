"""What NumPy's ufuncs, and so its operators, do with an Array."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from .. import _core
from .._array._dtypes import default_integer, device_of, dtype_of, is_number, promoted
from .._core import Array
from .._functions._creation import as_arrays, as_operands, asarray
from .._functions._views import one_axis
from ._numpy_forms import delivered, lacking, like_ufunc, on_host, refuse, require_castable
from ._numpy_functions import Function, counterpart, same, translation

F = TypeVar("F", bound=Function)

# The NumPy functions that are a ufunc's method, along axis 0 unless another is given.
_METHODS: dict[tuple[np.ufunc, str], Function] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.fmax, "reduce"): np.nanmax,
    (np.fmin, "reduce"): np.nanmin,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}
_EXTREMES: dict[np.ufunc, Any] = {np.maximum: "max", np.minimum: "min"}
_LOGICAL = {np.logical_and, np.logical_or, np.logical_xor}
# These give the same result in any order, so they have `at` and `reduceat`.
_ORDERLESS = {
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, *_LOGICAL),
}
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
    if method == "at" and (ufunc in _ORDERLESS or ufunc is np.subtract):
        return _at(ufunc, *inputs)
    if method == "reduceat" and ufunc in _ORDERLESS:
        return _reduceat(ufunc, asarray(inputs[0], device=x.device), inputs[1], **options)
    if method not in ("__call__", "outer") or not counterpart(ufunc):
        raise lacking(f"the ufunc {ufunc.__name__}" + f".{method}".removesuffix(".__call__"))
    if method == "outer":
        a, b = as_arrays(*inputs)
        inputs = a.reshape(a.shape + (1,) * b.ndim), b
    return _call(ufunc, inputs, options)


def _has_own_ufuncs(operand: object) -> bool:
    """Whether another library's array, such as a quantity with units, should have its turn."""
    numpys = np.ndarray.__array_ufunc__
    return getattr(type(operand), "__array_ufunc__", numpys) not in (numpys, array_ufunc)


def _function_of(ufunc: np.ufunc) -> Any:
    function = counterpart(ufunc)
    return getattr(function, "_plain", function)


def _call(ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    function = _function_of(ufunc)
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


def _scattering() -> Any:
    """Imported on first use, with the rest of its folder."""
    return importlib.import_module("coopml._functions._numpy._scattering")


def _at(ufunc: np.ufunc, x: Any, key: object, values: Any) -> None:
    if not isinstance(x, Array):
        raise TypeError(f"{ufunc.__name__}.at writes into an array, not {type(x).__name__}")
    x[...] = x  # Does nothing, but raises if x is read-only.
    values = as_operands(x, values)[1]
    if ufunc in _LOGICAL:
        values = asarray(values, bool, device=x.device)
    common = promoted((x, values), x.device)
    values = asarray(values, common if is_number(values) else None, device=x.device)
    if not {values.dtype.kind, x.dtype.kind} <= {"i", "u"}:
        require_castable(values, x.dtype, "same_kind")
    if ufunc is np.subtract or (ufunc is np.add and x.dtype != bool):
        values = asarray(values, x.dtype)
        _scattering().add_at(x, key, -values if ufunc is np.subtract else values)
    else:  # A value may not fit x, though the result does.
        _scattering().combine_at(_function_of(ufunc), x, key, asarray(values, common))


def _reduceat(
    ufunc: np.ufunc,
    x: Array,
    indices: Any,
    axis: int = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    if dtype is None and ufunc in (np.add, np.multiply) and x.dtype.kind in "biu":
        dtype = f"{'u' if x.dtype.kind == 'u' else 'i'}{default_integer(x.device).itemsize}"
    x = asarray(x, bool if ufunc in _LOGICAL else dtype)
    result = _scattering().reduce_at(_function_of(ufunc), x, indices, axis)
    return delivered(result, out, "unsafe", True)


def with_options(
    name: str, arity: int, values: tuple[Any, ...], names: tuple[str, ...] | None
) -> Any:
    """Runs a function of the core that was given more of a ufunc's arguments than `out=`."""
    count = len(values) - len(names or ())
    outs = {"out": values[arity]} if count > arity else {}
    options = dict(zip(names or (), values[count:], strict=True))
    if unknown := options.keys() - {*_DEFAULTS, "out"} or options.keys() & outs.keys():
        raise TypeError(f"{name}() has no further keyword argument {min(unknown)!r}")
    options = {k: v for k, v in options.items() if k not in _DEFAULTS or not same(v, _DEFAULTS[k])}
    if not isinstance((options := options | outs).get("out"), Array | None):
        raise TypeError(f"out must be a coopml Array, not {type(options['out']).__name__}")
    return like_ufunc(name, getattr(_core, name), values[:arity], **options)


def with_methods(plain: F, ufunc: np.ufunc) -> F:
    """A binary function of the core that also has a ufunc's methods, as in `add.at`."""

    def function(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
        return plain(x1, x2, out=out, **options) if options else plain(x1, x2, out=out)

    def named(name: str) -> Callable[..., Any]:
        def method(x: Any, /, *args: Any, **options: Any) -> Any:
            if name != "at" and not isinstance(x, Array):
                x = asarray(x, device=device_of(*args))
            return getattr(ufunc, name)(x, *args, **options)

        method.__name__, method.__qualname__ = name, f"{plain.__name__}.{name}"
        method.__doc__ = f"`numpy.{method.__qualname__}` on the device, with its arguments."
        return method

    function.__name__ = function.__qualname__ = plain.__name__
    function.__doc__ = plain.__doc__
    names = "accumulate", "at", "outer", "reduce", "reduceat"
    vars(function).update({name: named(name) for name in names}, _plain=plain)
    return cast("F", function)
