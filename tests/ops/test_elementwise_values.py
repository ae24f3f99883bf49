"""Each elementwise function against NumPy, on ordinary and on special values."""

import ml_dtypes
import numpy as np
import pytest

import coopml as cm
from reference import (
    FLOATS,
    assert_same,
    assert_within,
    bfloat16,
    epsilon,
    normal,
    rounded,
    rounding_bound,
    sample,
    wide,
    working_dtype,
)

# The error allowed before the result is stored, in units of the working dtype's epsilon.
UNARY = {"negative": 0, "positive": 0, "abs": 0, "sqrt": 3, "exp": 4, "log": 4, "tanh": 4}
BINARY = {
    "add": 0.5,
    "subtract": 0.5,
    "multiply": 0.5,
    "divide": 3,
    "floor_divide": 3,
    "remainder": 0.5,
    "pow": 4,
    "maximum": 0,
    "minimum": 0,
}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def special_values(dtype):
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 2, 2.5, 3, 7, 1001, np.inf, float(info.max), 4 * float(info.tiny)]
        return np.array([np.nan, *sizes, *(-float(size) for size in sizes)]).astype(dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def pairs(dtype):
    """Every pair of special values, then random pairs."""
    grids = np.meshgrid(special_values(dtype), special_values(dtype))
    return [np.concatenate([grids[i].ravel(), sample(1000, dtype, seed=i)]) for i in range(2)]


def assert_rounds_to(actual, exact, units, dtype):
    assert actual.dtype == dtype
    error = units * epsilon(working_dtype(dtype)) * np.abs(exact)
    expected = np.where(np.isinf(rounded(exact, dtype)), rounded(exact, dtype), exact)
    assert_within(actual, expected, error + rounding_bound(exact, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_floats(name, dtype):
    tiny, huge = float(ml_dtypes.finfo(dtype).tiny), float(ml_dtypes.finfo(dtype).max)
    ranges = [
        normal(1000, float, scale=3),
        np.geomspace(4 * tiny, huge / 4, 500),
        np.linspace(1.1 * np.log(tiny), 1.1 * np.log(huge), 1000),
        1 + np.geomspace(1e-9, 0.5, 100),
        1 - np.geomspace(1e-9, 0.5, 100),
    ]
    x = np.concatenate([wide(special_values(dtype)), *ranges]).astype(dtype)
    assert_rounds_to(getattr(cm, name)(x), getattr(np, name)(wide(x)), UNARY[name], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_floats(name, dtype):
    a, b = pairs(dtype)
    units = BINARY[name]
    if name == "pow":
        units += 2 * np.nan_to_num(np.abs(wide(b) * np.log(np.abs(wide(a))))).clip(max=1000)
    assert_rounds_to(getattr(cm, name)(a, b), getattr(np, name)(wide(a), wide(b)), units, dtype)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("name", ["add", "multiply"])
def test_16_bit_floats_are_computed_in_float32_and_rounded_once(name, dtype):
    a, b = normal(5000, dtype, seed=0), normal(5000, dtype, seed=1)
    expected = getattr(np, name)(a.astype(np.float32), b.astype(np.float32)).astype(dtype)
    assert_same(getattr(cm, name)(a, b), expected)


def test_float16_subnormals_are_kept():
    x = np.arange(1, 1024, dtype=np.uint16).view(np.float16)
    assert_same(cm.add(x, x), x + x)


@pytest.mark.parametrize("name", ["negative", "abs", "sqrt", "tanh"])
def test_zero_keeps_numpys_sign(name):
    x = np.float32([0.0, -0.0])
    assert_same(np.signbit(getattr(cm, name)(x).numpy()), np.signbit(getattr(np, name)(x)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "multiply", "maximum"])
def test_integers_where_width_and_sign_matter(name, dtype):
    a, b = pairs(dtype)
    b[-500:] >>= 4 * b.itemsize
    assert_same(getattr(cm, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
def test_other_integer_functions_wrap(dtype):
    a, b = pairs(dtype)
    for name in ["add", "subtract", "minimum"]:
        assert_same(getattr(cm, name)(a, b), getattr(np, name)(a, b), name)
    for name in ["negative", "abs"]:
        assert_same(getattr(cm, name)(a), getattr(np, name)(a), name)
    assert_same(cm.pow(a, b.clip(min=0)), a ** b.clip(min=0))


@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "minimum", "less"])
def test_booleans(name):
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    result = getattr(cm, name)(a, b).numpy()
    assert_same(result, getattr(np, name)(a, b))
    assert result.view(np.uint8).max() == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64])
@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons(name, dtype):
    a, b = pairs(dtype)
    assert_same(getattr(cm, name)(a, b), getattr(np, name)(a, b))


def test_large_quotients_round_as_in_numpy():
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.random(1000) * 1e7), np.float32(rng.random(1000) + 0.5)
    assert_same(cm.floor_divide(x, y), x // y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact(dtype):
    x, y = np.array([[2, 2, 2, 4, 0.5], [65, 127, -126, 1.5, -100]], dtype)
    assert_same(cm.pow(x, y), x**y)
