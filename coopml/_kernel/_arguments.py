"""What a kernel's keyword arguments are to GLSL, and how they get there."""

import numbers
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._array import _dtypes
from .._array._dtypes import DtypeInfo
from .._core import Array, Device

# Array; np.ndarray for any array on the host; a scalar's type; or the name of a vector's.
Kind: TypeAlias = type | str

DTYPES = {name: row for name, row in _dtypes.DTYPES.items() if row.glsl}
# A user's text sees bool, which other kernels hold in a uint.
DTYPES["bool"] = DTYPES["bool"]._replace(glsl="bool")
_PYTHON_SCALARS: dict[Kind, tuple[str, str]] = {
    bool: ("bool", "i"),
    int: ("int32", "i"),
    float: ("float32", "f"),
}


class ArrayArgument(NamedTuple):
    """An array, its place in the kernel's `Arguments`, and its cm_user_layout."""

    name: str
    number: int
    word: int
    type: str
    rank: int
    is_scalar: bool
    is_aliased: bool

    @property
    def dtype(self) -> DtypeInfo:
        return DTYPES[self.type]


class ScalarArgument(NamedTuple):
    """A scalar or a vector."""

    name: str
    type: str  # in GLSL
    dtype: DtypeInfo
    value: str  # a GLSL expression
    format: str  # for the struct module


def split(arguments: Mapping[str, Any]) -> tuple[list[Kind], list[Any], list[Any]]:
    """Each argument's kind; the arrays, some perhaps on the host; and the scalars, for packing."""
    kinds: list[Kind] = []
    arrays, scalars = [], []
    for value in arguments.values():
        kind: Kind = type(value)
        if kind is Array:
            arrays.append(value)
        elif kind in _PYTHON_SCALARS:
            scalars.append(value)
        elif isinstance(value, np.generic):
            scalars.append(value.tobytes())
        elif isinstance(value, int | float):
            kind = int if isinstance(value, int) else float
            scalars.append(value)
        elif isinstance(value, tuple) and (vector := _vector_type(value)):
            kind = vector
            scalars += value
        else:
            kind = np.ndarray
            arrays.append(value)
        kinds.append(kind)
    return kinds, arrays, scalars


def upload(arguments: Mapping[str, Any], kinds: list[Kind], device: Device) -> list[Array]:
    """The arrays of `split`, with those on the host copied to the device."""
    arrays = []
    for (name, value), kind in zip(arguments.items(), kinds, strict=True):
        if kind is Array:
            arrays.append(value)
        elif kind is np.ndarray:
            try:
                arrays.append(_core.upload(value, device))
            except (TypeError, ValueError) as error:
                raise type(error)(f"argument {name!r}: {error}") from None
    return arrays


def describe_scalar(name: str, kind: Kind, word: int, device: Device) -> ScalarArgument:
    """A scalar that is packed from this word on."""
    if isinstance(kind, str):
        dtype_name, code = _PYTHON_SCALARS[int if kind[0] == "i" else float]
        dtype, count = DTYPES[dtype_name], int(kind[-1])
        components = ", ".join(f"cm_scalar_{dtype.tag}({word + k})" for k in range(count))
        return ScalarArgument(name, kind, dtype, f"{kind}({components})", code * count)
    if kind in _PYTHON_SCALARS:
        dtype_name, code = _PYTHON_SCALARS[kind]
    else:
        dtype_name = np.dtype(kind).name
        if dtype_name not in DTYPES or not DTYPES[dtype_name].works_on(device):
            raise TypeError(f"argument {name!r} is {dtype_name}, which {device.name} does not have")
        code = "8s" if DTYPES[dtype_name].size == 8 else "4s"
    dtype = DTYPES[dtype_name]
    return ScalarArgument(name, dtype.glsl, dtype, f"cm_scalar_{dtype.tag}({word})", code)


def pack(format: str, scalars: list[Any], arguments: Mapping[str, Any]) -> bytes:
    """The words of the scalars that `split` gave for these arguments."""
    try:
        return struct.pack(format, *scalars)
    except (struct.error, OverflowError):
        raise _misfit(arguments) from None


def _misfit(arguments: Mapping[str, Any]) -> OverflowError:
    for name, value in arguments.items():
        (kind,), _, scalars = split({name: value})
        if isinstance(kind, str):
            kind = int if kind[0] == "i" else float
        try:
            for scalar in scalars if kind in _PYTHON_SCALARS else ():
                struct.pack("=" + _PYTHON_SCALARS[kind][1], scalar)
        except (struct.error, OverflowError):
            wider = "np.uint32, np.int64 or np.uint64" if kind is int else "np.float64"
            return OverflowError(
                f"argument {name!r} is {value!r}, which does not fit {_PYTHON_SCALARS[kind][0]}. "
                f"Pass a scalar of a type that holds it: {wider}"
            )
    return OverflowError("a scalar argument does not fit its type")


def _vector_type(values: tuple[Any, ...]) -> str | None:
    if not (2 <= len(values) <= 4 and all(isinstance(x, numbers.Real) for x in values)):
        return None
    whole = all(isinstance(x, numbers.Integral) for x in values)
    return f"{'ivec' if whole else 'vec'}{len(values)}"
