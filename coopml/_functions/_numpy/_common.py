"""Promotion of operands, as the functions of this folder need it."""

import numpy as np

from ..._array._device_checks import Check
from ..._array._dtypes import DType, default_float, device_of, is_number, promoted
from ..._core import Array
from .._creation import Operand, as_operands, asarray


def alike(*operands: Operand) -> list[Array]:
    """Arrays on one device, of the dtype that the operands promote to."""
    found, device = as_operands(*operands), device_of(*operands)
    dtype = promoted(found, device)
    return [asarray(x, dtype, device=device) for x in found]


def floats(*operands: Operand) -> list[Array]:
    """`alike`, but integers become the narrowest float that holds them, as for `sin`."""
    found, device = as_operands(*operands), device_of(*operands)
    if is_exact(dtype := promoted(found, device)):
        typed = [x for x in found if not is_number(x)] or [dtype]
        dtype = promoted((*typed, np.float16), device)
    return [asarray(x, dtype, device=device) for x in found]


def inexact(x: Operand) -> Array:
    """`x`, with integers as the default float."""
    x = asarray(x)
    return x.astype(default_float(x.device)) if is_exact(x.dtype) else x


def is_exact(dtype: DType) -> bool:
    return dtype.kind in "biu"


def refuse(check: Check, flags: Array) -> None:
    """Waits, and raises if any flag is set."""
    check.now(flags.astype(np.uint8, copy=False), 0, 1)
