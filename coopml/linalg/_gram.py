"""CholeskyQR2: an orthonormal basis of a tall matrix, from two of its Gram matrices.

Nearly all its work is in matmul. Where it succeeds it is as exact as Householder's QR, but it
needs a condition number below about `eps ** -0.5`.
"""

from .. import _core
from .._core import Array
from .._functions._views import broadcast_to
from .._transforms._jit import jit
from ._elimination import cholesky, substitute_back
from ._matrices import adjoint, any_of, identity


def _upper_factor(gram: Array) -> Array:
    """The upper triangular U with `gram = U U^H`."""
    return cholesky(gram[:, ::-1, ::-1])[0][:, ::-1, ::-1].copy()


@jit
def factor(a: Array) -> tuple[Array, Array, Array, Array]:
    """B, C and R with `a = B C R` and `B C` orthonormal, and whether that failed for each."""
    first = _upper_factor(adjoint(a) @ a)
    basis = adjoint(substitute_back(first, adjoint(a))[0])
    gram = adjoint(basis) @ basis
    ones = broadcast_to(identity(a.shape[2], a), gram.shape)
    # This near the identity, one more pass is enough, and an inverse is exact enough for it.
    fails = any_of(~(_core.square(abs(gram - ones)).sum(axis=(1, 2), keepdims=True) < 0.25))
    second = _upper_factor(gram)
    return basis, adjoint(substitute_back(second, ones)[0]), adjoint(first @ second), fails
