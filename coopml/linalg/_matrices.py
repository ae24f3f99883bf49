"""Checking the arguments of `linalg`, and small operations on batches of matrices."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.linalg import LinAlgError

from .. import _core
from .._array._device_checks import Check
from .._array._dtypes import DType, default_float, finfo, is_float, result_type
from .._core import Array
from .._functions._complex import real
from .._functions._creation import Operand, as_array
from .._functions._elementwise import clip
from .._functions._grids import eye, tril
from .._functions._views import diagonal


def inexact(x: Array) -> DType:
    """The dtype in which `x` is factored."""
    if is_float(x.dtype) and x.dtype.itemsize == 2:
        return np.dtype(np.float32)
    return x.dtype if x.dtype.kind in "fc" else default_float(x.device)


def common(*arrays: Array) -> list[Array]:
    dtype = result_type(*map(inexact, arrays))
    return [x.astype(dtype, copy=False) for x in arrays]


def matrices(name: str, x: Operand, square: bool = False) -> Array:
    a = as_array(x)
    if a.ndim < 2:
        raise LinAlgError(f"{name} takes arrays of at least two axes, not of shape {a.shape}")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"{name} takes square matrices, not shape {a.shape}")
    return a.astype(inexact(a), copy=False)


def batched(a: Array) -> Array:
    """`a` with exactly one axis before its matrices."""
    return a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:])


def unbatched(x: Array, batch: Sequence[int]) -> Array:
    shape = (*batch, *x.shape[1:])
    return x.reshape(shape) if shape else x.reshape(())[()]


def failure(message: str) -> Callable[[Array], None]:
    """A function that waits, and raises LinAlgError if any of its flags is set."""
    check = Check(lambda *_: LinAlgError(message))
    return lambda flags: check.now(flags, 0, 1) if flags.size else None


def any_of(x: Array) -> Array:
    """A flag for each matrix or vector of a batch, as an integer, which is what checks take."""
    return _core.reduce("any", x, range(1, x.ndim), False, None).astype(np.int32)


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def diagonal_of(a: Array) -> Array:
    return diagonal(a, 0, -2, -1)


def identity(n: int, like: Array) -> Array:
    return eye(n, dtype=like.dtype, device=like.device)


def from_lower(a: Array) -> Array:
    """The Hermitian matrices that have these lower triangles."""
    below = tril(a, -1)
    on_diagonal = eye(a.shape[-1], dtype=bool, device=a.device)
    return _core.where(on_diagonal, real(a), below + adjoint(below))


def power_of_two(size: Array) -> Array:
    """A power of two near `size`, so that dividing by it rounds nothing."""
    limit = -math.log2(finfo(size.dtype).smallest_normal) - 1
    return _core.exp2(clip(_core.floor(_core.log2(size)), -limit, limit))


def scale_of(a: Array, axes: Sequence[int]) -> Array:
    """A power of two near the largest magnitude, or NaN."""
    return power_of_two(_core.reduce("max", abs(a), axes, True, None))
