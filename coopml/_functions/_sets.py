"""The distinct values of an array, in ascending order. These wait for the device."""

from typing import Any, NamedTuple

from .. import _core
from .._array._dtypes import default_integer, is_inexact
from .._array._indexing import nonzero, take
from .._core import Array
from ._creation import Operand, asarray, empty, empty_like
from ._manipulation import diff
from ._reductions import cumsum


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
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct values; or a tuple of them and the parts of `unique_all` that are asked for."""
    x = asarray(x)
    ordered, *order = _core.sort(x.reshape(-1), False, x.size, True, return_index or return_inverse)
    is_first = empty_like(ordered, bool)
    is_first[:1] = True
    _core.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    if equal_nan and is_inexact(x.dtype):
        is_first[1:] &= ~_core.isnan(ordered[:-1])
    (starts,) = nonzero(is_first)

    results = [take(ordered, starts, mode="clip")]
    if return_index:
        results.append(take(order[0], starts, mode="clip"))
    if return_inverse:
        inverse = empty(x.size, default_integer(x.device), device=x.device)
        inverse[order[0]] = cumsum(is_first, 0, inverse.dtype) - 1
        results.append(inverse.reshape(x.shape))
    if return_counts:
        results.append(diff(starts, append=x.size))
    return results[0] if len(results) == 1 else tuple(results)
