"""Kinds of work, apart from any library: their inputs, their size, and the right answer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._grid import Grid, blend
from ._inputs import Inputs, random_inputs

_CHECKED_PLACES = 256


class Errors(NamedTuple):
    """A result's distance from the right one, relative to the right one, in two norms."""

    largest: float
    frobenius: float

    @classmethod
    def between(cls, found: NDArray[Any] | None, exact: NDArray[np.float64]) -> Self:
        if found is None or found.shape != exact.shape:
            return cls(math.inf, math.inf)
        difference = found.astype(np.float64) - exact
        return cls(
            largest=float(np.abs(difference).max() / np.abs(exact).max()),
            frobenius=float(np.linalg.norm(difference) / np.linalg.norm(exact)),
        )


@dataclass(frozen=True)
class Work(ABC):
    """One call's work. The result and the first `row_inputs` inputs each have `rows` rows."""

    rows: int

    unit: ClassVar[str]
    row_inputs: ClassVar[int] = 1

    @property
    @abstractmethod
    def amount(self) -> float:
        """How much a call does, so that the amount per second is in `unit`."""

    @property
    @abstractmethod
    def bound(self) -> float:
        """The largest error that rounding explains."""

    @abstractmethod
    def inputs(self) -> Inputs:
        """The same random data every time, in any process."""

    @abstractmethod
    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """The result in float64, for any selection of rows."""

    def checked(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """What to check in place of the timed call, if that one's result is random."""
        return call

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        """The errors in a sample of the result."""
        sampled, found = self._sample(inputs, result)
        return Errors.between(found, self.exact(*(x.astype(np.float64) for x in sampled)))

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        """Arguments for `exact`, and the result's matching part unless its shape is wrong."""
        rows = checked_places(self.rows)
        sampled = [x[rows] if i < self.row_inputs else x for i, x in enumerate(inputs)]
        return sampled, result[rows] if result.shape[:1] == (self.rows,) else None


@dataclass(frozen=True, kw_only=True)
class Product(Work):
    """Work made of matrix products, which are summed in float32 or better."""

    dtype: str

    @property
    @abstractmethod
    def flops(self) -> int:
        """Multiplications and additions in one call."""

    def at_most(self, flops: float) -> Self:
        """The same work on as many rows as this budget allows."""
        if self.flops <= flops:
            return self
        return replace(self, rows=2 ** max(0, int(math.log2(self.rows * flops / self.flops))))

    def _sum_bound(self, terms: int) -> float:
        # One rounding to the dtype, and the sums' errors of either sign that grow with the root of
        # their number. Sums kept in float16, or TF32 operands, exceed it.
        sums = min(epsilon(self.dtype), epsilon("float32"))
        return epsilon(self.dtype) + 2 * math.sqrt(terms) * sums


@dataclass(frozen=True)
class Network(Product):
    """Layers without biases, each followed by ReLU but a `linear_output`.

    The inputs are x, then (out, in) weights, and the table of any `grid`, which encodes x.
    With `in_kernel`, coopml calls the network from a `Kernel`.
    """

    widths: tuple[int, ...]
    grid: Grid | None = None
    linear_output: bool = field(default=False, kw_only=True)
    in_kernel: bool = field(default=False, kw_only=True)

    unit = "M rows/s"

    def __str__(self) -> str:
        where = " in a Kernel" if self.in_kernel else ""
        layers = f"{self.dtype} MLP {'-'.join(map(str, self.widths))}{where}, {self.rows} rows"
        return f"{self.grid} and {layers}" if self.grid else layers

    def has_relu(self, layer: int) -> bool:
        """Layers count from 1."""
        return not self.linear_output or layer < len(self.widths) - 1

    @property
    def flops(self) -> int:
        return 2 * self.rows * sum(a * b for a, b in pairwise(self.widths))

    @property
    def amount(self) -> float:
        return self.rows / 1e6

    @property
    def bound(self) -> float:
        return sum(map(self._sum_bound, self.widths[:-1]))

    def inputs(self) -> Inputs:
        weights = [((b, a), math.sqrt(2 / a)) for a, b in pairwise(self.widths)]
        inputs = random_inputs(self.dtype, ((self.rows, self.widths[0]), 1), *weights)
        if not self.grid:
            return inputs
        x, table = self.grid.inputs(self.rows)
        return [x, *inputs[1:], table]

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        x, *weights = inputs
        if self.grid:
            x = blend(weights.pop(), *self.grid.corners(x))
        return self.forward(x, *weights)

    def forward(self, x: NDArray[Any], *weights: NDArray[Any]) -> NDArray[Any]:
        """The layers, in NumPy."""
        for count, weight in enumerate(weights, 1):
            x = x @ weight.T
            if self.has_relu(count):
                np.maximum(x, 0, out=x)
        return x


@dataclass(frozen=True)
class Chain(Work):
    """Dependent float32 operations on a few numbers, so that only fixed costs count."""

    steps: int

    unit = "k ops/s"
    row_inputs = 3

    def __str__(self) -> str:
        return f"chain of {2 * self.steps} operations on {self.rows} numbers"

    @property
    def amount(self) -> float:
        return 2 * self.steps / 1e3

    @property
    def bound(self) -> float:
        return self.steps * epsilon("float32")

    def inputs(self) -> Inputs:
        shape = (self.rows,)
        x, change, shift = random_inputs("float32", (shape, 1), (shape, 0.01), (shape, 1))
        # A gain near 1 keeps every step's trace in the result.
        return [x, 1 - np.abs(change), shift]

    def run(self, x: Any, gain: Any, shift: Any) -> Any:
        """The chain, on any library's arrays."""
        for _ in range(self.steps):
            x = x * gain + shift
        return x

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(self.run(*inputs))


@dataclass(frozen=True)
class RowSum(Work):
    """The sum of each row of a float32 matrix."""

    columns: int

    unit = "GB/s"

    def __str__(self) -> str:
        return f"float32 row sums of {self.rows}x{self.columns}"

    @property
    def amount(self) -> float:
        return 4 * self.rows * self.columns / 1e9

    @property
    def bound(self) -> float:
        return 2 * math.sqrt(self.columns) * epsilon("float32")

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, self.columns), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(inputs[0].sum(axis=1))


@dataclass(frozen=True)
class Transfer(Work):
    """A copy between ordinary, pageable host memory and the device. A row is 1 KiB."""

    unit = "GB/s"

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} of {self.rows / 1024:.4g} MiB"

    @property
    def amount(self) -> float:
        return self.rows * 1024 / 1e9

    @property
    def bound(self) -> float:
        return 0.0

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, 256), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return inputs[0]


class Upload(Transfer):
    """From a NumPy array into a new device array."""


class Download(Transfer):
    """From a device array into a new host array."""


def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def checked_places(size: int, count: int = _CHECKED_PLACES) -> NDArray[np.int64]:
    """Both ends of an axis, and `count` random places on it."""
    places = np.random.default_rng(size).choice(size, min(size, count), replace=False)
    return np.union1d(places, [0, size - 1])
