"""Result dtypes follow NumPy 2, where Python scalars are weak."""

import itertools
import operator

import numpy as np
import pytest

import coopml as cm
from reference import DTYPES, assert_same, bfloat16, sample

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype is not bfloat16]
BINARY = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum"]


def outcome(function, *operands):
    try:
        return function(*operands).dtype.name
    except TypeError:
        return "TypeError"


# Empty operands need no kernel, so whole tables of dtypes are cheap.
@pytest.mark.parametrize("name", [*BINARY, "minimum", "less", "equal"])
@pytest.mark.needs("float64", "int64")
def test_binary_result_dtypes(name):
    for dtype, other in itertools.product(NUMPY_DTYPES, [*NUMPY_DTYPES, True, 1, 1.0]):
        host = [np.empty(0, dtype), np.empty(0, other) if isinstance(other, type) else other]
        device = [cm.asarray(x) if isinstance(x, np.ndarray) else x for x in host]
        expected = outcome(getattr(np, name), *host)
        assert outcome(getattr(cm, name), *device) == expected, (dtype, other)
        assert outcome(getattr(cm, name), *device[::-1]) == expected, (other, dtype)


@pytest.mark.parametrize("name", ["negative", "abs", "sqrt", "exp", "log", "tanh"])
@pytest.mark.needs("float64", "int64")
def test_unary_result_dtypes(name):
    for dtype in NUMPY_DTYPES:
        expected = outcome(getattr(np, name), np.empty(0, dtype))
        assert outcome(getattr(cm, name), cm.empty(0, dtype)) == expected, dtype


@pytest.mark.needs("float64", "int64")
def test_bfloat16_promotes_as_in_ml_dtypes():
    x = cm.empty(0, bfloat16)
    assert (x * 2).dtype == (x * 2.5).dtype == bfloat16
    for dtype in DTYPES:
        expected = np.empty(0, bfloat16) + np.empty(0, dtype)
        assert (x + cm.empty(0, dtype)).dtype == expected.dtype, dtype


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.int8, np.uint8),
        (np.uint32, np.int16),
        (np.int64, np.uint64),
        (np.bool, np.int32),
        (np.int8, np.float16),
        (np.int32, np.float32),
        (np.float16, np.float32),
        (np.float16, bfloat16),
        (np.float32, np.float64),
    ],
)
@pytest.mark.needs("float64", "int64")
def test_mixed_operands_are_converted_before_the_operation(first, second):
    a, b = sample(300, first, seed=0), sample(300, second, seed=1)
    assert_same(cm.asarray(a) + cm.asarray(b), a + b)


@pytest.mark.parametrize(
    ("host", "scalar"),
    [
        (np.float16([1, 3, 7]), 0.1),
        (np.float16([1, 3, 7]), np.float32(0.1)),
        (np.float32([1, 3, 7]), np.float64(0.1)),
        (np.float32([1, 3, 7]), np.array(0.1)),
        (np.float32([1, 3, 7]), 2**70),
        (np.float64([1, 3, 7]), 0.1),
        (np.int8([1, 3, 7]), 100),
        (np.int8([1, 3, 7]), 0.1),
        (np.int64([1, 3, 7]), 2**53 + 1),
        (np.uint64([1, 3, 7]), 2**64 - 1),
        (np.array([True, False]), 3),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
@pytest.mark.needs_dtype_of("host", "scalar")
def test_scalars_keep_the_precision_of_the_result(host, scalar):
    assert_same(cm.asarray(host) * scalar, host * scalar)


def test_two_python_scalars():
    assert_same(cm.add(1, 2), np.add(1, 2))
    assert_same(cm.multiply(3, 0.5), np.multiply(3, 0.5))


@pytest.mark.parametrize(
    ("dtype", "scalar"), [(np.int8, 128), (np.uint8, -1), (np.int64, 2**63), (np.uint64, 2**64)]
)
@pytest.mark.needs_dtype_of("dtype")
def test_python_integers_must_fit(dtype, scalar):
    with pytest.raises(OverflowError):
        cm.ones(2, dtype) + scalar
    with pytest.raises(OverflowError):
        cm.where(cm.ones(2, cm.bool), cm.ones(2, dtype), scalar)


def test_division_and_comparison_take_any_python_integer():
    host = np.uint8([0, 128, 255])
    assert_same(cm.asarray(host) / 256, host / 256)
    assert_same(cm.asarray(host) < 256, host < 256)
    assert_same(cm.asarray(host) == -1, host == -1)


@pytest.mark.parametrize("compare", [operator.lt, operator.eq])
@pytest.mark.needs("int64")
def test_signed_and_unsigned_compare_exactly(compare):
    a, b = np.int64([-1, 2**63 - 1, 2**62]), np.uint64([2**64 - 1, 2**63, 2**62])
    assert_same(compare(cm.asarray(a), cm.asarray(b)), compare(a, b))
