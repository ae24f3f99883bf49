"""One matrix product as a kind of work, bare or with a layer's bias and activation."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._functions._products import Precision
from ._inputs import Inputs, random_inputs
from ._work import Product, checked_places, epsilon

# As in BLAS, a letter for each operand: "t" if it is stored transposed.
Layout: TypeAlias = Literal["nn", "nt", "tn", "tt"]

_CHECKED_MATRICES = 16


@dataclass(frozen=True)
class Matmul(Product):
    """(*batch, rows, inner) @ (*batch, inner, columns). A single column is given as a vector."""

    inner: int
    columns: int
    layout: Layout = "nn"
    batch: tuple[()] | tuple[int] = ()
    precision: Precision = "highest"

    unit = "TFLOP/s"

    def __str__(self) -> str:
        a, b = (
            f"({'x'.join(map(str, shape))}).T" if letter == "t" else "x".join(map(str, shape))
            for shape, letter in zip(self._stored_shapes, self.layout, strict=True)
        )
        precision = "" if self.precision == "highest" else f", precision {self.precision}"
        return f"{self.dtype} matmul {a} @ {b}{precision}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.batch) * self.rows * self.inner * self.columns

    @property
    def amount(self) -> float:
        return self.flops / 1e12

    @property
    def bound(self) -> float:
        if self.dtype == "int8":
            return 0.0
        return self._sum_bound(self.inner) + (epsilon("float16") if self.precision == "half" else 0)

    @property
    def result_dtype(self) -> str | None:
        """What to ask for, where it is not the operands' dtype."""
        return "int32" if self.dtype == "int8" else None

    def inputs(self) -> Inputs:
        return random_inputs(self.dtype, *((shape, 1) for shape in self._stored_shapes))

    def operands(self, *inputs: Any) -> tuple[Any, Any]:
        """The two sides of `@`, as views of any library's copies of the inputs."""
        a, b = self._matrices(*inputs)
        return a, b[:, 0] if self._by_vector else b

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        a, b = inputs
        return a @ b

    @property
    def _by_vector(self) -> bool:
        return self.columns == 1 and not self.batch

    @property
    def _stored_shapes(self) -> list[tuple[int, ...]]:
        shapes = (self.rows, self.inner), (self.inner, self.columns)
        return [
            (*self.batch, *(reversed(shape) if letter == "t" else shape))
            for shape, letter in zip(shapes, self.layout, strict=True)
        ]

    def _matrices(self, *inputs: Any) -> list[Any]:
        pairs = zip(inputs[:2], self.layout, strict=True)
        return [x.mT if letter == "t" else x for x, letter in pairs]

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        matrices = tuple(checked_places(size, _CHECKED_MATRICES) for size in self.batch)
        rows, columns = checked_places(self.rows), checked_places(self.columns)
        a, b = (x[matrices] for x in self._matrices(*inputs))
        sampled = [a[..., rows, :], b[..., columns], *(bias[columns] for bias in inputs[2:])]
        if self._by_vector:
            result = result[..., None]
        if result.shape != (*self.batch, self.rows, self.columns):
            return sampled, None
        return sampled, result[np.ix_(*matrices, rows, columns)]


@dataclass(frozen=True)
class Linear(Matmul):
    """gelu(x @ weight.T + bias). The inputs are x, weight and bias."""

    layout: Layout = "nt"

    def __str__(self) -> str:
        return f"{super().__str__()}, bias, GELU"

    @property
    def bound(self) -> float:
        return super().bound + epsilon(self.dtype)  # A peer may round before the activation too.

    def inputs(self) -> Inputs:
        x, weight = self._stored_shapes
        # Sums near 1 are where GELU differs from ReLU.
        return random_inputs(self.dtype, (x, 1), (weight, self.inner**-0.5), ((self.columns,), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        a, b, bias = inputs
        sums = a @ b + bias
        return np.asarray(sums / 2 * np.vectorize(math.erfc)(-sums / math.sqrt(2)))
