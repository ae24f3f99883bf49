"""Each elementwise function against NumPy, on ordinary and on special values."""

import ml_dtypes
import numpy as np
import pytest

import coopml as cm
from coopml import _core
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
EXACT_UNARY = ["negative", "abs", "sign", "floor", "ceil", "trunc", "rint"]
EXACT_UNARY += ["isnan", "isinf", "isfinite", "signbit"]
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
@pytest.mark.needs_dtype_of("dtype")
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
@pytest.mark.needs_dtype_of("dtype")
def test_binary_floats(name, dtype):
    a, b = pairs(dtype)
    exact = getattr(np, name)(wide(a), wide(b))
    if name == "floor_divide":  # The Array API keeps an infinity, where NumPy gives NaN.
        exact = np.where(np.isinf(a), wide(a) / wide(b), exact)
    assert_rounds_to(getattr(cm, name)(a, b), exact, BINARY[name], dtype)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("name", ["add", "multiply"])
def test_16_bit_floats_are_computed_in_float32_and_rounded_once(name, dtype):
    a, b = normal(5000, dtype, seed=0), normal(5000, dtype, seed=1)
    expected = getattr(np, name)(a.astype(np.float32), b.astype(np.float32)).astype(dtype)
    assert_same(getattr(cm, name)(a, b), expected)


def test_float16_subnormals_are_kept():
    x = np.arange(1, 1024, dtype=np.uint16).view(np.float16)
    assert_same(cm.add(x, x), x + x)


def assert_same_with_signs(actual, expected, note=""):
    actual, number = actual.numpy(), ~np.isnan(expected)
    assert_same(actual, expected, note)
    assert_same(np.signbit(actual[number]), np.signbit(expected[number]), note)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT_UNARY)
@pytest.mark.needs_dtype_of("dtype")
def test_exact_unary_floats(name, dtype):
    large = np.array([0.25, 0.5, 1, 2, 4]) / epsilon(dtype)
    sizes = np.concatenate([np.arange(0, 5, 0.25), large - 1, large - 0.5, large + 1])
    sizes = np.append(sizes.astype(dtype), np.nextafter(dtype(0.5), dtype(0)))
    x = np.concatenate([special_values(dtype), sizes, -sizes])
    assert_same_with_signs(getattr(_core, name)(x), getattr(np, name)(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["copysign", "fmod", "remainder"])
@pytest.mark.needs_dtype_of("dtype")
def test_exact_binary_floats(name, dtype):
    a, b = pairs(dtype)
    assert_same_with_signs(getattr(_core, name)(a, b), getattr(np, name)(a, b))


def test_nan_and_zero_where_each_function_has_its_own_rule():
    a, b = pairs(np.float32)
    assert_same(_core.fmax(a, b), np.fmax(a, b))
    assert_same(_core.fmin(a, b), np.fmin(a, b))
    assert_same(_core.relu(a), np.maximum(a, 0))
    assert_same(_core.logical_xor(a, b), np.logical_xor(a, b))
    assert_same(np.signbit(_core.copysign(a, b).numpy()), np.signbit(b))
    zero = a // b == 0
    assert_same(np.signbit(cm.floor_divide(a, b).numpy()[zero]), np.signbit(a // b)[zero])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs_dtype_of("dtype")
def test_nextafter_steps_in_the_format_of_its_result(dtype):
    info = ml_dtypes.finfo(dtype)
    below_one = np.nextafter(dtype(1), dtype(0))
    sizes = np.array([info.smallest_subnormal, info.tiny, below_one], dtype)
    values = np.concatenate([special_values(dtype), sizes, -sizes])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    assert_same_with_signs(_core.nextafter(a, b), np.where(a == b, b, np.nextafter(a, b)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
@pytest.mark.needs_dtype_of("dtype")
def test_shifts_by_any_count(dtype):
    counts = np.concatenate([special_values(dtype), np.arange(70, dtype=dtype)])
    a, b = (grid.ravel() for grid in np.meshgrid(special_values(dtype), counts))
    assert_same(_core.bitwise_left_shift(a, b), a << b)
    assert_same(_core.bitwise_right_shift(a, b), a >> b)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bitwise_invert", np.bool),
        ("bitwise_invert", np.uint8),
        ("bitwise_and", np.int16),
        ("bitwise_or", np.bool),
        ("bitwise_xor", np.uint64),
        ("logical_not", np.int8),
        ("logical_and", np.int16),
        ("logical_or", np.uint8),
        ("fmod", np.int8),
        ("fmod", np.int64),
        ("fmod", np.uint32),
        ("sign", np.int64),
        ("sign", np.uint16),
        ("square", np.int8),
        ("floor", np.int32),
        ("isfinite", np.int64),
        ("signbit", np.int32),
    ],
)
@pytest.mark.needs_dtype_of("dtype")
def test_more_functions_of_integers(name, dtype):
    function = getattr(np, name)
    operands = [sample(100, dtype, seed) for seed in (0, 1)] if dtype == np.bool else pairs(dtype)
    operands = operands[: function.nin]
    expected = operands[0] if name == "floor" else function(*operands)  # A float in NumPy 2.0.
    assert_same(getattr(_core, name)(*operands), expected)


def test_integer_reciprocals_round_towards_zero():
    assert_same(_core.reciprocal(np.int32([-2, -1, 0, 1, 2])), np.int32([0, -1, 0, 1, 0]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "multiply", "maximum"])
@pytest.mark.needs_dtype_of("dtype")
def test_integers_where_width_and_sign_matter(name, dtype):
    a, b = pairs(dtype)
    b[-500:] >>= 4 * b.itemsize
    assert_same(getattr(cm, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
@pytest.mark.needs_dtype_of("dtype")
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
@pytest.mark.needs_dtype_of("dtype")
def test_comparisons(name, dtype):
    a, b = pairs(dtype)
    assert_same(getattr(cm, name)(a, b), getattr(np, name)(a, b))


def test_large_quotients_round_as_in_numpy():
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.random(1000) * 1e7), np.float32(rng.random(1000) + 0.5)
    assert_same(cm.floor_divide(x, y), x // y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_powers_of_two_are_exact(dtype):
    x, y = np.array([[2, 2, 2, 4, 0.5], [65, 127, -126, 1.5, -100]], dtype)
    assert_same(cm.pow(x, y), x**y)
