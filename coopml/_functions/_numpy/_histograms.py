"""Counting values by bin."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._array._device_checks import Check
from ..._array._dtypes import DType, default_float, default_integer, device_of, finfo, promoted
from ..._array._scatter_add import scatter_add
from ..._core import Array, Device
from ..._transforms._jit import jit
from .._creation import Operand, as_arrays, asarray, full, zeros
from .._manipulation import diff, stack
from .._searching import searchsorted
from .._views import ravel
from ._common import inexact, is_exact, refuse
from ._quantiles import percentile

__all__ = [
    "bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
]  # fmt: skip

Range = Sequence[Any] | None

# The width of a bin for values that span `extent`, by each rule.
_WIDTHS: dict[str, Callable[[Array, float], float]] = {
    "sqrt": lambda x, extent: extent / math.sqrt(x.size),
    "sturges": lambda x, extent: extent / (math.log2(x.size) + 1),
    "rice": lambda x, extent: extent / (2 * x.size ** (1 / 3)),
    "scott": lambda x, _: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * float(x.std()),
    "fd": lambda x, _: 2 * diff(percentile(x, [25, 75])).item() / x.size ** (1 / 3),
    "auto": lambda *data: min(
        max(_WIDTHS["fd"](*data), _WIDTHS["sqrt"](*data) / 2), _WIDTHS["sturges"](*data)
    ),
}
_NO_RANGE = "histogram: the range must be finite and in order, and wide enough for the bins"
_HAS_RANGE = Check(lambda *_: ValueError(_NO_RANGE))
_ASCENDING = Check(lambda *_: ValueError("histogram: the edges of the bins must not decrease"))
_MONOTONIC = Check(lambda *_: ValueError("digitize: the bins must only rise or only fall"))
_IN_LENGTH = Check(
    lambda value, end, _: ValueError(f"bincount: {value} is not below {end}, or is negative")
)


def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> Array:
    """How often each integer from 0 on occurs, or the sum of its weights.

    This waits for the largest value. Under `jit`, all must be below `minlength`.
    """
    keys = as_arrays(x, *([] if weights is None else [weights]))[0]
    length, integer = operator.index(minlength), default_integer(keys.device)
    if keys.ndim != 1 or length < 0:
        raise ValueError(f"bincount takes a vector and a length, not {keys.shape} and {length}")
    if keys.dtype == bool or (not keys.size and isinstance(x, list | tuple)):
        keys = keys.astype(np.uint8)
    if not is_exact(keys.dtype):
        raise TypeError(f"bincount takes integers, not {keys.dtype}")
    if _core.is_tracing():
        _IN_LENGTH.now(keys, 0, length)
    elif keys.size:
        # Read as unsigned, a negative value is the largest, so one pass finds both.
        largest = int(keys.view(f"u{keys.itemsize}").max())
        if largest > min(np.iinfo(keys.dtype).max, np.iinfo(integer).max):
            raise ValueError("bincount: a value is negative, or too large")
        length = max(length, largest + 1)
    if weights is None:
        return _counts(keys, length, None)
    weights = asarray(weights, device=keys.device)
    if weights.shape != keys.shape:
        raise ValueError(f"bincount: weights of shape {weights.shape} for {keys.shape}")
    return _sums(keys, length, _as_floats(weights))


def _as_floats(weights: Array) -> Array:
    if weights.dtype.kind == "c":
        raise TypeError("these weights must be real")
    return weights.astype(default_float(weights.device), copy=False)


@jit
def _counts(keys: Array, length: int, edges: Array | None) -> Array:
    totals = zeros(length, default_integer(keys.device), device=keys.device)
    _core.tally(totals, keys, None, edges, None)
    return totals


def _sums(keys: Array, length: int, weights: Array) -> Array:
    """Keys from `length` on are left out."""
    totals = zeros(length, weights.dtype, device=keys.device)
    # In pieces, because sorting the keys takes many times their memory.
    piece = max(-(-len(keys) // 8), 2**20)
    for start in range(0, len(keys), piece):
        scatter_add(totals, keys[start : start + piece], weights[start : start + piece])
    return totals


def digitize(x: Operand, bins: Operand, right: bool = False) -> Array:
    """The number of the bin that each value is in, for edges that rise or fall."""
    x, edges = as_arrays(x, bins)
    if "c" in (x.dtype.kind, edges.dtype.kind):
        raise TypeError("digitize takes no complex numbers")
    if edges.ndim != 1:
        raise ValueError(f"digitize: the bins must be a vector, not shape {edges.shape}")
    rises, falls = (edges[1:] > edges[:-1]).any(), (edges[1:] < edges[:-1]).any()
    refuse(_MONOTONIC, rises & falls)
    found = searchsorted(_core.where(falls, edges[::-1], edges), x, "left" if right else "right")
    return _core.where(falls, len(edges) - found, found)[()]


def histogram_bin_edges(
    a: Operand, bins: Operand | str = 10, range: Range = None, weights: Operand | None = None
) -> Array:
    """The edges that `histogram` uses."""
    return _edges(_values(a, bins, weights)[0], bins, range, weights is not None)


def histogram(
    a: Operand,
    bins: Operand | str = 10,
    range: Range = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, Array]:
    """How many values are in each bin, or the sum of their weights; and the edges of the bins.

    `bins` is a count of even bins across `range`, the edges, or a rule such as "auto". The last
    bin includes its upper edge. With a count and a `range`, this does not wait for the device.
    """
    x, w = _values(a, bins, weights)
    edges = _edges(x, bins, range, w is not None)
    common, length = promoted((x, edges), x.device), max(len(edges) - 1, 0)
    keys, bounds = x.astype(common, copy=False), ravel(edges.astype(common, copy=False))
    if w is None and length:
        totals = _counts(keys, length, bounds)
    else:
        w = zeros(x.size, default_integer(x.device), device=x.device) if w is None else w
        totals = _sums(_bins(keys, bounds, length), length, w)
    if density:
        totals = inexact(totals)
        totals = totals / diff(edges).astype(default_float(x.device)) / totals.sum()
    return totals, edges


def _values(a: Operand, bins: object, weights: Operand | None) -> tuple[Array, Array | None]:
    device = device_of(a, bins, weights)
    x = asarray(a, device=device)
    if x.dtype.kind == "c":
        raise TypeError("a histogram needs real numbers")
    x = x.astype(np.uint8) if x.dtype == bool else x
    if weights is None:
        return x.reshape(-1), None
    w = asarray(weights, device=x.device)
    if w.shape != x.shape:
        raise ValueError(f"histogram: weights of shape {w.shape} for {x.shape}")
    return x.reshape(-1), w.reshape(-1)


def _bins(x: Array, edges: Array, outside: int) -> Array:
    """The bin of each value, or `outside`."""
    if len(edges) < 2:
        return full(x.shape, outside, device=x.device)
    found = searchsorted(edges[1:-1], x, "right")
    return _core.where((x >= edges[0]) & (x <= edges[-1]), found, outside)


def _edges(x: Array, bins: Any, range: Range, weighted: bool, dtype: DType | None = None) -> Array:
    if np.ndim(bins):
        edges = asarray(bins, device=x.device)
        if edges.ndim != 1:
            raise ValueError(f"histogram: the edges must be a vector, not shape {edges.shape}")
        refuse(_ASCENDING, edges[1:] < edges[:-1])
        return edges
    low, high = range if range is not None else (x.min(), x.max()) if x.size else (0, 1)
    count = _estimate(x, bins, low, high, weighted) if isinstance(bins, str) else bins
    if (count := operator.index(count)) < 1:
        raise ValueError(f"histogram: the number of bins must be positive, not {count}")
    working = promoted((low, high, 1.0), x.device)
    dtype = promoted((low, high, x, 1.0), x.device) if dtype is None else dtype
    if isinstance(low, Array) or isinstance(high, Array):
        low, high = (asarray(end, working, device=x.device) for end in (low, high))
        is_sure = False
    else:
        low, high, coarse = float(low), float(high), finfo(dtype)
        if not -math.inf < low <= high < math.inf:
            raise ValueError(_NO_RANGE)
        # Bins far wider than the rounding of their edges need no check, and so no wait.
        size = max(-low, high, coarse.smallest_normal)
        is_sure = 4 * coarse.eps * size < (high - low) / count and size < coarse.max / 2
    edges, bad = _even_edges(low, high, count, working, dtype, x.device)
    if not is_sure:
        refuse(_HAS_RANGE, bad)
    return edges


@jit
def _even_edges(
    low: Any, high: Any, count: int, working: DType, dtype: DType, device: Device
) -> tuple[Array, Array]:
    """The edges, rounded as NumPy rounds them, and flags for bins that have no width."""
    is_point = low == high
    margin = is_point.astype(working) / 2 if isinstance(is_point, Array) else is_point / 2
    low, high, number = low - margin, high + margin, _core.iota(count + 1, None, device)
    ramp = number.astype(working) * ((high - low) / count) + low
    edges = _core.where(number == count, high, ramp).astype(dtype)
    return edges, ~(edges[:-1] < edges[1:])


def _estimate(x: Array, rule: str, low: Any, high: Any, weighted: bool) -> int:
    if rule not in _WIDTHS:
        raise ValueError(f"histogram: the rules are {', '.join(_WIDTHS)}; not {rule!r}")
    if weighted:
        raise TypeError("histogram: no rule chooses bins for weighted values")
    if not math.isfinite(extent := float(high) - float(low)):
        raise ValueError(_NO_RANGE)
    inside = inexact(x[(x >= low) & (x <= high)])
    width = _WIDTHS[rule](inside, float(inside.max() - inside.min())) if inside.size else 0
    return math.ceil(extent / max(width, int(is_exact(x.dtype)))) if width else 1


def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, list[Array]]:
    """`histogram` of points, given as the rows of a matrix or as a list of coordinates."""
    if getattr(sample, "ndim", 0) == 2:
        columns = asarray(sample, device=device_of(sample, weights)).T
    else:
        columns = stack(sample) if np.ndim(sample[0]) else asarray(sample)[None]
    rank, device = len(columns), columns.device
    counts = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * rank
    ranges = [None] * rank if range is None else range
    if columns.ndim != 2 or not len(counts) == len(ranges) == rank > 0:
        raise ValueError(f"histogramdd: bins and range need an item for each of {rank} axes")
    edges = []
    for x, count, ends in zip(columns, counts, ranges, strict=True):
        given = ends if ends is not None else [x] if x.size else []
        dtype = promoted((*given, 1.0), device)
        edges.append(_edges(x, count, ends, False, dtype))
    shape = [max(len(each) - 1, 0) for each in edges]
    size, keys = math.prod(shape), zeros((), default_integer(device), device=device)
    if size > np.iinfo(keys.dtype).max // (max(shape) + 1):
        raise ValueError(f"histogramdd: {shape} are too many bins")
    for x, each, length in zip(columns, edges, shape, strict=True):
        keys = _core.minimum(keys * length + _bins(x, each, size), size)
    if weights is None:
        totals = _as_floats(_counts(keys, size, None))
    else:
        totals = _sums(keys, size, _as_floats(asarray(_values(keys, None, weights)[1])))
    totals = totals.reshape(shape)
    if density:
        totals = totals / totals.sum()
        for axis in builtins.range(rank):
            totals = totals / diff(edges[axis])[(..., *[None] * (rank - 1 - axis))]
    return totals, edges


def histogram2d(
    x: Operand,
    y: Operand,
    bins: Any = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of two coordinates: the counts, and the edges along each."""
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) != 2:
        bins = [bins, bins]
    totals, (across, down) = histogramdd([x, y], bins, range, density, weights)
    return totals, across, down
