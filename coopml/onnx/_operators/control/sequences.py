"""Sequences, which are lists of tensors, and optionals, which may be None."""

import itertools

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from ..._values import Value, integers
from ..table import operator

# A tensor that takes no memory can have any length, and each part is an object.
_MOST_PARTS = 2**16


def _place(sequence: list[Value], position: Value, beyond: int = 0) -> int:
    (place,) = integers(position)
    if not -len(sequence) <= place < len(sequence) + beyond:
        raise IndexError(f"the position {place} is outside a sequence of {len(sequence)}")
    return place + len(sequence) * (place < 0)


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Value]:
    return []


@operator("SequenceConstruct")
def construct(*tensors: Value) -> list[Value]:
    return list(tensors)


@operator("SequenceLength", host=True, either=(0,))
def length_of(sequence: list[Value]) -> Value:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt", static=(1,))
def element(sequence: list[Value], position: Value) -> Value:
    return sequence[_place(sequence, position)]


@operator("SequenceInsert", static=(2,))
def insert(sequence: list[Value], x: Value, position: Value = None) -> list[Value]:
    place = len(sequence) if position is None else _place(sequence, position, 1)
    return [*sequence[:place], x, *sequence[place:]]


@operator("SequenceErase", static=(1,))
def erase(sequence: list[Value], position: Value = None) -> list[Value]:
    place = _place(sequence, -1 if position is None else position)
    return [*sequence[:place], *sequence[place + 1 :]]


@operator("SplitToSequence", static=(1,))
def split(x: Value, split: Value = None, *, axis: int = 0, keepdims: int = 1) -> list[Value]:
    axis = normalize_axis_index(axis, x.ndim)
    length, before = x.shape[axis], [slice(None)] * axis
    is_list = split is not None and split.ndim > 0
    size = 1 if split is None or is_list else int(split)
    if size < 1:
        raise ValueError(f"cannot split into parts of {size}")
    if (count := split.size if is_list else -(-length // size)) > _MOST_PARTS:
        raise ValueError(f"it would make {count:,} parts, and the limit is {_MOST_PARTS:,}")
    if split is None and not keepdims:
        return [x[(*before, place, ...)] for place in range(length)]
    sizes = integers(split) if is_list else [size] * count
    if is_list and (sum(sizes) != length or min(sizes, default=0) < 0):
        raise ValueError(f"cannot split a length of {length} into parts of {sizes}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(*before, slice(*each))] for each in bounds]


@operator("ConcatFromSequence")
def join(sequence: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return cm.stack(sequence, axis=axis) if new_axis else cm.concat(sequence, axis=axis)


@operator("Optional")
def optional(x: Value = None, *, type: object = None) -> Value:
    return x


@operator("OptionalHasElement", host=True, either=(0,))
def has_element(x: Value = None) -> Value:
    return np.array(x is not None)


@operator("OptionalGetElement")
def get_element(x: Value) -> Value:
    if x is None:
        raise ValueError("the optional is empty")
    return x
