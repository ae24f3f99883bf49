"""Arrays that follow from the positions of their elements: ranges, grids and triangles."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import (
    DType,
    complex_dtype,
    default_float,
    device_of,
    dtype_of,
    is_inexact,
    promoted,
)
from .._core import Array, Device
from .._runtime._devices import DeviceLike, get_device, optional_device
from .._transforms._jit import jit
from ._creation import Operand, as_arrays, as_operands, asarray, zeros
from ._views import broadcast_arrays, diagonal, moveaxis


def arange(
    start: float | Array,
    stop: float | Array | None = None,
    step: float | Array = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """`start`, `start + step`, ... up to but not including `stop`. One argument is the stop."""
    device = get_device(optional_device(device) or device_of(start, stop, step))
    given = (0, start, step) if stop is None else (start, stop, step)
    numbers: list[Any] = [x.item() if hasattr(x, "item") else x for x in given]
    first, end, delta = numbers
    _core.refuse_complex("arange", numbers)
    if all(isinstance(x, int) for x in numbers):
        length = max(-((first - end) // delta), 0)
    elif math.isfinite(count := (end - first) / delta):
        # An infinite step, or a quotient that underflows, still leaves the first value.
        length = max(math.ceil(count), int(first < end if delta > 0 else first > end))
    else:
        raise ValueError(f"arange: no length follows from {first}, {end} and {delta}")

    result = promoted((0, *numbers), device) if dtype is None else dtype_of(dtype)
    if length < 2:
        delta = 0
    if is_inexact(result):
        return _ramp(length, float(first), float(delta), default_float(device), result, device)
    first, delta = int(first), int(first + delta) - int(first)
    if dtype is None and length:
        result.type(first + delta * (length - 1))  # Raises OverflowError.
    # A step that the dtype cannot hold, such as -1 for uint8, works by wrapping around.
    delta = np.uint64(delta % 2**64).astype(result).item()
    return _ramp(length, first if length else 0, delta, result, result, device)


@jit
def _ramp(
    length: int, first: float, step: float, working: DType, dtype: DType, device: Device
) -> Array:
    return (_core.iota(length, working, device) * step + first).astype(dtype, copy=False)


@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: int = ...,
    endpoint: bool = ...,
    *,
    dtype: DTypeLike | None = ...,
    device: DeviceLike | None = ...,
    axis: int = ...,
    retstep: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: int = ...,
    endpoint: bool = ...,
    *,
    dtype: DTypeLike | None = ...,
    device: DeviceLike | None = ...,
    axis: int = ...,
) -> Array: ...
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    axis: int = 0,
    retstep: bool = False,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which may be arrays, along `axis`.

    With `retstep`, their spacing follows them in a tuple.
    """
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"linspace: the number of values, {num}, must not be negative")
    device = get_device(optional_device(device) or device_of(start, stop))
    ends = [x if np.isscalar(x) else asarray(x, device=device) for x in (start, stop)]
    natural = promoted((*as_operands(*ends), 1.0), device)
    result = natural if dtype is None else dtype_of(dtype)
    if natural.kind == "c":
        wide = complex_dtype(default_float(device))
        a, b = (_core.as_pairs(asarray(x, wide, device=device)) for x in ends)
        values = _core.as_complex(linspace(a, b, num, endpoint)).astype(result, copy=False)
    else:
        first, last = (x if isinstance(x, Array) else float(x) for x in ends)  # type: ignore[arg-type]
        values = _interpolate(first, last, num, max(num - bool(endpoint), 1), result, device)
    values = moveaxis(values, 0, axis) if axis else values
    if not retstep:
        return values
    divisions = num - bool(endpoint)
    a, b = (asarray(x, natural, device=device) for x in ends)
    return values, (b - a) / (divisions if divisions > 0 else math.nan)


@jit
def _interpolate(
    start: Any, stop: Any, num: int, divisions: int, dtype: DType, device: Device
) -> Array:
    working = default_float(device)
    start, stop = (x.astype(working) if isinstance(x, Array) else x for x in (start, stop))
    step = (stop - start) / divisions
    position = _core.iota(num, working, device).reshape(num, *[1] * getattr(step, "ndim", 0))
    values = _core.where(position == divisions, stop, position * step + start)
    return (values if is_inexact(dtype) else _core.floor(values)).astype(dtype, copy=False)


def meshgrid(
    *arrays: Operand, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    """The coordinates of every point of the grid that these span. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        x.reshape([-1 if each == axis else 1 for each in range(len(arrays))])
        for x, axis in zip(as_arrays(*arrays), axes, strict=True)
    )
    if not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(x.copy() for x in grids) if copy else grids


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An N × M matrix of zeros, with ones on the diagonal `k` places above the main one."""
    result = zeros((N, N if M is None else M), dtype, device=device)
    diagonal(result, k)[...] = 1
    return result


def diag(x: Operand, /, k: int = 0) -> Array:
    """A view of diagonal `k` of a matrix, or a square matrix with a vector as that diagonal."""
    x, k = asarray(x), operator.index(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}")
    result = zeros((x.size + abs(k),) * 2, x.dtype, device=x.device)
    diagonal(result, k)[...] = x
    return result


def tril(x: Operand, /, k: int = 0) -> Array:
    """Each matrix of `x`, with zeros above its diagonal `k`."""
    return _triangle(asarray(x), operator.index(k), True)


def triu(x: Operand, /, k: int = 0) -> Array:
    """Each matrix of `x`, with zeros below its diagonal `k`."""
    return _triangle(asarray(x), operator.index(k), False)


@jit
def _triangle(x: Array, k: int, lower: bool) -> Array:
    if x.ndim == 0:
        raise ValueError("a triangle needs a matrix, not a scalar")
    rows, columns = (_core.iota(n, None, x.device) for n in (x.shape[-2:][0], x.shape[-1]))
    above = columns - rows[:, None]
    return _core.where(above <= k if lower else above >= k, x, False)
