"""Softmax and the normalisations. All compute in float32 or wider, whatever `stash_type` says."""

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import Value, along, cast, widened
from .table import operator


def _from(axis: int, x: Value) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


def softmax_axes(x: Value, axis: int | None, opset: int) -> tuple[int, ...]:
    """The axes of a softmax. Before opset 13, a row is everything from `axis` on."""
    if opset < 13:
        return _from(1 if axis is None else axis, x)
    return (normalize_axis_index(-1 if axis is None else axis, x.ndim),)


def _register(name: str, function: Callable[..., Value]) -> None:
    @operator(name)
    def rows(x: Value, *, axis: int | None = None, opset: int) -> Value:
        return function(x, softmax_axes(x, axis, opset))


def _log_softmax(x: Value, axes: tuple[int, ...]) -> Value:
    """A log-softmax through `log1p`, since ONNX wants probabilities near 1 to keep their digits."""
    shifted = widened(x) - cm.max(x, axes, keepdims=True) if x.size else x
    top = (shifted == 0).astype(shifted.dtype)
    ties, rest = (cm.sum(each, axes, keepdims=True) for each in (top, cm.exp(shifted) - top))
    return cast(shifted - cm.log1p(ties - 1 + rest), x.dtype)


def _hardmax(x: Value, axes: tuple[int, ...]) -> Value:
    if not x.size:
        return x
    rows = x.reshape(*x.shape[: axes[0]], -1, *x.shape[axes[-1] + 1 :])
    places = along(cm.arange(rows.shape[axes[0]], device=x.device), axes[0], rows.ndim)
    return cast(places == cm.argmax(rows, axes[0], keepdims=True), x.dtype).reshape(x.shape)


_register("Softmax", cm.softmax)
_register("LogSoftmax", _log_softmax)
_register("Hardmax", _hardmax)


@operator("LayerNormalization", outputs=3)
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Value:
    axes = _from(axis, x)
    y = cm.layer_norm(x, scale, bias, epsilon, axis=axes)
    if outputs == 1:
        return y
    x = x.astype(np.float32)
    return y, cm.mean(x, axes, keepdims=True), 1 / cm.sqrt(cm.var(x, axes, keepdims=True) + epsilon)


@operator("RMSNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return cast(cm.rms_norm(x, scale, epsilon, axis=_from(axis, x)), scale.dtype)


@operator("normalise")
def normalise(x: Value, *, axes: tuple[int, ...], epsilon: float, centred: bool) -> Value:
    """A norm that was spelled out. `jit` joins the scale and bias that follow to its kernel."""
    return (cm.layer_norm if centred else cm.rms_norm)(x, eps=epsilon, axis=axes)


def _per_channel(x: Value, scale: Value, bias: Value) -> Value:
    return widened(x) * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@operator("BatchNormalization", choices={"training_mode": [0]})
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    factor = scale / cm.sqrt(widened(variance) + epsilon)
    return cast(_per_channel(x, factor, bias - mean * factor), x.dtype)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = cm.layer_norm(widened(x), eps=epsilon, axis=_from(2, x))
    return cast(_per_channel(y, scale, bias), x.dtype)


@operator("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    groups = widened(x).reshape(x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:])
    y = cm.layer_norm(groups, eps=epsilon, axis=_from(2, groups)).reshape(x.shape)
    if scale.size != x.shape[1]:  # Opset 18 has one for each group.
        scale, bias = (cm.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return cast(_per_channel(y, scale, bias), x.dtype)


def over_largest(x: Value, axis: int) -> Value:
    """Divides each row by its largest magnitude. Rows of zeros stay as they are."""
    largest = cm.max(abs(x), axis, keepdims=True) if x.size else x
    return x / cm.where(largest == 0, 1, largest)


@operator("LpNormalization", choices={"p": [1, 2]})
def unit_vectors(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    y = over_largest(widened(x), axis)  # Its squares neither overflow nor all vanish.
    total = cm.sum(abs(y) if p == 1 else y * y, axis, keepdims=True)
    total = cm.where(total == 0, 1, total)
    return cast(y / (total if p == 1 else cm.sqrt(total)), x.dtype)
