"""The factorisations as primitives, and their gradients. All take a batch with one axis."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Array
from .._functions._complex import conj, real
from .._functions._creation import empty_like, zeros_like
from .._functions._grids import eye, tril
from .._functions._manipulation import concat
from .._functions._views import broadcast_to
from .._transforms._primitives import gradient_of, primitive
from . import _elimination, _householder, _jacobi
from ._matrices import adjoint, diagonal_of, from_lower, identity

_LARGEST_WHOLE = 2**25  # bytes of a batch


def _in_thirds(factor: Callable[[Array, int], tuple[Array, ...]]) -> Callable[..., Any]:
    """Small matrices take five times their size in scratch, so a large batch goes in pieces."""

    @functools.wraps(factor)
    def run(a: Array, columns: int) -> tuple[Array, ...]:
        if len(a) == 1 or a.nbytes <= _LARGEST_WHOLE:
            return factor(a, columns)
        step, results = -(-len(a) // 3), list[Array]()
        for start in range(0, len(a), step):
            parts = factor(a[start : start + step], columns)
            results = results or [empty_like(x, shape=(len(a), *x.shape[1:])) for x in parts]
            for i, result in enumerate(results):
                result[start : start + step] = parts[i]
            del parts
        return tuple(results)

    return run


cholesky = primitive(_elimination.cholesky)
solve = primitive(_elimination.solve)
determinant = primitive(_elimination.determinant)
qr = primitive(_in_thirds(_householder.qr))
reflectors = primitive(_householder.reflectors)
eigh = primitive(_jacobi.eigh)
svd = primitive(_in_thirds(_jacobi.svd))


def _solved(a: Array, b: Array) -> Array:
    x: Array = solve(a, b)[0]
    return x


def _or_zeros(dy: tuple[Array | None, ...], y: tuple[Array, ...]) -> list[Array]:
    return [zeros_like(x) if dx is None else dx for dx, x in zip(dy, y, strict=False)]


def _on_diagonal(x: Array) -> Array:
    return _core.where(eye(x.shape[1], dtype=bool, device=x.device), x[:, None], 0)


def _lower_half(a: Array) -> Array:
    return tril(a, -1) + _on_diagonal(real(diagonal_of(a)) / 2)


def _by_lower_triangle(gradient: Array) -> Array:
    """Only the lower triangle was read, and it stood for the upper one too."""
    return _lower_half(gradient + adjoint(gradient))


def _quotient(x: Array, gaps: Array) -> Array:
    """`x / gaps`, but zero where they are zero: equal values leave their vectors undetermined."""
    return _core.where(gaps == 0, 0, x / _core.where(gaps == 0, 1, gaps))


@gradient_of("cholesky", "a")
def _(dy: Any, y: Any) -> Array:
    upper = adjoint(y[0])
    half = _solved(upper, _lower_half(upper @ tril(dy[0])))
    return _by_lower_triangle(_solved(upper, adjoint(half)))


@gradient_of("solve", "a b")
def _(dy: Any, a: Array, y: Any, wanted: Any) -> tuple[Array | None, Array]:
    db = _solved(adjoint(a), dy[0])
    return -db @ adjoint(y[0]) if "a" in wanted else None, db


@gradient_of("determinant", "a")
def _(dy: Any, a: Array, y: Any) -> Array:
    factor = 0 if dy[2] is None else dy[2]
    if dy[0] is not None:
        factor = factor + dy[0] * conj(y[0])
    if dy[1] is not None:  # A sign can only turn.
        turn = dy[1] * conj(y[1])
        factor = factor + (turn - real(turn))
    inverse = _solved(adjoint(a), broadcast_to(identity(a.shape[1], a), a.shape))
    return inverse * _core.positive(factor)[:, None, None]


@gradient_of("qr", "a")
def _(dy: Any, a: Array, y: Any) -> Array:
    (q, r), (dq, dr) = y, _or_zeros(dy, y)
    k = r.shape[1]
    if q.shape[2] != k:
        raise TypeError("qr has a gradient only in the mode 'reduced', which gives Q as well")
    # The columns of a wide matrix after its first square are only multiplied by Q^H.
    dq = dq + a[..., k:] @ adjoint(dr[..., k:])
    inner = r[..., :k] @ adjoint(dr[..., :k]) - adjoint(dq) @ q
    square = adjoint(_solved(r[..., :k], adjoint(dq + q @ from_lower(inner))))
    return concat([square, q @ dr[..., k:]], 2)


@gradient_of("eigh", "a")
def _(dy: Any, y: Any) -> Array:
    (w, v), (dw, dv) = y, dy
    inner = 0 if dw is None else _on_diagonal(dw)
    if dv is not None:
        inner = inner + _quotient(adjoint(v) @ dv, w[:, None] - w[..., None])
    return _by_lower_triangle(v @ inner @ adjoint(v))


@gradient_of("svd", "a")
def _(dy: Any, y: Any) -> Array:
    u, s, vh = y[:3]
    if dy[0] is None and dy[2] is None:
        return (u[..., : s.shape[1]] * dy[1][:, None]) @ vh  # type: ignore[no-any-return]
    if u.shape[2] > s.shape[1]:
        raise TypeError("svd's vectors have a gradient only with full_matrices=False")
    du, ds, dvh = _or_zeros(dy, y[:3])
    left, right = adjoint(u) @ du, vh @ adjoint(dvh)
    skew_left, skew_right = left - adjoint(left), right - adjoint(right)
    inner = _quotient(skew_left + skew_right, 2 * (s[:, None] - s[..., None]))
    inner = inner + _quotient(skew_left - skew_right, 2 * (s[:, None] + s[..., None]))
    outside = _quotient(du - u @ left, s[:, None]) if u.shape[1] > u.shape[2] else 0
    return (u @ (inner + _on_diagonal(ds)) + outside) @ vh  # type: ignore[no-any-return]
