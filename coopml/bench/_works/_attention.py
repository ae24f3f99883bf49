"""Attention, as a kind of work."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Errors, Work, checked_places, epsilon


@dataclass(frozen=True, kw_only=True)
class Attention(Work):
    """Self-attention over `rows` tokens in float16. q, k and v are (1, heads, rows, depth)."""

    heads: int
    depth: int
    causal: bool

    unit = "TFLOP/s"

    def __str__(self) -> str:
        kind = "float16 causal" if self.causal else "float16"
        return f"{kind} attention, {self.heads} heads of {self.depth}, {self.rows} tokens"

    @property
    def amount(self) -> float:
        return (2 if self.causal else 4) * self.heads * self.rows**2 * self.depth / 1e12

    @property
    def bound(self) -> float:
        """The probabilities are rounded to float16, and so is the result."""
        return 2 * epsilon("float16")

    def inputs(self) -> Inputs:
        return random_inputs("float16", *[((1, self.heads, self.rows, self.depth), 1)] * 3)

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """The last input has the position of each query."""
        q, k, v, positions = inputs
        scores = q @ k.mT / math.sqrt(self.depth)
        if self.causal:
            scores[..., positions[:, None] < np.arange(self.rows)] = -np.inf
        powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(powers @ v / powers.sum(axis=-1, keepdims=True))

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        (q, k, v), places = inputs, checked_places(self.rows, 64)
        exact = self.exact(*(x.astype(np.float64) for x in (q[:, :, places], k, v, places)))
        return Errors.between(result[:, :, places] if result.shape == q.shape else None, exact)
