"""The Array API's inspection of a namespace."""

import numpy as np

from .._array._dtypes import (
    DTYPES,
    DType,
    Kind,
    complex_dtype,
    default_float,
    default_integer,
    isdtype,
)
from .._core import Device
from .._runtime._devices import DeviceLike, devices, get_device
from ._views import MOST_AXES


class __array_namespace_info__:
    """What coopml and its devices offer, in the terms of the Array API standard."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional parts of the standard that are there."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_AXES,
        }

    def default_device(self) -> Device:
        """The device that new arrays are made on."""
        return get_device()

    def devices(self) -> tuple[Device, ...]:
        """Every usable device, best first."""
        return tuple(devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes of Python's numbers and of positions on a device."""
        chosen = get_device(device)
        integer = default_integer(chosen)
        real = default_float(chosen)
        floats = {"real floating": real, "complex floating": complex_dtype(real)}
        return floats | {"integral": integer, "indexing": integer}

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: Kind | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes that a device has. float16 and bfloat16 are not among those."""
        chosen = get_device(device)
        return {
            name: np.dtype(name)
            for name, info in DTYPES.items()
            if "float16" not in name
            and info.works_on(chosen)
            and (kind is None or isdtype(name, kind))
        }
