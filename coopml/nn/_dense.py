"""What Linear and MLP share: float32 weights on the host, and a packed copy on each device."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core import Array, Device, Network
from .._devices import DeviceLike, get_device, optional_device
from .._storage import Description, Reader, Storable, Tensors, fields
from ._layers import Layer, Weights, WeightsLike, activation_names, checked_weights, network_dtype


class DenseNetwork(Storable):
    """A chain of dense layers."""

    def __init__(
        self,
        weights: WeightsLike,
        activation: str | Sequence[str | None] | None,
        output_activation: str | None,
        dtype: DTypeLike,
        device: DeviceLike | None,
    ) -> None:
        self._dtype = network_dtype(dtype)
        pairs = checked_weights(weights, self._dtype)
        names = activation_names(activation, output_activation, len(pairs))
        self._layers = [Layer(*pair, name) for pair, name in zip(pairs, names, strict=True)]
        self._device = optional_device(device)
        self._packed: dict[Device, Network] = {}

    @classmethod
    def _from_layers(
        cls,
        weights: WeightsLike,
        activation: str | Sequence[str | None] | None,
        output_activation: str | None,
        dtype: DTypeLike,
        device: DeviceLike | None,
    ) -> Self:
        # The public constructors draw random weights, so they are passed by.
        self = cls.__new__(cls)
        DenseNetwork.__init__(self, weights, activation, output_activation, dtype, device)
        return self

    def __call__(self, x: Array | ArrayLike) -> Array:
        """Map (..., in) to (..., out), in the network's dtype. An Array runs on its own device."""
        device = x.device if isinstance(x, Array) else self._device or get_device()
        return (self._packed.get(device) or self._pack(device))(x)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the result, and of the weights on the device."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where inputs that are not yet on a device run: the one given, or else the default."""
        return self._device or get_device()

    @property
    def in_features(self) -> int:
        """The length of the input's last axis."""
        return int(self._layers[0].weight.shape[1])

    @property
    def out_features(self) -> int:
        """The length of the result's last axis."""
        return len(self._layers[-1].weight)

    def weights(self) -> Weights:
        """float32 NumPy copies of each layer's (weight, bias). A missing bias is None."""
        return [(w.copy(), None if b is None else b.copy()) for w, b, _ in self._layers]

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process. Plain tuples keep private names out of pickles.
        layers = [tuple(layer) for layer in self._layers]
        return {**vars(self), "_layers": layers, "_device": None, "_packed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _layers=[Layer(*layer) for layer in state["_layers"]])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        copy.__setstate__({**deepcopy(self.__getstate__(), memo), "_device": self._device})
        return copy

    def _pack(self, device: Device) -> Network:
        layers = tuple(
            (np.ascontiguousarray(w, self._dtype), b, name) for w, b, name in self._layers
        )
        return self._packed.setdefault(device, Network(layers, self._dtype, device))

    def _repr(self, sizes: str, **options: object) -> str:
        """The constructor's call, without the options that are None."""
        biases = tuple(layer.bias is not None for layer in self._layers)
        if not all(biases):
            options["bias"] = biases if any(biases) else False
        parts = [f"{name}={value!r}" for name, value in options.items() if value is not None]
        parts.append(f"dtype={self._dtype}")
        if self._device is not None:
            parts.append(f"device={self._device.index}")
        return f"{type(self).__name__}({sizes}, {', '.join(parts)})"

    def _describe(self, tensors: Tensors, prefix: str) -> Description:
        layers = []
        for index, (weight, bias, name) in enumerate(self._layers):
            tensors[f"{prefix}layers.{index}.weight"] = weight
            if bias is not None:
                tensors[f"{prefix}layers.{index}.bias"] = bias
            outputs, inputs = weight.shape
            layers.append(
                {"inputs": inputs, "outputs": outputs, "bias": bias is not None, "activation": name}
            )
        return {"dtype": self._dtype.name, "layers": layers}

    @classmethod
    def _restore(cls, description: Description, reader: Reader, prefix: str) -> Self:
        dtype, layers = fields(description, dtype=str, layers=list)
        if dtype not in ("float16", "float32"):
            raise ValueError(f"a network is float16 or float32, not {dtype}")
        weights, names = [], []
        for index, layer in enumerate(layers):
            inputs, outputs, has_bias, name = fields(
                layer, inputs=int, outputs=int, bias=bool, activation=str
            )
            stem = f"{prefix}layers.{index}"
            weight = reader.tensor(f"{stem}.weight", (outputs, inputs))
            bias = reader.tensor(f"{stem}.bias", (outputs,)) if has_bias else None
            weights.append((weight, bias))
            names.append(name)
        output = names.pop() if names else None
        return cls._from_layers(weights, names, output, dtype, reader.device)
