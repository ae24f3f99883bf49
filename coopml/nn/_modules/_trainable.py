"""What a network and a bank share: float32 weights, and a packed copy on each device."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Tensors, describe, fields
from ..._runtime._devices import DeviceLike, get_device, optional_device
from .._encodings._encoding import Encoding
from .._encodings._table import Table
from .._export._export import Export, export_shader
from .._training._gradients import Model, differentiable
from ._layers import Floats, Layers, Values, split
from ._module import Module, Variable
from ._parameters import Parameters

# A packed network for each shape, and the slot of each id unless the two are the same.
Families: TypeAlias = tuple[tuple[_core.Network, ...], Array | None]


class Trainable(Module):
    """Dense layers after an optional encoding, with all their weights in one vector."""

    _packed: dict[Device, Families]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the result, and of the weights on the device."""
        return self._dtype

    @property  # type: ignore[misc]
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

    def to_glsl(
        self, name: str = "network", *, cooperative: bool = False, set: int = 0, binding: int = 0
    ) -> Export:
        """`source` and `weights` for a shader of your own, which then calls `name(x, y)`.

        For a bank, that is `name(id, x, y)`. The weights, with the encoding's table, are bytes for
        the storage buffer at `set` and `binding`. With `cooperative`, the source uses
        VK_NV_cooperative_vector, and `matrices` says what there is to convert.
        """
        return export_shader(self, name, cooperative=cooperative, set=set, binding=binding)

    def to_hlsl(self, name: str = "network", *, set: int = 0, binding: int = 0) -> Export:
        """As `to_glsl`, with the same bytes, in HLSL that also compiles as Slang."""
        return export_shader(self, name, "hlsl", set=set, binding=binding)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("weight", "bias", "weights") and type(self).__module__.startswith("coopml"):
            raise AttributeError(f"setting {name} would have no effect: use from_weights")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": {}}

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
        """Keeps the weights, once the shapes are set. Nothing may change `values` afterwards."""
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

    def _replace(self, weights: Floats, table: Floats) -> None:
        self._hold(weights, self._dtype, self._device, self._encoding)
        if self._encoding is not None and table.size:
            self._encoding._hold(table)

    @abstractmethod
    def _families(self, vector: Values) -> Iterator[tuple[Layers, Values]]:
        """Each shape, with its networks' part of a vector like the parameters."""

    def _slots(self) -> NDArray[np.int32] | None:
        return None

    def _shape_of(self) -> NDArray[np.int32] | None:
        """For a bank, each network's index into `_shapes`."""
        return None

    def _families_on(self, device: Device) -> Families:
        """The copy that runs on a device."""
        parameters = self._parameters
        parameters.note_use(device)
        if (packed := self._packed.get(device)) is None:
            families = tuple(
                _core.Network(layers, self._dtype, device, values.reshape(-1))
                for layers, values in self._families(parameters.for_upload())
            )
            packed = (
                families,
                None if (slots := self._slots()) is None else _core.upload(slots, device),
            )
            # Another thread's may have come first.
            return (
                self._packed.setdefault(device, packed)
                if parameters.is_current_on(device)
                else packed
            )
        if parameters.is_shared:
            values = parameters.on(device)
            Model(*packed, self._shapes, self._dtype, values).load(values)
        return packed

    def _model(self, device: Device, values: Array | None = None) -> Model:
        """`values` are its parameters there, if the caller has them."""
        families, slots = self._families_on(device)
        values = self._parameters.on(device) if values is None else values
        return Model(families, slots, self._shapes, self._dtype, values)

    def _settle(self, device: Device | None, writes: bool) -> Array:
        """Makes the parameters on a device the one true copy."""
        device = device or self._parameters.home or self.device
        if self._parameters.home is not device:
            # The same object, since a function under jit may hold it already.
            self._packed = {device: self._families_on(device)}
        return self._parameters.train_on(device, writes)

    def _run(self, x: Array, ids: Array | None) -> Array:
        """Runs the network on checked rows, under `grad`."""
        if self._encoding is not None:
            x = self._encoding._encode(x, self._dtype)
        return differentiable(self._model(x.device), x, ids)

    def _own_variables(self) -> dict[str, Variable]:
        own = self._parameters
        return {"weights": Variable(self, id(own), own.size, self._settle, self._named)}

    def _named(self, name: str, vector: Array) -> dict[str, Array]:
        return {
            f"{name.removesuffix('weights')}{self._layer_name(family, number)}{kind}": values
            for family, (layers, own) in enumerate(self._families(vector))
            for number, pair in enumerate(split(own, layers))
            for kind, values in zip(("weight", "bias"), pair, strict=True)
            if values is not None
        }

    def _layer_name(self, family: int, number: int) -> str:
        return f"layers.{number}."

    def _share(self) -> None:
        self._parameters.share()

    def _repr_of(self, *parts: object, **options: object) -> str:
        return super()._repr_of(*parts, **options, encoding=self._encoding)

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
