"""The methods `at` and `reduceat` of NumPy's ufuncs."""

from collections.abc import Callable
from typing import Any

from ... import _core
from ..._array._dtypes import default_integer
from ..._array._indexing import _as_index, _check_range, _parse, _select, _unravel, _upload, take
from ..._array._scatter_add import scatter_add
from ..._core import Array
from ..._transforms._jit import jit
from .._creation import Operand, asarray, zeros_like
from .._manipulation import concat
from .._views import broadcast_to, moveaxis, one_axis, row_major, with_axes
from ._common import is_exact

Binary = Callable[[Array, Array], Array]

# Atomics fill a copy of the target, which must not cost much more than the values do.
_MOST_BINS_PER_VALUE, _FEW_BINS = 2, 2**16


def add_at(x: Array, key: object, values: Array) -> None:
    """`x[key] += values`, with every value counted where positions repeat."""
    view, indices, place = _parse(x, key)
    if not indices:
        view += values
        return
    positions = indices[0].positions
    is_plain = view.ndim == len(indices) == 1 and isinstance(positions, Array)
    if is_plain and positions.itemsize >= 4 and not _core.is_tracing() and _suits(view, positions):
        # The kernel finds a position that is out of range, which saves a pass over all of them.
        stray = zeros_like(positions, shape=1)
        totals = _tally(view, positions, values, stray)
        _check_range(stray, len(view), indices[0].named or 0)
        _add_to(view, totals)
        return
    source, positions, shape, _ = _select(view, indices, place)
    if source.size == len(source) and positions.shape == shape and _suits(source, positions):
        source = source.reshape(-1)
        _add_to(source, _tally(source, positions, values, None))
    else:
        scatter_add(source, positions, broadcast_to(values, shape))


def _suits(x: Array, positions: Array) -> bool:
    fits = 0 < len(x) <= max(_MOST_BINS_PER_VALUE * positions.size, _FEW_BINS)
    return fits and x.dtype.kind != "c" and _core.recorder() is None and _core.can_tally(x)


def _tally(x: Array, positions: Array, values: Array, stray: Array | None) -> Array:
    totals, terms = zeros_like(x), broadcast_to(values, positions.shape).reshape(-1)
    if positions.device != x.device:
        raise ValueError("add.at: the positions and the array are on different devices")
    _core.tally(totals, positions.reshape(-1), terms, None, stray)
    return totals


@jit
def _add_to(x: Array, totals: Array) -> None:
    _core.where(totals != 0, x + totals, x, out=x)


def combine_at(operation: Binary, x: Array, key: Any, values: Array) -> None:
    """`x[key] = operation(x[key], values)`, for an operation whose order does not matter."""
    places = _core.iota(x.size, None, x.device).reshape(x.shape)[key]
    terms = broadcast_to(values, places.shape).reshape(-1)
    if not places.size:
        return
    places, order = _core.sort(places.reshape(-1), False, places.size, True, True)
    starts, ends = (_core.search(places, places, right) for right in (False, True))
    totals = _reduce_spans(operation, take(terms, order, mode="clip"), starts, ends)
    x = with_axes(x, 1)
    where = _unravel(places, x.shape)
    x[where] = operation(x[where], totals)


def reduce_at(operation: Binary, x: Array, indices: Operand, axis: int) -> Array:
    """The reduction along `axis` from each position up to the next, or else its own item."""
    x, axis = one_axis(x, axis)
    starts, length = _upload(_as_index(indices), x), x.shape[axis]
    if not is_exact(starts.dtype):
        raise TypeError(f"reduceat: the positions must be integers, not {starts.dtype}")
    if starts.ndim != 1:
        raise ValueError(f"reduceat: the positions must be a vector, not shape {starts.shape}")
    starts = starts.astype(default_integer(x.device), copy=False)
    _check_range(_core.where(starts < 0, starts - length, starts), length, axis)
    ends = concat([starts, asarray([length], starts.dtype, device=x.device)])[1:]
    return row_major(
        moveaxis(_reduce_spans(operation, moveaxis(x, axis, 0), starts, ends), 0, axis)
    )


def _reduce_spans(operation: Binary, x: Array, starts: Array, ends: Array) -> Array:
    """Reduces the rows from each start, which always counts, up to its end.

    At each level, row i of `x` stands for the `width` rows from i on. A span takes one such row
    for each bit of its length.
    """
    result, at = take(x, starts, 0, mode="clip"), starts + 1
    rest = _core.maximum(ends - at, 0)
    longest = len(x) - 1 if _core.is_tracing() or not rest.size else int(rest.max())
    for level in range(max(longest, 0).bit_length()):
        if level:
            x = operation(x[: -(2 ** (level - 1))], x[2 ** (level - 1) :])
        width = rest & 2**level
        more = operation(result, take(x, at, 0, mode="clip"))
        result = _core.where((width != 0).reshape(len(at), *[1] * (x.ndim - 1)), more, result)
        at = at + width
    return result
