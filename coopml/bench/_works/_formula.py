"""A function of arrays as a kind of work, written once for every library."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Work, checked_places, epsilon


def _softmax(x: NDArray[Any], axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _layer_norm(x: NDArray[Any], weight: NDArray[Any], bias: NDArray[Any]) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


class Namespace:
    """A library with NumPy's functions, and the few more names that formulas use."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = getattr(self._library, name)
        return vars(self)[name]

    def count_bins(self, x: Any, bins: int, ends: tuple[float, float]) -> Any:
        return self.histogram(x, bins, ends)[0]

    def add_at(self, positions: Any, values: Any, length: int) -> Any:
        totals = self.zeros_like(values, shape=length)
        self.add.at(totals, positions, values)
        return totals


# All that a formula may use, under coopml's names where it has one.
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("float16", "mean", "sqrt", "sum", "tanh")},
    **{name: getattr(np, name) for name in ("complex64", "complex128", "fft", "linalg")},
    astype=np.astype,
    softmax=_softmax,
    layer_norm=_layer_norm,
    sort=np.sort,
    argsort=np.argsort,
    cumulative_sum=np.cumsum,
    count_bins=Namespace(np).count_bins,
    bincount=np.bincount,
    add_at=Namespace(np).add_at,
)


@dataclass(frozen=True, kw_only=True)
class Formula(Work):
    """`function(namespace, *inputs)`, where each row of the result comes from that row of x.

    `operands` has a letter for each input: "x" for an array of `shape`, "v" for a vector as long as
    a row, and "w" for a square matrix of that size. The "x" come first. `terms` is the number of
    roundings that can add up in one value, and 0 asks for an exact result.
    """

    columns: int
    text: str
    function: Callable[..., Any]
    operands: str = "x"
    dtype: str = "float32"
    terms: int = 0
    jit: bool = False

    unit = "M values/s"

    def __str__(self) -> str:
        return f"{self.dtype} {self.text}, {'x'.join(map(str, self.shape))}"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, self.columns)

    @property
    def amount(self) -> float:
        return self.rows * self.columns / 1e6

    @property
    def bound(self) -> float:
        if not self.terms:
            return 0.0
        return epsilon(self.dtype) + 2 * math.sqrt(self.terms) * epsilon("float32")

    def inputs(self) -> Inputs:
        n = self.columns
        kinds = {"x": (self.shape, 1), "v": ((n,), 1), "w": ((n, n), n**-0.5)}
        return random_inputs(self.dtype, *(kinds[letter] for letter in self.operands))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(self.function(NUMPY, *inputs), np.float64)

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        rows, count = checked_places(self.rows), self.operands.count("x")
        sampled = [*(x[rows] for x in inputs[:count]), *inputs[count:]]
        return sampled, result[rows] if result.shape[:1] == (self.rows,) else None


class ByColumn(Formula):
    """Each row of the result comes from that column of x."""

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        columns = checked_places(self.columns)
        found = result[columns] if result.shape[:1] == (self.columns,) else None
        return [x.take(columns, axis=1) for x in inputs], found


class Whole(Formula):
    """A value of the result may depend on all of x, so all of it is checked."""

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        return inputs, result


class Flat(Whole):
    """x is a vector of rows * columns values."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows * self.columns,)


@dataclass(frozen=True, kw_only=True)
class Binned(Flat):
    """Totals for `bins` bins. An operand "i" is a vector of int64 positions among them."""

    bins: int

    def inputs(self) -> Inputs:
        (x,) = random_inputs(self.dtype, (self.shape, 1))
        if self.operands == "x":  # PyTorch would round a value next to an edge into either bin.
            x = np.rint(x * 4096) / 4096
        draw = np.random.default_rng(0).integers
        return [x if letter == "x" else draw(self.bins, size=x.size) for letter in self.operands]

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        operands = zip(self.operands, inputs, strict=True)
        given = (x.astype(np.int64) if letter == "i" else x for letter, x in operands)
        return np.asarray(self.function(NUMPY, *given), np.float64)


class Ordering(Flat):
    """The result is positions that sort x. Equal values may come in any order."""

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.sort(inputs[0])

    def _sample(self, inputs: Inputs, result: NDArray[Any]) -> tuple[Inputs, NDArray[Any] | None]:
        (x,) = inputs
        each_once = np.array_equal(np.sort(result), np.arange(x.size))
        return inputs, x[result] if each_once else None


@dataclass(frozen=True, kw_only=True)
class Factoring(Whole):
    """x is `count` matrices, or one without a batch axis.

    The operand "p" is positive definite, and "a" is that with its rows shuffled, so that it needs
    pivoting. Both are well conditioned. "b" is a column.
    """

    count: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, self.rows, self.columns)[self.count == 1 :]

    @property
    def amount(self) -> float:
        return math.prod(self.shape) / 1e6

    def inputs(self) -> Inputs:
        n = self.columns
        x, b = random_inputs(self.dtype, (self.shape, n**-0.5), ((*self.shape[:-1], 1), 1))
        if self.operands != "x":
            x = x + x.swapaxes(-1, -2) + 6 * np.eye(n, dtype=self.dtype)
        if "a" in self.operands:
            x = x.take(np.random.default_rng(0).permutation(n), axis=-2)
        return [x, b][: len(self.operands)]
