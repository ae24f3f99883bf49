"""Elementwise operations take any shapes, strides and kinds of operand."""

import operator

import numpy as np
import pytest

import coopml as cm
from launches import running
from layouts import broadcastable, embed, random_shape, scatter
from reference import assert_same, sample, whole


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_random_shapes_and_strides(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = random_shape(rng, rng.integers(5))
        a, b = (sample(broadcastable(shape, rng), dtype, rng) for _ in range(2))
        assert_same(scatter(a, rng) - scatter(b, rng), a - b, (a.shape, b.shape))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_lengths_and_offsets_around_vectors_and_workgroups(dtype):
    for length in [1, 3, 4, 5, 15, 16, 17, 255, 256, 257, 1023, 1024, 1025, 4097, 70001]:
        a, b = sample(length, dtype, seed=0), sample(length, dtype, seed=1)
        for offset in [0, 1, 4]:
            assert_same(embed(a, before=offset) - cm.asarray(b), a - b, (length, offset))


def test_rows_and_columns_broadcast():
    a = whole((33, 64))
    for b in [whole(64, seed=1), whole((33, 1), seed=2), whole((), seed=3)]:
        assert_same(cm.asarray(a) - cm.asarray(b), a - b)


def test_eight_axes_that_cannot_merge():
    a = whole((2, 3) * 4, limit=1000)
    b = whole((3, 2) * 4, seed=1, limit=1000)
    assert_same(cm.asarray(a) - cm.asarray(b).T, a - b.T)


def test_results_are_contiguous():
    x = cm.ones((3, 5), cm.float32).T
    assert (x - x).strides == (-x).strides == x.copy().strides == (12, 4)


def test_empty_operands_broadcast():
    assert (cm.ones((0, 1), cm.float32) + cm.ones(3, cm.float32)).shape == (0, 3)


def test_broadcast_and_mixed_operands_need_one_kernel():
    a, b = embed(whole((5, 7), np.float16), steps=-2), cm.asarray(whole(7))
    with running("add", "portable", alone=True):
        a + b


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"],
)
def test_operators_take_host_operands_on_either_side(name):
    function = getattr(operator, name)
    a, b = np.float32([1, 2, 8, 3]), np.float32([4, 2, 0.5, 2])
    x = cm.asarray(a)
    for left, right in [(x, cm.asarray(b)), (x, b), (b, x), (2, x), (np.float32(2), x)]:
        result = function(left, right)
        expected = function(*(a if v is x else np.asarray(v, np.float32) for v in (left, right)))
        assert isinstance(result, cm.Array)
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result.numpy().astype(float), expected, rtol=2e-6)


def test_unary_operators():
    x = cm.asarray(np.float32([-1, 2]))
    assert [(-x).tolist(), (+x).tolist(), abs(x).tolist()] == [[1, -2], [-1, 2], [1, 2]]


def test_lists_are_operands():
    assert_same([5, 7] - cm.asarray([1, 2]), np.array([4, 5]))


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"add.*\(2, 3\).*\(4,\)"):
        cm.ones((2, 3), cm.float32) + cm.ones(4, cm.float32)


@pytest.mark.parametrize("other", [None, "text", object()], ids=lambda x: type(x).__name__)
def test_other_objects_are_not_operands(other):
    with pytest.raises(TypeError):
        cm.ones(2, cm.float32) + other
    with pytest.raises(TypeError):
        cm.add(other, cm.ones(2, cm.float32))


def test_other_types_get_their_reflected_turn():
    class Interval:
        def __radd__(self, other):
            return "reflected"

    assert cm.ones(2, cm.float32) + Interval() == "reflected"


def test_wrong_argument_counts_are_refused():
    x = cm.ones(2, cm.float32)
    for call in [lambda: cm.add(x), lambda: cm.exp(x, x, x), lambda: pow(x, 2, 3)]:
        with pytest.raises(TypeError):
            call()


def test_a_numpy_array_is_updated_in_place():
    total = alias = np.ones(3)
    total += cm.asarray([1.0, 2.0, 3.0])
    assert total is alias
    assert alias.tolist() == [2, 3, 4]
