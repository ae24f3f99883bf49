"""Kinds of work, apart from any library: their inputs, their size, and the right answer."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Inputs: TypeAlias = list[NDArray[Any]]

_CHECKED_ROWS = 256
# Drawing 10⁸ numbers takes seconds, so large inputs repeat. A prime period keeps rows distinct.
_PERIOD = 2_097_169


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
        """The largest `error` that rounding explains."""

    @abstractmethod
    def inputs(self) -> Inputs:
        """Seeded random data. Zeros would flatter a GPU, which draws less power on them."""

    @abstractmethod
    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """The result in float64, for any selection of rows."""

    def error(self, inputs: Inputs, result: NDArray[Any]) -> float:
        """The largest error in a sample of rows, as a share of the largest right value."""
        rows = np.random.default_rng(0).choice(self.rows, min(self.rows, _CHECKED_ROWS), False)
        rows = np.union1d(rows, [0, self.rows - 1])
        sampled = (x[rows] if i < self.row_inputs else x for i, x in enumerate(inputs))
        exact = self.exact(*(x.astype(np.float64) for x in sampled))
        if result.shape != (self.rows, *exact.shape[1:]):
            return math.inf
        return float(np.abs(result[rows].astype(np.float64) - exact).max() / np.abs(exact).max())


@dataclass(frozen=True, kw_only=True)
class Product(Work):
    """Work made of matrix products, which are summed in float32."""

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
        # One rounding to the dtype, and float32 errors of either sign that grow with the root of
        # their number. Sums kept in float16, or TF32 operands, exceed it.
        return _epsilon(self.dtype) + 2 * math.sqrt(terms) * _epsilon("float32")


@dataclass(frozen=True)
class Matmul(Product):
    """(rows, inner) @ (inner, columns)."""

    inner: int
    columns: int

    unit = "TFLOP/s"

    def __str__(self) -> str:
        return f"{self.dtype} matmul {self.rows}x{self.inner} @ {self.inner}x{self.columns}"

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.inner * self.columns

    @property
    def amount(self) -> float:
        return self.flops / 1e12

    @property
    def bound(self) -> float:
        return self._sum_bound(self.inner)

    def inputs(self) -> Inputs:
        return _normal(self.dtype, ((self.rows, self.inner), 1), ((self.inner, self.columns), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        a, b = inputs
        return a @ b


@dataclass(frozen=True)
class Network(Product):
    """Layers without biases, each followed by ReLU. The inputs are x, then (out, in) weights."""

    widths: tuple[int, ...]

    unit = "M rows/s"

    def __str__(self) -> str:
        return f"{self.dtype} MLP {'-'.join(map(str, self.widths))}, {self.rows} rows"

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
        return _normal(self.dtype, ((self.rows, self.widths[0]), 1), *weights)

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        x, *weights = inputs
        for weight in weights:
            x = np.maximum(x @ weight.T, 0)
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
        return self.steps * _epsilon("float32")

    def inputs(self) -> Inputs:
        shape = (self.rows,)
        x, change, shift = _normal("float32", (shape, 1), (shape, 0.01), (shape, 1))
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
        return 2 * math.sqrt(self.columns) * _epsilon("float32")

    def inputs(self) -> Inputs:
        return _normal("float32", ((self.rows, self.columns), 1))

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
        return _normal("float32", ((self.rows, 256), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return inputs[0]


class Upload(Transfer):
    """From a NumPy array into a new device array."""


class Download(Transfer):
    """From a device array into a new host array."""


def _epsilon(dtype: str) -> float:
    return float(np.finfo(dtype).eps)


def _normal(dtype: str, *arrays: tuple[tuple[int, ...], float]) -> Inputs:
    """An array for each (shape, standard deviation)."""
    generator = np.random.default_rng(0)
    result = []
    for shape, deviation in arrays:
        values = deviation * generator.standard_normal(min(math.prod(shape), _PERIOD), np.float32)
        result.append(np.resize(values.astype(dtype), shape))
    return result
