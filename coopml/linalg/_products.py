"""The products and diagonals whose form in `linalg` differs from that in `coopml`."""

from __future__ import annotations

from collections.abc import Iterable

from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from .._core import Array
from .._functions import _reductions, _views
from .._functions._creation import Operand, as_arrays, into
from .._functions._manipulation import stack
from .._transforms._jit import jit


def diagonal(x: Operand, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal, `offset` places above the main one."""
    return _views.diagonal(x, offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of each matrix's `diagonal`."""
    return _reductions.trace(x, offset, -2, -1, dtype)


def outer(x1: Operand, x2: Operand, /) -> Array:
    """The outer product of two vectors."""
    a, b = as_arrays(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"linalg.outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of length 3 along `axis`. The other axes broadcast."""
    a, b = (_views.moveaxis(x, axis, -1) for x in as_arrays(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}")
    return _views.moveaxis(_cross(a, b), -1, axis)


@jit
def _cross(a: Array, b: Array) -> Array:
    pairs = (1, 2), (2, 0), (0, 1)
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


def multi_dot(arrays: Iterable[Operand], *, out: Array | None = None) -> Array:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    chain = as_arrays(*arrays)
    count = len(chain)
    if count < 2:
        raise ValueError(f"multi_dot takes at least two arrays, not {count}")
    if any(x.ndim != 2 for x in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot takes matrices, not shapes {[x.shape for x in chain]}")
    sizes = [(1, *chain[0].shape)[-2], *map(len, chain[1:]), (*chain[-1].shape, 1)[1]]
    # For each run of the chain, its least cost and where that splits it.
    best = {(i, i + 1): (0, 0) for i in range(count)}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        k = best[i, j][1]
        return product(i, k) @ product(k, j) if k else chain[i]

    return into(out, product(0, count))
