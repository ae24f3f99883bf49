"""Printing arrays without downloading more than is printed."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Array
from .._runtime._devices import get_device, known_devices
from .._transforms._primitives import recording


def format_array(x: Array) -> str:
    """The repr: NumPy's layout, always with the dtype, and the device if it is not the default."""
    values = _printed_values(x)
    fields = ["<traced>" if values is None else _text(x, values, ", ", "Array(", ",")]
    if values is None or _is_summarised(x) or (x.size == 0 and x.ndim > 1):
        fields.append(f"shape={x.shape}")
    fields.append(f"dtype={x.dtype}")
    if len(known_devices()) > 1 and x.device != get_device():
        fields.append(f"device={x.device._label!r}")
    return f"Array({', '.join(fields)})"


def format_values(x: Array) -> str:
    """The str: the values alone, as NumPy prints them."""
    values = _printed_values(x)
    if values is None:
        return format_array(x)
    return _text(x, values, " ", "", "") if x.ndim else str(values)


def _is_summarised(x: Array) -> bool:
    return x.size > np.get_printoptions()["threshold"]


def _printed_values(x: Array) -> NDArray[Any] | None:
    try:
        with recording(None):  # No gradient is lost by printing.
            count = np.get_printoptions()["edgeitems"]
            values = _edges(x, count) if _is_summarised(x) else x.numpy()
    except TypeError:  # While `jit` traces, there are no values.
        return None
    # NumPy would neither align bfloat16 nor apply its print options to it.
    return values.astype(np.float32) if x.dtype.name == "bfloat16" else values


def _text(x: Array, values: NDArray[Any], separator: str, prefix: str, suffix: str) -> str:
    threshold = 0 if _is_summarised(x) else sys.maxsize
    return np.array2string(
        values, separator=separator, prefix=prefix, suffix=suffix, threshold=threshold
    )


def _edges(x: Array, count: int, axis: int = 0) -> NDArray[Any]:
    """The ends of each long axis, with one item between them for NumPy to print as dots."""
    if axis == x.ndim:
        return x.numpy()
    length = x.shape[axis]
    if length <= 2 * count + 1:
        return _edges(x, count, axis + 1)
    before = (slice(None),) * axis
    ends = slice(count + 1), slice(length - count, None)
    return np.concatenate([_edges(x[(*before, end)], count, axis + 1) for end in ends], axis)
