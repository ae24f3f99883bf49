"""The methods of Device that are written in Python. Importing this attaches them."""

from typing import Any

from .._core import CoopmlError, Device
from ._devices import DeviceMemory, MatrixShape, get_device

# The core's own records would put a private module's name into pickles.
_memory: Any = vars(Device)["memory"]
_matrix_shapes: Any = vars(Device)["matrix_shapes"]


def memory(self: Device, /) -> DeviceMemory:
    return DeviceMemory(*_memory(self))


def matrix_shapes(self: Device, /) -> tuple[MatrixShape, ...]:
    return tuple(MatrixShape(*shape) for shape in _matrix_shapes.__get__(self))


def _html(self: Device, /) -> str:
    from .._interactive._html import html_summary, size_text

    facts = {"index": self.index, "kind": self.kind, "API": f"{self.api} {self.api_version}"}
    rows = [("property", "value"), ("vendor", self.vendor), ("driver", self.driver)]
    try:
        in_use, _, total = map(size_text, self.memory())
        rows += [("memory", f"{in_use} of {total} in use"), ("tiers", ", ".join(self.tiers))]
        rows += [("features", ", ".join(self.features))]
    except (CoopmlError, MemoryError) as error:  # It is lost, or cannot be opened.
        rows += [("error", str(error))]
    return html_summary(self.name, facts, rows)


memory.__doc__ = _memory.__doc__

_ATTRIBUTES: dict[str, object] = {
    "memory": memory,
    "matrix_shapes": property(matrix_shapes, doc=_matrix_shapes.__doc__),
    "_repr_html_": _html,
    "__copy__": lambda device: device,
    "__deepcopy__": lambda device, _: device,
    # Another process has other devices. The default one is where the pickle's arrays load.
    "__reduce__": lambda _: (get_device, ()),
}

for _name, _attribute in _ATTRIBUTES.items():
    setattr(Device, _name, _attribute)
