"""Making arrays, and changing their shape or dtype."""

from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._core import Array
from ._devices import DeviceLike, optional_device

Shape: TypeAlias = int | Sequence[int]


def asarray(
    obj: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """Put a NumPy array, a buffer, a DLPack object, a list or a number on a device.

    An Array that already has this dtype and device is returned as it is, unless `copy` is true.
    With `copy=False`, anything that needs a copy raises ValueError.
    """
    return _core.asarray(obj, dtype, optional_device(device), copy)


def empty(
    shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Array:
    """An array of undefined values. The default dtype is float64 where the device has it."""
    return _core.empty(shape, dtype, optional_device(device))


def full(
    shape: Shape,
    fill_value: Array | ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An array filled with one value, whose dtype it takes by default."""
    if dtype is None:
        dtype = asarray(fill_value, device=device).dtype
    result = empty(shape, dtype, device=device)
    result[...] = fill_value
    return result


def zeros(
    shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Array:
    """An array of zeros. The default dtype is float64 where the device has it."""
    return full(shape, 0.0, dtype, device=device)


def ones(
    shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Array:
    """An array of ones. The default dtype is float64 where the device has it."""
    return full(shape, 1.0, dtype, device=device)


def astype(x: Array | ArrayLike, dtype: DTypeLike, /, *, copy: bool = True) -> Array:
    """`x` converted to another dtype."""
    return asarray(x).astype(dtype, copy=copy)


def reshape(x: Array | ArrayLike, /, shape: Shape, *, copy: bool | None = None) -> Array:
    """`x` in another shape: a view where the strides allow one."""
    return asarray(x).reshape(shape, copy=copy)


def permute_dims(x: Array | ArrayLike, /, axes: Sequence[int]) -> Array:
    """A view of `x` with its axes in another order."""
    return asarray(x).transpose(axes)
