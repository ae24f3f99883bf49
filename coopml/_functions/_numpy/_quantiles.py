"""Quantiles, which are read from sorted rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core
from ..._array._device_checks import Check
from ..._array._dtypes import (
    DType,
    default_float,
    default_integer,
    float_dtype,
    is_number,
    promoted,
    working_dtype,
)
from ..._array._host import asnumpy
from ..._core import Array
from ..._transforms._jit import jit
from .._creation import Operand, as_arrays, asarray, full
from .._elementwise import clip
from .._sorting import sort
from .._statistics import as_rows
from .._views import Axes, axes_of, expand_dims, moveaxis
from ._common import is_exact, refuse

__all__ = ["nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


def _plotted(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _middle(low: Array, high: Array) -> Array:
    return (low + high) / 2


# Where quantile q lies among n sorted values, by the methods of Hyndman and Fan, and NumPy's own.
_WHOLE: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda n, q: _core.floor((n - 1) * q),
    "higher": lambda n, q: _core.ceil((n - 1) * q),
    "nearest": lambda n, q: _core.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: _core.ceil(n * q - 1),
    "closest_observation": lambda n, q: _core.rint(n * q) - 1,
}
_PLACES = _WHOLE | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _middle(_WHOLE["lower"](n, q), _WHOLE["higher"](n, q)),
    "averaged_inverted_cdf": lambda n, q: _middle(_core.ceil(n * q - 1), _core.floor(n * q)),
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}
_OUTSIDE = "quantiles must be from 0 to 1, and percentiles from 0 to 100"
_IN_RANGE = Check(lambda *_: ValueError(_OUTSIDE))


def quantile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The values below which the shares `q` of those along `axis` lie, or NaN where there is one.

    The axes of `q` come first. `method` is any of NumPy's.
    """
    return _quantiles(a, q, 1, axis, method, keepdims, False)


def percentile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile`, with `q` in percent."""
    return _quantiles(a, q, 100, axis, method, keepdims, False)


def nanquantile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile` of the values that are not NaN."""
    return _quantiles(a, q, 1, axis, method, keepdims, True)


def nanpercentile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`percentile` of the values that are not NaN."""
    return _quantiles(a, q, 100, axis, method, keepdims, True)


def nanmedian(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`median` of the values that are not NaN."""
    return _quantiles(a, 0.5, 1, axis, "linear", keepdims, True)


def _quantiles(
    a: Operand, q: Any, whole: int, axis: Axes, method: str, keepdims: bool, skips: bool
) -> Array:
    if method not in _PLACES:
        raise ValueError(f"quantile: the methods are {', '.join(_PLACES)}; not {method!r}")
    x = as_arrays(a, q)[0] if isinstance(q, Array) else asarray(a)
    if x.dtype.kind == "c":
        raise TypeError("quantiles need real numbers")
    axes, dtype = axes_of(x, axis), float_dtype(x)
    if isinstance(q, Array):
        refuse(_IN_RANGE, ~((q >= 0) & (q <= whole)))
    elif not np.all((asnumpy(q) >= 0) & (asnumpy(q) <= whole)):
        raise ValueError(_OUTSIDE)
    shares = asarray(q, default_float(x.device), device=x.device)
    if not is_number(q):
        own = q.dtype if isinstance(q, Array | np.ndarray | np.generic) else shares.dtype
        dtype = promoted((dtype, shares if is_exact(own) else own), x.device)
    rows = sort(as_rows(x, axes))
    if rows.shape[-1]:
        found = _read(rows, shares.reshape(-1), whole, method, skips, dtype)
    else:
        found = full((*rows.shape[:-1], shares.size), math.nan, dtype, device=x.device)
    found = moveaxis(found, -1, 0).reshape(shares.shape + rows.shape[:-1])
    return expand_dims(found, [shares.ndim + each for each in axes]) if keepdims else found[()]


@jit
def _read(rows: Array, q: Array, whole: int, method: str, skips: bool, dtype: DType) -> Array:
    integer = default_integer(rows.device)
    if skips:  # NaN is sorted last.
        count = (~_core.isnan(rows)).sum(-1, integer, keepdims=True)
    else:
        count = full((), rows.shape[-1], integer, device=rows.device)
    last, n = _core.maximum(count - 1, 0), count.astype(q.dtype)
    place = _core.maximum(_PLACES[method](n, q / whole), 0)
    below, columns = _core.floor(place), moveaxis(rows, -1, 0)[..., None]
    found = _core.gather(columns, clip(below.astype(integer), 0, last))
    if method not in _WHOLE:
        above = _core.gather(columns, clip(_core.ceil(place).astype(integer), 0, last))
        low, high, t = (x.astype(working_dtype(dtype)) for x in (found, above, place - below))
        # From the nearer end, so that results are monotonic and the ends exact.
        between = _core.where(t < 0.5, low + (high - low) * t, high - (high - low) * (1 - t))
        endless = _core.isinf(low) | _core.isinf(high)
        found = _core.where(endless, low + high, between).astype(dtype)
    if skips or is_exact(rows.dtype):
        return found
    return _core.where(_core.isnan(rows[..., -1:]), math.nan, found)
