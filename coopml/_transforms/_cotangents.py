"""The gradients that a backward pass has found so far, by the memory that they belong to."""

import math
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from .. import _core
from .._array._dtypes import DType, real_dtype, working_dtype
from .._array._scatter_add import scatter_add
from .._core import Array, Device
from .._functions._views import broadcast_to, element_strides


class Place(NamedTuple):
    """Where an array's elements lie. Unlike the array, it keeps no memory alive."""

    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType  # of its gradient
    device: Device

    @classmethod
    def of(cls, x: Array) -> Self:
        return cls(
            *_core.locate(x), x.shape, (*element_strides(x),), working_dtype(x.dtype), x.device
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> range:
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        start = self.offset + sum(min(reach, 0) for reach in reaches)
        return range(start, start + sum(map(abs, reaches)) + 1)

    @property
    def order(self) -> list[int]:
        """The axes, from the largest stride to the smallest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major without gaps, in its `order`."""
        stride = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] != stride:
                return False
            stride *= self.shape[axis]
        return True

    def as_pairs(self) -> Self:
        """The same memory as `_core.as_pairs` sees it. Complex gradients are kept so."""
        return self._replace(
            offset=2 * self.offset,
            shape=(*self.shape, 2),
            strides=(*(2 * stride for stride in self.strides), 1),
            dtype=real_dtype(self.dtype),
        )

    def without_repeats(self) -> Self:
        shape = (n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(shape))


class Scattered(NamedTuple):
    """A gradient that is zero but for these values, which add up as in `scatter_add`."""

    positions: Array
    values: Array


class Cotangents:
    """A buffer's gradient is a sum of terms, one for each view that was read.

    They stay as they are while they and the view that wrote the buffer cover the same memory, as
    reshapes and transposes do. Otherwise they are added into a vector laid out like the buffer.
    """

    def __init__(self) -> None:
        self._terms: dict[int, dict[Place, Array]] = {}
        self._vectors: dict[int, tuple[range, Array]] = {}

    def __contains__(self, place: Place) -> bool:
        return place.size > 0 and (place.buffer in self._terms or place.buffer in self._vectors)

    def add(self, place: Place, term: Array | Scattered) -> None:
        if not place.size:
            return
        if place.dtype.kind == "c":
            assert isinstance(term, Array)
            place, term = place.as_pairs(), _core.as_pairs(term.astype(place.dtype, copy=False))
        elif isinstance(term, Array) and term.dtype.kind == "c":
            term = term.real
        distinct = place.without_repeats()
        if isinstance(term, Scattered):
            positions, length = term.positions, place.shape[0]
            if distinct.shape[0] < length:
                positions = ((positions < -length) | (positions >= length)).astype(np.int32)
            values = term.values.astype(place.dtype, copy=False)
            scatter_add(self.view(distinct), positions, values)
            return
        term = summed(term.astype(place.dtype, copy=False), place.shape, distinct.shape)
        terms = self._terms.setdefault(place.buffer, {})
        terms[distinct] = terms[distinct] + term if distinct in terms else term

    def take(self, place: Place) -> Array:
        """The gradient of the values that were last written here. Earlier values have none."""
        if place.dtype.kind == "c":
            return _core.as_complex(self.take(place.as_pairs()))
        terms = self._terms.get(place.buffer, {})
        if terms and place.buffer not in self._vectors and all(_covers(p, place) for p in terms):
            del self._terms[place.buffer]
            return reduce(add, (_rearranged(term, at, place) for at, term in terms.items()))
        view = self.view(place)
        if place.is_dense and place.extent == self._vectors[place.buffer][0]:
            del self._vectors[place.buffer]
            return view
        taken = view.copy()
        view[...] = 0
        return taken

    def view(self, place: Place) -> Array:
        """A writable view of the gradient at this place."""
        if place.dtype.kind == "c":
            return _core.as_complex(self.view(place.as_pairs()))
        terms = self._terms.pop(place.buffer, {})
        old, vector = self._vectors.get(place.buffer, (None, None))
        spans = [each.extent for each in (place, *terms)] + ([old] if old else [])
        extent = range(min(span.start for span in spans), max(span.stop for span in spans))
        fills = vector is None and _tile(sorted(terms, key=lambda at: at.offset), extent)
        if vector is None or extent != old:
            grown = _core.empty(len(extent), place.dtype, place.device)
            if not fills:
                grown[...] = 0
            if old and vector is not None:
                grown[old.start - extent.start : old.stop - extent.start] = vector
            vector = grown
            self._vectors[place.buffer] = extent, vector
        for at, term in terms.items():
            part = _core.strided(vector, at.shape, at.strides, at.offset - extent.start)
            part[...] = term if fills else part + term
        return _core.strided(vector, place.shape, place.strides, place.offset - extent.start)


def summed(term: Array, seen: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """The gradient of values of this shape, which were read as `seen` and then broadcast."""
    if term.shape == seen == shape:
        return term
    term = broadcast_to(term, np.broadcast_shapes(term.shape, seen))
    padded = (1,) * (term.ndim - len(shape)) + shape
    axes = [axis for axis, n in enumerate(padded) if n != term.shape[axis]]
    return (_core.reduce("sum", term, axes, True, None) if axes else term).reshape(shape)


def _covers(a: Place, b: Place) -> bool:
    return a == b or (a.is_dense and b.is_dense and a.extent == b.extent)


def _rearranged(term: Array, source: Place, target: Place) -> Array:
    if source == target:
        return term
    order = target.order
    flat = term.transpose(source.order).reshape([target.shape[axis] for axis in order])
    return flat.transpose([order.index(axis) for axis in range(len(order))])


def _tile(places: list[Place], extent: range) -> bool:
    """Whether they lie end to end over this memory, or are the equal parts of a `split` of it."""
    if not places:
        return False
    bounds = [extent.start, *(place.extent.stop for place in places)]
    if all(place.is_dense for place in places):
        return bounds == [*(place.offset for place in places), extent.stop]
    first = places[0]
    gap = places[1].offset - first.offset if len(places) > 1 else 1
    stack = first._replace(shape=(len(places), *first.shape), strides=(gap, *first.strides))
    parts = [first._replace(offset=first.offset + k * gap) for k in range(len(places))]
    return places == parts and stack.is_dense and stack.extent == extent
