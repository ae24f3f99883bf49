"""Reading host data. All of it passes through here, but for numbers and plain NumPy arrays."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from .._core import Array
from .._interop._dlpack import host_values, is_foreign
from ._dtypes import dtype_of


def asnumpy(obj: object, /, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A NumPy array of an Array, or of anything that `asarray` takes. Host data may be no copy.

    Unlike `np.asarray`, it reads bfloat16 tensors and those on a GPU, and refuses masked values.
    """
    return np.asarray(_core.readable(obj), None if dtype is None else dtype_of(dtype))


def readable(obj: Any) -> Any:
    """`obj` in a form whose values NumPy reads as they are meant."""
    if isinstance(obj, Array):
        return obj.numpy()
    if isinstance(obj, list | tuple | deque):
        return [_core.readable(item) for item in obj]
    if isinstance(obj, np.ndarray) and np.ma.is_masked(obj):
        raise TypeError(
            "coopml has no masked arrays, and this one hides values. Pass x.filled(value) to "
            "replace them, or x.compressed() to leave them out"
        )
    if not is_foreign(obj):
        return obj
    if hasattr(obj, "__array__"):
        try:
            return np.asarray(obj)
        except (TypeError, RuntimeError):
            pass  # NumPy alone reads neither bfloat16 tensors nor those on a GPU.
    return host_values(obj)
