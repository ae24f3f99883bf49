"""What a network and a bank share: float32 weights, and a packed copy on each device."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Self, TypeVar, cast

import numpy as np

from ... import _core
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Storable, Tensors, describe, fields
from ..._runtime._devices import DeviceLike, get_device, optional_device
from .._encodings._encoding import Encoding
from .._encodings._table import Table
from ._layers import Floats, Layers
from ._parameters import Parameters

Packed = TypeVar("Packed")


class Trainable(Storable):
    """Dense layers after an optional encoding, with all their weights in one vector."""

    _packed: dict[Device, Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the result, and of the weights on the device."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where inputs that are not yet on a device run: the one given, or else the default."""
        return self._device or get_device()

    @property
    def encoding(self) -> Encoding | None:
        """What the input passes through before the first layer, or None."""
        return self._encoding

    @property
    def in_features(self) -> int:
        """The length of the input's last axis."""
        return self._shapes[0][0].inputs if self._encoding is None else self._encoding.dims

    @property
    def out_features(self) -> int:
        """The length of the result's last axis."""
        return self._shapes[0][-1].outputs

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("weight", "bias", "weights") and type(self).__module__.startswith("coopml"):
            raise AttributeError(f"setting {name} would have no effect: use from_weights")
        super().__setattr__(name, value)

    @abstractmethod
    def __getstate__(self) -> dict[str, Any]: ...

    @abstractmethod
    def __setstate__(self, state: dict[str, Any]) -> None: ...

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        copy.__setstate__({**deepcopy(self.__getstate__(), memo), "_device": self._device})
        return copy

    @property
    @abstractmethod
    def _shapes(self) -> tuple[Layers, ...]:
        """The layers of each different network."""

    @property
    def _table(self) -> Table | None:
        return None if self._encoding is None else self._encoding._parameters

    @property
    def _input_dtype(self) -> np.dtype[Any]:
        return self._dtype if self._encoding is None else np.dtype(np.float32)

    def _hold(
        self,
        values: Floats,
        dtype: np.dtype[Any],
        device: DeviceLike | None,
        encoding: Encoding | None,
    ) -> None:
        """Everything but the shapes, which come first. Nothing may change `values` afterwards."""
        if encoding is not None and not isinstance(encoding, Encoding):
            raise TypeError(f"encoding must be an nn.Encoding or None, not {encoding!r}")
        if encoding is not None and encoding.width != self._shapes[0][0].inputs:
            raise ValueError(
                f"the encoding gives {encoding.width} features, but the first layer takes "
                f"{self._shapes[0][0].inputs}; make the first width encoding.width"
            )
        self._parameters, self._dtype, self._encoding = Parameters(values), dtype, encoding
        self._device = optional_device(device)
        self._packed = {}

    @abstractmethod
    def _pack(self, device: Device) -> Any:
        """The copy that runs on a device, passed through `_keep`."""

    def _packed_on(self, device: Device) -> Any:
        self._parameters.note_use(device)
        return self._packed.get(device) or self._pack(device)

    def _keep(self, device: Device, packed: Packed) -> Packed:
        """Caches a copy that will stay current. Another thread's may have come first."""
        if self._parameters.is_current_on(device):
            return cast("Packed", self._packed.setdefault(device, packed))
        return packed

    def _parts_on(
        self, device: Device, training: bool
    ) -> tuple[Any, Array, _core.Encoding | None, Array | None]:
        """The packed copy, the parameters, the encoding and its table.

        With `training`, they become the one true copy.
        """
        packed = self._packed_on(device)
        if training and self._parameters.home is not device:
            # The same object, since a function under jit may hold it already.
            self._packed = {device: packed}
        fetch = Parameters.train_on if training else Parameters.on
        parameters, encoding = fetch(self._parameters, device), self._encoding
        if encoding is None:
            return packed, parameters, None, None
        table = self._table
        values = None if table is None else (table.train_on if training else table.on)(device)
        return packed, parameters, encoding._on(device), values

    def _repr_of(self, parts: list[str]) -> str:
        if self._encoding is not None:
            parts = [*parts, f"encoding={self._encoding!r}"]
        if self._device is not None:
            parts = [*parts, f"device={self._device._label!r}"]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _described(self, tensors: Tensors, prefix: str, **own: object) -> Description:
        """The description, with these fields of a subclass's own."""
        description: Description = {"dtype": self._dtype.name, **own}
        if self._encoding is not None:
            description["encoding"] = describe(self._encoding, tensors, f"{prefix}encoding.")
        return description

    @staticmethod
    def _read(description: Description, reader: Reader, prefix: str, **own: type) -> list[Any]:
        """The inverse of `_described`: the encoding, the dtype, and the subclass's own fields."""
        rest = dict(description)
        encoding = None
        if "encoding" in rest:
            encoding = reader.restore(rest.pop("encoding"), f"{prefix}encoding.")
        dtype, *values = fields(rest, dtype=str, **own)
        if dtype not in ("float16", "float32"):
            raise ValueError(f"a network is float16 or float32, not {dtype}")
        return [encoding, np.dtype(dtype), *values]
