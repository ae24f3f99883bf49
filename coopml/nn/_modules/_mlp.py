"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ..._runtime._devices import DeviceLike
from .._conversion._from_sklearn import read_sklearn
from .._conversion._from_torch import read_torch
from .._encodings._encoding import Encoding
from ._dense import DenseNetwork
from ._layers import Seed, WeightsLike, activation_names, checked_widths, first_weights


class MLP(DenseNetwork, kind="MLP"):
    """A multilayer perceptron with random weights drawn from `seed`.

    `widths` runs from the input's to the output's. `activation` follows each hidden layer: one
    name for all, or a sequence with one for each. `output_activation` follows the last layer.
    `dtype` is float16, which runs on the matrix cores, or float32. With an `encoding`, the input
    passes through that first, and `widths[0]` is its width. `init="siren"` draws the weights that
    a network of sines needs, for a first layer of this `frequency` (30 by default).

    With no width above 128, the whole network is one kernel.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str | Sequence[str | None] | None = "relu",
        output_activation: str | None = None,
        bias: bool | Sequence[bool] = True,
        dtype: DTypeLike = np.float16,
        seed: Seed = "auto",
        *,
        init: str = "auto",
        frequency: float | None = None,
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        sizes = checked_widths(widths)
        names = activation_names(activation, output_activation, len(sizes) - 1)
        weights = first_weights(sizes, names, bias, seed, init=init, frequency=frequency)
        super().__init__(weights, names[:-1], names[-1], dtype, device, encoding)

    @classmethod
    def from_weights(
        cls,
        weights: WeightsLike,
        activation: str | Sequence[str | None] | None = "relu",
        output_activation: str | None = None,
        dtype: DTypeLike = np.float32,
        *,
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """A network with copies of these (weight, bias) pairs.

        Each weight is (out, in), and each bias is (out,) or None. A finite value too large for
        `dtype` raises ValueError. The encoding is not copied.
        """
        return cls._from_layers(weights, activation, output_activation, dtype, device, encoding)

    @classmethod
    def from_sklearn(
        cls, model: object, dtype: DTypeLike = np.float32, *, device: DeviceLike | None = None
    ) -> Self:
        """A copy of a fitted MLPClassifier or MLPRegressor.

        It computes a classifier's `predict_proba` (with two classes, only the second one's column)
        or a regressor's `predict`, and always keeps the last axis.
        """
        weights, activation, output_activation = read_sklearn(model)
        return cls.from_weights(weights, activation, output_activation, dtype, device=device)

    @classmethod
    def from_torch(
        cls, model: object, dtype: DTypeLike = np.float32, *, device: DeviceLike | None = None
    ) -> Self:
        """A copy of a torch.nn.Sequential of Linear layers and activations, as in eval mode.

        A module or option that coopml cannot reproduce raises ValueError, which names it.
        """
        weights, names = read_torch(model)
        return cls.from_weights(weights, names[:-1], names[-1], dtype, device=device)

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of the first layer's input, and of each layer's output."""
        return (self._layers[0].inputs, *(layer.outputs for layer in self._layers))

    @property
    def activation(self) -> str | tuple[str, ...] | None:
        """The hidden layers' activation or None; where they differ, a tuple of one name each."""
        names = tuple(layer.activation for layer in self._layers[:-1])
        if set(names) <= {"none"}:
            return None
        return names[0] if len(set(names)) == 1 else names

    @property
    def output_activation(self) -> str | None:
        """The last layer's activation, or None."""
        name = self._layers[-1].activation
        return None if name == "none" else name

    def __repr__(self) -> str:
        # Leaving the activation out would suggest the default, ReLU.
        hidden = (self.activation or "none") if len(self._layers) > 1 else None
        return self._repr(
            str(list(self.widths)), activation=hidden, output_activation=self.output_activation
        )
