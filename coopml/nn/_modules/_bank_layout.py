"""Where each network of a bank lies in the bank's one vector of weights."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ._layers import Layer, Layers, Values

MAX_NETWORKS = 1 << 16
# The limits of the kernels that hold a whole network.
_MAX_WIDTH, _MAX_LAYERS, _MAX_TRAINED_LAYERS = 128, 64, 12


class Layout:
    """The networks of one shape are a family. The vector holds one family after another.

    A network's slot is its place in that order. Within a family, slots rise with ids.
    """

    def __init__(self, shapes: tuple[Layers, ...], shape_of: NDArray[np.int32]) -> None:
        """`shape_of` has an index into `shapes` for each id."""
        self.shapes, self.shape_of = shapes, shape_of
        for index, layers in enumerate(shapes):
            if fault := _fault(layers, shapes[0]):
                raise ValueError(f"network {np.argmax(shape_of == index)} {fault}")
        self.counts: list[int] = np.bincount(shape_of, minlength=len(shapes)).tolist()
        self._sizes = [sum(layer.size for layer in layers) for layers in shapes]
        self._first_slots = [0, *accumulate(self.counts)]
        self._starts = [0, *accumulate(map(operator.mul, self.counts, self._sizes))]
        self.slots: NDArray[np.int32] | None = None  # None where each slot is its id
        if (shape_of[1:] < shape_of[:-1]).any():
            self.slots = np.empty_like(shape_of)
            self.slots[np.argsort(shape_of, kind="stable")] = np.arange(len(shape_of))

    def __len__(self) -> int:
        return len(self.shape_of)

    def to_plain(self) -> tuple[Any, ...]:
        """The layout as plain tuples, which keep private names out of pickles."""
        return [[tuple(layer) for layer in layers] for layers in self.shapes], self.shape_of

    @staticmethod
    def from_plain(plain: tuple[Any, ...]) -> Layout:
        shapes, shape_of = plain
        return Layout(tuple(tuple(map(Layer._make, each)) for each in shapes), shape_of)

    def matches(self, other: Layout) -> bool:
        return self is other or (
            self.shapes == other.shapes and np.array_equal(self.shape_of, other.shape_of)
        )

    def families(self, vector: Values) -> Iterator[tuple[Layers, Values]]:
        """Each shape, with a view that has a row for each of its networks."""
        for index, (layers, count) in enumerate(zip(self.shapes, self.counts, strict=True)):
            yield layers, vector[self._starts[index] : self._starts[index + 1]].reshape(count, -1)

    def id_of(self, index: SupportsIndex) -> int:
        """The id that an index stands for. A negative one counts from the end."""
        try:
            number = operator.index(index)
        except TypeError:
            raise TypeError(f"a network's index must be an integer, not {index!r}") from None
        if not -len(self) <= number < len(self):
            raise IndexError(f"index {number} is out of range for {len(self):,} networks")
        return number % len(self)

    def locate(self, number: int) -> tuple[Layers, slice]:
        """The layers of the network with this id, and its part of the vector."""
        family = int(self.shape_of[number])
        slot = number if self.slots is None else int(self.slots[number])
        start = self._starts[family] + (slot - self._first_slots[family]) * self._sizes[family]
        return self.shapes[family], slice(start, start + self._sizes[family])

    def check_trainable(self) -> None:
        if (depth := max(map(len, self.shapes))) > _MAX_TRAINED_LAYERS:
            raise ValueError(
                f"a bank trains networks of up to {_MAX_TRAINED_LAYERS} layers, not {depth}; "
                "train a deeper one alone"
            )


def checked_count(count: int) -> int:
    if not 1 <= count <= MAX_NETWORKS:
        raise ValueError(f"a bank holds 1 to {MAX_NETWORKS:,} networks, not {count:,}")
    return count


def size_fault(widths: Sequence[int]) -> str | None:
    width, depth = max(widths), len(widths) - 1
    if width > _MAX_WIDTH:
        return f"is {width} wide, and a bank's networks are at most {_MAX_WIDTH} wide"
    if depth > _MAX_LAYERS:
        return f"has {depth} layers, and a bank's networks have at most {_MAX_LAYERS}"
    return None


def _fault(layers: Layers, first: Layers) -> str | None:
    if fault := size_fault([layers[0].inputs, *(layer.outputs for layer in layers)]):
        return fault
    ends, expected = ((each[0].inputs, each[-1].outputs) for each in (layers, first))
    if ends != expected:
        return (
            f"maps {ends[0]} features to {ends[1]}, but another maps {expected[0]} to "
            f"{expected[1]}; a bank's networks must agree in both"
        )
    return None
