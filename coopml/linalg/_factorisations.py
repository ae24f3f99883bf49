"""Cholesky, QR, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

import numpy as np

from .. import _core
from .._core import Array
from .._functions._creation import Operand, zeros
from .._functions._grids import eye
from .._functions._manipulation import concat
from .._functions._views import broadcast_to
from . import _primitives
from ._matrices import adjoint, batched, failure, from_lower, matrices, unbatched

_indefinite = failure("Matrix is not positive definite")
_not_finite = failure("SVD did not converge: the matrix holds NaN or infinity")


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _identities(a: Array, rows: int, columns: int) -> Array:
    """A factor of each matrix of an empty array."""
    ones = eye(rows, columns, dtype=a.dtype, device=a.device)
    return broadcast_to(ones, (*a.shape[:-2], rows, columns)).copy()


def _no_values(a: Array) -> Array:
    return zeros((*a.shape[:-2], min(a.shape[-2:])), np.finfo(a.dtype).dtype, device=a.device)


def cholesky(a: Operand, /, *, upper: bool = False) -> Array:
    """The lower triangular L with `a = L @ L^H`, or with `upper` its adjoint.

    Only that triangle of `a` is read. It raises LinAlgError unless `a` is positive definite.
    """
    a = matrices("cholesky", a, square=True)
    if not a.size:
        return a.copy()
    factor, fails = _primitives.cholesky(batched(a.mT if upper else a))
    _indefinite(fails)
    return unbatched(factor.mT if upper else factor, a.shape[:-2])


@overload
def qr(a: Operand, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: Operand, mode: Literal["r"]) -> Array: ...
@overload
def qr(a: Operand, mode: Literal["raw"]) -> tuple[Array, Array]: ...
def qr(a: Operand, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and an upper triangular R, whose product is `a`.

    Q is square in the mode "complete". "r" gives R alone, and "raw" the reflectors, as in NumPy.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    a = matrices("qr", a)
    *batch, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    if mode == "raw" and not a.size:
        return a.mT.copy(), _no_values(a).astype(a.dtype)
    if mode == "raw":
        packed, factors = _primitives.reflectors(batched(a))
        return unbatched(packed.mT, batch), unbatched(factors, batch)
    if a.size:
        needs_q = mode != "r" or _core.recorder() is not None  # as the gradient does
        q, r = (unbatched(x, batch) for x in _primitives.qr(batched(a), k * needs_q))
    else:
        q, r = _identities(a, m, k), _identities(a, k, n)
    if k > r.shape[-2]:
        r = concat([r, zeros((*batch, k - n, n), a.dtype, device=a.device)], -2)
    return r if mode == "r" else QRResult(q, r)


def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    """The eigenvalues of a Hermitian matrix, ascending, and its eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper one.
    """
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"eigh: UPLO must be 'L' or 'U', not {UPLO!r}")
    a = matrices("eigh", a, square=True)
    if not a.size:
        return EighResult(_no_values(a), a.copy())
    pair = _primitives.eigh(batched(a if UPLO in "Ll" else adjoint(a)))
    return EighResult(*(unbatched(x, a.shape[:-2]) for x in pair))


def eigvalsh(a: Operand, UPLO: str = "L") -> Array:
    """The eigenvalues that `eigh` gives."""
    return eigh(a, UPLO).eigenvalues


@overload
def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: Operand, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> Array: ...
def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """U, the singular values S in descending order, and Vh, with `a = (U * S) @ Vh`.

    U and Vh are square with `full_matrices`. Without `compute_uv`, it gives S alone.
    `hermitian` reads only the lower triangle. NaN or infinity raises LinAlgError.
    """
    a = matrices("svd", a, square=hermitian)
    *batch, m, n = a.shape
    k = min(m, n)
    if not a.size:
        if not compute_uv:
            return _no_values(a)
        inner = (m, n) if full_matrices else (k, k)
        return SVDResult(_identities(a, m, inner[0]), _no_values(a), _identities(a, inner[1], n))
    tall = batched(from_lower(a) if hermitian else a if m >= n else a.mT)
    # The gradient of the values needs the vectors.
    columns = (
        k * (_core.recorder() is not None) if not compute_uv else m + n - k if full_matrices else k
    )
    *factors, fails = _primitives.svd(tall, columns)
    _not_finite(fails)
    u, s, vh = (unbatched(x, batch) for x in factors)
    return s if not compute_uv else SVDResult(u, s, vh) if m >= n else SVDResult(vh.mT, s, u.mT)


def svdvals(x: Operand, /) -> Array:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)
