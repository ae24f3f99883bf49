"""The distinct values of an array, in ascending order. These wait for the device."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .. import _core
from .._array._dtypes import default_integer, is_inexact
from .._array._indexing import nonzero, take
from .._core import Array
from ._creation import Operand, asarray, empty, empty_like
from ._manipulation import diff
from ._reductions import cumsum
from ._sorting import argsort
from ._views import axes_of, moveaxis, row_major


class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values, where each first occurs, which one each element is, and their counts."""
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The distinct values, and which one each element is."""
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Operand, /) -> Array:
    """The distinct values. Each NaN is distinct."""
    values: Array = unique(x, equal_nan=False)
    return values


def unique(
    x: Operand,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct values; or a tuple of them and the parts of `unique_all` that are asked for.

    With an `axis`, the values are the whole items along it, such as the rows of a matrix.
    """
    x = asarray(x)
    shape = x.shape if axis is None else (x.shape[axes_of(x, axis)[0]],)
    is_first = empty_like(x, bool, shape=math.prod(shape))
    is_first[:1] = True
    if axis is None or x.ndim == 1:
        wants_order = return_index or return_inverse
        ordered, *order = _core.sort(x.reshape(-1), False, x.size, True, wants_order)
        _core.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
        if equal_nan and is_inexact(x.dtype):
            is_first[1:] &= ~_core.isnan(ordered[:-1])
    else:
        items = moveaxis(x, axis, 0)
        order = [_order_of_rows(items.reshape(len(items), math.prod(items.shape[1:])))]
        ordered = take(items, order[0], 0, mode="clip")
        is_first[1:] = (ordered[1:] != ordered[:-1]).any(tuple(range(1, x.ndim)))
    (starts,) = nonzero(is_first)

    results = [row_major(moveaxis(take(ordered, starts, 0, mode="clip"), 0, axis or 0))]
    if return_index:
        results.append(take(order[0], starts, mode="clip"))
    if return_inverse:
        inverse = empty(is_first.size, default_integer(x.device), device=x.device)
        inverse[order[0]] = cumsum(is_first, 0, inverse.dtype) - 1
        results.append(inverse.reshape(shape))
    if return_counts:
        results.append(diff(starts, append=is_first.size))
    return results[0] if len(results) == 1 else tuple(results)


def _order_of_rows(rows: Array) -> Array:
    """The positions that sort rows by their first column, and ties by the later ones."""
    order = _core.iota(len(rows), None, rows.device)
    for column in rows.T[::-1]:
        order = take(order, argsort(take(column, order, mode="clip")), mode="clip")
    return order
