"""Blocked Householder QR of a batch of matrices, whose columns are scaled to about 1."""

import math
from typing import TypeAlias

from .._core import Array
from .._functions._creation import zeros
from .._functions._grids import tril
from .._functions._manipulation import concat
from .._functions._views import broadcast_to
from .._transforms._jit import jit
from . import _kernels
from ._matrices import adjoint, diagonal_of, identity, scale_of

# One workgroup factors a panel, so a tall matrix is cut into chunks of about so many rows.
_CHUNK = 1024

Blocks: TypeAlias = list[tuple[Array, Array]]  # V and T for each factor `I - V T V^H`
Q: TypeAlias = list[Blocks]  # for each level of chunks, from the shortest


def _reflect(a: Array) -> tuple[Array, Blocks]:
    """Overwrites `a`. It gives R, and the factors of Q."""
    count, m, n = a.shape
    # A very tall panel is narrower, so that its one workgroup is not stopped by a watchdog.
    width, steps = min(_kernels.panel_width(a), math.isqrt(2**26 // m) or 1), min(m, n)
    r, blocks = zeros((count, steps, n), a.dtype, device=a.device), []
    for k in range(0, steps, width):
        end = min(k + width, steps)
        v, rest = a[:, k:, k:end], a[:, k:, end:]
        t = zeros((count, end - k, end - k), a.dtype, device=a.device)
        _kernels.qr(v, r[:, k:end, k:end], t)
        if end < n:
            rest -= v @ (adjoint(t) @ (adjoint(v) @ rest))
            r[:, k:end, end:] = rest[:, : end - k]
        blocks.append((v, t))
    return r, blocks


def _apply(blocks: Blocks, x: Array) -> Array:
    """Q times `x`, which is extended with zeros to Q's height."""
    out = zeros((len(x), blocks[0][0].shape[1], x.shape[2]), x.dtype, device=x.device)
    out[:, : x.shape[1]] = x
    for v, t in reversed(blocks):
        rows = out[:, -v.shape[1] :]
        rows -= v @ (t @ (adjoint(v) @ rows))
    return out


def factor(a: Array, whole: bool = False) -> tuple[Array, Q]:
    """Overwrites `a`, and gives R and Q. Unless `whole`, Q is only as wide as R is tall."""
    count, m, n = a.shape
    height = max(_CHUNK, 4 * n)
    if whole or m < 2 * height:
        r, blocks = _reflect(a)
        return r, [blocks]
    split = m - m % height
    r, blocks = _reflect(a[:, :split].reshape(-1, height, n))
    # The chunks' triangles and the rows left over make a shorter matrix with the same R.
    r, q = factor(concat([r.reshape(count, -1, n), a[:, split:]], 1))
    return r, [*q, blocks]


def multiply(q: Q, x: Array) -> Array:
    count, n, columns = x.shape
    x = _apply(q[0], x)
    for blocks in q[1:]:
        split = len(blocks[0][0]) // count * n
        chunks = _apply(blocks, x[:, :split].reshape(-1, n, columns))
        x = concat([chunks.reshape(count, -1, columns), x[:, split:]], 1)
    return x


@jit
def qr(a: Array, columns: int) -> tuple[Array, Array]:
    """So many columns of Q, and R."""
    scales = scale_of(a, (1,))
    r, q = factor(a / scales, columns > min(a.shape[1:]))
    start = broadcast_to(identity(columns, a), (len(a), columns, columns))
    return multiply(q, start) if columns else a[..., :0].copy(), r * scales


@jit
def reflectors(a: Array) -> tuple[Array, Array]:
    """R with the reflectors below it, and their factors, as LAPACK stores them."""
    scales = scale_of(a, (1,))
    work = a / scales
    r, blocks = _reflect(work)
    packed = tril(work, -1)
    packed[:, : r.shape[1]] += r * scales
    return packed, concat([diagonal_of(t) for _, t in blocks], 1)
