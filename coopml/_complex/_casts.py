"""Copies and assignments to and from complex arrays."""

import inspect
import warnings
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning

from .. import _core
from .._array._dtypes import DType, is_number
from .._core import Array, as_pairs, where
from ._parts import is_imaginary, parts


def copy(x: Array, dtype: DType) -> Array:
    result = _core.empty(x.shape, dtype, x.device)
    assign(result, x)
    return result


def assign(target: Array, value: Any) -> None:
    if is_number(value) or isinstance(value, np.number):
        if target.dtype.kind == "c":
            number = target.dtype.type(value)
            where(is_imaginary(target.device), number.imag, number.real, out=as_pairs(target))
            return
        if type(value) is complex and target.dtype != bool:
            raise TypeError(f"cannot write the complex number {value} into {target.dtype}")
    if not isinstance(value, Array):
        value = _core.asarray(value, target.dtype, target.device, None)
    lengths = zip(value.shape[::-1], target.shape[::-1] + (1,) * value.ndim, strict=False)
    if any(n not in (1, room) for n, room in lengths):
        raise ValueError(
            f"cannot broadcast a value of shape {value.shape} into shape {target.shape}"
        )
    if value.dtype.kind != "c":
        if target.dtype.kind == "c":
            x = value[(0,) * (value.ndim - target.ndim) + (..., None)]
            where(is_imaginary(target.device), False, x, out=as_pairs(target))
        else:
            target[...] = value
    elif target.dtype.kind == "c":
        as_pairs(target)[...] = as_pairs(value)
    elif target.dtype == bool:
        target[...] = value != 0
    else:
        warn_of_lost_part()
        target[...] = parts(value)[0]


def warn_of_lost_part() -> None:
    """Warns as NumPy does, at the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("coopml."):
        frame, level = frame.f_back, level + 1
    warnings.warn("a cast to a real dtype discards the imaginary part", ComplexWarning, level)
