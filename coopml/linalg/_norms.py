"""Norms and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from numpy.linalg import LinAlgError

from .. import _core
from .._array._dtypes import float_dtype, working_dtype
from .._core import Array
from .._functions import _reductions
from .._functions._creation import Operand, as_array
from .._functions._views import Axes, axes_of, broadcast_to, expand_dims, moveaxis, squeeze
from .._transforms._jit import jit
from . import _primitives
from ._factorisations import svdvals
from ._matrices import batched, identity, matrices, unbatched


@jit
def _vector_norm(x: Array, order: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    x = abs(x) if x.dtype.kind == "c" else x
    dtype = float_dtype(x)
    sizes = abs(x.astype(working_dtype(dtype), copy=False))
    if order == math.inf and not x.size:
        order = 1
    if math.isinf(order):
        norm = _core.reduce("max" if order > 0 else "min", sizes, axes, keepdims, None)
    elif order == 2:
        squares = _reductions.sum(sizes * sizes, axes, keepdims=keepdims)
        # At zero, this makes the gradient 0 and not NaN.
        norm = _core.sqrt(_core.relu(squares))
    elif order in (0, 1):
        norm = _reductions.sum(sizes if order else sizes != 0, axes, sizes.dtype, keepdims=keepdims)
    else:
        norm = _reductions.sum(sizes**order, axes, keepdims=keepdims) ** (1 / order)
    return norm.astype(dtype, copy=False)


def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """`sum(abs(x)**ord) ** (1 / ord)` along the axes. `ord` may be 0, which counts, or infinite."""
    if isinstance(ord, str):
        raise ValueError(f"a vector has no norm of order {ord!r}")
    x = as_array(x)
    return _vector_norm(x, 2.0 if ord is None else float(ord), axes_of(x, axis), keepdims)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """`vector_norm` along one axis, or `matrix_norm` along two. By default, all values' 2-norm."""
    x = as_array(x)
    axes = axes_of(x, axis)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(f"norm takes one axis or two, not {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("f", "fro")):
        return _vector_norm(x, 2.0, axes, keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if ord in (2, -2, "nuc"):
        order = 1.0 if ord == "nuc" else math.copysign(math.inf, ord)
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        result = _vector_norm(values, order, (values.ndim - 1,), False)
        return expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"a matrix has no norm of order {ord!r}")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = _vector_norm(x, 1.0, (summed,), True)
    result = _vector_norm(sums, math.copysign(math.inf, ord), (compared,), True)
    return result if keepdims else squeeze(result, axes)[()]


def cond(x: Operand, p: float | str | None = None) -> Array:
    """The norm of order `p` of each matrix, times that of its inverse. By default, `p` is 2."""
    by_values = p in (None, 2, -2)
    a = matrices("cond", x, square=not by_values)
    if 0 in a.shape[-2:]:
        raise LinAlgError(f"cond: an empty matrix, of shape {a.shape}, has no condition number")
    if by_values or p == "nuc":
        s = svdvals(a)
        if by_values:
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            ratio = s.sum(axis=-1) * (1 / s).sum(axis=-1)
    else:
        batch = batched(a)
        ones = broadcast_to(identity(a.shape[-1], a), batch.shape)
        inverse, singular = _primitives.solve(batch, ones) if a.size else (batch, 0)
        ratio = norm(batch, p, (1, 2)) * norm(inverse, p, (1, 2))
        ratio = unbatched(_core.where(singular != 0, math.nan, ratio), a.shape[:-2])
    is_infinite = _core.isnan(ratio) & ~_core.isnan(a).any(axis=(-2, -1))
    return _core.where(is_infinite, math.inf, ratio)[()]
