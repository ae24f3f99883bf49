"""Finding values and positions."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np

from .. import _core
from .._array._dtypes import default_integer, device_of, is_number, result_type
from .._array._indexing import nonzero, take
from .._core import Array
from ._creation import Operand, as_arrays, as_operands, asarray, empty, full
from ._manipulation import stack
from ._sorting import sort
from ._views import ravel


@overload
def where(condition: Operand, /) -> tuple[Array, ...]: ...
@overload
def where(
    condition: Operand, x1: Operand, x2: Operand, /, *, out: Array | None = None
) -> Array: ...
def where(condition: Operand, x1: Any = None, x2: Any = None, /, *, out: Any = None) -> Any:
    """`x1` where the condition holds, else `x2`. With the condition alone, `nonzero`."""
    if x1 is not None and x2 is not None:
        return _core.where(condition, x1, x2, out=out)
    if x1 is not None or x2 is not None or out is not None:
        raise ValueError("where takes a condition alone, or with both x1 and x2")
    return nonzero(condition)


def flatnonzero(x: Operand, /) -> Array:
    """The positions in the flattened array of the values that are not zero."""
    return nonzero(ravel(x))[0]


def argwhere(x: Operand, /) -> Array:
    """The coordinates of the values that are not zero, one in each row."""
    x = asarray(x)
    if x.ndim == 0:
        return empty((int(bool(x)), 0), default_integer(x.device), device=x.device)
    return stack(nonzero(x), 1)


def searchsorted(
    x1: Operand,
    x2: Operand,
    /,
    side: Literal["left", "right"] = "left",
    sorter: Operand | None = None,
) -> Array:
    """Where each value of `x2` belongs in the sorted vector `x1`: before or after its equals.

    `sorter` is the `argsort` of an `x1` that is not sorted.
    """
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    haystack, needles = _in_one_dtype(*_as_arrays(x1, x2))
    if haystack.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not shape {haystack.shape}")
    if sorter is not None:
        order = as_arrays(haystack, sorter)[1]
        if order.shape != haystack.shape:
            raise ValueError(f"searchsorted: sorter has shape {order.shape}, not {haystack.shape}")
        haystack = take(haystack, order)
    return _core.search(haystack, needles, side == "right")


def isin(x1: Operand, x2: Operand, /, assume_unique: bool = False, invert: bool = False) -> Array:
    """Whether each value of `x1` is among those of `x2`. `assume_unique` changes nothing."""
    needles, haystack = _as_arrays(x1, x2)
    if haystack.size == 0:
        return full(needles.shape, bool(invert), device=needles.device)
    dtypes = needles.dtype, haystack.dtype
    if np.dtype(np.uint64) in dtypes and any(dtype.kind == "i" for dtype in dtypes):
        # Their common dtype is float64, which would round them. Both hold 0 to 2**63 - 1.
        signed = needles.astype(np.int64, copy=False)
        found = isin(signed, haystack.astype(np.int64, copy=False)) & (signed >= 0)
        return asarray(~found if invert else found)
    needles, haystack = _in_one_dtype(needles, haystack)
    haystack = sort(haystack, None)
    nearest = take(haystack, _core.search(haystack, needles, False), mode="clip")
    return asarray(nearest != needles if invert else nearest == needles)


def _as_arrays(x1: Operand, x2: Operand) -> tuple[Array, Array]:
    """Converts both to Arrays. A Python number takes the other's dtype if that holds it exactly."""
    x1, x2 = as_operands(x1, x2)
    device = device_of(x1, x2)

    def convert(x: Operand, other: Operand) -> Array:
        if not is_number(x):
            return x if isinstance(x, Array) else asarray(x, device=device)
        dtype = getattr(other, "dtype", None)
        if type(x) is complex and getattr(dtype, "kind", "") != "c":
            dtype = None
        with np.errstate(all="ignore"):
            exact = dtype is not None and np.asarray(x).astype(dtype).item() == x
        return full((), x, dtype if exact else None, device=device)

    return convert(x1, x2), convert(x2, x1)


def _in_one_dtype(first: Array, second: Array) -> tuple[Array, Array]:
    dtype = result_type(first, second)
    return first.astype(dtype, copy=False), second.astype(dtype, copy=False)
