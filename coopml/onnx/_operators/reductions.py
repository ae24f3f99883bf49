"""Reductions, running sums and the largest elements."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import INT64, Value, cast, has_channels_last, integers, is_float, widened
from . import integers as exact
from .integers import Axes, total
from .table import operator


def _extreme(x: Value, axes: Axes, largest: bool) -> Value:
    if x.size:
        return (np.max if largest else np.min)(x, axes, keepdims=True)
    # The extreme of nothing is the other end of the dtype's range.
    if x.dtype.kind in "iu":
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        low, high = (False, True) if x.dtype == bool else (-math.inf, math.inf)  # type: ignore[assignment]
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return np.broadcast_to(np.array(low if largest else high, x.dtype), shape)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = _extreme(x, axes, True)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(total(np.exp(x - top), axes)) + top


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceL1": lambda x, axes: total(abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(x * x, axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: _extreme(x, axes, True),
    "ReduceMean": lambda x, axes: np.mean(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, False),
    "ReduceProd": lambda x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


_OF_INTEGERS = _REDUCTIONS | {
    "ReduceL2": exact.norm,
    "ReduceLogSum": exact.log_sum,
    "ReduceLogSumExp": exact.log_sum_exp,
    "ReduceMean": exact.mean,
}
for _name in "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare":
    _OF_INTEGERS[_name] = exact.saturating(_REDUCTIONS[_name])


def _register(name: str) -> None:
    @operator(name, host=True, static=(1,))
    def reduce(
        x: Value, axes: Value = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axes = [] if axes is None else integers(axes)
        axes = axes or ([] if noop_with_empty_axes else range(x.ndim))
        axes = tuple({normalize_axis_index(axis, x.ndim) for axis in axes})
        if is_float(x.dtype):
            result = cast(_REDUCTIONS[name](widened(x), axes), x.dtype)
        else:
            result = _OF_INTEGERS[name](x, axes)
        return result if keepdims else result.squeeze(axes)


for _name in _REDUCTIONS:
    _register(_name)


def _register_position(name: str, find: Callable[..., Value]) -> None:
    @operator(name, host=True)
    def position(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        found = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return cast(x.shape[axis] - 1 - found if select_last_index else found, INT64)


_register_position("ArgMax", np.argmax)
_register_position("ArgMin", np.argmin)


def _register_scan(name: str, scan: Callable[..., Value], identity: int) -> None:
    @operator(name, host=True, static=(1,))
    def running(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        rows = np.moveaxis(x, integers(axis)[0], -1)[..., :: -1 if reverse else 1]
        if exclusive:
            rows = np.concatenate([np.full_like(rows[..., :1], identity), rows[..., :-1]], -1)
        totals = scan(rows, -1, x.dtype)
        return np.moveaxis(totals[..., :: -1 if reverse else 1], -1, integers(axis)[0])


_register_scan("CumSum", np.cumsum, 0)
_register_scan("CumProd", np.cumprod, 1)


@operator("TopK", static=(1,), outputs=2)
def top(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Value:
    values, indices = cm.topk(x, integers(k)[0], axis, bool(largest))
    return values, cast(indices, INT64)


@operator("GlobalAveragePool")
def global_mean(x: Value) -> Value:
    if x.ndim == 4 and has_channels_last(x) and math.prod(x.shape[2:]) <= 256:
        return cm.avg_pool2d(x, x.shape[2:])
    return cm.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_maximum(x: Value) -> Value:
    return cm.max(x, tuple(range(2, x.ndim)), keepdims=True)
