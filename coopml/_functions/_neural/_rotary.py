"""The rotary embedding of positions."""

from __future__ import annotations

import math

import numpy as np

from ... import _core
from ..._array._dtypes import float_dtype, working_dtype
from ..._core import Array
from ..._transforms._jit import on_device
from ..._transforms._primitives import formula
from ..._transforms._tracing import once_per_trace
from .._creation import Operand, as_arrays, asarray
from .._views import broadcasts, flip


def rotary(
    x: Operand,
    positions: Operand,
    frequencies: Operand,
    /,
    *,
    interleaved: bool = False,
    scale: float = 1.0,
) -> Array:
    """Turns each pair of `x`'s last axis by the angle `position * frequency`, and scales it.

    `x` is (..., size), the integer `positions` broadcast to (...), and `frequencies` is
    (size // 2,). A pair has an element from each half, or two neighbours if `interleaved`.
    The result has the dtype of `x`, and the angles are as precise at any position as at the first.
    """
    _core.refuse_complex("rotary", x, frequencies)
    x = x if isinstance(x, Array) else as_arrays(x, positions, frequencies)[0]
    frequencies = asarray(frequencies, working_dtype(float_dtype(x)), device=x.device)
    if not isinstance(positions, Array):
        positions = on_device(positions, x.device)
    if positions.dtype.kind not in "iu":
        raise TypeError(f"rotary: positions must be integers, not {positions.dtype}")
    if frequencies.ndim != 1 or x.shape[-1:] != (2 * frequencies.size,):
        raise ValueError(
            f"rotary: x of shape {x.shape} needs a frequency for each pair of its last axis, "
            f"not frequencies of shape {frequencies.shape}"
        )
    if not broadcasts(positions.shape, x.shape[:-1]):
        raise ValueError(
            f"rotary: positions of shape {positions.shape} do not broadcast to {x.shape[:-1]}"
        )
    return _rotary(x, positions, frequencies, bool(interleaved), float(scale))


@formula
def _rotary(
    x: Array, positions: Array, frequencies: Array, interleaved: bool, scale: float
) -> Array:
    # A model's layers share one table, unless a tape must see how it is made.
    inputs = positions, frequencies, scale
    table = _table(*inputs) if _core.recorder() else once_per_trace(_table, *inputs)
    sines, cosine, pair = table[..., :2, :], table[..., 2:, :], (2, frequencies.size)
    if interleaved:
        sines, cosine, pair = sines.mT, cosine.mT, pair[::-1]
    pairs = x.reshape((*x.shape[:-1], *pair))
    turned = pairs * cosine + flip(pairs, -1 if interleaved else -2) * sines
    return turned.astype(float_dtype(x), copy=False).reshape(x.shape)


def _table(positions: Array, frequencies: Array, scale: float) -> Array:
    """(..., 3, frequencies): the negative sines, the sines and the cosines."""
    angles = _angles(positions[..., None, None].astype(frequencies.dtype), frequencies)
    row, sines = _core.iota(3, np.int32, angles.device)[:, None], _core.sin(angles)
    return _core.where(row == 2, _core.cos(angles), _core.where(row, sines, -sines)) * scale


def _angles(positions: Array, frequencies: Array) -> Array:
    """Their product, less whole turns. Plain float32 would be 0.004 off at position 100,000."""
    product = positions * frequencies
    (p, p_rest), (f, f_rest) = _split(positions), _split(frequencies)
    rounding = p * f - product + p * f_rest + p_rest * f + p_rest * f_rest  # Dekker's
    turn = float(product.dtype.type(math.tau))
    angles = _core.fmod(product, turn)
    return angles + (rounding + (product - angles) * ((turn - math.tau) / turn))


def _split(x: Array) -> tuple[Array, Array]:
    """The first and the last 12 bits of a float32, whose products are exact."""
    wide = x * 4097
    first = wide - (wide - x)
    return first, x - first
