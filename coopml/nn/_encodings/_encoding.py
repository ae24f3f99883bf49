"""What all input encodings share."""

from __future__ import annotations

import enum
from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ... import _core
from ..._core import Array, Device
from ..._files._storage import Storable
from ..._runtime._devices import get_device
from .._modules._layers import Floats
from ._table import Table

# The limits of csrc/ops/encoding/encoding.c, which sees an encoding only at its first use.
MAX_WIDTH, MAX_TABLE_SIZE, MAX_PARTS, MAX_OCTAVES = 1 << 20, 1 << 30, 64, 64

Kind = enum.IntEnum(
    "Kind", "IDENTITY FREQUENCY TRIANGLE_WAVE ONE_BLOB HARMONICS ONES GRID TILED_GRID", start=0
)


class Part(NamedTuple):
    """As cm_encoding_part in csrc/ops/encoding/encoding.h."""

    kind: int
    inputs: int
    number: int = 1
    scale: float = 1.0
    offset: float = 0.0
    features: int = 1
    interpolation: int = 0
    levels: tuple[tuple[float, int], ...] = ()
    box: tuple[tuple[float, float], ...] = ()  # each axis's low and high
    staggered: bool = False
    first_value: int = 0


class Encoding(Storable):
    """Turns `dims` coordinates into `width` features, alone or as the start of an MLP."""

    _parameters: Table | None
    _table_shape: tuple[int, ...] = (0,)
    _cores: dict[Device, tuple[Array | None, _core.Encoding]]  # each with the store that it reads

    def __init__(self, dims: int, width: int) -> None:
        if width > MAX_WIDTH:
            raise ValueError(f"an encoding gives at most {MAX_WIDTH:,} features, not {width:,}")
        self._dims, self._width = dims, width
        self._device: Device | None = None
        self._hold(None)

    @property
    def dims(self) -> int:
        """The length of the input's last axis."""
        return self._dims

    @property
    def width(self) -> int:
        """The length of the result's last axis."""
        return self._width

    def __call__(self, x: Array | ArrayLike) -> Array:
        """Map (..., dims) to (..., width), in float32. An Array runs on its own device."""
        device = x.device if isinstance(x, Array) else self._device or get_device()
        points = _core.asarray(x, np.float32, device, None)
        if points.shape[-1:] != (self._dims,):
            raise ValueError(
                f"{type(self).__name__} takes coordinates of shape (..., {self._dims}), "
                f"not {points.shape}"
            )
        features = self._on(device)(points.reshape(-1, self._dims), np.float32)
        return features.reshape(*points.shape[:-1], self._width)

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process, and private names stay out of pickles.
        state = {name: value for name, value in vars(self).items() if name != "_parameters"}
        return {**state, "_device": None, "_cores": {}, "_table": self._pickled_table()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A release that knows no bounds looks for the table under the second name, and so fails.
        self._hold(vars(self).pop("_table", state.get("_parameters")))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        copy._hold(self._values())
        return copy

    def __copy__(self) -> Self:
        return deepcopy(self)

    @abstractmethod
    def _layout(self) -> tuple[Part, ...]:
        """What the kernels compute."""

    def _on(self, device: Device) -> _core.Encoding:
        table = self._parameters
        store = None if table is None else table.gather(device)
        cached = self._cores.get(device)
        if cached is None or cached[0] is not store:
            values = None if table is None or store is None else table.within(store)
            cached = store, _core.Encoding(self._layout(), values, device)
            self._cores = {
                where: core
                for where, core in {**self._cores, device: cached}.items()
                if table is None or table.store.is_current_on(where)
            }
        return cached[1]

    def _values(self) -> Floats | None:
        """The flat table. Nothing ever changes these arrays, so copies may share them."""
        return None if self._parameters is None else self._parameters.numpy()

    def _pickled_table(self) -> Floats | None:
        return self._values()

    def _equals(self, other: Encoding) -> bool:
        """Whether the two compute the same features."""
        if self._layout() != other._layout():
            return False
        mine, theirs = self._values(), other._values()
        if mine is None or theirs is None or mine.ctypes.data == theirs.ctypes.data:
            return True
        return np.array_equal(mine.view(np.int32), theirs.view(np.int32))

    def _hold(self, table: Floats | None) -> None:
        self._parameters = None if table is None else Table(table.reshape(-1))
        self._cores = {}

    def _repr(self, options: dict[str, Any]) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"{type(self).__name__}({arguments})"


def checked_table_size(sizes: Iterable[int]) -> int:
    total = sum(sizes)
    if total > MAX_TABLE_SIZE:
        raise ValueError(
            f"the table would hold {total:,} values, and the most is {MAX_TABLE_SIZE:,} (4 GiB); "
            "use fewer or coarser levels, or a HashGrid with a smaller log2_size"
        )
    return total
