"""What Linear and MLP share: float32 weights, and a packed copy on each device."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core import Array, Device, Network
from .._devices import DeviceLike, get_device, optional_device
from .._storage import Description, Reader, Storable, Tensors, describe, fields
from ._encodings import Encoding
from ._gradients import Model
from ._layers import (
    Layer,
    Weights,
    WeightsLike,
    activation_names,
    checked_weights,
    network_dtype,
    split,
)
from ._parameters import Parameters
from ._vjp import Backward, vjp


class DenseNetwork(Storable):
    """A chain of dense layers."""

    def __init__(
        self,
        weights: WeightsLike,
        activation: str | Sequence[str | None] | None,
        output_activation: str | None,
        dtype: DTypeLike,
        device: DeviceLike | None,
        encoding: Encoding | None,
    ) -> None:
        self._dtype = network_dtype(dtype)
        pairs = checked_weights(weights, self._dtype)
        self._set_layers(pairs, activation_names(activation, output_activation, len(pairs)))
        if encoding is not None and not isinstance(encoding, Encoding):
            raise TypeError(f"encoding must be an nn.Encoding or None, not {encoding!r}")
        if encoding is not None and encoding.width != self._layers[0].inputs:
            raise ValueError(
                f"the encoding gives {encoding.width} features, but the first layer takes "
                f"{self._layers[0].inputs}; make the first width encoding.width"
            )
        self._encoding = encoding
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
        encoding: Encoding | None,
    ) -> Self:
        # The public constructors draw random weights, so they are passed by.
        self = cls.__new__(cls)
        DenseNetwork.__init__(self, weights, activation, output_activation, dtype, device, encoding)
        return self

    def __call__(self, x: Array | ArrayLike) -> Array:
        """Map (..., in) to (..., out), in the network's dtype. An Array runs on its own device."""
        device = x.device if isinstance(x, Array) else self._device or get_device()
        packed = self._packed.get(device) or self._pack(device)
        return packed(x) if self._encoding is None else packed(x, self._encoding._on(device))

    def vjp(self, x: Array | ArrayLike) -> tuple[Array, Backward]:
        """`net(x)`, and a function `backward(dy, deterministic=False)` that gives `(dx, grads)`.

        Those are the float32 gradients of `sum(net(x) * dy)`. `grads` is a list like `weights()`,
        with the gradient of the encoding's table, or None, as `grads.encoding`.
        """
        return vjp(self, x)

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
        return self._layers[0].inputs if self._encoding is None else self._encoding.dims

    @property
    def out_features(self) -> int:
        """The length of the result's last axis."""
        return self._layers[-1].outputs

    def weights(self) -> Weights:
        """float32 NumPy copies of each layer's (weight, bias). A missing bias is None."""
        return [(w.copy(), None if b is None else b.copy()) for w, b, _ in self._host_layers()]

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process. Plain tuples keep private names out of pickles.
        state = {name: value for name, value in vars(self).items() if name != "_parameters"}
        return {**state, "_layers": self._host_layers(), "_device": None, "_packed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_encoding": None, **state})
        layers = state["_layers"]
        self._set_layers([(w, b) for w, b, _ in layers], [name for *_, name in layers])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        copy.__setstate__({**deepcopy(self.__getstate__(), memo), "_device": self._device})
        return copy

    @property
    def _table(self) -> Parameters | None:
        return None if self._encoding is None else self._encoding._parameters

    @property
    def _input_dtype(self) -> np.dtype[Any]:
        return self._dtype if self._encoding is None else np.dtype(np.float32)

    def _set_layers(self, pairs: Weights, names: Sequence[str]) -> None:
        self._layers = tuple(
            Layer(w.shape[1], len(w), b is not None, name)
            for (w, b), name in zip(pairs, names, strict=True)
        )
        parts = [part for pair in pairs for part in pair if part is not None]
        self._parameters = Parameters(np.concatenate(parts, axis=None))

    def _host_layers(self) -> list[tuple[Any, Any, str]]:
        pairs = split(self._parameters.numpy(), self._layers)
        return [(*pair, each.activation) for pair, each in zip(pairs, self._layers, strict=True)]

    def _pack(self, device: Device) -> Network:
        with np.errstate(over="ignore", under="ignore"):
            layers = tuple(
                (np.ascontiguousarray(w, self._dtype), b, name)
                for w, b, name in self._host_layers()
            )
        packed = Network(layers, self._dtype, device)
        if self._parameters.is_current_on(device):
            return self._packed.setdefault(device, packed)
        return packed

    def _model(self, device: Device, *, training: bool = False) -> Model:
        """What the gradient kernels take. With `training`, it becomes the one true copy."""
        packed = self._packed.get(device) or self._pack(device)
        if training and self._parameters.home is not device:
            # The same object, since a function under jit may hold it already.
            self._packed = {device: packed}
        fetch = Parameters.train_on if training else Parameters.on
        parameters, encoding = fetch(self._parameters, device), self._encoding
        if encoding is None:
            return Model(packed, parameters, self._layers, self._dtype, None, None)
        table = None if encoding._parameters is None else fetch(encoding._parameters, device)
        return Model(packed, parameters, self._layers, self._dtype, encoding._on(device), table)

    def _repr(self, sizes: str, **options: object) -> str:
        """The constructor's call, without the options that are None."""
        biases = tuple(layer.has_bias for layer in self._layers)
        if not all(biases):
            options["bias"] = biases if any(biases) else False
        parts = [f"{name}={value!r}" for name, value in options.items() if value is not None]
        parts.append(f"dtype={self._dtype}")
        if self._encoding is not None:
            parts.append(f"encoding={self._encoding!r}")
        if self._device is not None:
            parts.append(f"device={self._device.index}")
        return f"{type(self).__name__}({sizes}, {', '.join(parts)})"

    def _describe(self, tensors: Tensors, prefix: str) -> Description:
        layers, host_layers = [], self._host_layers()
        # Training can outgrow the dtype. A file that would not load must not replace a good one.
        try:
            checked_weights([layer[:2] for layer in host_layers], self._dtype)
        except ValueError as error:
            raise ValueError(f"cannot save a network that has diverged: {error}") from None
        for index, (weight, bias, name) in enumerate(host_layers):
            tensors[f"{prefix}layers.{index}.weight"] = weight
            if bias is not None:
                tensors[f"{prefix}layers.{index}.bias"] = bias
            outputs, inputs = weight.shape
            layers.append(
                {"inputs": inputs, "outputs": outputs, "bias": bias is not None, "activation": name}
            )
        description: Description = {"dtype": self._dtype.name, "layers": layers}
        if self._encoding is not None:
            description["encoding"] = describe(self._encoding, tensors, f"{prefix}encoding.")
        return description

    @classmethod
    def _restore(cls, description: Description, reader: Reader, prefix: str) -> Self:
        rest = dict(description)
        encoding: Any = None
        if "encoding" in rest:
            encoding = reader.restore(rest.pop("encoding"), f"{prefix}encoding.")
        dtype, layers = fields(rest, dtype=str, layers=list)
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
        return cls._from_layers(weights, names, output, dtype, reader.device, encoding)
