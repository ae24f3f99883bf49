"""Taking complex arrays apart, and putting them together."""

import numpy as np

from .. import _core
from .._core import Array, Device, as_complex, as_pairs, isnan, where


def parts(z: Array) -> tuple[Array, Array]:
    """Views of the real and the imaginary part."""
    pairs = as_pairs(z)
    return pairs[..., 0], pairs[..., 1]


def is_imaginary(device: Device) -> Array:
    """The condition that selects the second of each pair."""
    return _core.iota(2, np.int32, device)


def join(real: Array, imag: Array) -> Array:
    """`real + imag * 1j` with no arithmetic. Under `jit`, one kernel computes both parts."""
    return as_complex(where(is_imaginary(real.device), imag[..., None], real[..., None]))


def conjugate(z: Array) -> Array:
    pairs = as_pairs(z)
    return as_complex(where(is_imaginary(z.device), -pairs, pairs))


def has_nan(z: Array) -> Array:
    x, y = parts(z)
    return isnan(x) | isnan(y)
