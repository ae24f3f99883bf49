"""What all input encodings share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import _core
from ..._core import Array, Device
from ..._runtime._devices import get_device
from .._modules._layers import Floats
from .._modules._module import Module, Variable
from .._training._step import current_step
from ._gradients import Coder, encode
from ._parts import Part
from ._table import Table

# The limits of csrc/ops/encoding/encoding.c, which sees an encoding only at its first use.
MAX_WIDTH, MAX_TABLE_SIZE, MAX_PARTS, MAX_OCTAVES = 1 << 20, 1 << 30, 64, 64


class Encoding(Module):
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
        _core.refuse_complex("an encoding", x)
        points = _core.asarray(x, np.float32, device, None)
        if points.shape[-1:] != (self._dims,):
            raise ValueError(
                f"{type(self).__name__} takes coordinates of shape (..., {self._dims}), "
                f"not {points.shape}"
            )
        rows = points.reshape(math.prod(points.shape[:-1]), self._dims)
        features = self._encode(rows, np.float32)
        return features.reshape(*points.shape[:-1], self._width)

    def __getstate__(self) -> dict[str, Any]:
        # Private names stay out of pickles.
        state = {name: x for name, x in super().__getstate__().items() if name != "_parameters"}
        return {**state, "_cores": {}, "_table": self._pickled_table()}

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

    def _encode(self, x: Array, dtype: DTypeLike) -> Array:
        """Encodes float32 rows, and under `grad` records that on the tape."""
        core = self._on(x.device)
        if _core.recorder() is None:
            return core(x, dtype)
        if (inputs := current_step.encoded) is not None:
            inputs.append((self, x))
        table = core.memory()[1] if self._parameters else None
        features: Array = encode(Coder(core, self._layout()), x, table, dtype)
        return features

    def _own_variables(self) -> dict[str, Variable]:
        if (table := self._parameters) is None:
            return {}

        def stored(device: Device | None, writes: bool) -> Array:
            values = table.train_on(device or table.store.home or self.device, writes)
            return values.reshape(self._table_shape)

        return {"table": Variable(self, id(table), table.size, stored, is_sparse=True)}

    def _repr(self, options: dict[str, Any]) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"{type(self).__name__}({arguments})"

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


def checked_table_size(sizes: Iterable[int]) -> int:
    total = sum(sizes)
    if total > MAX_TABLE_SIZE:
        raise ValueError(
            f"the table would hold {total:,} values, and the most is {MAX_TABLE_SIZE:,} (4 GiB); "
            "use fewer or coarser levels, or a HashGrid with a smaller log2_size"
        )
    return total
