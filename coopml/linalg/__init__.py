"""Linear algebra on batches of matrices, with the names and arguments of `numpy.linalg`."""

import typing as _typing

from numpy.linalg import LinAlgError

from .._functions._products import matmul, tensordot, vecdot
from .._functions._views import matrix_transpose
from ._factorisations import (
    EighResult,
    QRResult,
    SVDResult,
    cholesky,
    eigh,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from ._norms import cond, matrix_norm, norm, vector_norm
from ._products import cross, diagonal, multi_dot, outer, trace
from ._systems import (
    SlogdetResult,
    det,
    inv,
    lstsq,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    tensorinv,
    tensorsolve,
)

__all__ = [
    "EighResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # SciPy asks `hasattr`, and has another way if they are absent.
        advice = (
            ": a general matrix has its eigenvalues only on the host, after np.asarray(x). For a "
            "symmetric or Hermitian one, use eigh or eigvalsh"
        ) * (name in ("eig", "eigvals"))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
