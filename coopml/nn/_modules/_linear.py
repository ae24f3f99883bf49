"""One dense layer."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._core import Array
from ..._files._storage import Description, Reader
from ..._runtime._devices import DeviceLike
from .._encodings._encoding import Encoding
from ._dense import DenseNetwork
from ._layers import Seed, activation_names, checked_widths, random_weights
from ._quantized_linear import QuantizedLinear


class Linear(DenseNetwork, kind="Linear"):
    """`activation(x @ weight.T + bias)`, with random weights drawn from `seed`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        activation: str | None = None,
        dtype: DTypeLike = np.float16,
        seed: Seed = "auto",
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        widths = checked_widths([in_features, out_features])
        weights = random_weights(widths, activation_names(None, activation, 1), bias, seed)
        super().__init__(weights, None, activation, dtype, device, encoding)

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        bias: Array | ArrayLike | None = None,
        *,
        activation: str | None = None,
        dtype: DTypeLike = np.float32,
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer with copies of an (out, in) weight and an (out,) bias."""
        return cls._from_layers([(weight, bias)], None, activation, dtype, device, encoding)

    @property
    def activation(self) -> str | None:
        """The activation's name, or None."""
        name = self._layers[0].activation
        return None if name == "none" else name

    def quantize(self, bits: int = 4, *, group_size: int | None = None) -> QuantizedLinear:
        """A copy for inference, with its weight rounded to 4 or 8 bits."""
        if self._encoding is not None:
            raise ValueError(f"cannot quantise a layer with the encoding {self._encoding!r}")
        return QuantizedLinear.from_weights(
            *self.weights()[0],
            bits=bits,
            group_size=group_size,
            activation=self.activation,
            dtype=self._dtype,
            device=self._device,
        )

    def _layer_name(self, family: int, number: int) -> str:
        return ""

    def __repr__(self) -> str:
        inputs, outputs, *_ = self._layers[0]
        return self._repr(f"{inputs}, {outputs}", activation=self.activation)

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        self = super().__coopml_restore__(description, reader, prefix)
        if len(self._layers) != 1:
            raise ValueError(f"a Linear has one layer, not {len(self._layers)}")
        return self
