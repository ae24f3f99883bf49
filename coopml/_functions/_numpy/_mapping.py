"""Choosing among arrays, and applying functions to their parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._array._indexing import take_along_axis
from ..._core import Array
from .._creation import Operand, Shape, as_arrays, asarray, zeros_like
from .._manipulation import stack
from .._views import axes_of, broadcast_arrays, expand_dims, integers, moveaxis
from ._common import alike
from ._positions import Mode, inside

__all__ = ["apply_along_axis", "apply_over_axes", "choose", "piecewise", "select"]


def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Array:
    """At each place, the choice whose condition is the first to hold, or else `default`."""
    if not len(condlist) == len(choicelist) > 0:
        raise ValueError(f"select: {len(condlist)} conditions and {len(choicelist)} choices")
    conditions = as_arrays(*condlist, *(x for x in choicelist if isinstance(x, Array)))
    # A bool changes no promotion, and brings the device.
    _, result, *choices = alike(conditions[0], default, *choicelist)
    for condition, choice in [*zip(conditions, choices, strict=False)][::-1]:
        if condition.dtype != bool:
            raise TypeError(f"select: the conditions must be bool, not {condition.dtype}")
        result = _core.where(condition, choice, result)
    return result


def choose(a: Operand, choices: Sequence[Operand] | Array, *, mode: Mode = "raise") -> Array:
    """At each place, the value of the choice whose number is in `a`."""
    numbers = as_arrays(a, *choices)[0]
    _, *options = alike(zeros_like(numbers, bool, shape=()), *choices)
    numbers, *options = broadcast_arrays(inside(numbers, len(options), mode), *options)
    return take_along_axis(stack(options), numbers[None], 0)[0]


def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each function or constant where its condition holds. One more is for all other places.

    A function gets only its own values, so this waits for the device.
    """
    x = asarray(x)
    single = np.isscalar(condlist) or (x.ndim > 0 and np.ndim(condlist[0]) < x.ndim)
    masks = [asarray(each, bool, device=x.device) for each in ([condlist] if single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: {len(masks)} conditions and {len(funclist)} functions")
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (values := x[mask]).size:
            result[mask] = piece(values, *args, **kw)
    return result


def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Operand, *args: Any, **kwargs: Any
) -> Array:
    """`func1d` of each vector along `axis`. It is called once for each, which is slow."""
    x = asarray(arr)
    (axis,) = axes_of(x, axis)
    rows = moveaxis(x, axis, -1)
    if not math.prod(outer := rows.shape[:-1]):
        raise ValueError(f"apply_along_axis: shape {x.shape} has no vectors along axis {axis}")
    results = stack(
        as_arrays(x, *(func1d(rows[i], *args, **kwargs) for i in np.ndindex(outer)))[1:]
    )
    own = range(results.ndim - 1)
    results = results.reshape(outer + results.shape[1:])
    return moveaxis(results, [len(outer) + i for i in own], [axis + i for i in own])


def apply_over_axes(func: Callable[[Array, int], Array], a: Operand, axes: Shape) -> Array:
    """`func(a, axis)` for each axis in turn, with the axes that it removes put back."""
    x = asarray(a)
    for axis in integers(axes):
        result = func(x, axes_of(x, axis)[0])
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: the function made {result.shape} of {x.shape}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x
