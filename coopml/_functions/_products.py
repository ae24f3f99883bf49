"""Matrix and tensor products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import can_cast, dtype_of, result_type
from .._core import Array
from . import _subscripts
from ._contraction import contract
from ._creation import Operand, as_arrays, asarray
from ._views import row_major

Precision: TypeAlias = Literal["highest", "high", "half"]


def matmul(
    a: Operand,
    b: Operand,
    /,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "highest",
) -> Array:
    """The matrix product, with NumPy's rules for vectors and batches.

    float16 and bfloat16 products are summed in float32, and int8 products in int32; `dtype` is
    the result's, so `dtype=float32` or `dtype=int32` returns the accumulators unrounded. `out` may
    overlap an operand, and does not stand in for `dtype`.

    `precision` applies to float32 operands. "highest" is float32 arithmetic. "high" splits each
    operand into float16 parts for the matrix cores, and is about as accurate. "half" rounds
    the operands to float16's precision once. Both keep float32's range.
    """
    return _core.matmul(a, b, out, dtype, precision)


def linear(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    activation: str | None = None,
    *,
    residual: Operand | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "highest",
) -> Array:
    """`activation(x @ weight.T + bias) + residual`, in one kernel.

    `x` is (..., in), `weight` is (out, in) and `bias` is (out,). `residual` broadcasts to the
    result. Unless `dtype` is given, the result has the dtype of `x @ weight.T`. The activation
    "softmax" needs whole rows, so it runs after the product and takes no residual.
    """
    return _core.linear(x, weight, bias, activation, residual, dtype, precision)


def dot(a: Operand, b: Operand, /) -> Array:
    """The sums over the last axis of `a` and the last but one of `b`, or its only one.

    With a scalar, this is the plain product. Unlike `matmul`, it pairs no batch axes.
    """
    a, b = as_arrays(a, b)
    if a.ndim and b.ndim in (1, 2) and a.shape[-1] == b.shape[0]:
        return a @ b
    axes = ([-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else ([], [])
    return _sum_over_pairs("dot", a, b, *axes)


def inner(a: Operand, b: Operand, /) -> Array:
    """The sums over the last axes of both. With a scalar, this is the plain product."""
    a, b = as_arrays(a, b)
    axes = [-1] if a.ndim and b.ndim else []
    return _sum_over_pairs("inner", a, b, axes, axes)


def outer(a: Operand, b: Operand, /) -> Array:
    """The matrix of every element of `a` times every element of `b`."""
    a, b = as_arrays(a, b)
    return a.reshape(a.size, 1) * b.reshape(b.size)


def tensordot(
    x1: Operand,
    x2: Operand,
    /,
    axes: int | Sequence[int | Sequence[int]] = 2,
) -> Array:
    """The sums over pairs of axes: the last `axes` of `x1` with the first of `x2`, or two lists."""
    a, b = as_arrays(x1, x2)
    try:
        count = operator.index(axes)  # type: ignore[arg-type]
    except TypeError:
        first, second = axes  # type: ignore[misc]
        return asarray(_sum_over_pairs("tensordot", a, b, first, second))
    if not 0 <= count <= min(a.ndim, b.ndim):
        raise ValueError(f"tensordot: cannot sum over {count} axes of {a.shape} and {b.shape}")
    return asarray(_sum_over_pairs("tensordot", a, b, range(-count, 0), range(count)))


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along `axis`, with `x1` conjugated. Other axes broadcast."""
    a, b = as_arrays(x1, x2)
    inputs, lengths = [], dict[int, int]()
    for x in a, b:
        # The vectors' axis has label 0, and the others count back from -1.
        labels = list(range(1 - x.ndim, 0))
        labels.insert(normalize_axis_index(axis, x.ndim, "vecdot"), 0)
        inputs.append(labels)
        for label, length in zip(labels, x.shape, strict=True):
            if (length != 1 or label == 0) and lengths.setdefault(label, length) != length:
                problem = "the other axes cannot be broadcast" if label else "the lengths differ"
                raise ValueError(f"vecdot: {problem}: {a.shape} and {b.shape} along axis {axis}")
    return contract([a.conj(), b], inputs, range(1 - max(a.ndim, b.ndim), 0))


def einsum(
    subscripts: Any, /, *operands: Any, dtype: DTypeLike | None = None, optimize: object = True
) -> Array:
    """Products and sums in NumPy's index notation, such as `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied in pairs, the cheapest first whatever `optimize` says, and each pair's
    result is rounded to `dtype`. That is the operands' common dtype, or a wider one: float16
    operands with `dtype=float32` still run on the matrix cores. With one operand and nothing
    to sum, the result is a view.
    """
    given: Sequence[Any] = operands
    if not isinstance(subscripts, str):
        subscripts, given = _subscripts.from_lists((subscripts, *operands))
    arrays = as_arrays(*given)
    inputs, output = _subscripts.parse(subscripts, [x.shape for x in arrays])
    natural = result_type(*arrays)
    result = natural if dtype is None else dtype_of(dtype)
    if not can_cast(natural, result):
        raise TypeError(f"einsum: dtype={result} cannot hold every {natural} operand")
    values = contract(arrays, inputs, output, result)
    # A sum along axes of length 1 computes nothing, but is no view.
    if len(arrays) == 1 and {*inputs[0]} - {*output} and _core.overlap(values, arrays[0]):
        values = values.copy()
    return values[()]


def _sum_over_pairs(
    name: str, a: Array, b: Array, a_axes: int | Sequence[int], b_axes: int | Sequence[int]
) -> Array:
    first, second = (
        normalize_axis_tuple(axes, x.ndim, name) for x, axes in ((a, a_axes), (b, b_axes))
    )
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(
            f"{name}: axes {first} of shape {a.shape} do not match axes {second} of {b.shape}"
        )
    partners = dict(zip(second, first, strict=True))
    labels = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    output = [label for label in (*range(a.ndim), *labels) if label not in first]
    return row_major(contract([a, b], [range(a.ndim), labels], output))
