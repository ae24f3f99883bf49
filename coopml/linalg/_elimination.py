"""Blocked Cholesky and LU of a batch of matrices. Kernels do the panels, and matmul the rest.

A product fuses with the subtraction after it only if it overlaps nothing that it reads. That
decides how the arrays here lie in memory.
"""

from .. import _core
from .._core import Array
from .._functions._complex import real
from .._functions._creation import empty, empty_like
from .._functions._grids import tril
from .._transforms._jit import jit
from . import _kernels
from ._matrices import adjoint, any_of, diagonal_of


@jit
def cholesky(a: Array) -> tuple[Array, Array]:
    """The factor of the lower triangle, and whether each matrix is not positive definite."""
    n, side = a.shape[1], _kernels.triangle_side(a)
    columns = empty_like(a)  # the factor's transpose
    for k in range(0, n, side):
        block, done = slice(k, k + side), columns[:, :k]
        given = a.mT[:, block, k:]
        panel = given - adjoint(done[..., block]) @ done[..., k:] if k else given
        _kernels.cholesky(panel.mT, columns[:, block, k:].mT, side)
    return tril(columns.mT), any_of(real(diagonal_of(columns)) < 0)


@jit
def _eliminate(a: Array, b: Array | None) -> tuple[Array, Array]:
    """Gaussian elimination of `[a b]`: its upper triangle, and the row that each step exchanged."""
    count, n, _ = a.shape
    total, width = n + (0 if b is None else b.shape[2]), _kernels.panel_width(a)
    pivots = empty((count, 1, n), a.dtype, device=a.device)
    # Column-major, since a panel's threads share out its rows. The two take turns.
    work = [empty((count, total, n), a.dtype, device=a.device).mT for _ in range(1 + (n > width))]
    work[0][..., :n] = a
    if b is not None:
        work[0][..., n:] = b
    for turn, k in enumerate(range(0, n, width)):
        rest = work[turn % 2][:, k:, k:]
        panel, right = rest[..., :width], rest[..., width:]
        chosen, steps = pivots[..., k : k + width], min(width, n - k)
        _kernels.lu(panel, chosen, n)
        if right.size:
            _kernels.exchange(right, chosen)
            corner = panel[:, :steps, :steps]
            _kernels.substitute(corner, right[:, :steps], width, unit_diagonal=True)
        if (end := k + width) < n:
            update = right[:, :width].mT @ panel[:, width:].mT
            work[1 - turn % 2].mT[:, end:, end:] = right[:, width:].mT - update
    if n > width:
        turns = _core.iota(n, "int32", a.device)[:, None] // width
        _core.where(turns % 2 == 0, work[0], work[1], out=work[0])
    return work[0], pivots[:, 0]


def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """The solutions, and whether each matrix is singular."""
    # Two programs, so that the result is allocated after elimination has freed its second array.
    upper, n = _eliminate(a, b)[0], a.shape[1]
    return substitute_back(upper[..., :n], upper[..., n:])


@jit
def substitute_back(upper: Array, b: Array) -> tuple[Array, Array]:
    """The solutions for an upper triangle, and whether each is singular."""
    n, side = upper.shape[1], _kernels.triangle_side(upper)
    x = empty(b.shape, b.dtype, device=b.device)
    for k in reversed(range(0, n if x.size else 0, side)):
        end = min(k + side, n)
        rows, given = upper[:, k:end], b[:, k:end]
        x[:, k:end] = given - rows[..., end:] @ x[:, end:] if end < n else given
        # An upper triangle is a lower one, read backwards.
        _kernels.substitute(rows[..., k:end][:, ::-1, ::-1], x[:, k:end][:, ::-1], side)
    return x, any_of(diagonal_of(upper) == 0)


@jit
def determinant(a: Array) -> tuple[Array, Array, Array]:
    """The determinants, their signs, and the logarithms of their magnitudes."""
    upper, pivots = _eliminate(a, None)
    stays = real(pivots) == _core.iota(a.shape[1], "int32", a.device) % _kernels.panel_width(a)
    factors = _core.where(stays, diagonal_of(upper), -diagonal_of(upper))
    sign, logarithm = _core.sign(factors).prod(axis=1), _core.log(abs(factors)).sum(axis=1)
    # The plain product is more exact, unless it leaves the dtype's range on the way.
    plain, safe = factors.prod(axis=1), sign * _core.exp(logarithm)
    return _core.where(abs(plain - safe) < abs(safe) / 64, plain, safe), sign + 0, logarithm
