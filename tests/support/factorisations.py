"""Hard matrices, and the errors of their factorisations, for any library with NumPy's `linalg`."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

Matrix = np.typing.NDArray[Any]


def gaussian(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> Matrix:
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    values: Matrix = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
    return values.astype(dtype)


def adjoint(a: Matrix) -> Matrix:
    return a.conj().swapaxes(-1, -2)


def wide(x: Any) -> Matrix:
    """On the host, and in more digits than any dtype of the device's."""
    values = np.asarray(x)
    more = np.longdouble if np.finfo(values.dtype).bits == 64 and values.size < 20000 else float
    return values.astype(np.result_type(values, more))


def hard(kind: str, m: int, n: int, dtype: Any, hermitian: bool = False) -> Matrix:
    """A matrix of one of the KINDS. Hermitian ones are positive semidefinite."""
    info, k, exact = np.finfo(dtype), min(m, n), np.result_type(dtype, float)
    u = np.linalg.qr(gaussian((m, k), exact, 1))[0]
    v = u if hermitian else np.linalg.qr(gaussian((n, k), exact, 2))[0]
    spectra = {
        "ill-conditioned": np.geomspace(1, 100 * float(info.eps), k),
        "rank-deficient": np.arange(k) < k // 3 + 1,
        "unitary": np.ones(k),
        "clustered": 1 + np.arange(k) % 2,
    }
    a = gaussian((m, n), exact)
    if kind in spectra:
        a = u * spectra[kind] @ adjoint(v)
    elif hermitian:
        a = a @ adjoint(a) / n + np.eye(n) / 10
    if kind == "graded":
        a = np.geomspace(1e-6, 1e6, m)[:, None] * a * np.geomspace(1e-6, 1e6, n)
    factors = {"huge": float(info.max) ** 0.8, "tiny": float(info.tiny) ** 0.7, "zeros": 0}
    return (np.ones_like(a) if kind == "ones" else a * factors.get(kind, 1)).astype(dtype)


SINGULAR = ["rank-deficient", "ones", "zeros"]
KINDS = ["plain", "ill-conditioned", "unitary", "clustered", "graded", "huge", "tiny", *SINGULAR]


def _relative(difference: Matrix, a: Matrix) -> float:
    scale = abs(a).max() or 1
    return float(np.linalg.norm(difference / scale) / (np.linalg.norm(a / scale) or 1))


def _skew(q: Matrix) -> float:
    ones = np.eye(q.shape[-1])
    return _relative(adjoint(q) @ q - ones, ones)


def _cholesky(linalg: Any, a: Matrix) -> list[float]:
    lower = wide(linalg.cholesky(a))
    assert not np.triu(lower, 1).any()
    return [_relative(lower @ adjoint(lower) - a, wide(a))]


def _solve(linalg: Any, a: Matrix) -> list[float]:
    b = (a @ gaussian((len(a), 3), a.dtype, 3)).astype(a.dtype)
    x = wide(linalg.solve(a, b))
    return [_relative((wide(a) @ x - b) / np.linalg.norm(x), wide(a))]


def _qr(linalg: Any, a: Matrix) -> list[float]:
    q, r = map(wide, linalg.qr(a))
    assert not np.tril(r, -1).any()
    return [_relative(q @ r - a, wide(a)), _skew(q)]


def _eigh(linalg: Any, a: Matrix) -> list[float]:
    w, v = map(wide, linalg.eigh(a))
    assert (np.diff(w) >= 0).all()
    return [_relative(v * w @ adjoint(v) - a, wide(a)), _skew(v)]


def _svd(linalg: Any, a: Matrix) -> list[float]:
    u, s, vh = map(wide, linalg.svd(a, full_matrices=False))
    assert (np.diff(s, append=0) <= 0).all()
    return [_relative(u * s @ vh - a, wide(a)), _skew(u), _skew(adjoint(vh))]


# Each gives the relative residual, and then how far each unitary factor is from being so.
ERRORS: dict[str, Callable[[Any, Matrix], list[float]]] = {
    "cholesky": _cholesky,
    "solve": _solve,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
}


def lapack() -> Any:
    """SciPy's routines, which unlike NumPy's compute in the dtype that they are given."""
    from scipy import linalg

    return types.SimpleNamespace(
        cholesky=lambda a: linalg.cholesky(a, lower=True),
        solve=lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b),
        qr=lambda a: linalg.qr(a, mode="economic"),
        eigh=lambda a: linalg.eigh(a, driver="evd"),
        svd=linalg.svd,
    )
