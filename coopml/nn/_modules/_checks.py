"""Checks of the numbers and weights that layers are made from."""

import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._array._host import asnumpy
from ..._core import Array


def whole_number(name: str, value: int, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, not {number}")
    return number


def finite_number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not abs(float(value)) <= float(np.finfo(np.float32).max):
        raise ValueError(f"{name} must be finite in float32, not {value}")
    return float(value)


def real_array(values: Array | ArrayLike, what: str) -> NDArray[Any]:
    given = asnumpy(values)
    if not np.can_cast(given.dtype, np.float64, "same_kind"):
        raise TypeError(f"{what} must hold real numbers, not {given.dtype}")
    return given


def converted(values: Array | ArrayLike, dtype: DTypeLike, what: str) -> NDArray[Any]:
    """A row-major copy in `dtype`. A finite value must stay so."""
    given = real_array(values, what)
    with np.errstate(over="ignore", under="ignore"):
        result = given.astype(dtype, order="C")
    if (infinite := np.isinf(result)).any() and (lost := infinite & np.isfinite(given)).any():
        raise ValueError(f"{what} holds {given[lost][0]}, which overflows {result.dtype}")
    return result
