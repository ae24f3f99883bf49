"""The tensors of a running graph: NumPy arrays on the host, and Arrays on the device."""

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

import coopml as cm

# An Array or a NumPy array. NumPy's functions run on the device when they are given an Array.
Value: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]

_NARROWER = {"int64": np.dtype(np.int32), "uint64": np.dtype(np.uint32)}
FLOAT16, FLOAT32, INT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.int64)
# A string is held as its place in a list, so it can be compared, picked and moved, but no more.
CODE = np.dtype(np.int32)
# The dtypes that no device has, and wider ones that hold their values exactly.
NARROW: dict[DType, DType] = {
    np.dtype(getattr(ml_dtypes, name)): np.dtype(wider)
    for wider, names in (
        (np.int8, ("int2", "int4")),
        (np.uint8, ("uint2", "uint4")),
        (np.float16, ("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")),
        (np.float16, ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")),
        (np.float32, ("float8_e8m0fnu",)),
    )
    for name in names
}


def on_host(x: Value) -> bool:
    return not isinstance(x, cm.Array)


def each_tensor(function: Callable[[Value], Value], x: Value) -> Value:
    """Applies a function to a tensor, or to those of a sequence. An empty optional stays None."""
    return [*map(function, x)] if isinstance(x, list) else None if x is None else function(x)


def is_float(dtype: DType) -> bool:
    return NARROW.get(dtype, dtype).kind == "f" or dtype == cm.bfloat16


def held_as(dtype: DType, device: cm.Device) -> DType:
    """The dtype that stands for this one on the device. Exporters use int64 for every index."""
    dtype = CODE if dtype.kind == "U" else NARROW.get(dtype, dtype)
    return dtype if "int64" in device.features else _NARROWER.get(dtype.name, dtype)


def cast(x: Value, dtype: DType) -> Value:
    """On the device, this does not round to a dtype in `NARROW`."""
    if x is None or isinstance(x, list):
        return each_tensor(lambda each: cast(each, dtype), x)
    return x.astype(dtype if on_host(x) else held_as(np.dtype(dtype), x.device), copy=False)


def widened(x: Value) -> Value:
    """`x` in at least float32, for a formula of several operations."""
    return x if is_float(x.dtype) and x.itemsize >= 4 else x.astype(np.float32)


def precise(x: Value) -> Value:
    """`x` in the widest floats that its device has."""
    wide = on_host(x) or "float64" in x.device.features
    return x.astype(np.float64 if wide else np.float32, copy=False)


def saturated(x: Value, dtype: DType) -> Value:
    """Floats as the integers that are next towards zero, or in range. NaN becomes the lowest."""
    info = np.iinfo(dtype)
    y = np.where(x > float(info.min), x.astype(dtype), dtype.type(info.min))
    return np.where(x >= float(info.max), dtype.type(info.max), y)


def number_for(x: Value, number: float) -> Any:
    """An attribute as an operand. A whole one does not turn integers into floats."""
    if is_float(x.dtype) or not (number.is_integer() and abs(number) < 2**63):
        return number
    return np.int64(number).astype(x.dtype)


def compact(x: Value) -> Value:
    """A view without the repeats that broadcasting made."""
    if 0 not in x.strides:
        return x
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def upload(x: Value, device: cm.Device) -> Value:
    if isinstance(x, cm.Array):
        return x
    if x is None or isinstance(x, list):
        return each_tensor(lambda each: upload(each, device), x)
    values, dtype = compact(x), held_as(x.dtype, device)
    if x.dtype in NARROW:
        values = values.astype(dtype)
    elif dtype != x.dtype and not np.array_equal(values, values.astype(dtype)):
        raise OverflowError(f"{device.name} has no {x.dtype}, and a value does not fit {dtype}")
    array = cm.asarray(values, dtype, device=device)
    return array if array.shape == x.shape else cm.broadcast_to(array, x.shape)


def integers(x: Any) -> list[int]:
    """The numbers of an attribute, or of an input on the host."""
    return [int(number) for number in (x if isinstance(x, tuple) else np.ravel(x).tolist())]


def along(x: Value, axis: int, ndim: int) -> Value:
    """A vector that broadcasts along this axis."""
    return x.reshape(-1, *[1] * (ndim - 1 - axis % ndim))


def has_channels_last(x: Value) -> bool:
    """Whether `x` lies as a convolution's result does."""
    if on_host(x) or x.ndim < 3:
        return False
    return bool(x.strides[1] == x.itemsize < x.strides[-1] and x.shape[1] > 1 < x.shape[-1])
