"""Questions about dtypes, and their promotion."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from .._core import Array, Device
from .._runtime._devices import get_device

DType: TypeAlias = np.dtype[Any]
Typed: TypeAlias = Array | NDArray[Any] | np.generic | DTypeLike
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Kind: TypeAlias = DTypeLike | tuple[DTypeLike, ...]

# The standard's kinds, as NumPy's letters.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class DtypeInfo(NamedTuple):
    """A row of the table in csrc/gpu/dtype.h, which describes these."""

    name: str
    tag: str
    size: int
    glsl: str
    code: str
    feature: str

    def works_on(self, device: Device) -> bool:
        return not self.feature or self.feature in device.features


DTYPES = {row[0]: DtypeInfo(*row) for row in _core.DTYPES}


class FloatInfo(NamedTuple):
    """The limits of a float dtype, as Python numbers."""

    dtype: DType
    bits: int
    eps: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle then promises neither this class nor its list of fields.
        return finfo, (self.dtype,)


def finfo(type: Typed, /) -> FloatInfo:
    """The limits of a float dtype, of a complex dtype's parts, or of an array's."""
    dtype = real_dtype(dtype_of(type))
    info = (importlib.import_module("ml_dtypes") if dtype.kind == "V" else np).finfo(dtype.type)
    limits = (float(getattr(info, name)) for name in FloatInfo._fields[2:])
    return FloatInfo(dtype, info.bits, *limits)


def iinfo(type: Typed, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(dtype_of(type))


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral", or any of a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    own = dtype_of(dtype)
    if not isinstance(kind, str):
        return own == dtype_of(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: {kind!r} is not a kind; the kinds are {', '.join(_KINDS)}")
    return ("f" if is_float(own) else own.kind) in _KINDS[kind]


def can_cast(
    from_: Typed,
    to: DTypeLike,
    /,
    casting: Casting = "safe",
) -> bool:
    """Whether NumPy's rule `casting` allows the conversion."""
    return np.can_cast(dtype_of(from_), dtype_of(to), casting)


def result_type(*arrays_and_dtypes: Typed | complex) -> DType:
    """The dtype that these promote to, on the device of the arrays or else the default one."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    return promoted(arrays_and_dtypes, device_of(*arrays_and_dtypes))


def promoted(operands: Iterable[Any], device: Device | None) -> DType:
    """The dtype of an elementwise sum. Python's numbers give only their kind."""
    dtypes, numbers = [], set()
    for each in operands:
        if is_number(each):
            numbers.add(type(each))
        else:
            dtypes.append(dtype_of(each))
    result: DType = np.dtype(bool)
    # Floats first, because float16 holds int8 and uint8 but not the int16 that they promote to.
    for dtype in sorted(dtypes, key=is_inexact, reverse=True):
        result = _core.promote(result, dtype, device)
    if numbers & {float, complex} and not is_inexact(result):
        result = default_float(device)
    if complex in numbers:
        return complex_dtype(result)
    return default_integer(device) if int in numbers and result.kind == "b" else result


def dtype_of(x: Typed) -> DType:
    if isinstance(x, Array | np.ndarray | np.generic):
        return x.dtype
    if isinstance(x, str) and x == "bfloat16":
        importlib.import_module("ml_dtypes")  # NumPy knows the name only after this.
    return np.dtype(x)


def device_of(*objects: object) -> Device | None:
    """The device of the first Array, if there is one."""
    return next((each.device for each in objects if isinstance(each, Array)), None)


def is_number(x: object) -> bool:
    """Whether `x` is one of Python's own numbers, which adapt to the dtype of an array."""
    return type(x) in (bool, int, float, complex)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or a complex dtype."""
    return dtype.kind == "c" or is_float(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts. Any other stays as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The complex dtype that holds a float or complex one."""
    return np.dtype(np.complex128 if real_dtype(dtype) == np.float64 else np.complex64)


def default_float(device: Device | None) -> DType:
    return np.dtype(np.float64 if "float64" in get_device(device).features else np.float32)


def default_integer(device: Device | None) -> DType:
    return np.dtype(np.int64 if "int64" in get_device(device).features else np.int32)


def float_dtype(x: Array) -> DType:
    """The dtype of a mean of `x`."""
    return x.dtype if is_inexact(x.dtype) else default_float(x.device)


def chosen_float(x: Array, dtype: DTypeLike | None, what: str) -> DType:
    """`dtype`, which must be a float or complex; by default, `float_dtype`."""
    result = float_dtype(x) if dtype is None else dtype_of(dtype)
    if not is_inexact(result):
        raise TypeError(f"{what} needs a floating-point dtype, not {result}")
    return result


def working_dtype(dtype: DType) -> DType:
    """The dtype for the intermediate values of a formula whose result is a `dtype` float."""
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype
