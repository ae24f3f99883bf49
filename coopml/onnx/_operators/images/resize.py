"""Resizing, one axis after another. The host works out what is read, and with what weight."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ..._values import (
    Value,
    along,
    cast,
    has_channels_last,
    integers,
    is_float,
    precise,
    saturated,
    widened,
)
from ..table import operator

Floats = NDArray[np.floating[Any]]

# Where output position `i` of `m` lies among `n` inputs, at scale `s`.
_PLACES: dict[str, Callable[[Any, int, int, float], Floats]] = {
    "half_pixel": lambda i, n, m, s: (i + 0.5) / s - 0.5,
    "half_pixel_symmetric": lambda i, n, m, s: (n - m / s) / 2 + (i + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda i, n, m, s: (i + 0.5) / s - 0.5 if m > 1 else i * 0.0,
    "align_corners": lambda i, n, m, s: i * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda i, n, m, s: i / s,
    "tf_half_pixel_for_nn": lambda i, n, m, s: (i + 0.5) / s,
}
_ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def interpolation_weight(distance: Value, mode: str, a: float) -> Value:
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _targets(
    lengths: list[int], scales: Value, sizes: Value, policy: str
) -> list[tuple[int, float]]:
    """Each axis's new length and scale."""
    if sizes is None or not sizes.size:
        return [(int(n * s), float(s)) for n, s in zip(lengths, scales, strict=True)]
    targets = [(m, m / n) for n, m in zip(lengths, integers(sizes), strict=True)]
    if policy == "stretch":
        return targets
    common = (min if policy == "not_larger" else max)(scale for _, scale in targets)
    return [(int(common * n + 0.5), common) for n in lengths]


_CHOICES = {
    "coordinate_transformation_mode": [*_PLACES, "tf_crop_and_resize"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "mode": ["nearest", "linear", "cubic"],
    "nearest_mode": _ROUNDINGS,
}


@operator("Resize", static=(1, 2, 3), choices=_CHOICES)
def resize(
    x: Value,
    roi: Value = None,
    scales: Value = None,
    sizes: Value = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    axes = tuple(axis % x.ndim for axis in axes or range(x.ndim))
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    order = [0, *range(2, x.ndim), 1] if has_channels_last(x) else list(range(x.ndim))
    y = x.transpose(order)
    crops, outside = coordinate_transformation_mode == "tf_crop_and_resize", []
    ends = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [[0, 1]] * len(axes)
    for given, (length, scale), (start, end) in zip(axes, targets, ends, strict=True):
        n, axis = x.shape[given], order.index(given)
        if length == n and scale == 1 and (start, end) == (0, 1):
            continue
        if crops:
            at = (
                np.linspace(start, end, length) if length > 1 else np.full(length, start + end) / 2
            ) * (n - 1)
            outside.append(along((at < 0) | (at > n - 1), axis, x.ndim))
            at = at.clip(0, n - 1)
        else:
            at = _PLACES[coordinate_transformation_mode](np.arange(length), n, length, scale)
        if mode == "nearest":
            # A position that is whole or half in exact arithmetic must not round the other way.
            # A scale such as 1/3 is only as exact as float32.
            nearest = _ROUNDINGS[nearest_mode](at.round(9).astype(np.float32))
            y = cm.take(y, nearest.clip(0, n - 1).astype(np.int32), axis)
            continue
        stretch = 1 / min(scale, 1) if antialias else 1
        reach = math.ceil((1 if mode == "linear" else 2) * stretch)
        taps = np.floor(at).astype(np.int32) + np.arange(1 - reach, 1 + reach)[:, None]
        weights = interpolation_weight(abs(taps - at) / stretch, mode, cubic_coeff_a)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < n)
        weights /= weights.sum(0)
        floats = widened if is_float(y.dtype) or y.itemsize < 4 else precise
        terms = [floats(cm.take(y, tap.clip(0, n - 1), axis)) for tap in taps]
        factors = cm.asarray(weights, terms[0].dtype, device=x.device)
        y = sum(term * along(factors[i], axis, x.ndim) for i, term in enumerate(terms))
    for mask in outside:
        y = cm.where(mask, extrapolation_value, y)
    if y.dtype != x.dtype and not is_float(x.dtype):
        y = saturated(cm.rint(y), x.dtype)
    return cast(y, x.dtype).transpose(np.argsort(order).tolist())
