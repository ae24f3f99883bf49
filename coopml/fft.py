"""Discrete Fourier transforms of any length, as in `numpy.fft`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from . import _core
from ._array._dtypes import (
    complex_dtype,
    default_float,
    device_of,
    dtype_of,
    float_dtype,
    is_float,
    real_dtype,
    working_dtype,
)
from ._core import Array
from ._functions._creation import Operand, as_array, asarray, zeros
from ._functions._manipulation import roll
from ._functions._views import Axes, integers, span
from ._interop._numpy_forms import store
from ._runtime._devices import DeviceLike, get_device, optional_device
from ._transforms._jit import jit

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
_Lengths: TypeAlias = Sequence[int | None] | None
_Axes: TypeAlias = Sequence[int] | None
_Out: TypeAlias = Array | None


class _Kind(NamedTuple):
    name: str
    inverse: bool
    real_end: Literal["input", "result"] | None = None


def fft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The transform along one axis, which is first cut or padded with zeros to the length `n`.

    `norm` says which direction divides by `n`: "backward", the default, or "forward". With "ortho",
    both divide by its square root.
    """
    return _along_one(_Kind("fft", False), x, n, axis, norm, out)


def ifft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `fft`."""
    return _along_one(_Kind("ifft", True), x, n, axis, norm, out)


def rfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The first `n // 2 + 1` values of a real signal's `fft`. The others are their conjugates."""
    return _along_one(_Kind("rfft", False, "input"), x, n, axis, norm, out)


def irfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `rfft`: `n` real values. By default, `n` is even."""
    return _along_one(_Kind("irfft", True, "result"), x, n, axis, norm, out)


def hfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The `n` real values of a Hermitian signal's transform, from the signal's first half."""
    return _along_one(_Kind("hfft", False, "result"), x, n, axis, norm, out)


def ihfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `hfft`."""
    return _along_one(_Kind("ihfft", True, "input"), x, n, axis, norm, out)


def fftn(
    x: Operand, /, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None, out: _Out = None
) -> Array:
    """`fft` along each of `axes`, with the lengths `s`, in which -1 leaves an axis as it is.

    By default it takes all axes, or the last `len(s)`.
    """
    return _along_several(_Kind("fftn", False), x, s, axes, norm, out)


def ifftn(
    x: Operand, /, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `fftn`."""
    return _along_several(_Kind("ifftn", True), x, s, axes, norm, out)


def rfftn(
    x: Operand, /, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None, out: _Out = None
) -> Array:
    """`rfft` along the last of `axes`, and then `fft` along the others."""
    return _along_several(_Kind("rfftn", False, "input"), x, s, axes, norm, out)


def irfftn(
    x: Operand, /, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `rfftn`. `s` has the result's lengths, the last of them even by default."""
    return _along_several(_Kind("irfftn", True, "result"), x, s, axes, norm, out)


def fft2(
    x: Operand, /, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None, out: _Out = None
) -> Array:
    """`fftn`, by default along the last two axes."""
    return _along_several(_Kind("fft2", False), x, s, axes, norm, out)


def ifft2(
    x: Operand, /, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `fft2`."""
    return _along_several(_Kind("ifft2", True), x, s, axes, norm, out)


def rfft2(
    x: Operand, /, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None, out: _Out = None
) -> Array:
    """`rfftn`, by default along the last two axes."""
    return _along_several(_Kind("rfft2", False, "input"), x, s, axes, norm, out)


def irfft2(
    x: Operand, /, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None, out: _Out = None
) -> Array:
    """The inverse of `rfft2`."""
    return _along_several(_Kind("irfft2", True, "result"), x, s, axes, norm, out)


def fftfreq(
    n: int, /, d: Operand = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The frequency of each value of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, device, dtype)


def rfftfreq(
    n: int, /, d: Operand = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The frequency of each value of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, device, dtype)


def fftshift(x: Operand, /, axes: Axes = None) -> Array:
    """Rolls frequency zero to the middle of these axes: by default, of all."""
    return _shifted(as_array(x), axes, 1)


def ifftshift(x: Operand, /, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(as_array(x), axes, -1)


def _along_one(kind: _Kind, x: Operand, n: int | None, axis: int, norm: _Norm, out: _Out) -> Array:
    x = as_array(x)
    axis = normalize_axis_index(axis, x.ndim, kind.name)
    return _stored(kind, _transform(kind, x, n, axis, norm), out)


def _along_several(
    kind: _Kind, x: Operand, s: _Lengths, axes: _Axes, norm: _Norm, out: _Out
) -> Array:
    x = as_array(x)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = [normalize_axis_index(axis, x.ndim, kind.name) for axis in integers(axes)]
    lengths = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError(f"{kind.name}: s has {len(lengths)} lengths, for {len(axes)} axes")
    if not axes:
        if kind.real_end:
            raise ValueError(f"{kind.name} needs at least one axis")
        return _stored(kind, x.astype(complex_dtype(float_dtype(x))), out)

    plain = kind._replace(real_end=None)
    steps = [
        (kind if number == len(axes) else plain, x.shape[axis] if n == -1 else n, axis)
        for number, (n, axis) in enumerate(zip(lengths, axes, strict=True), 1)
    ]
    for each, n, axis in steps if kind.real_end == "result" else reversed(steps):
        x = _transform(each, x, n, axis, norm)
    return _stored(kind, x, out)


def _transform(kind: _Kind, x: Array, n: int | None, axis: int, norm: _Norm) -> Array:
    gives_real, dtype = kind.real_end == "result", working_dtype(real_dtype(float_dtype(x)))
    if kind.real_end == "input" and x.dtype.kind == "c":
        raise TypeError(f"{kind.name} takes real values, not {x.dtype}")
    if n is None:
        n = 2 * (x.shape[axis] - 1) if gives_real else x.shape[axis]
    n = _checked_length(kind.name, n)
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"{kind.name}: norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    divisor = math.sqrt(n) if norm == "ortho" else n if kind.inverse != (norm == "forward") else 1

    if x.shape[axis] > (read := n // 2 + 1 if gives_real else n):
        x = span(x, axis, None, read)
    elif x.shape[axis] == 0:
        x = zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype, device=x.device)
    if gives_real or x.dtype.kind == "c":
        points = _core.as_pairs(x.astype(complex_dtype(dtype), copy=False))
    else:
        points = x.astype(dtype, copy=False)[..., None]
    kept, parts = n // 2 + 1 if kind.real_end == "input" else n, 1 if gives_real else 2
    y = _core.fft(points, axis, n, kept, parts, kind.inverse, 1 / divisor, gives_real)
    return y[..., 0] if gives_real else _core.as_complex(y)


def _checked_length(name: str, n: int) -> int:
    if (n := operator.index(n)) < 1:
        raise ValueError(f"{name}: the length must be at least 1, not {n}")
    return n


def _stored(kind: _Kind, result: Array, out: _Out) -> Array:
    if out is None:
        return result
    if not isinstance(out, Array):
        raise TypeError(f"{kind.name}: out must be an Array, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"{kind.name}: out has shape {out.shape}, not {result.shape}")
    store(out, result)
    return out


def _frequencies(
    name: str, n: int, d: Operand, device: DeviceLike | None, dtype: DTypeLike | None
) -> Array:
    n, device = _checked_length(name, n), get_device(optional_device(device) or device_of(d))
    working = default_float(device)
    if not is_float(dtype := working if dtype is None else dtype_of(dtype)):
        raise TypeError(f"{name} needs a real floating-point dtype, not {dtype}")
    return _ramp(asarray(d, working, device=device), n, name == "rfftfreq", dtype)


@jit
def _ramp(d: Array, n: int, is_half: bool, dtype: DTypeLike) -> Array:
    index = np.int32 if n < 2**31 else np.int64
    cycles = _core.iota(n // 2 + 1 if is_half else n, index, d.device)
    if not is_half:
        cycles = _core.where(cycles < (n + 1) // 2, cycles, cycles - n)
    return (cycles.astype(d.dtype) * (1 / (d * n))).astype(dtype, copy=False)


def _shifted(x: Array, axes: Axes, direction: int) -> Array:
    given = range(x.ndim) if axes is None else integers(axes)
    chosen = [normalize_axis_index(axis, x.ndim) for axis in given]
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen)
