"""Sorting along an axis. Every sort is stable, and NaN is the largest value."""

from __future__ import annotations

import operator
from typing import Literal, NamedTuple, TypeAlias

from .. import _core
from .._core import Array
from ._creation import Operand
from ._views import atleast_1d, one_axis, row_major, swapaxes

SortKind: TypeAlias = Literal["quicksort", "mergesort", "heapsort", "stable"] | None


class TopK(NamedTuple):
    """What `topk` returns."""

    values: Array
    indices: Array


def sort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: SortKind = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """`x` sorted along `axis`, or flattened for None. `kind` and `stable` change nothing."""
    return _sort(*one_axis(x, axis), descending, values=True)[0]


def argsort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: SortKind = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The positions that `sort` takes its values from. Equal values keep their order."""
    return _sort(*one_axis(atleast_1d(x), axis), descending, positions=True)[0]


def topk(x: Operand, /, k: int, axis: int | None = -1, largest: bool = True) -> TopK:
    """The `k` largest or smallest values along `axis`, best first, and their positions.

    Of equal values, the earlier comes first. NaN is the largest value.
    """
    (x, axis), k = one_axis(x, axis), operator.index(k)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: k is {k}, and axis {axis} has length {x.shape[axis]}")
    return TopK(*_sort(x, axis, largest, keep=k, values=True, positions=True))


def _sort(
    x: Array,
    axis: int,
    descending: bool,
    keep: int | None = None,
    values: bool = False,
    positions: bool = False,
) -> list[Array]:
    keep = x.shape[axis] if keep is None else keep
    rows = _core.sort(swapaxes(x, axis, -1), descending, keep, values, positions)
    return [each if axis == x.ndim - 1 else row_major(swapaxes(each, axis, -1)) for each in rows]
