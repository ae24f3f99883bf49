"""Reductions and running totals along axes.

A reduction starts from `initial`, and leaves out the values for which the mask `where` is false.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import default_integer, dtype_of, float_dtype, is_float, working_dtype
from .._core import Array
from .._transforms._jit import jit
from ._creation import Operand, as_arrays, asarray, into, widened
from ._views import Axes, axes_of, broadcast_to, diagonal, one_axis


def sum(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """The sum along `axis`. Integers are summed in 64 bits, and float16 in float32."""
    return into(out, _reduce("sum", x, axis, keepdims, widened(dtype, out, x), initial, where))


def prod(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """The product along `axis`. Integers are multiplied in 64 bits, and float16 in float32."""
    return into(out, _reduce("prod", x, axis, keepdims, widened(dtype, out, x), initial, where))


def mean(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """The mean along `axis`. float16 is summed and divided in float32."""
    if out is not None and out.dtype.kind not in "biu":
        dtype = widened(dtype, out, x)
    return into(out, _reduce("mean", x, axis, keepdims, dtype, None, where))


def max(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """The largest value along `axis`, or NaN where there is one."""
    return into(out, _reduce("max", x, axis, keepdims, None, initial, where))


def min(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """The smallest value along `axis`, or NaN where there is one."""
    return into(out, _reduce("min", x, axis, keepdims, None, initial, where))


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest value along `axis`, or of the first NaN."""
    return _reduce("argmax", x, None if axis is None else operator.index(axis), keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest value along `axis`, or of the first NaN."""
    return _reduce("argmin", x, None if axis is None else operator.index(axis), keepdims)


def any(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """Whether any value along `axis` is not zero."""
    return into(out, _reduce("any", x, axis, keepdims, None, None, where))


def all(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
    out: Array | None = None,
) -> Array:
    """Whether no value along `axis` is zero."""
    return into(out, _reduce("all", x, axis, keepdims, None, None, where))


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many values along `axis` are not zero."""
    x = asarray(x)
    return _count_nonzero(x, axes_of(x, axis), keepdims)


@jit
def _count_nonzero(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return sum(x.astype(bool, copy=False), axes, default_integer(x.device), keepdims=keepdims)


def trace(
    x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    """The sum of a `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def cumulative_sum(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Array:
    """The running sum along `axis`, which only a vector may omit. It may start with 0."""
    return _core.scan("sum", *_required_axis(x, axis), dtype, include_initial)


def cumulative_prod(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Array:
    """The running product along `axis`, which only a vector may omit. It may start with 1."""
    return _core.scan("prod", *_required_axis(x, axis), dtype, include_initial)


def cumsum(
    x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """The running sum along `axis`: by default, of the flattened array."""
    return into(out, _core.scan("sum", *one_axis(x, axis), widened(dtype, out, x), False))


def cumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running product along `axis`: by default, of the flattened array."""
    return _core.scan("prod", *one_axis(x, axis), dtype, False)


def _required_axis(x: Operand, axis: int | None) -> tuple[Array, int]:
    x = asarray(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"an axis is required for an array of shape {x.shape}")
    return one_axis(x if x.ndim else x[None], axis)


def _reduce(
    name: Any,
    x: Operand,
    axis: Axes,
    keepdims: bool,
    dtype: DTypeLike | None = None,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    x = asarray(x)
    axes = axes_of(x, axis)
    if initial is None and where is True:
        return _core.reduce(name, x, axes, keepdims, dtype)
    if initial is None and name in ("max", "min"):
        raise ValueError(f"{name} with `where` needs `initial` too")
    if initial is not None:
        # Small integers are summed in 64 bits, which the initial value may need.
        own = x.dtype
        if name in ("sum", "prod") and own.kind in "biu":
            own = dtype_of("u" * (own.kind == "u") + default_integer(x.device).name)
        initial = asarray(initial, own if dtype is None else dtype, device=x.device)
        if initial.ndim:
            raise ValueError(f"{name}: initial must be one value, not shape {initial.shape}")
    return _reduce_some(name, x, axes, keepdims, dtype, initial, mask_for(x, where))


def mask_for(x: Array, where: Operand) -> Array | None:
    """The argument `where` in the shape of `x`, or None if it leaves nothing out."""
    if where is True:
        return None
    mask = as_arrays(x, where)[1]
    if mask.dtype != bool:
        raise TypeError(f"`where` must be a mask of bool, not {mask.dtype}")
    return broadcast_to(mask, x.shape)


@jit
def _reduce_some(
    name: Any,
    x: Array,
    axes: tuple[int, ...],
    keepdims: bool,
    dtype: DTypeLike | None,
    initial: Any,
    mask: Array | None,
) -> Array:
    if name in ("max", "min") and not math.prod(x.shape[axis] for axis in axes):
        return _core.reduce("sum", x, axes, keepdims, x.dtype) + asarray(initial)
    if mask is not None:
        x = _core.where(mask, x, initial if name in ("max", "min") else name in ("prod", "all"))
    if name == "mean" and mask is not None:
        exact = x.dtype.kind in "biu"
        result = dtype_of(dtype) if dtype is not None else float_dtype(x) if exact else x.dtype
        total = sum(x, axes, working_dtype(result), keepdims=keepdims)
        count = count_nonzero(mask, axes, keepdims=keepdims)
        return (total / count.astype(total.dtype)).astype(result, copy=False)
    if initial is None:
        return _core.reduce(name, x, axes, keepdims, dtype)
    # A float16 total may overflow before the initial value joins it.
    working = working_dtype(initial.dtype) if is_float(initial.dtype) else initial.dtype
    total = _core.reduce(name, x, axes, keepdims, working if name in ("sum", "prod") else None)
    join = {"sum": _core.add, "prod": _core.multiply, "max": _core.maximum, "min": _core.minimum}
    return join[name](total, initial).astype(initial.dtype, copy=False)
