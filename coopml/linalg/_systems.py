"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from .. import _core
from .._array._dtypes import default_integer, finfo
from .._core import Array
from .._functions._creation import Operand, as_array, as_arrays, full, zeros
from .._functions._grids import eye
from .._functions._views import broadcast_shapes, broadcast_to, moveaxis
from .._transforms._jit import jit
from . import _primitives
from ._factorisations import svd
from ._matrices import adjoint, batched, common, failure, identity, matrices, unbatched

_singular = failure("Singular matrix")
_UNSET: Any = np._NoValue


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solve(a: Operand, b: Operand) -> Array:
    """The x with `a @ x = b`, where `b` is one vector, or matrices that broadcast with `a`.

    It raises LinAlgError if elimination meets a pivot of exactly zero.
    """
    a, b = common(*as_arrays(a, b))
    a = matrices("solve", a, square=True)
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not match")
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if a.ndim == 2 and b.ndim > 2 and b.size:  # One factorisation serves them all.
        columns = moveaxis(b, -2, 0)
        return moveaxis(solve(a, columns.reshape(len(a), -1)).reshape(columns.shape), 0, -2)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x if x.shape[:-2] == batch else broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    if not a.size:
        return b.copy()
    x, fails = _primitives.solve(batched(a), batched(b))
    _singular(fails)
    return unbatched(x, batch)


def inv(a: Operand) -> Array:
    """The inverse. It raises LinAlgError where `solve` does."""
    a = matrices("inv", a, square=True)
    if not (n := a.shape[-1]):
        return a.copy()
    # The identity's rows are windows on one vector, which saves a matrix of memory.
    line = eye(1, 2 * n - 1, n - 1, a.dtype, device=a.device)
    return solve(a, _core.strided(line, (n, n), (-1, 1), n - 1))


def _determinant(name: str, x: Operand) -> list[Array]:
    a = matrices(name, x, square=True)
    if a.size:
        return [unbatched(each, a.shape[:-2]) for each in _primitives.determinant(batched(a))]
    values = (1, a.dtype), (1, a.dtype), (0, np.finfo(a.dtype).dtype)
    return [full(a.shape[:-2], *each, device=a.device)[()] for each in values]


def det(a: Operand) -> Array:
    """The determinant."""
    return _determinant("det", a)[0]


def slogdet(a: Operand) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude, which cannot overflow."""
    return SlogdetResult(*_determinant("slogdet", a)[1:])


def matrix_power(a: Operand, n: int) -> Array:
    """`a` multiplied by itself `n` times. A negative `n` takes the inverse."""
    a, n = as_array(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power takes square matrices, not shape {a.shape}")
    if n == 0:
        return broadcast_to(identity(a.shape[-1], a), a.shape).copy()
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Array:
    """The x with `tensordot(a, x, x.ndim) = b`, once the `axes` of `a` are moved to its end."""
    a, b = as_arrays(a, b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinAlgError(f"tensorsolve: {a.shape} is no square matrix after {b.ndim} axes")
    return solve(a.reshape((math.prod(shape),) * 2), b.reshape(b.size)).reshape(shape)


def tensorinv(a: Operand, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    a = as_array(a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


def _significant(s: Array, a: Array, rtol: Any) -> Array:
    """Which singular values exceed `rtol` times the largest. None stands for rounding errors."""
    if rtol is None:
        rtol = max(a.shape[-2:]) * finfo(s.dtype).eps
    return s > s[..., :1] * (
        rtol if isinstance(rtol, int | float) else as_arrays(rtol, s)[0][..., None]
    )


@jit
def _reciprocals(s: Array, kept: Array) -> Array:
    return _core.where(kept, 1 / _core.where(kept, s, 1), 0)


def pinv(
    a: Operand,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = _UNSET,
) -> Array:
    """The pseudo-inverse. Singular values up to `rcond` or `rtol` times the largest count as zero.

    By default that is `max(M, N) * eps`, but 1e-15 in double precision unless `rtol=None`.
    """
    a = matrices("pinv", a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: give rcond or rtol, not both")
    if rtol is _UNSET:
        rtol = 1e-15 if rcond is None and finfo(a.dtype).bits == 64 else rcond
    u, s, vh = svd(a, False, True, hermitian)
    return (adjoint(vh) * _reciprocals(s, _significant(s, a, rtol))[..., None, :]) @ adjoint(u)


def matrix_rank(
    A: Operand, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Array:
    """The number of singular values above `tol`, or above `rtol` times the largest.

    By default, `rtol` is `max(M, N) * eps`.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    a = as_array(A)
    if a.ndim < 2:
        return (a != 0).any().astype(default_integer(a.device))
    s = svd(a, compute_uv=False, hermitian=hermitian)
    kept = _significant(s, a, rtol) if tol is None else s > as_arrays(tol, s)[0][..., None]
    return kept.sum(axis=-1)


def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The shortest x that minimises `|a @ x - b|`, the squared residuals, rank and singular values.

    Singular values up to `rcond` times the largest count as zero; by default, `max(M, N) * eps`.
    The residuals are empty unless `a` is tall and of full rank. Under `jit`, being tall is enough.
    """
    a, b = common(*as_arrays(a, b))
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(
            f"lstsq takes a matrix and as many rows of b, not {a.shape} and {b.shape}"
        )
    u, s, vh = svd(a, False)
    kept = _significant(s, a, finfo(s.dtype).eps if rcond is not None and rcond < 0 else rcond)
    columns = b if b.ndim == 2 else b[:, None]
    x = adjoint(vh) @ (_reciprocals(s, kept)[:, None] * (adjoint(u) @ columns))
    rank, (m, n) = kept.sum(dtype=np.int32), a.shape
    if m > n and (_core.is_tracing() or int(rank) == n):
        residuals = _core.square(abs(a @ x - columns)).sum(axis=0)
    else:
        residuals = zeros(0, s.dtype, device=a.device)
    return x if b.ndim == 2 else x[:, 0], residuals, rank, s
