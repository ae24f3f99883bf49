"""Rounding to floats of 8 bits or fewer and integers of 4 or fewer, which no device has."""

import ml_dtypes
import numpy as np

from ..._values import NARROW, DType, Value, cast, is_float, on_host, widened

_INTEGERS = "int4", "uint4", "int2", "uint2"
_POWERS = "float8_e8m0fnu"  # It has only an exponent, from -127 to 127.
# The significand from 0.5 to 1 above which a number goes to the next power of two.
_ROUNDS_UP = {"up": 0.5, "nearest": 0.75 - 2.0**-24, "down": 1.0}


def is_narrow(dtype: DType) -> bool:
    return dtype in NARROW


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype.name in _INTEGERS


def integer_range(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def rounded(x: Value, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Value:
    """What `Cast` gives for a narrow dtype. On the device, it is in the dtype that holds that.

    Integers wrap. A float out of range becomes the largest, if `saturate` or if the dtype has no
    NaN. `round_mode` is for float8_e8m0fnu.
    """
    if dtype.name in _INTEGERS:
        low, high = integer_range(dtype)
        if is_float(x.dtype):  # Out of range, ONNX leaves it open, and its tests expect 0.
            x = np.where((x > low - 1) & (x < high + 1), x, 0)
        return cast((x.astype(np.int32) - low & high - low) + low, dtype)
    x = widened(x) if is_float(x.dtype) else x.astype(np.float32)
    if dtype.name == _POWERS:
        return cast(_power_of_two(x, saturate, round_mode), dtype)
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    largest, has_nan = float(limits.max), dtype.name.startswith("float8")
    if saturate or not has_nan:
        x = np.clip(x, -largest, largest)
    if on_host(x):
        return x.astype(dtype)
    last_bit = np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant
    y = np.ldexp(np.rint(np.ldexp(x, -last_bit)), last_bit)
    if not has_nan:
        y = np.where(np.isnan(y), 0, y)
    elif not saturate:
        y = np.where(abs(y) > largest, y * np.inf if dtype.name == "float8_e5m2" else np.nan, y)
    return cast(np.where(y == 0, 0, y) if dtype.name.endswith("uz") else y, dtype)


def _power_of_two(x: Value, saturate: bool, round_mode: str) -> Value:
    significand, exponent = np.frexp(abs(x))
    exponent = np.where(x == 0, -127, exponent - 1 + (significand > _ROUNDS_UP[round_mode]))
    fits = np.isfinite(x) & ((exponent <= 127) | bool(saturate))
    powers = np.ldexp(np.float32(1), np.clip(exponent, -126, 127))
    # The least is subnormal, which a device may select but not compute.
    return np.where(fits, np.where(exponent < -126, np.float32(2.0**-127), powers), np.nan)
