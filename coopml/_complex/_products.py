"""A complex matrix product is one real product, with no more arithmetic than it needs."""

import math
from typing import Any

from .. import _core
from .._array._dtypes import DType, real_dtype, result_type
from .._core import Array, as_complex, as_pairs, where
from .._functions._creation import as_arrays
from .._transforms._jit import jit
from ._parts import is_imaginary, join


def matmul(a: Any, b: Any, dtype: DType | None, precision: Any) -> Array:
    a, b = as_arrays(a, b)
    natural = result_type(a, b)
    result = natural if dtype is None else dtype
    if natural.kind != "c":
        return _core.matmul(a, b, None, real_dtype(result), precision).astype(result, copy=False)
    if result.kind != "c":
        raise TypeError(f"matmul: cannot cast the result from {natural} to {result}")
    product = _product(a, b, real_dtype(result), precision)
    return product if product.ndim else product[()]


@jit
def _product(a: Array, b: Array, dtype: DType, precision: Any) -> Array:
    # The core checks the shapes. Nothing reads this, so it is dropped from the trace.
    shape = _core.matmul(a.real, b.real, None, None, precision).shape
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    (m, k), n = a.shape[-2:], b.shape[-1]

    def multiply(left: Array, right: Array, *axes: int) -> Array:
        product = _core.matmul(left, right, None, dtype, precision)
        return product.reshape(*product.shape[:-2], *axes)

    if a.dtype.kind != "c":
        return as_complex(multiply(a, _interleaved(b), m, n, 2)).reshape(shape)
    if b.dtype.kind == "c" and b.size <= max(a.size, math.prod(shape)):
        # The real part of each term of `a` meets a row of `b`, and the imaginary one 1j times it.
        x, y = (as_pairs(b)[..., None, :, part, None] for part in (0, 1))
        second = is_imaginary(b.device)
        rows = where(second[:, None, None], where(second, x, -y), where(second, y, x))
        right = rows.reshape(*b.shape[:-2], 2 * k, 2 * n)
        return as_complex(multiply(_interleaved(a), right, m, n, 2)).reshape(shape)
    # A large `b` is read as it lies, by one row for each part of a row of `a`.
    left = as_pairs(a).mT.reshape(*a.shape[:-2], 2 * m, k)
    if b.dtype.kind != "c":
        return as_complex(multiply(left, b, m, 2, n).mT).reshape(shape)
    p = multiply(left, _interleaved(b), m, 2, n, 2)
    return join(p[..., 0, :, 0] - p[..., 1, :, 1], p[..., 0, :, 1] + p[..., 1, :, 0]).reshape(shape)


def _interleaved(z: Array) -> Array:
    return as_pairs(z).reshape(*z.shape[:-1], 2 * z.shape[-1])
