"""Sums of products over labelled axes, as matmuls: the engine of einsum, dot and tensordot."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._array._dtypes import DType, is_float, result_type, working_dtype
from .._core import Array
from .._transforms._jit import jit
from ._creation import zeros
from ._views import element_strides

Labels: TypeAlias = Sequence[Hashable]

# A batch of matrices with fewer rows than this wastes most of each tile, so a copy is faster.
_SHORTEST_SIDE = 32


class _Term(NamedTuple):
    """An operand, with one label for each axis. No label repeats, and no axis has length 1."""

    array: Array
    labels: list[Hashable]

    def length(self, labels: Iterable[Hashable]) -> int:
        return math.prod(self.array.shape[self.labels.index(label)] for label in labels)

    def stride(self, label: Hashable) -> int:
        return self.array.strides[self.labels.index(label)]

    def in_memory_order(self, labels: Set[Hashable]) -> list[Hashable]:
        own = (label for label in self.labels if label in labels)
        return sorted(own, key=lambda label: -abs(self.stride(label)))

    def arranged(self, groups: Iterable[Labels]) -> Array:
        """One axis for each group of labels, of length 1 where the term has none of them."""
        own = [[label for label in group if label in self.labels] for group in groups]
        order = [self.labels.index(label) for group in own for label in group]
        return self.array.transpose(order).reshape([self.length(group) for group in own])


def contract(
    operands: Sequence[Array], inputs: Sequence[Labels], output: Labels, dtype: DType | None = None
) -> Array:
    """Multiply the operands, and sum over the labels that the output lacks.

    All axes with one label have the same length, or length 1. `dtype` holds every operand.
    """
    dtype = result_type(*operands) if dtype is None else dtype
    terms = [_term(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    lengths = {label: term.length([label]) for term in terms for label in term.labels}
    if 0 in lengths.values():
        return zeros([lengths.get(label, 1) for label in output], dtype, device=operands[0].device)

    def needed_without(*positions: int) -> set[Hashable]:
        return set(output).union(*(t.labels for i, t in enumerate(terms) if i not in positions))

    terms = [_summed(term, needed_without(i), dtype) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(
            itertools.combinations(range(len(terms)), 2),
            key=lambda pair: _cost(terms[pair[0]], terms[pair[1]], needed_without(*pair), lengths),
        )
        terms[i] = _product(terms[i], terms[j], needed_without(i, j), dtype)
        del terms[j]
    return terms[0].arranged([label] for label in output).astype(dtype, copy=False)


def _term(x: Array, labels: Labels) -> _Term:
    lengths = {label: n for label, n in zip(labels, x.shape, strict=True) if n != 1}
    if len(lengths) == x.ndim - x.shape.count(1):
        return _Term(x.reshape(list(lengths.values())), list(lengths))
    # The stride of a diagonal is the sum of its axes' strides.
    strides = dict.fromkeys(lengths, 0)
    for label, stride in zip(labels, element_strides(x), strict=True):
        if label in strides:
            strides[label] += stride
    return _Term(_core.strided(x, list(lengths.values()), list(strides.values()), 0), list(lengths))


def _cost(
    a: _Term, b: _Term, needed: Set[Hashable], lengths: Mapping[Hashable, int]
) -> tuple[bool, int, int]:
    """A sort key for the pair to contract next.

    Outer products come last. Of the rest, the least work, and then the smallest result.
    """
    both = {*a.labels, *b.labels}
    work, size = (math.prod(lengths[label] for label in each) for each in (both, both & needed))
    return len(both) == len(a.labels) + len(b.labels) and bool(a.labels and b.labels), work, size


def _summed(term: _Term, needed: Set[Hashable], dtype: DType) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(_sum(term.array, axes, dtype), [label for label in term.labels if label in needed])


def _sum(x: Array, axes: Sequence[int], dtype: DType) -> Array:
    if dtype == np.bool:
        return _core.reduce("any", x, axes, False, None)
    return _core.reduce("sum", x, axes, False, dtype)


def _product(a: _Term, b: _Term, needed: Set[Hashable], dtype: DType) -> _Term:
    shared = set(a.labels) & set(b.labels)
    larger = a if a.array.size >= b.array.size else b
    batch, inner = larger.in_memory_order(shared & needed), larger.in_memory_order(shared - needed)
    rows, columns = (term.in_memory_order(set(term.labels) - shared) for term in (a, b))

    # Without an inner side, or with nothing but one, matmul would have no value to reuse.
    if not inner or not (rows or columns):
        labels = batch + rows + columns
        x, y = (term.arranged([label] for label in labels + inner) for term in (a, b))
        return _Term(_sum_of_products(x, y, len(inner), dtype), labels)

    outer_rows, rows = _split_at_gap(a, rows)
    outer_columns, columns = _split_at_gap(b, columns)
    batch += outer_rows + outer_columns
    singles = [[label] for label in batch]
    x, y = a.arranged([*singles, rows, inner]), b.arranged([*singles, inner, columns])
    result = _core.matmul(x, y, None, dtype, "highest")
    shape = [*result.shape[:-2], *(a.length([r]) for r in rows), *(b.length([c]) for c in columns)]
    return _Term(result.reshape(shape), batch + rows + columns)


def _split_at_gap(term: _Term, labels: list[Hashable]) -> tuple[list[Hashable], list[Hashable]]:
    """Splits labels into batch axes, and axes that merge into a matrix's side without a copy."""
    for start in range(len(labels) - 1, 0, -1):
        before, first = labels[start - 1 : start + 1]
        if term.stride(before) != term.stride(first) * term.length([first]):
            if term.length(labels[start:]) >= _SHORTEST_SIDE:
                return labels[:start], labels[start:]
            break
    return [], labels


@jit
def _sum_of_products(x: Array, y: Array, summed_axes: int, dtype: DType) -> Array:
    if not summed_axes:
        return x.astype(dtype, copy=False) * y.astype(dtype, copy=False)
    working = working_dtype(dtype) if is_float(dtype) else dtype
    products = x.astype(working, copy=False) * y.astype(working, copy=False)
    total = _sum(products, range(x.ndim - summed_axes, x.ndim), working)
    return total.astype(dtype, copy=False)
