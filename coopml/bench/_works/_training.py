"""A training step as a kind of work."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._grid import blend
from ._inputs import Inputs, random_inputs
from ._work import Errors, Network

Doubles = NDArray[np.float64]

CHECKED_ROWS, CHECKED_STEPS = 512, 4
BETAS, EPS = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Training(Network):
    """One step of Adam on the mean squared error of the layers.

    The inputs are x, the target, each layer's weight and any bias, and the grid's table if any.
    With `replayed`, PyTorch runs the step as a CUDA graph, and coopml under `jit`.
    With `own_loss`, coopml is given the loss as a function, and runs the step under `jit`.
    """

    biases: bool = field(default=True, kw_only=True)
    replayed: bool = False
    own_loss: bool = False

    row_inputs = 2
    checked_rows = CHECKED_ROWS

    def __str__(self) -> str:
        return f"Adam step of a {super().__str__()}{', own loss' if self.own_loss else ''}"

    @property
    def lr(self) -> float:
        return 1e-2 if self.grid else 1e-3

    @property
    def flops(self) -> int:
        return 3 * super().flops

    def inputs(self) -> Inputs:
        first, *_, last = self.widths
        x, target = random_inputs(self.dtype, ((self.rows, first), 1), ((self.rows, last), 1))
        generator = np.random.default_rng(0)
        shapes: list[tuple[tuple[int, ...], float]] = []
        for a, b in pairwise(self.widths):
            shapes += [((b, a), math.sqrt(2 / a)), ((b,), 0.1)][: 1 + self.biases]
        parameters = [generator.standard_normal(n, np.float32) * s for n, s in shapes]
        if self.grid:
            x, table = self.grid.inputs(self.rows)
            parameters.append(table)
            # A grid would learn float16 targets exactly, and rows without an error take less time.
            target = generator.standard_normal(target.shape, np.float32)
        # Targets below zero would teach the last ReLU to shut, and then all gradients would be 0.
        return [x, np.abs(target), *parameters]

    def checked_inputs(self, inputs: Inputs) -> Inputs:
        """The first rows repeated to the whole size, which changes no mean and so no step."""
        batch, parameters = inputs[: self.row_inputs], inputs[self.row_inputs :]
        return [*(np.resize(each[: self.checked_rows], each.shape) for each in batch), *parameters]

    def layers(self, parameters: list[Any]) -> list[tuple[Any, Any]]:
        """The (weight, bias) pairs."""
        if not self.biases:
            return [(weight, None) for weight in parameters[: len(self.widths) - 1]]
        return list(zip(parameters[:-1:2], parameters[1::2], strict=True))

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        """`result` has the losses of the first steps on `checked_inputs`."""
        x, target, *parameters = inputs
        sampled = x[: self.checked_rows], target[: self.checked_rows], *parameters
        return Errors.between(result, self.exact(*(each.astype(np.float64) for each in sampled)))

    def exact(self, *inputs: Doubles, share: float = 1.0) -> Doubles:
        """What these rows, a `share` of the batch, add to the losses of the first steps."""
        x, target, *parameters = inputs
        lookup = None
        if self.grid:
            # The other entries never move.
            entries, weights = self.grid.corners(x)
            used, places = np.unique(entries, return_inverse=True)
            parameters[-1], lookup = parameters[-1][used], (places.reshape(entries.shape), weights)
        moments = [np.zeros((2, *each.shape)) for each in parameters]
        losses = []
        for step in range(1, CHECKED_STEPS + 1):
            loss, gradients = self._gradients(x, target, parameters, lookup)
            losses.append(share * loss)
            for i, (gradient, (mean, square)) in enumerate(zip(gradients, moments, strict=True)):
                mean += (1 - BETAS[0]) * (share * gradient - mean)
                square += (1 - BETAS[1]) * ((share * gradient) ** 2 - square)
                size = np.sqrt(square / (1 - BETAS[1] ** step)) + EPS
                parameters[i] = parameters[i] - self.lr * mean / (1 - BETAS[0] ** step) / size
        return np.array(losses)

    def _gradients(
        self,
        x: Doubles,
        target: Doubles,
        parameters: list[Doubles],
        lookup: tuple[NDArray[np.intp], Doubles] | None,
    ) -> tuple[float, list[Doubles]]:
        if lookup:
            entries, weights = lookup
            x = blend(parameters[-1], entries, weights)
        layers, stages = self.layers(parameters), []
        for count, (weight, bias) in enumerate(layers, 1):
            z = x @ weight.T + (0 if bias is None else bias)
            slope = z > 0 if self.has_relu(count) else 1.0
            stages.append((x, weight, slope))
            x = z * slope
        delta = 2 * (x - target) / x.size
        gradients: list[Doubles] = []
        for given, weight, slope in reversed(stages):
            delta = delta * slope
            gradients[:0] = [delta.T @ given, delta.sum(0)][: 1 + self.biases]
            delta = delta @ weight
        if lookup:
            gradients.append(np.zeros_like(parameters[-1]))
            by_level = delta.reshape(*entries.shape[:2], 1, -1)
            np.add.at(gradients[-1], entries, weights[..., None] * by_level)
        return float(np.mean((x - target) ** 2)), gradients
