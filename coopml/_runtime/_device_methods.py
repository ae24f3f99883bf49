"""The methods of Device that are written in Python. Importing this attaches them."""

from typing import Any

from .._core import Device
from ._devices import DeviceMemory, MatrixShape, get_device

# The core's own records would put a private module's name into pickles.
_memory: Any = vars(Device)["memory"]
_matrix_shapes: Any = vars(Device)["matrix_shapes"]


def memory(self: Device, /) -> DeviceMemory:
    return DeviceMemory(*_memory(self))


def matrix_shapes(self: Device, /) -> tuple[MatrixShape, ...]:
    return tuple(MatrixShape(*shape) for shape in _matrix_shapes.__get__(self))


memory.__doc__ = _memory.__doc__

_ATTRIBUTES: dict[str, object] = {
    "memory": memory,
    "matrix_shapes": property(matrix_shapes, doc=_matrix_shapes.__doc__),
    "__copy__": lambda device: device,
    "__deepcopy__": lambda device, _: device,
    # Another process has other devices. The default one is where the pickle's arrays load.
    "__reduce__": lambda _: (get_device, ()),
}

for _name, _attribute in _ATTRIBUTES.items():
    setattr(Device, _name, _attribute)
