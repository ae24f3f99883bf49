"""Printing arrays without downloading more than is printed."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Array


def format_array(x: Array) -> str:
    options = np.get_printoptions()
    summarised = x.size > options["threshold"]
    values = _edges(x, options["edgeitems"]) if summarised else x.numpy()
    text = np.array2string(
        values,
        separator=", ",
        prefix="Array(",
        suffix=",",
        threshold=0 if summarised else sys.maxsize,
    )
    shape = f", shape={x.shape}" if summarised or (x.size == 0 and x.ndim > 1) else ""
    return f"Array({text}{shape}, dtype={x.dtype})"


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
