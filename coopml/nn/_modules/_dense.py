"""What Linear and MLP share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import _core
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Tensors
from ..._runtime._devices import DeviceLike, get_device
from .._encodings._encoding import Encoding
from .._training._gradients import run_layers
from .._training._vjp import Backward, Gradients, vjp
from ._batches import as_input, input_rows
from ._layer_files import describe_layers, restore_layers
from ._layers import (
    Floats,
    Layers,
    Values,
    Weights,
    WeightsLike,
    activation_names,
    checked_weights,
    join,
    network_dtype,
    split,
)
from ._trainable import Trainable


class DenseNetwork(Trainable):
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
        dtype = network_dtype(dtype)
        pairs = checked_weights(weights, dtype)
        names = activation_names(activation, output_activation, len(pairs))
        self._layers, values = join(pairs, names)
        self._hold(values, dtype, device, encoding)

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

    @classmethod
    def _from_vector(
        cls,
        layers: Layers,
        values: Floats,
        dtype: np.dtype[Any],
        device: Device | None,
        encoding: Encoding | None,
    ) -> Self:
        self = cls.__new__(cls)
        self._layers = layers
        self._hold(values, dtype, device, encoding)
        return self

    def __call__(self, x: Array | ArrayLike) -> Array:
        """Map (..., in) to (..., out), in the network's dtype. An Array runs on its own device."""
        device = x.device if isinstance(x, Array) else self._device or get_device()
        if _core.recorder() is not None:
            data = as_input(self, x, device)
            y = self._run(input_rows(self, data, data.size // data.shape[-1], device), None)
            return y.reshape(*data.shape[:-1], self.out_features)
        packed = self._families_on(device)[0][0]
        return packed(x) if self._encoding is None else packed(x, self._encoding._on(device))

    def vjp(self, x: Array | ArrayLike) -> tuple[Array, Backward[Gradients]]:
        """`net(x)`, and a function `backward(dy, deterministic=False)` that gives `(dx, grads)`.

        Those are the float32 gradients of `sum(net(x) * dy)`. `grads` is a list like `weights()`,
        with the gradient of the encoding's table, or None, as `grads.encoding`.
        """
        device = x.device if isinstance(x, Array) else self.device
        return vjp(self, x, device, None, lambda flat: Gradients(split(flat, self._layers)))

    def weights(self) -> Weights:
        """float32 NumPy copies of each layer's (weight, bias). A missing bias is None."""
        return [(w.copy(), None if b is None else b.copy()) for w, b, _ in self._host_layers()]

    def __getstate__(self) -> dict[str, Any]:
        # Plain tuples keep private names out of pickles.
        state = {name: x for name, x in super().__getstate__().items() if name != "_parameters"}
        return {**state, "_layers": self._host_layers()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_encoding": None, **state})
        layers = state["_layers"]
        self._layers, values = join([(w, b) for w, b, _ in layers], [name for *_, name in layers])
        self._hold(values, self._dtype, self._device, self._encoding)

    @property
    def _shapes(self) -> tuple[Layers, ...]:
        return (self._layers,)

    @property
    def _features(self) -> tuple[int, int]:
        return self.in_features, self.out_features

    def _logits(self, x: Array) -> Array:
        """Under `grad`, the float32 result before the last activation."""
        data = as_input(self, x, x.device)
        rows = input_rows(self, data, data.size // data.shape[-1], x.device)
        rows = rows if self._encoding is None else self._encoding._encode(rows, self._dtype)
        y = run_layers(self._parameters.on(x.device), self._layers, self._dtype, rows, True)
        return y.reshape(*data.shape[:-1], self.out_features)

    def _host_layers(self) -> list[tuple[Any, Any, str]]:
        pairs = split(self._parameters.numpy(), self._layers)
        return [(*pair, each.activation) for pair, each in zip(pairs, self._layers, strict=True)]

    def _families(self, vector: Values) -> Iterator[tuple[Layers, Values]]:
        yield self._layers, vector

    def _repr(self, sizes: str, **options: object) -> str:
        """The constructor's call, without the options that are None."""
        biases = tuple(layer.has_bias for layer in self._layers)
        if not all(biases):
            options["bias"] = biases if any(biases) else False
        parts = [f"{name}={value!r}" for name, value in options.items() if value is not None]
        return self._repr_of(sizes, *parts, f"dtype={self._dtype}")

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        values = self._parameters.numpy()
        layers = describe_layers(self._layers, values, self._dtype, tensors, prefix)
        return self._described(tensors, prefix, layers=layers)

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        encoding, dtype, described = cls._read(description, reader, prefix, layers=list)
        layers, values = restore_layers(described, dtype, reader, prefix)
        return cls._from_vector(layers, values, dtype, reader.device, encoding)
