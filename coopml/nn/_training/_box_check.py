"""Refusing to train a grid on data that lies largely outside its box, where it clamps."""

import math
from typing import Any

import numpy as np

from ... import _core
from ..._array._device_checks import Check
from ..._core import Array
from ..._functions._views import broadcast_to
from ..._transforms._jit import jit
from .._encodings._composite import Composite
from .._encodings._encoding import Encoding
from .._encodings._grid import _Grid

_SAMPLE = 1024
_MARGIN = 0.01  # of a side
_OUTSIDE = Check(
    lambda percent, *_: ValueError(
        f"{percent}% of these coordinates lie outside the grid's box, where it cannot learn. Give "
        "the grid bounds=(low, high) that hold the data, or scale the data into its box, which is "
        "[0, 1] by default"
    )
)


def check_box(
    encoding: Encoding | None, x: Array, weight: Array | None, *, waits: bool
) -> Array | None:
    """`x` is (rows, dims). Gives the rows' weights, which are NaN if the check fails."""
    sides: list[tuple[int, float, float]] = []
    column = 0
    for part in encoding.parts if isinstance(encoding, Composite) else filter(None, [encoding]):
        if isinstance(part, _Grid) and not part._staggered:  # That layout does not clamp.
            sides += zip(range(column, column + part.dims), *part.bounds, strict=True)
        column += part.dims
    if not sides or not len(x):
        return weight
    sample = slice(None, None, len(x) // _SAMPLE | 1)
    # A fifth, and enough more that chance does not give it.
    most = math.ceil(20 + 150 / math.sqrt(len(x[sample])))
    percent = _percent_outside(x[sample], None if weight is None else weight[sample], sides)
    if waits:
        _OUTSIDE.now(percent, 0, most)
        return weight
    _OUTSIDE.later(percent, 0, most)
    kept = np.float32(1) if weight is None else weight
    return broadcast_to(_core.where(percent < most, kept, np.float32("nan")), len(x))


@jit
def _percent_outside(
    x: Array, weight: Array | None, sides: list[tuple[int, float, float]]
) -> Array:
    outside: Any = False
    for column, low, high in sides:
        distance = abs(x[:, column] - (low + high) / 2)
        outside = outside | (distance > (high - low) * (0.5 + _MARGIN))
    outside = outside if weight is None else outside & (weight != 0)
    return _core.rint(outside.sum(dtype=np.float32) * (100 / len(x))).astype(np.int32)
