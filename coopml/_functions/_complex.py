"""The parts of complex numbers."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

from .. import _core
from .._complex._parts import conjugate, parts
from .._core import Array
from .._transforms._jit import jit
from ._creation import Operand, as_array, zeros_like

_conjugate = jit(conjugate)


def real(x: Operand, /) -> Array:
    """A view of the real parts, which can be written. A real array is its own."""
    x = as_array(x)
    return _like(x, parts(x)[0]) if x.dtype.kind == "c" else x


def imag(x: Operand, /) -> Array:
    """A view of the imaginary parts, which can be written; or zeros for a real array."""
    x = as_array(x)
    return _like(x, parts(x)[1] if x.dtype.kind == "c" else zeros_like(x))


def conj(x: Operand, /) -> Array:
    """The complex conjugate, as a new array."""
    x = as_array(x)
    if x.dtype.kind == "c":
        return _conjugate(x)[()]
    return x.astype("int8" if x.dtype == bool else x.dtype)[()]


def angle(z: Operand, /, deg: bool = False) -> Array:
    """The angle from the positive real axis, from -pi to pi; or in degrees."""
    z = as_array(z)
    radians: Array = _load("_operations").angle(z) if z.dtype.kind == "c" else _core.atan2(0, z)
    return radians * (180 / math.pi) if deg else radians


def run_primitive(name: str, args: tuple[Any, ...], out: Array | None) -> Any:
    """The core calls this for a primitive that meets complex values."""
    return _load("_dispatch").run(name, args, out)


@functools.cache
def _load(module: str) -> Any:
    """Imported on first use, to keep `import coopml` quick."""
    return importlib.import_module(f"coopml._complex.{module}")


def _like(x: Array, part: Array) -> Array:
    return part[()] if x._is_scalar else part
