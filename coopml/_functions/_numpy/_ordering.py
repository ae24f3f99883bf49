"""Partial and multiple-key sorts, and operations on sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._array._indexing import take, take_along_axis
from ..._core import Array
from .._creation import Operand, Shape, as_arrays, asarray
from .._manipulation import concat
from .._searching import isin, searchsorted
from .._sets import unique
from .._sorting import argsort, sort
from .._views import integers, one_axis, ravel

__all__ = [
    "argpartition", "intersect1d", "lexsort", "partition", "setdiff1d", "setxor1d", "sort_complex",
    "union1d",
]  # fmt: skip


def partition(a: Operand, kth: Shape, axis: int | None = -1) -> Array:
    """`a` with the values at `kth` in their sorted places, and no larger one before. It sorts."""
    return sort(*_partitioned(a, kth, axis))


def argpartition(a: Operand, kth: Shape, axis: int | None = -1) -> Array:
    """The positions that `partition` takes its values from."""
    return argsort(*_partitioned(a, kth, axis))


def _partitioned(a: Operand, kth: Shape, axis: int | None) -> tuple[Array, int]:
    x, axis = one_axis(a, axis)
    for k in integers(kth):
        if x.size and not -x.shape[axis] <= k < x.shape[axis]:
            raise ValueError(f"partition: kth is {k}, and the length is {x.shape[axis]}")
    return x, axis


def lexsort(keys: Sequence[Operand] | Array, axis: int = -1) -> Array:
    """The positions that sort by the last key, and ties by the keys before it."""
    columns = as_arrays(*keys)
    if not columns:
        raise TypeError("lexsort needs at least one key")
    if len({x.shape for x in columns}) > 1:
        raise ValueError("lexsort: the keys must have one shape")
    order = argsort(columns[0], axis)
    for key in columns[1:] if columns[0].ndim else ():
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order if columns[0].ndim else order[0]


def sort_complex(a: Operand) -> Array:
    """`sort` by real and then imaginary parts, as complex numbers."""
    x = asarray(a)
    narrow = x.dtype.char in "bhBHF" or "float64" not in x.device.features
    return sort(x).astype(np.complex64 if narrow else np.complex128, copy=False)


def _sets(ar1: Operand, ar2: Operand, assume_unique: bool) -> list[Array]:
    return [ravel(x) if assume_unique else unique(x) for x in as_arrays(ar1, ar2)]


def union1d(ar1: Operand, ar2: Operand) -> Array:
    """The sorted values that are in either array. Like the other set operations, it waits."""
    return asarray(unique(concat([ar1, ar2], None)))


def intersect1d(
    ar1: Operand, ar2: Operand, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The sorted values that are in both arrays, and if asked, where each first occurs in them."""
    a, b = map(ravel, as_arrays(ar1, ar2))
    values = unique(a).astype(concat([a[:0], b[:0]]).dtype, copy=False)
    values = values[isin(values, b)]
    if not return_indices:
        return values
    orders = [(x, argsort(x)) for x in (a, b)]
    return values, *(take(order, searchsorted(x, values, sorter=order)) for x, order in orders)


def setdiff1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Array:
    """The distinct values of the first array that are not in the second."""
    a, b = _sets(ar1, ar2, assume_unique)
    return a[isin(a, b, invert=True)]


def setxor1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Array:
    """The sorted values that are in just one of the arrays."""
    a, b = _sets(ar1, ar2, assume_unique)
    return sort(concat([setdiff1d(a, b, True), setdiff1d(b, a, True)]))
