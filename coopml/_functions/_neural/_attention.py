"""Fused attention."""

from __future__ import annotations

import numpy as np

from ... import _core
from ..._array._device_checks import Check
from ..._array._host import asnumpy
from ..._core import Array
from .._creation import Operand, as_arrays, asarray


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    /,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    length: Operand | None = None,
    fill: float | None = None,
) -> Array:
    """`softmax(scale * q @ k.mT + mask) @ v`, without the scores ever being in memory.

    `q` is (..., heads, queries, size), and `k` and `v` are (..., kv_heads, keys, size). With fewer
    `kv_heads`, adjacent heads of `q` share one. `scale` defaults to `size ** -0.5`.

    `mask` broadcasts to (..., heads, queries, keys). It is bool, and True where a query may attend,
    or floats to add. With `causal`, the last query sees the last key, and each earlier one a key
    fewer. A query that sees no key gives zeros. Floats of the mask that are `fill` or less take
    the place of their scores, as after PyTorch's `masked_fill`.

    `length` is how many keys count, for all of the batch or for each item; the rest of a cache may
    hold anything. If it is on the device, the next wait raises ValueError for one out of range.
    """
    q, k, v = as_arrays(q, k, v)
    if isinstance(length, Array):
        if k.ndim >= 2 and length.dtype.kind in "iu":
            _LENGTHS.later(length, 0, k.shape[-2] + 1)
    elif length is not None:
        length = _checked_length(asnumpy(length), k)
    scale, fill = (None if x is None else float(x) for x in (scale, fill))
    return _core.attention(q, k, v, mask, length, scale, fill, causal)


def _checked_length(length: np.ndarray, k: Array) -> Array:
    if length.dtype.kind not in "iu":
        raise TypeError(f"attention: length must be an integer, not {length.dtype}")
    if k.ndim >= 2 and (outside := length[(length < 0) | (length > k.shape[-2])]).size:
        raise _length_error(outside[0], k.shape[-2] + 1)
    return asarray(length, np.int32, device=k.device)


def _length_error(length: int, end: int, *_: int) -> ValueError:
    return ValueError(f"attention: length is {length}, but there are {end - 1} keys")


_LENGTHS = Check(_length_error)
