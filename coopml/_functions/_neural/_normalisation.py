"""Softmax and the normalisations of networks. Each formula is one kernel."""

from __future__ import annotations

from numpy.typing import DTypeLike

from ... import _core
from ..._array._dtypes import DType, chosen_float, float_dtype, working_dtype
from ..._core import Array
from ..._transforms._primitives import constant, formula
from .._creation import Operand, asarray
from .._reductions import max, mean, sum
from .._views import Axes, axes_of, broadcasts


def softmax(x: Operand, /, axis: Axes = -1, *, dtype: DTypeLike | None = None) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    x = asarray(x)
    return _softmax(x, axes_of(x, axis), _real_float(x, dtype, "softmax"))


def log_softmax(x: Operand, /, axis: Axes = -1, *, dtype: DTypeLike | None = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    x = asarray(x)
    return _log_softmax(x, axes_of(x, axis), _real_float(x, dtype, "log_softmax"))


def layer_norm(
    x: Operand,
    /,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *,
    axis: Axes = -1,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along `axis`, in the dtype of `x`.

    `weight` and `bias` broadcast to `x`.
    """
    _core.refuse_complex("layer_norm", x, weight, bias)
    x = asarray(x)
    weights = _factor(weight, x), _factor(bias, x)
    return _layer_norm(x, *weights, float(eps), axes_of(x, axis), float_dtype(x))


def rms_norm(
    x: Operand, /, weight: Operand | None = None, eps: float = 1e-6, *, axis: Axes = -1
) -> Array:
    """`x / sqrt(mean(x ** 2) + eps) * weight` along `axis`, in the dtype of `x`."""
    _core.refuse_complex("rms_norm", x, weight)
    x = asarray(x)
    return _rms_norm(x, _factor(weight, x), float(eps), axes_of(x, axis), float_dtype(x))


@formula
def _softmax(x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    powers = _core.exp(_shifted(x, axes, dtype))
    return (powers * (1 / sum(powers, axes, keepdims=True))).astype(dtype, copy=False)


@formula
def _log_softmax(x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    x = _shifted(x, axes, dtype)
    return (x - _core.log(sum(_core.exp(x), axes, keepdims=True))).astype(dtype, copy=False)


@formula
def _layer_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    axes: tuple[int, ...],
    dtype: DType,
) -> Array:
    y = x.astype(working_dtype(dtype), copy=False)
    y = _scaled(y - mean(y, axes, keepdims=True), weight, eps, axes)
    return (y if bias is None else y + bias.astype(y.dtype, copy=False)).astype(dtype, copy=False)


@formula
def _rms_norm(
    x: Array, weight: Array | None, eps: float, axes: tuple[int, ...], dtype: DType
) -> Array:
    y = x.astype(working_dtype(dtype), copy=False)
    return _scaled(y, weight, eps, axes).astype(dtype, copy=False)


def _real_float(x: Array, dtype: DTypeLike | None, what: str) -> DType:
    result = chosen_float(x, dtype, what)
    if "c" in (x.dtype.kind, result.kind):
        raise TypeError(f"{what} takes real numbers, not complex ones")
    return result


def _scaled(x: Array, weight: Array | None, eps: float, axes: tuple[int, ...]) -> Array:
    y = x * (1 / _core.sqrt(mean(x * x, axes, keepdims=True) + eps))
    return y if weight is None else y * weight.astype(y.dtype, copy=False)


def _shifted(x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    x = x.astype(working_dtype(_core.promote(float_dtype(x), dtype, x.device)), copy=False)
    return x - constant(max(x, axes, keepdims=True)) if x.size else x


def _factor(values: Operand | None, x: Array) -> Array | None:
    if values is None:
        return None
    if not isinstance(values, Array):
        values = asarray(values, working_dtype(float_dtype(x)), device=x.device)
    if not broadcasts(values.shape, x.shape):
        raise ValueError(
            f"a weight or bias of shape {values.shape} does not broadcast to x's {x.shape}"
        )
    return values
