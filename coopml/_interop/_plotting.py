"""Host copies for matplotlib, which cannot draw bfloat16. float32 holds the same values."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import Array

_download = Array.__array__


def to_numpy(self: Array, /) -> NDArray[Any]:
    """`numpy()`, with bfloat16 widened to float32. matplotlib looks for a method of this name."""
    return _download(self, _drawable(self))


def to_ndarray(
    x: Array, /, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]:
    """`__array__`. imshow offers no other hook, so only the caller tells it from np.array(x)."""
    if dtype is None and (drawable := _drawable(x)):
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__package__") == "matplotlib":
            dtype = drawable
    return _download(x, dtype, copy)


def _drawable(x: Array) -> type[np.float32] | None:
    return np.float32 if x.dtype.kind == "V" else None
