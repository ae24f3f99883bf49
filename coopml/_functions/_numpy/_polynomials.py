"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import operator
from typing import Any

from ... import _core
from ..._array._dtypes import default_float, default_integer, finfo, promoted
from ..._core import Array
from .._creation import Operand, as_arrays, asarray, empty_like, ones, zeros_like
from .._elementwise import array_equal
from .._grids import arange
from .._manipulation import concat
from .._padding import pad
from .._reductions import cumprod
from .._views import broadcast_to, with_axes
from ._common import inexact
from ._editing import trim_zeros
from ._signals import convolve

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polyfit", "polyint", "polymul", "polysub", "polyval",
    "vander",
]  # fmt: skip


def polyval(p: Operand, x: Operand) -> Array:
    """The polynomial at each value of `x`, by Horner's rule."""
    p, x = as_arrays(p, x)
    y = zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


def _aligned(a1: Operand, a2: Operand) -> list[Array]:
    both = [with_axes(x, 1) for x in as_arrays(a1, a2)]
    return [pad(x, {0: (max(map(len, both)) - len(x), 0)}) for x in both]


def polyadd(a1: Operand, a2: Operand) -> Array:
    """The sum of two polynomials."""
    return _core.add(*_aligned(a1, a2))


def polysub(a1: Operand, a2: Operand) -> Array:
    """The difference of two polynomials."""
    return _core.subtract(*_aligned(a1, a2))


def polymul(a1: Operand, a2: Operand) -> Array:
    """The product of two polynomials. It waits, to drop their leading zeros."""
    a, b = (_without_leading_zeros(with_axes(x, 1)) for x in as_arrays(a1, a2))
    return convolve(a, b)


def _without_leading_zeros(p: Array) -> Array:
    trimmed = trim_zeros(p, "f")
    return trimmed if trimmed.size else zeros_like(p, shape=1)


def _order(m: int) -> range:
    if m < 0:
        raise ValueError(f"the order of a derivative or an integral must not be negative: {m}")
    return range(m)


def polyder(p: Operand, m: int = 1) -> Array:
    """The polynomial's derivative of order `m`."""
    p = asarray(p)
    for _ in _order(min(m, len(p))):
        p = p[:-1] * arange(len(p) - 1, 0, -1, device=p.device)
    return p


def polyint(p: Operand, m: int = 1, k: Operand | None = None) -> Array:
    """The polynomial's integral of order `m`, with the constants `k`: by default, zeros."""
    p, constants = as_arrays(p, 0.0 if k is None else k)
    if 1 != constants.size < m:
        raise ValueError(f"polyint: {constants.size} constants for {m} integrals")
    for done in _order(m):
        constant = constants.reshape(-1)[done % constants.size, None]
        p = concat([p / arange(len(p), 0, -1, device=p.device), constant])
    return p


def poly(seq_of_zeros: Operand) -> Array:
    """The polynomial with these roots, and a first coefficient of 1."""
    roots = with_axes(inexact(seq_of_zeros), 1)
    if roots.ndim != 1:
        raise ValueError(f"poly takes a vector of roots, not shape {roots.shape}")
    p = ones(1, roots.dtype, device=roots.device)
    for root in roots:
        p = pad(p, (0, 1)) - root * pad(p, (1, 0))
    return p


class poly1d:
    """A polynomial that can be called, added, multiplied, differentiated and integrated."""

    # NumPy's scalars then leave their operators to ours.
    __array_ufunc__ = None

    def __init__(self, c_or_r: Any, r: bool = False) -> None:
        given = c_or_r.coeffs if isinstance(c_or_r, poly1d) else poly(c_or_r) if r else c_or_r
        if (vector := with_axes(asarray(given), 1)).ndim > 1:
            raise ValueError(f"poly1d takes a vector, not shape {vector.shape}")
        self.coeffs: Array = _without_leading_zeros(vector)
        self.c, self.order = self.coeffs, len(self.coeffs) - 1

    def __call__(self, val: Operand) -> Array:
        """`polyval`."""
        return polyval(self.coeffs, val)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.coeffs.__array__(dtype, copy)

    def deriv(self, m: int = 1) -> poly1d:
        """`polyder`."""
        return poly1d(polyder(self.coeffs, m))

    def integ(self, m: int = 1, k: Operand = 0) -> poly1d:
        """`polyint`."""
        return poly1d(polyint(self.coeffs, m, k))

    def __add__(self, other: Any) -> poly1d:
        return poly1d(polyadd(self.coeffs, poly1d(other).coeffs))

    def __sub__(self, other: Any) -> poly1d:
        return poly1d(polysub(self.coeffs, poly1d(other).coeffs))

    def __mul__(self, other: Any) -> poly1d:
        return poly1d(polymul(self.coeffs, poly1d(other).coeffs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and array_equal(self.coeffs, other.coeffs)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"poly1d({self.coeffs})"


def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Array:
    """A matrix whose columns are the powers of a vector, from N - 1 down to 0, or upwards."""
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, not shape {x.shape}")
    dtype = promoted((x, default_integer(x.device)), x.device)
    result = empty_like(x, dtype, shape=(len(x), len(x) if N is None else N))
    powers = result if increasing else result[:, ::-1]
    powers[:, :1] = 1
    powers[:, 1:] = cumprod(broadcast_to(x[:, None], powers[:, 1:].shape), 1, dtype)
    return result


def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` with the least squared error at the points (x, y).

    `full` adds the rest of what `linalg.lstsq` returns, and `rcond`. `cov` adds the covariance.
    """
    from ... import linalg

    x, y = map(inexact, as_arrays(x, y))
    if (terms := operator.index(deg) + 1) < 1:
        raise ValueError(f"polyfit: the degree must not be negative: {deg}")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit: x of shape {x.shape} and y of shape {y.shape} are no points")
    rcond = len(x) * finfo(x).eps if rcond is None else rcond
    powers = vander(x.astype(promoted((x, default_float(x.device)), x.device)), terms)
    if w is not None:
        w = asarray(w, device=x.device)
        if w.shape != x.shape:
            raise TypeError(f"polyfit: weights of shape {w.shape} for {x.shape}")
        powers, y = powers * w[:, None], (y.T * w).T
    # Columns of one length make the problem far better conditioned.
    lengths = _core.sqrt((abs(powers) ** 2).sum(0))
    powers = powers / lengths
    scaled, residuals, rank, singular = linalg.lstsq(powers, y, rcond)
    coefficients = (scaled.T / lengths).T
    if full:
        return coefficients, residuals, rank, singular, rcond
    if not cov:
        return coefficients
    spread = linalg.inv(powers.T @ powers) / (lengths[:, None] * lengths)
    spread = spread if y.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return coefficients, spread
    if len(x) <= terms:
        raise ValueError("polyfit: a scaled covariance needs more points than coefficients")
    return coefficients, spread * (residuals / (len(x) - terms))
