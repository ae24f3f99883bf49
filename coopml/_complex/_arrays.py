"""Reductions, scans, sorting and indexing of complex values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._array._dtypes import default_integer, dtype_of, real_dtype
from .._core import Array, as_complex, as_pairs, isnan, where
from .._functions._creation import empty, full
from .._functions._manipulation import concat
from .._functions._views import moveaxis
from .._transforms._jit import jit
from .._transforms._primitives import recording
from ._parts import has_nan, parts


def gather(z: Array, positions: Array, clips: bool = False) -> Array:
    return _scalar_if_0d(as_complex(_core.gather(as_pairs(z), positions[..., None], clips)))


def scatter(z: Array, positions: Array, values: Array) -> None:
    _core.scatter(as_pairs(z), positions[..., None], as_pairs(values))


def reduce(name: Any, z: Array, axes: Sequence[int], keepdims: bool, dtype: Any) -> Array:
    result = (
        np.dtype(bool) if name in ("any", "all") else z.dtype if dtype is None else dtype_of(dtype)
    )
    if result.kind != "c":
        return _core.reduce(name, z.astype(result), axes, keepdims, result)
    if z.dtype.kind != "c":
        return _core.reduce(name, z, axes, keepdims, real_dtype(result)).astype(result)
    if name in ("sum", "mean"):
        pairs = _core.reduce(name, as_pairs(z), axes, keepdims, real_dtype(result))
        return _scalar_if_0d(as_complex(pairs))
    if name != "prod" and any(z.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{name} of an empty axis has no value: shape {z.shape}")
    moved = moveaxis(z.astype(result, copy=False), axes, range(len(axes)))
    terms = moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
    if name == "prod":
        values = _product(terms)
    else:
        with recording(None):
            values = _find_extreme(terms, name.removeprefix("arg"))
        values = values if name.startswith("arg") else gather(terms, values)
    kept = [1 if axis in axes else n for axis, n in enumerate(z.shape)]
    return _scalar_if_0d(values.reshape(kept) if keepdims else values)


@jit
def _product(terms: Array) -> Array:
    """Along the first axis, by halving it."""
    if len(terms) < 2:
        return (
            terms[0, ...].copy()
            if len(terms)
            else full(terms.shape[1:], 1, terms.dtype, device=terms.device)
        )
    while len(terms) > 1:
        half = len(terms) // 2
        products = terms[:half] * terms[half : 2 * half]
        if len(terms) % 2:
            products[:1] *= terms[-1:]
        terms = products
    return terms[0, ...]


@jit
def _find_extreme(terms: Array, name: Any) -> Array:
    """The position along the first axis of the first NaN, or else of the first extreme."""
    x, y = parts(terms)
    leads = x == _core.reduce(name, where(isnan(y), y, x), [0], False, None)
    rivals = where(leads, y, -math.inf if name == "max" else math.inf)
    hits = (leads & (y == _core.reduce(name, rivals, [0], False, None))) | has_nan(terms)
    return _core.reduce("argmax", hits, [0], False, None)


def scan(name: Any, z: Array, axis: int, dtype: Any, include_initial: bool) -> Array:
    result = z.dtype if dtype is None else dtype_of(dtype)
    z = z.astype(result, copy=False)
    if result.kind != "c":
        return _core.scan(name, z, axis, result, include_initial)
    if name == "sum":
        return as_complex(_core.scan(name, as_pairs(z), axis, None, include_initial))
    combine = {"prod": _core.multiply, "max": _core.maximum, "min": _core.minimum}[name]
    shape = [n + (include_initial and each == axis) for each, n in enumerate(z.shape)]
    totals = empty(shape, result, device=z.device)
    rows = moveaxis(totals, axis, 0)
    rows[:include_initial] = 1
    _scan_into(rows[include_initial:], moveaxis(z, axis, 0), combine)
    return totals


def _scan_into(totals: Array, terms: Array, combine: Callable[..., Array]) -> None:
    """The totals at odd positions are those of neighbouring pairs, and give the others."""
    totals[:1] = terms[:1]
    if len(terms) > 1:
        pairs = combine(terms[:-1:2], terms[1::2])
        odd = empty(pairs.shape, pairs.dtype, device=pairs.device)
        _scan_into(odd, pairs, combine)
        totals[1::2] = odd
        totals[2::2] = combine(odd[: (len(terms) - 1) // 2], terms[2::2])


def sort(z: Array, descending: bool, keep: int, values: bool, positions: bool) -> tuple[Array, ...]:
    with recording(None):
        order = _order(z, descending, keep)
    ordered = (_along_rows(z, order),) if values else ()
    return (*ordered, order) if positions else ordered


@jit
def _order(z: Array, descending: bool, keep: int) -> Array:
    """Stable sorts by each key, the least significant first. As in NumPy, any NaN goes last."""
    x, y = parts(z)
    (order,) = _core.sort(y, descending, z.shape[-1], False, True)
    for key, count in (x, z.shape[-1]), (isnan(x).astype(np.uint8) * 2 + isnan(y), keep):
        (moves,) = _core.sort(_along_rows(key, order), descending, count, False, True)
        order = _along_rows(order, moves)
    return order


def _along_rows(x: Array, positions: Array) -> Array:
    return _core.gather(moveaxis(x, -1, 0)[..., None], positions)


def search(haystack: Array, needles: Array, right: bool) -> Array:
    """Sorts both together, and counts the haystack's values before each needle."""
    flat = needles.reshape(-1)
    with recording(None):
        both = concat([haystack, flat] if right else [flat, haystack])
        order = _order(both, False, len(both))
    is_hay = order < len(haystack) if right else order >= len(flat)
    counts = empty(len(both), default_integer(both.device), device=both.device)
    _core.scatter(counts, order, _core.scan("sum", is_hay, 0, counts.dtype, False))
    found = counts[len(haystack) :] if right else counts[: len(flat)]
    return _scalar_if_0d(found.reshape(needles.shape, copy=True))


def _scalar_if_0d(x: Array) -> Array:
    return x if x.ndim else x[()]
