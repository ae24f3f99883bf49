"""A network for each row, as kinds of work."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._training import CHECKED_ROWS, Doubles, Training
from ._work import Errors, Network


@dataclass(frozen=True, kw_only=True)
class Bank(Network):
    """Each `run` of rows takes one of several networks, at random.

    The inputs are x, the ids, and each layer's weights as (networks, out, in).
    """

    networks: int
    run: int = 1

    row_inputs = 2

    def __str__(self) -> str:
        order = f"in runs of {self.run}" if self.run > 1 else "at random"
        return f"{super().__str__()}, {self.networks} networks {order}"

    def inputs(self) -> Inputs:
        shapes = [((self.networks, b, a), math.sqrt(2 / a)) for a, b in pairwise(self.widths)]
        x, *weights = random_inputs(self.dtype, ((self.rows, self.widths[0]), 1), *shapes)
        return [x, _random_ids(self.networks, self.rows // self.run).repeat(self.run), *weights]

    def exact(self, *inputs: Doubles) -> Doubles:
        x, ids, *weights = inputs
        for weight in weights:
            x = np.maximum(np.einsum("roi,ri->ro", weight[ids.astype(int)], x), 0)
        return x


@dataclass(frozen=True, kw_only=True)
class BankTraining(Training):
    """A step in which each row takes one of several networks, at random.

    The inputs are x, the target, the ids, and each layer's weights and biases, stacked.
    """

    networks: int

    row_inputs = 3

    def __str__(self) -> str:
        return f"{super().__str__()}, {self.networks} networks at random"

    def inputs(self) -> Inputs:
        x, target, *single = super().inputs()
        generator = np.random.default_rng(0)
        # Every network has the values of the single one, in an order of its own.
        stacked = [
            np.stack([generator.permuted(each) for _ in range(self.networks)]) for each in single
        ]
        return [x, target, _random_ids(self.networks, self.rows), *stacked]

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        x, target, ids = (each[:CHECKED_ROWS].astype(np.float64) for each in inputs[:3])
        losses = []
        for index in np.unique(ids).astype(int):
            rows = ids == index
            parameters = (each[index].astype(np.float64) for each in inputs[3:])
            losses.append(self.exact(x[rows], target[rows], *parameters, share=rows.mean()))
        return Errors.between(result, np.sum(losses, axis=0))


def _random_ids(networks: int, count: int) -> NDArray[np.int32]:
    return np.random.default_rng(0).integers(networks, size=count, dtype=np.int32)
