"""A matrix times a vector, read from memory and not from the cache, as a kind of work."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Work, epsilon


@dataclass(frozen=True, kw_only=True)
class StreamedWeights(Work):
    """A (rows, inner) weight times a float16 vector. The weight is float16, or has `bits` bits.

    Calls take turns among copies of the weight, which fill twice the memory of a float16 one.
    """

    inner: int
    bits: int | None = None

    unit = "G weights/s"

    def __str__(self) -> str:
        kind = f"{self.bits}-bit" if self.bits else "float16"
        return f"{kind} {self.rows}x{self.inner} times a vector, {self.copies} copies in turn"

    @property
    def copies(self) -> int:
        return 32 // (self.bits or 16)

    @property
    def amount(self) -> float:
        return self.rows * self.inner / 1e9

    @property
    def bound(self) -> float:
        """Against the float16 weight. Steps across ±5 deviations leave an error of 3 / 2**bits."""
        sums = epsilon("float16") + 2 * math.sqrt(self.inner) * epsilon("float32")
        return sums + (4 / 2**self.bits if self.bits else 0)

    def inputs(self) -> Inputs:
        weight = (self.rows, self.inner), self.inner**-0.5
        return random_inputs("float16", weight, ((self.inner,), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(inputs[0] @ inputs[1])


def in_turn(calls: Iterable[Callable[[], Any]]) -> Callable[[], Any]:
    """One call that makes the next of these. Each is made once now, to put its weight in place."""
    calls = list(calls)
    for call in calls:
        call()
    turns = cycle(calls)
    return lambda: next(turns)()
