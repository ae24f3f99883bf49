"""The methods of Array that are written in Python. Importing this attaches them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from .._core import Array
from .._functions import _complex, _elementwise, _sorting, _views
from .._functions._creation import Operand, asarray, in_order
from .._interop import _dlpack, _numpy_functions, _ufuncs
from .._runtime._devices import DeviceLike
from . import _format

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

# `x.name(...)` is `np.name(x, ...)`.
_NUMPY_METHODS = (
    *("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"),
    *("cumsum", "cumprod", "round", "dot", "trace", "argsort", "nonzero", "take", "repeat"),
    *("ravel", "squeeze", "swapaxes", "diagonal", "argpartition", "searchsorted", "put"),
)


def _numpy_method(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def method(x: Array, /, *args: Any, **options: Any) -> Any:
        return _numpy_functions.translation(function).call(x, (x, *args), options)

    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"`coopml.{name}` of this array, with the arguments of `numpy.{name}`."
    method.__dict__["__wrapped__"] = function  # For inspect.signature, and so for Jupyter's help.
    return method


def clip(
    self: Array,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    out: Array | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
) -> Array:
    """`coopml.clip` of this array."""
    return _elementwise.clip(self, min, max, out, a_min=a_min, a_max=a_max)


def conj(self: Array, /) -> Array:
    """The complex conjugate, or this array if it is real."""
    return _complex.conj(self) if self.dtype.kind == "c" else self


def flatten(self: Array, /, order: Literal["C", "F"] = "C") -> Array:
    """A copy along one axis."""
    return _views.reshape(self, -1, order, copy=True)


def _reshape_in_order(x: Array, shape: tuple[Any, ...], options: dict[str, Any], /) -> Array:
    return _views.reshape(x, shape[0] if len(shape) == 1 else shape, **options)


class _Flat:
    """Indexes an array as if it were flattened."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Array]:
        return iter(self._x.reshape(-1))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._x.reshape(-1).__array__(dtype, copy)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        # Without these two, NumPy would download it and compute on the host.
        if not any(x is self for x in args):
            return NotImplemented
        return function(*(self._x.reshape(-1) if x is self else x for x in args), **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at" or "out" in kwargs:
            return NotImplemented
        return self.__array_function__(getattr(ufunc, method), None, args, kwargs)

    def __eq__(self, other: object) -> Any:
        return self._x.reshape(-1) == other

    def __ne__(self, other: object) -> Any:
        return self._x.reshape(-1) != other

    def __getitem__(self, key: Any) -> Array:
        return self._x.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, values: Operand) -> None:
        self._x.put(_core.iota(len(self), None, self._x.device)[key], values)


def sort(
    self: Array, /, axis: int = -1, kind: _sorting.SortKind = None, *, stable: bool | None = None
) -> None:
    """Sort in place along `axis`. The sort is stable, whatever `kind` and `stable` say."""
    self[...] = _sorting.sort(self, operator.index(axis), kind, stable=stable)


def fill(self: Array, value: Operand, /) -> None:
    """Set every element to one value."""
    if np.ndim(value):
        raise ValueError(f"fill takes one value, not shape {np.shape(value)}")
    self[...] = value


def view(self: Array, /, dtype: DTypeLike | None = None) -> Array:
    """The same bytes as another dtype. Another item size changes the length of the last axis."""
    return _core.reinterpret(self, dtype)


def tobytes(self: Array, /, order: Literal["C", "F"] = "C") -> bytes:
    """Wait for the values, and copy them to bytes."""
    return self.numpy().tobytes(order)


def to_numpy(self: Array, /) -> NDArray[Any]:
    """`numpy()`, with bfloat16 widened to float32. matplotlib looks for a method of this name."""
    return np.asarray(self, np.float32 if self.dtype.name == "bfloat16" else None)


def to_device(self: Array, device: DeviceLike, /, *, stream: None = None) -> Array:
    """This array if it is on `device`, or else a copy there."""
    if stream is not None:
        raise ValueError(f"to_device: each device has one stream, so {stream!r} must be None")
    moved = asarray(self, device=device)
    return moved[()] if self._is_scalar else moved


def _array_namespace(_: Array, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(
            f"coopml has the Array API versions {', '.join(_API_VERSIONS)}, not {api_version!r}"
        )
    return _numpy_functions.namespace


def _set_real(x: Array, value: Operand, /) -> None:
    _complex.real(x)[...] = value


def _set_imag(x: Array, value: Operand, /) -> None:
    if x.dtype.kind != "c":
        raise TypeError(f"an array of {x.dtype} has no imaginary part to set")
    _complex.imag(x)[...] = value


def _complex_number(x: Array, /) -> complex:
    return complex(x.item() if x.dtype.kind == "c" and x.size == 1 else float(x))


def _contains(x: Array, value: object, /) -> bool:
    equal = x == value
    return isinstance(equal, Array) and bool(equal.any())


def _divmod(x: Array, other: Operand, /) -> Any:
    quotient = x.__floordiv__(other)
    return quotient if quotient is NotImplemented else (quotient, x.__mod__(other))


def _reflected_divmod(x: Array, other: Operand, /) -> Any:
    quotient = x.__rfloordiv__(other)
    return quotient if quotient is NotImplemented else (quotient, x.__rmod__(other))


def _reduce(x: Array, /) -> tuple[Any, ...]:
    # A pickle holds the values alone, and loads onto the default device.
    return (operator.getitem, (x[...], ())) if x._is_scalar else (asarray, (x.numpy(),))


def _round(x: Array, ndigits: int | None = None, /) -> Any:
    # A reduction gives a 0-d Array where NumPy gives a number, and round(x.mean(), 2) is common.
    if x.ndim:
        raise TypeError(f"round() takes a 0-d array, not shape {x.shape}; use x.round()")
    return round(x.item(), ndigits)


_ATTRIBUTES: dict[str, object] = {
    **{name: _numpy_method(name) for name in _NUMPY_METHODS},
    **{f.__name__: f for f in (clip, conj, flatten, sort, fill, view, tobytes, to_device)},
    "conjugate": conj,
    "flat": property(_Flat, lambda x, values: _Flat(x).__setitem__(..., values)),
    "_copy_in_order": lambda x, order: in_order(x.copy(), order),
    "_reshape_in_order": _reshape_in_order,
    "_repr_html_": _format.format_html,
    "to_numpy": to_numpy,
    "real": property(_complex.real, _set_real),
    "imag": property(_complex.imag, _set_imag),
    "__array_function__": _numpy_functions.array_function,
    "__array_namespace__": _array_namespace,
    "__array_ufunc__": _ufuncs.array_ufunc,
    "__complex__": _complex_number,
    "__contains__": _contains,
    "__divmod__": _divmod,
    "__dlpack__": _dlpack.to_dlpack,
    "__dlpack_device__": _dlpack.dlpack_device,
    "__rdivmod__": _reflected_divmod,
    "__reduce__": _reduce,
    "__round__": _round,
    "__str__": _format.format_values,
}

for _name, _attribute in _ATTRIBUTES.items():
    setattr(Array, _name, _attribute)
