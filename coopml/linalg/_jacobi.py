"""Eigenvalues and singular values of a batch of matrices, by two-sided block Jacobi rotations."""

import math
from typing import TypeAlias

from .. import _core
from .._array._dtypes import finfo
from .._array._indexing import take_along_axis
from .._core import Array
from .._functions._complex import real
from .._functions._creation import empty
from .._functions._views import broadcast_to, unstack
from .._transforms._jit import jit
from . import _gram, _householder, _kernels
from ._matrices import (
    adjoint,
    any_of,
    diagonal_of,
    failure,
    from_lower,
    identity,
    power_of_two,
)

_LEAST_FOR_GRAM = 4, 2**16  # rows for each column, and elements
_TILE_SWEEPS = 60  # at most, for a matrix of one tile
_Basis: TypeAlias = _householder.Q | tuple[Array, Array] | None
_unconverged = failure("Jacobi's rotations did not converge")


def _is_one_tile(a: Array) -> bool:
    return a.shape[2] <= _kernels.tile_side(a)


def _digits(a: Array) -> int:
    return -round(math.log2(finfo(a.dtype).eps))


def _scaled(a: Array) -> tuple[Array, Array]:
    """`a` over its scale, and the scale. A matrix that is not finite gives zeros and NaN."""
    largest = _core.reduce("max", abs(a), (1, 2), True, None)
    scale = _core.where(_core.isfinite(largest), power_of_two(largest), math.nan)
    return _core.where(_core.isnan(scale), 0, a / scale), scale


def _diagonalise(a: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    """U, d and V with `a = U diag(d) V^H`, in no order. It may overwrite `a`."""
    if _is_one_tile(a):
        count, n, _ = a.shape
        vectors = empty((count, 2 - hermitian, n, n), a.dtype, device=a.device)
        v, moved = vectors[:, 0], empty((count, 1, 1), a.dtype, device=a.device)
        u, is_rough = v if hermitian else vectors[:, 1], not hermitian and n > 8
        work = a.copy() if is_rough else a
        _kernels.jacobi(work, u, v, moved, 0, _TILE_SWEEPS, -2 * _digits(a))
        return _polish(a, vectors) if is_rough else (u, diagonal_of(work), v)
    work, vectors = _start(a, hermitian)
    # Clusters of equal values take the most sweeps, and about two thirds of these.
    sweeps = (a.shape[1].bit_length() + 1) * (3 + _digits(a) // 16)
    # A trace cannot stop early, but the kernels skip what is diagonal already.
    for _ in range(sweeps if _core.is_tracing() else 3 * sweeps):
        moved = _sweep(work, vectors, hermitian)
        if not _core.is_tracing() and not moved.numpy().any():
            break
    else:
        _unconverged(moved)
    del work
    return _polish(a, vectors)


@jit
def _start(a: Array, hermitian: bool) -> tuple[Array, Array]:
    count, n, _ = a.shape
    norm = _core.sqrt(_core.square(abs(a)).sum(axis=(1, 2), keepdims=True))
    return a / power_of_two(norm), broadcast_to(
        identity(n, a), (count * (2 - hermitian), n, n)
    ).copy()


@jit
def _sweep(a: Array, vectors: Array, hermitian: bool) -> Array:
    """Rotates every pair of rows and columns once, and tells whether any needed it."""
    (count, n, _), side = a.shape, _kernels.tile_side(a)
    pairs = -(-n // side)
    right = empty((count * pairs, side, side), a.dtype, device=a.device)
    left = right if hermitian else empty(right.shape, a.dtype, device=a.device)
    moved = empty((count, 2 * pairs - 1, pairs), a.dtype, device=a.device)
    # The norm is about 1, so all the elements below the floor add up to one rounding error.
    floor = -_digits(a) - n.bit_length()
    for round in range(2 * pairs - 1):
        flags = moved[:, round : round + 1]
        _kernels.jacobi(a, left, right, flags, round, 1, floor)
        _kernels.rotate(a, left, right, flags, vectors, round)
    return any_of(moved != 0)


@jit
def _polish(a: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """Removes most of the rounding errors that many rotations have left."""
    count, n, _ = a.shape
    vectors = vectors.reshape(count, -1, n, n)
    for q in unstack(vectors, axis=1):  # Newton's step towards the nearest unitary matrix
        q += q @ ((identity(n, a) - adjoint(q) @ q) / 2)
    v, u = vectors[:, 0], vectors[:, -1]
    return u, (adjoint(u).mT * (a @ v)).sum(axis=1), v


def _order(values: Array, descending: bool) -> tuple[Array, Array]:
    values, positions = _core.sort(values, descending, values.shape[1], True, True)
    return values, positions[:, None]


def _columns(a: Array, positions: Array) -> Array:
    return take_along_axis(a, positions, 2)


@jit(checks=False)
def _sorted_eigenpairs(d: Array, v: Array, scale: Array) -> tuple[Array, Array]:
    values, order = _order(real(d), False)
    return values * scale[:, 0], _columns(v, order) + 0 * scale


@jit
def _scaled_hermitian(a: Array) -> tuple[Array, Array]:
    return _scaled(from_lower(a))


def _eigh(a: Array) -> tuple[Array, Array]:
    a, scale = _scaled_hermitian(a)
    _, d, v = _diagonalise(a, True)
    del a
    return _sorted_eigenpairs(d, v, scale)


_eigh_at_once = jit(_eigh)


def eigh(a: Array) -> tuple[Array, Array]:
    return (_eigh_at_once if _is_one_tile(a) else _eigh)(a)


@jit
def _square(a: Array, whole: bool) -> tuple[Array, _householder.Q | None, Array, Array]:
    """A square matrix with the singular values of a tall one, its Q, and its scale."""
    a, scale = _scaled(a)
    r, q = (a, None) if a.shape[1] == a.shape[2] else _householder.factor(a, whole)
    return r, q, scale, any_of(_core.isnan(scale))


@jit
def _square_by_gram(a: Array) -> tuple[Array, tuple[Array, Array], Array, Array]:
    a, scale = _scaled(a)
    basis, correction, r, fails = _gram.factor(a)
    return r, (basis, correction), scale, fails


@jit(checks=False)
def _sorted_triplets(
    u: Array, d: Array, v: Array, q: _Basis, scale: Array, columns: int
) -> tuple[Array, Array, Array]:
    values, order = _order(abs(d), True)
    u *= _core.where(d == 0, 1, _core.sign(d))[:, None]
    if q and not _is_one_tile(v):
        # So that the vectors' signs do not depend on which way the square was found.
        phases = _core.sign(take_along_axis(v, abs(v).argmax(axis=1, keepdims=True), 1)).conj()
        u, v = u * phases, v * phases
    u = _columns(u, order)
    count, n, _ = u.shape
    if columns > n:
        u, corner = broadcast_to(identity(columns, u), (count, columns, columns)).copy(), u
        u[:, :n, :n] = corner
    if q and columns:
        u = q[0] @ (q[1] @ u) if isinstance(q, tuple) else _householder.multiply(q, u)
    return u, values * scale[:, 0], take_along_axis(adjoint(v), order.mT, 1)


def _best_square(a: Array, whole: bool) -> tuple[Array, _Basis, Array, Array]:
    (_, m, n), (ratio, size) = a.shape, _LEAST_FOR_GRAM
    # Only the host can turn to another way.
    if m >= ratio * n and m * n >= size and not whole and not _core.is_tracing():
        found = _square_by_gram(a)
        if not found[3].numpy().any():
            return found
        del found
    return _square(a, whole)


def _svd(a: Array, columns: int) -> tuple[Array, Array, Array, Array]:
    r, q, scale, not_finite = _best_square(a, columns > a.shape[2])
    u, d, v = _diagonalise(r, False)
    del r
    return *_sorted_triplets(u, d, v, q, scale, columns), not_finite


_svd_at_once = jit(_svd)


def svd(a: Array, columns: int) -> tuple[Array, Array, Array, Array]:
    """So many columns of U, then S and V^H, and whether each matrix is not finite.

    The matrices are no wider than tall. For no columns, U holds nothing of use.
    """
    return (_svd_at_once if _is_one_tile(a) else _svd)(a, columns)
