"""Arrays of positions, and the objects that make arrays from slices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ... import _core
from ..._array._device_checks import Check
from ..._array._dtypes import default_float, default_integer, is_number, promoted
from ..._array._indexing import _unravel, nonzero
from ..._core import Array
from ..._runtime._devices import DeviceLike, optional_device
from .._creation import Operand, Shape, as_arrays, as_operands, asarray, empty, ones
from .._elementwise import clip
from .._grids import arange, linspace, meshgrid, tril, triu
from .._manipulation import concat, stack
from .._views import Order, broadcast_arrays, integers, is_column_major, with_axes
from ._assembly import column_stack
from ._common import is_exact

__all__ = [
    "c_", "diag_indices", "diag_indices_from", "fromfunction", "indices", "ix_", "mask_indices",
    "mgrid", "ogrid", "r_", "ravel_multi_index", "tri", "tril_indices", "tril_indices_from",
    "triu_indices", "triu_indices_from", "unravel_index",
]  # fmt: skip

Mode = Literal["raise", "wrap", "clip"]
Positions = tuple[Array, ...]

_IN_RANGE = Check(lambda value, end, _: ValueError(f"{value} is no position in a length of {end}"))


def inside(positions: Array, length: int, mode: Mode) -> Array:
    """Positions as default integers from 0 up to `length`: checked, wrapped or clipped."""
    if not is_exact(positions.dtype):
        raise TypeError(f"positions must be integers, not {positions.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    positions = positions.astype(default_integer(positions.device), copy=False)
    if mode == "raise" or not length:
        _IN_RANGE.now(positions, 0, length)
        return positions
    return positions % length if mode == "wrap" else clip(positions, 0, length - 1)


def unravel_index(indices: Operand, shape: Shape, order: Order = "C") -> Positions:
    """The coordinates of positions in a flattened array of this shape."""
    step = -1 if is_column_major(order) else 1
    lengths = integers(shape)[::step]
    return _unravel(inside(asarray(indices), math.prod(lengths), "raise"), lengths)[::step]


def ravel_multi_index(
    multi_index: Sequence[Operand] | Array,
    dims: Shape,
    mode: Mode | Sequence[Mode] = "raise",
    order: Order = "C",
) -> Array:
    """The positions in a flattened array of shape `dims` that have these coordinates."""
    coordinates, lengths = as_arrays(*multi_index), integers(dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(coordinates) == len(lengths) == len(modes) > 0:
        raise ValueError(f"ravel_multi_index: {len(coordinates)} coordinates for shape {lengths}")
    if math.prod(lengths) > np.iinfo(default_integer(coordinates[0].device)).max:
        raise ValueError(f"ravel_multi_index: the shape {lengths} is too large")
    total: Any = 0
    axes = [*zip(coordinates, lengths, modes, strict=True)]
    for x, length, each in axes[::-1] if is_column_major(order) else axes:
        total = total * length + inside(x, length, each)
    return asarray(total)[()]


def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: bool = False,
    *,
    device: DeviceLike | None = None,
) -> Any:
    """For each axis of a shape, every element's position along it."""
    device = optional_device(device)
    dtype = _narrowed(dtype, device)
    axes = (_core.iota(n, None, device).astype(dtype, copy=False) for n in dimensions)
    grids = meshgrid(*axes, indexing="ij", sparse=sparse, copy=False)
    return grids if sparse else stack(grids) if grids else empty(0, dtype, device=device)


def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    device: DeviceLike | None = None,
    **kwargs: Any,
) -> Any:
    """`function` of the arrays that `indices` gives."""
    return function(*indices(shape, dtype, device=device), **kwargs)


def _narrowed(dtype: DTypeLike, device: Any) -> DTypeLike:
    """Python's int and float stand for the device's defaults."""
    defaults = {int: default_integer, float: default_float}
    return defaults[dtype](device) if dtype is int or dtype is float else dtype


def ix_(*args: Operand) -> Positions:
    """Vectors of positions, or masks, as an index that selects all their combinations."""
    vectors = as_arrays(*args)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("ix_ takes vectors")
    vectors = [nonzero(x)[0] if x.dtype == bool or not x.size else x for x in vectors]
    return meshgrid(*vectors, indexing="ij", sparse=True, copy=False)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """An N × M matrix with ones up to diagonal `k`, and zeros above."""
    return tril(ones((N, N if M is None else M), _narrowed(dtype, device), device=device), k)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> Positions:
    """The coordinates of the elements of an n × m matrix that `tril` keeps."""
    return nonzero(tri(n, m, k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> Positions:
    """The coordinates of the elements of an n × m matrix that `triu` keeps."""
    return nonzero(~tri(n, m, k - 1, bool))


def tril_indices_from(arr: Array, k: int = 0) -> Positions:
    """`tril_indices` for this matrix."""
    return nonzero(tril(_all_of(arr), k))


def triu_indices_from(arr: Array, k: int = 0) -> Positions:
    """`triu_indices` for this matrix."""
    return nonzero(triu(_all_of(arr), k))


def _all_of(matrix: Array) -> Array:
    if matrix.ndim != 2:
        raise ValueError(f"a triangle needs a matrix, not shape {matrix.shape}")
    return ones(matrix.shape, bool, device=asarray(matrix).device)


def mask_indices(n: int, mask_func: Callable[[Array, int], Array], k: int = 0) -> Positions:
    """The coordinates that a function such as `triu` keeps of an n × n matrix."""
    return nonzero(mask_func(ones((n, n), default_integer(None)), k))


def diag_indices(n: int, ndim: int = 2) -> Positions:
    """The coordinates of the main diagonal of an array with `ndim` axes of length n."""
    return (arange(operator.index(n)),) * ndim


def diag_indices_from(arr: Array) -> Positions:
    """`diag_indices` for this array."""
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"diag_indices_from needs axes of one length, not shape {arr.shape}")
    return (arange(len(arr), device=asarray(arr).device),) * arr.ndim


def _range(item: slice) -> Array:
    """An imaginary step is a count of values, which then include the stop."""
    start, step = item.start or 0, 1 if item.step is None else item.step
    if isinstance(step, complex):
        return linspace(start, item.stop, int(abs(step)))
    return arange(start, item.stop, step)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range(key)
        axes = [_range(item) for item in key]
        axes = [x.astype(promoted(axes, x.device), copy=False) for x in axes]
        grids = meshgrid(*axes, indexing="ij", sparse=True, copy=False)
        return grids if self._sparse else stack(broadcast_arrays(*grids))


class _Join:
    def __init__(self, join: Callable[[list[Array]], Array]) -> None:
        self._join = join

    def __getitem__(self, key: Any) -> Array:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            raise TypeError("r_ and c_ take no strings; use concat")
        parts = as_operands(*(_range(x) if isinstance(x, slice) else x for x in items))
        device = as_arrays(*(x for x in parts if not is_number(x)), False)[0].device
        dtype = promoted(parts, device)
        return self._join([with_axes(asarray(x, dtype, device=device), 1) for x in parts])


mgrid, ogrid, r_, c_ = _Grid(False), _Grid(True), _Join(concat), _Join(column_stack)
