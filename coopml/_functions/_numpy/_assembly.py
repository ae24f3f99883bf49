"""Making, joining, cutting and turning arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ... import _core
from ..._array._device_checks import Check
from ..._array._dtypes import device_of
from ..._array._indexing import take
from ..._core import Array
from ..._runtime._devices import DeviceLike
from .._creation import Layout, Operand, Shape, as_arrays, asarray, is_row_major, zeros_like
from .._grids import diag, eye, linspace
from .._manipulation import concat, tile, vstack
from .._views import (
    Axes,
    axes_of,
    broadcast_arrays,
    check_parts,
    each_array,
    element_strides,
    flip,
    integers,
    moveaxis,
    ravel,
    row_major,
    split,
    swapaxes,
    with_axes,
)
from ._common import alike, inexact, refuse

_NOT_ZERO = Check(lambda *_: ValueError("geomspace: neither end may be zero"))

__all__ = [
    "append", "array_equiv", "array_split", "asanyarray", "asarray_chkfinite", "ascontiguousarray",
    "asfortranarray", "atleast_3d", "block", "column_stack", "copy", "cross", "diagflat", "dsplit",
    "dstack", "fliplr", "flipud", "geomspace", "hsplit", "identity", "isfortran", "kron", "lib",
    "logspace", "may_share_memory", "ndim", "resize", "rollaxis", "rot90", "row_stack", "shape",
    "size", "vdot", "vsplit",
]  # fmt: skip

asanyarray, row_stack = asarray, vstack


def shape(a: Operand) -> tuple[int, ...]:
    """The length of each axis."""
    return a.shape if isinstance(a, Array) else np.shape(a)


def ndim(a: Operand) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Operand, axis: int | Sequence[int] | None = None) -> int:
    """The number of elements, or the product of the lengths of these axes."""
    lengths = shape(a)
    axes = range(len(lengths)) if axis is None else integers(axis)
    return math.prod(lengths[normalize_axis_index(each, len(lengths))] for each in axes)


def may_share_memory(a: object, b: object, /) -> bool:
    """Whether two arrays may have an element in common."""
    if isinstance(a, Array) and isinstance(b, Array):
        return not (a._is_scalar or b._is_scalar) and _core.overlap(a, b)
    return False


def copy(a: Operand, order: Layout = "K") -> Array:
    """A copy: row-major, unless `order` is "F"."""
    return asarray(a, copy=True, order=order)


def ascontiguousarray(
    a: Operand, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Array:
    """`a` if it is row-major without gaps, and else such a copy. It has at least one axis."""
    return with_axes(asarray(a, dtype, device=device, order="C"), 1)


def asfortranarray(
    a: Operand, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Array:
    """`ascontiguousarray`, but column-major."""
    return with_axes(asarray(a, dtype, device=device, order="F"), 1)


def isfortran(a: Array) -> bool:
    """Whether `a` is column-major without gaps, and not also row-major."""
    return is_row_major(a.T) and not is_row_major(a)


def asarray_chkfinite(a: Operand, dtype: DTypeLike | None = None) -> Array:
    """`asarray`, but NaN or an infinity raises ValueError. This waits for the device."""
    x = asarray(a, dtype)
    if not _core.isfinite(x).all():
        raise ValueError("the array must not hold infinities or NaN")
    return x


def array_equiv(a1: Operand, a2: Operand) -> bool:
    """`array_equal`, after broadcasting. This waits for the device."""
    a1, a2 = as_arrays(a1, a2)
    pairs = zip(a1.shape[::-1], a2.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in pairs) and bool((a1 == a2).all())


def identity(n: int, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Array:
    """The n × n identity matrix."""
    return eye(n, dtype=dtype, device=device)


def diagflat(v: Operand, k: int = 0) -> Array:
    """A square matrix with the flattened `v` as diagonal `k`."""
    return diag(ravel(v), k)


def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`base` to the powers that `linspace` gives."""
    if np.ndim(base):
        start, stop, base = broadcast_arrays(start, stop, base)
    return asarray(moveaxis(_core.pow(base, linspace(start, stop, num, endpoint)), 0, axis), dtype)


def geomspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`num` values from `start` to `stop`, each a constant multiple of the last."""
    first, last = map(inexact, alike(start, stop))
    refuse(_NOT_ZERO, (first == 0) | (last == 0))
    sign = _core.sign(first)
    values = sign * logspace(_core.log10(first / sign), _core.log10(last / sign), num, endpoint)
    values[:1] = first
    if endpoint and num > 1:
        values[-1] = last
    return asarray(moveaxis(values, 0, axis), dtype)


def atleast_3d(*arys: Operand) -> Any:
    """Each array with three axes or more. A vector lies along the second."""
    return each_array(lambda x: x if x.ndim > 2 else with_axes(x, 2)[..., None], arys)


def append(arr: Operand, values: Operand, axis: int | None = None) -> Array:
    """`concat` of two arrays, which are flattened unless there is an `axis`."""
    return concat([arr, values], axis)


def column_stack(tup: Iterable[Operand]) -> Array:
    """`concat` along the second axis, with vectors as columns."""
    return concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_arrays(*tup)], 1)


def dstack(tup: Iterable[Operand]) -> Array:
    """`concat` along the third axis, after `atleast_3d`."""
    return concat([atleast_3d(x) for x in as_arrays(*tup)], 2)


def block(arrays: Any) -> Array:
    """One array of nested lists of blocks. The innermost lists run along the last axis."""

    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(item, tuple):
            raise TypeError("block: arrange the blocks in lists, not tuples")
        if not isinstance(item, list):
            return [(item, depth)]
        return [leaf for each in item for leaf in leaves(each, depth + 1)]

    def joined(item: Any, axis: int) -> Array:
        if isinstance(item, list):
            return concat([joined(each, axis + 1) for each in item], axis)
        return with_axes(asarray(item, device=device), rank)

    found = leaves(arrays, 0)
    if len(depths := {depth for _, depth in found}) != 1:
        raise ValueError("block: the lists must not be empty, and must all be equally deep")
    depth, device = depths.pop(), device_of(*(x for x, _ in found))
    rank = max(depth, *(ndim(x) for x, _ in found))
    return joined(arrays, -depth) if depth else copy(arrays)


def array_split(ary: Operand, indices_or_sections: Shape, axis: int = 0) -> list[Array]:
    """`split`, but the first parts are one longer where equal ones are not possible."""
    x = asarray(ary)
    if np.ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    (parts,) = integers(indices_or_sections)
    if parts < 1:
        raise ValueError(f"array_split: cannot make {parts} parts")
    check_parts("array_split", parts)
    each, extra = divmod(x.shape[axes_of(x, axis)[0]], parts)
    return split(x, [part * each + min(part, extra) for part in range(1, parts)], axis)


def hsplit(ary: Operand, indices_or_sections: Shape) -> list[Array]:
    """`split` along the second axis, or along the only one."""
    return split(ary, indices_or_sections, int(ndim(ary) > 1))


def vsplit(ary: Operand, indices_or_sections: Shape) -> list[Array]:
    """`split` along the first of two or more axes."""
    return split(_matrices("vsplit", ary), indices_or_sections, 0)


def dsplit(ary: Operand, indices_or_sections: Shape) -> list[Array]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def _matrices(name: str, x: Operand) -> Array:
    x = asarray(x)
    if x.ndim < 2:
        raise ValueError(f"{name} needs at least two axes, and the shape is {x.shape}")
    return x


def fliplr(m: Operand) -> Array:
    """`flip` along the second axis."""
    return flip(m, 1)


def flipud(m: Operand) -> Array:
    """`flip` along the first axis."""
    return flip(m, 0)


def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """A view of `m` after `k` quarter turns from the first of two axes towards the second."""
    x = _matrices("rot90", m)[...]
    first, second = axes_of(x, axes)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def rollaxis(a: Operand, axis: int, start: int = 0) -> Array:
    """A view of `a` with `axis` moved to just before the axis `start`."""
    x = asarray(a)
    (axis,) = axes_of(x, axis)
    start = start if start == x.ndim else axes_of(x, start)[0]
    return moveaxis(x, axis, start - (axis < start))


def resize(a: Operand, new_shape: Shape) -> Array:
    """The flattened `a`, repeated or cut short to fill a new shape."""
    x, lengths = ravel(a), integers(new_shape)
    if any(n < 0 for n in lengths):
        raise ValueError(f"resize: the shape {lengths} has a negative length")
    if not x.size:
        return zeros_like(x, shape=lengths)
    count = math.prod(lengths)
    return tile(x[:count], -(-count // x.size))[:count].reshape(lengths)


def sliding_window_view(x: Operand, window_shape: Shape, axis: Axes = None) -> Array:
    """Every window of this shape along these axes. The window's own axes come last.

    The windows overlap in the memory of `x`, so they are read-only.
    """
    x, sizes = asarray(x), integers(window_shape)
    axes = range(x.ndim) if axis is None else [axes_of(x, each)[0] for each in integers(axis)]
    if len(sizes) != len(axes):
        raise ValueError(f"sliding_window_view: a window of {sizes} for {len(axes)} axes")
    if _core.recorder() is not None:  # The gradient of a view needs its elements to be distinct.
        places = _core.iota(x.size, None, x.device).reshape(x.shape)
        return take(x, _windows(places, sizes, axes), mode="clip")
    return _windows(x, sizes, axes)


def _windows(x: Array, sizes: Sequence[int], axes: Sequence[int]) -> Array:
    lengths, strides = [*x.shape], element_strides(x)
    for width, each in zip(sizes, axes, strict=True):
        if not 0 < width <= lengths[each]:
            raise ValueError(f"sliding_window_view: a window of {sizes} does not fit {x.shape}")
        lengths[each] -= width - 1
    return _core.strided(x, [*lengths, *sizes], [*strides, *(strides[each] for each in axes)], 0)


lib = SimpleNamespace(stride_tricks=SimpleNamespace(sliding_window_view=sliding_window_view))


def kron(a: Operand, b: Operand) -> Array:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`."""
    a, b = as_arrays(a, b)
    a, b = with_axes(a, b.ndim), with_axes(b, a.ndim)
    product = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return product.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def vdot(a: Operand, b: Operand, /) -> Array:
    """The dot product of the flattened arrays, with the first conjugated."""
    a, b = as_arrays(a, b)
    return a.reshape(-1).conj() @ b.reshape(-1)


def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross products of vectors of three values, along these axes or all along `axis`."""
    from ... import linalg

    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_arrays(a, b)
    product = linalg.cross(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1))
    return row_major(moveaxis(product, -1, axisc))
