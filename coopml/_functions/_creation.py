"""Making arrays from host data, or filled with one value."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _core
from .._array._dtypes import default_float, device_of, is_number, promoted, result_type
from .._core import Array
from .._runtime._devices import DeviceLike, get_device, optional_device

Operand: TypeAlias = Array | ArrayLike
Shape: TypeAlias = int | Sequence[int]
# "C" is row-major and "F" column-major. The others leave the choice open.
Layout: TypeAlias = Literal["C", "F", "A", "K"] | None


def asarray(
    obj: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    order: Layout = None,
) -> Array:
    """Put a NumPy array, a buffer, a DLPack object, a list or a number on a device.

    An Array that already has this dtype and device is returned as it is, unless `copy` is true.
    A scalar, such as `x[0]`, is copied into a 0-d array. With `copy=False`, anything that needs a
    copy raises ValueError.
    """
    x = _core.asarray(obj, dtype, optional_device(device), copy)
    ordered = x if order is None else in_order(x, order)
    if copy is False and ordered is not x:
        raise ValueError(f"order={order!r} needs a copy of this array, and copy is False")
    return ordered


def in_order(x: Array, order: Layout) -> Array:
    """`x`, or a copy if it is not row-major for "C", or column-major for "F"."""
    if order not in ("C", "F", "A", "K", None):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "F":
        return x if is_row_major(x.T) else x.T.copy().T
    return x if order != "C" or is_row_major(x) else x.copy()


def is_row_major(x: Array) -> bool:
    """Whether the elements of `x` follow one another in memory, without gaps."""
    steps = accumulate(x.shape[::-1], operator.mul, initial=x.itemsize)
    axes = zip(x.shape[::-1], x.strides[::-1], steps, strict=False)
    return not x.size or all(n == 1 or stride == step for n, stride, step in axes)


def upload(values: ArrayLike, /, *, device: DeviceLike | None = None) -> Array:
    """Copy host data to a device at once, even while `jit` traces.

    What `asarray` makes in a trace ends with it. This Array can be kept, as in a cache.
    """
    if isinstance(values, Array):
        raise TypeError("upload takes host data; for an Array, use asarray")
    return _core.upload(values, get_device(device))


def array(
    obj: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = True,
    order: Layout = None,
    ndmin: int = 0,
) -> Array:
    """`asarray`, but a copy by default, with axes put in front until it has `ndmin`."""
    x = asarray(obj, dtype, device=device, copy=copy, order=order)
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


def astype(
    x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Array:
    """`x` converted to another dtype."""
    if device is None:
        return as_array(x).astype(dtype, copy=copy)
    return asarray(x, dtype, device=device, copy=copy or None)


def empty(
    shape: Shape,
    dtype: DTypeLike | None = None,
    order: Layout = "C",
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An array of undefined values. The default dtype is float64 where the device has it."""
    x = _core.empty(shape, dtype, optional_device(device))
    return x if order == "C" else in_order(x, order)


def full(
    shape: Shape,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: Layout = "C",
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An array filled with one value, whose dtype it takes by default."""
    device = optional_device(device) or device_of(fill_value)
    if not (is_number(fill_value) or isinstance(fill_value, np.generic)):
        fill_value = asarray(fill_value, dtype, device=device)
    if dtype is None:
        if isinstance(fill_value, float):  # np.float64 too: np.sqrt(2) asks for no width.
            dtype = default_float(device)
        elif isinstance(fill_value, complex):
            dtype = promoted([1j], device)
        elif isinstance(fill_value, int) and fill_value >= 2**63:
            dtype = np.uint64
        else:
            dtype = promoted([fill_value], device)
    result = _core.empty(shape, dtype, device)
    result[...] = fill_value
    return result if order == "C" else in_order(result, order)


def zeros(
    shape: Shape,
    dtype: DTypeLike | None = None,
    order: Layout = "C",
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An array of zeros. The default dtype is float64 where the device has it."""
    return full(shape, 0.0, dtype, order, device=device)


def ones(
    shape: Shape,
    dtype: DTypeLike | None = None,
    order: Layout = "C",
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An array of ones. The default dtype is float64 where the device has it."""
    return full(shape, 1.0, dtype, order, device=device)


def empty_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: Shape | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of undefined values, with the shape, dtype and device of `x` by default."""
    model = x if isinstance(x, Array | np.ndarray) else asarray(x, device=device)
    return empty(
        model.shape if shape is None else shape,
        model.dtype if dtype is None else dtype,
        device=device_of(model) if device is None else device,
    )


def full_like(
    x: Operand,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    shape: Shape | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of one value, with the shape, dtype and device of `x` by default."""
    result = empty_like(x, dtype, shape=shape, device=device)
    result[...] = fill_value
    return result


def zeros_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: Shape | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of zeros, with the shape, dtype and device of `x` by default."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: Shape | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of ones, with the shape, dtype and device of `x` by default."""
    return full_like(x, 1, dtype, shape=shape, device=device)


def widened(dtype: DTypeLike | None, out: Array | None, x: Operand) -> DTypeLike | None:
    """The dtype to accumulate in. As in NumPy, a wider `out` widens it, unless one is given."""
    if dtype is not None or out is None:
        return dtype
    return result_type(*as_operands(x, out))


def into(out: Array | None, result: Array) -> Array:
    """`result`, or else `out` after `result` is cast into it."""
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, not {result.shape}")
    out[...] = result
    return out


def as_array(x: object) -> Array:
    """`asarray`, but a scalar stays one."""
    return x if isinstance(x, Array) else asarray(x)


def as_arrays(*objects: object) -> list[Array]:
    """Arrays as they are, and everything else uploaded to the device of the first of them."""
    device = device_of(*objects)
    return [x if isinstance(x, Array) else _core.asarray(x, None, device, None) for x in objects]


def as_operands(*objects: object) -> list[Any]:
    """`as_arrays`, but None and scalars stay, and become constants of the kernel that uses them."""
    device = device_of(*objects)
    return [
        x
        if x is None or is_number(x) or isinstance(x, Array | np.generic)
        else _core.asarray(x, None, device, None)
        for x in objects
    ]
