"""Arrays as Python numbers and sequences."""

import operator

import numpy as np
import pytest

import coopml as cm
from reference import bfloat16


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(True, np.bool), (-7, np.int8), (2**64 - 1, np.uint64), (-2.5, np.float16), (0.0, bfloat16)],
)
@pytest.mark.needs_dtype_of("dtype")
def test_single_values_become_python_numbers(value, dtype):
    x = cm.asarray(np.array([1, value, 1], dtype))[1]
    assert type(x.item()) is type(value)
    assert x.item() == x.tolist() == value
    assert (bool(x), int(x), float(x)) == (bool(value), int(value), float(value))


def test_only_integers_are_indices():
    assert "abc"[cm.asarray(np.int32(1))] == "b"
    with pytest.raises(TypeError, match="integer"):
        operator.index(cm.asarray(np.float32(1)))


@pytest.mark.parametrize(
    ("convert", "error"),
    [(bool, ValueError), (int, TypeError), (float, TypeError), (cm.Array.item, ValueError)],
)
def test_several_values_are_not_a_number(convert, error):
    with pytest.raises(error):
        convert(cm.ones(2, cm.float32))


def test_iteration_follows_the_first_axis():
    x = cm.asarray(np.arange(6, dtype=np.int32).reshape(3, 2))
    assert len(x) == 3
    assert [row.tolist() for row in x] == [[0, 1], [2, 3], [4, 5]]
    assert list(x[:0]) == []


@pytest.mark.parametrize("function", [len, list])
def test_a_scalar_is_not_a_sequence(function):
    with pytest.raises(TypeError):
        function(cm.ones((), cm.float32))


def test_arrays_are_not_hashable():
    with pytest.raises(TypeError, match="unhashable"):
        hash(cm.ones(2, cm.float32))


@pytest.mark.parametrize("kind", [cm.Array, cm.Device])
def test_types_cannot_be_made_without_contents(kind):
    with pytest.raises(TypeError):
        kind()
