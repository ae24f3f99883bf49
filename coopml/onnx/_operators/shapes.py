"""Shapes, views, joins, and tensors made from a few numbers."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike
from onnx import helper

import coopml as cm

from .._values import DType, Value, has_channels_last, held_as, integers, is_float
from .table import operator

view = functools.partial(operator, host=True, moves=True)


def _given(numbers: Value, default: Sequence[int]) -> Sequence[int]:
    """An optional list. An empty one counts as left out."""
    return default if numbers is None else integers(numbers) or default


def dtype_named(number: int | DType | None, default: DTypeLike = np.float32) -> DType:
    """The dtype that an attribute names. 0 stands for one that is left out."""
    if isinstance(number, np.dtype):
        return number
    return np.dtype(helper.tensor_dtype_to_np_dtype(number) if number else default)


@operator("Shape", host=True, either=(0,))
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", host=True, either=(0,))
def size_of(x: Value) -> Value:
    return np.array(x.size, np.int64)


@view("Identity")
def identity(x: Value) -> Value:
    return x


@view("Reshape", static=(1,))
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    lengths = integers(shape)
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(lengths)])


@view("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@view("Squeeze", static=(1,))
def squeeze(x: Value, axes: Value = None) -> Value:
    return x.squeeze(tuple(_given(axes, ())) or None)


@view("Unsqueeze", static=(1,))
def unsqueeze(x: Value, axes: Value) -> Value:
    return np.expand_dims(x, tuple(integers(axes)))


@view("Transpose")
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return x.transpose(tuple(reversed(range(x.ndim))) if perm is None else perm)


@view("Expand", static=(1,), grows=True)
def expand(x: Value, shape: Value) -> Value:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


@view("Tile", static=(1,), grows=True)
def tile(x: Value, repeats: Value) -> Value:
    return np.tile(x, integers(repeats))


@view("Slice", static=(1, 2, 3, 4))
def slice_of(
    x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None
) -> Value:
    starts, key = integers(starts), [slice(None)] * x.ndim
    axes, steps = _given(axes, range(len(starts))), _given(steps, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@view("Split", static=(1,), outputs=None)
def split(
    x: Value, split: Value = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    sizes = _given(split, [-(-length // outputs)] * outputs)
    if _given(split, ()) and (sum(sizes) != length or len(sizes) != outputs):
        raise ValueError(f"cannot split a length of {length} into {outputs} parts of {sizes}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(x[(*[slice(None)] * axis, slice(*each))] for each in bounds)


@operator("Concat", host=True)
def concat(*parts: Value, axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    if axis == 1 and any(map(has_channels_last, parts)):
        return cm.moveaxis(cm.concat([cm.moveaxis(x, 1, -1) for x in parts], -1), -1, 1)
    return np.concatenate(parts, axis)


@view(
    "Pad", static=(1, 2, 3), grows=True, choices={"mode": ["constant", "edge", "reflect", "wrap"]}
)
def pad(
    x: Value, pads: Value, value: Value = None, axes: Value = None, *, mode: Any = "constant"
) -> Value:
    pads, widths, key = integers(pads), [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    axes = range(x.ndim) if axes is None else integers(axes)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = max(before, 0), max(after, 0)
        key[axis] = slice(max(-before, 0), after if after < 0 else None)
    if mode != "constant":
        return np.pad(x[tuple(key)], widths, mode)
    fill = value.reshape(()) if value is not None and value.size else np.zeros((), x.dtype)
    return np.pad(x, widths, constant_values=fill)[tuple(key)]


@view("DepthToSpace", choices={"mode": ["DCR", "CRD"]})
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c // b**2, h * b, w * b)


@view("SpaceToDepth", choices={"mode": ["DCR", "CRD"]})
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return (
        x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b**2, h // b, w // b)
    )


@operator("Trilu", host=True, static=(1,))
def triangle(x: Value, k: Value = 0, *, upper: int = 1) -> Value:
    return (np.triu if upper else np.tril)(x, integers(k)[0])


@operator("EyeLike", either=(0,))
def eye(x: Value, *, dtype: int = 0, k: int = 0, device: cm.Device) -> Value:
    rows, columns = x.shape
    return cm.eye(rows, columns, k, held_as(dtype_named(dtype, x.dtype), device), device=device)


@operator("ConstantOfShape", host=True, static=(0,), grows=True)
def filled(shape: Value, *, value: Value = None) -> Value:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape))


@operator("Range", host=True, static=(0, 1, 2), grows=True)
def number_range(
    start: Value, limit: Value, delta: Value, *, stash_type: int = 1, device: cm.Device | None
) -> Value:
    dtype = start.dtype
    first, end, step = (
        (float if is_float(dtype) else int)(x.item()) for x in (start, limit, delta)
    )
    if device is not None:
        return cm.arange(first, end, step, held_as(dtype, device), device=device)
    if is_float(dtype):
        return np.arange(first, end, step).astype(dtype)
    # NumPy would count them with a division of floats.
    return (first + step * np.arange(-((first - end) // step))).astype(dtype)


@operator("branch", host=True, static=(0,))
def branch(condition: Value, *, taken_if: bool) -> Value:
    """Whether the nodes of one of an If's branches run."""
    return np.array(bool(condition.item()) == taken_if)


@operator("If", host=True, static=(0,), outputs=None)
def choose(condition: Value, *results: Value) -> Value:
    """Picks the results of one branch of an If.

    The loader puts both branches into the graph. Their results are the inputs here.
    """
    half = len(results) // 2
    return results[:half] if condition.item() else results[half:]
