"""The elementary functions over their whole range, in units in the last place (ulp)."""

import functools
import math

import numpy as np
import pytest

import coopml as cm
from coopml import _core
from processes import run_isolated
from reference import assert_same, bfloat16

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

LONG = np.longdouble
PI = 4 * np.arctan(LONG(1))
COUNT = 4000  # values of each kind


def erf(x):
    return np.vectorize(math.erf)(x.astype(float))


def gelu(x):
    """The slope makes up for rounding erfc's argument, which would cost x² ulp."""
    z = -x / np.sqrt(LONG(2))
    lost = np.nan_to_num(z - z.astype(float))
    erfc = np.vectorize(math.erfc)(z.astype(float)) - lost * 2 / np.sqrt(PI) * np.exp(-z * z)
    return x / 2 * erfc


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


REFERENCES = {"erf": erf, "gelu": gelu, "sigmoid": sigmoid, "silu": lambda x: x * sigmoid(x)}

# The ulp allowed. They leave room for a GPU's exp2 and reciprocal, which are off by up to 2.
UNARY = {
    **dict.fromkeys(["sqrt", "cbrt", "reciprocal", "exp2", "log", "log1p"], 2),
    **dict.fromkeys(["expm1", "log2", "log10", "sin", "cos", "asin", "acos", "atan"], 3),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf"], 3),
    "exp": 4,
    "tan": 4,
    "sigmoid": 6,
    "silu": 7,
    "gelu": 10,
}
BINARY = {"divide": 2, "pow": 2, "hypot": 2, "atan2": 3, "logaddexp": 5}


@functools.cache
def keeps_subnormals(dtype):
    """NVIDIA's GPUs keep float32 subnormals in some instructions only."""
    tiny = np.full(4, np.finfo(dtype).smallest_subnormal)
    return bool(cm.add(tiny, tiny).numpy().all() and cm.sqrt(tiny).numpy().all())


def usable(x, dtype):
    """`x` in `dtype`, with zeros for subnormals where the device may flush them."""
    x = np.asarray(x).astype(dtype)
    return x if keeps_subnormals(dtype) else np.where(np.abs(x) < np.finfo(dtype).tiny, x * 0, x)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 3, 1001, info.max, np.inf]
    return usable([np.nan, *sizes, *np.negative(sizes)], dtype)


def spread(low, high, rng):
    return np.exp(rng.uniform(np.log(LONG(low)), np.log(LONG(high)), COUNT).astype(LONG))


def arguments(dtype, seed=0):
    info, rng = np.finfo(dtype), np.random.default_rng(seed)
    overflow = np.log(info.max)
    sizes = [
        spread(info.smallest_subnormal, info.max, rng),
        spread(info.eps, 1 / info.eps, rng),
        1 + spread(info.eps, 1, rng),
        1 - spread(info.eps, 1, rng),
        *(rng.uniform(0, limit, COUNT) for limit in [1, 4, 40, 1.6 * overflow]),
        overflow + rng.uniform(-2, 1, COUNT),
        np.rint(spread(1, 1e7, rng)) * PI / 2,
    ]
    signed = np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * COUNT)
    return np.concatenate([special_values(dtype), usable(signed, dtype)])


def argument_pairs(dtype):
    rng, overflow = np.random.default_rng(2), np.log(np.finfo(dtype).max)
    x, y = arguments(dtype), arguments(dtype, seed=1)
    pairs = [
        [grid.ravel() for grid in np.meshgrid(special_values(dtype), special_values(dtype))],
        (x, y),
        (x, rng.permutation(y)),
        (x, x * rng.uniform(-2, 2, x.size)),
        (x, rng.integers(-9, 10, x.size)),
        (np.abs(x), rng.uniform(-1.1, 1.1, x.size) * overflow / np.log(np.abs(x))),
    ]
    return [usable(np.concatenate(side), dtype) for side in zip(*pairs, strict=True)]


def errors(name, *operands):
    """The ulp by which each result is off: infinite if a NaN, infinity or zero is not as due."""
    dtype = operands[0].dtype.type
    info = np.finfo(dtype)
    actual = getattr(_core, name)(*operands).numpy()
    assert actual.dtype == dtype
    exact = (REFERENCES.get(name) or getattr(np, name))(*(x.astype(LONG) for x in operands))
    expected = exact.astype(dtype)

    size, smallest = np.abs(expected), info.smallest_subnormal
    if name == "logaddexp":  # Its two terms may cancel, in NumPy too.
        larger = np.maximum(*operands)
        size = np.max(np.abs([expected, larger, expected - larger]), axis=0)
    if name in ("silu", "gelu"):  # The factor of x underflows first.
        smallest = smallest * 1024
    ulp = np.maximum(np.spacing(np.minimum(size, info.max * 0.75)), smallest)
    if not keeps_subnormals(dtype):
        flushed = smallest / info.eps
        ulp = np.where((size < flushed) | (name == "logaddexp"), np.maximum(ulp, flushed), ulp)

    error = np.where(actual == expected, 0, np.abs(actual - exact.astype(LONG)) / ulp)
    error[np.isnan(actual) & np.isnan(expected)] = 0
    error[(exact == 0) & ((actual != 0) | (np.signbit(actual) != np.signbit(exact)))] = np.inf
    return np.where(np.isnan(error), np.inf, error)


def assert_accurate(name, limit, *operands):
    error = errors(name, *operands)
    if np.finfo(LONG).eps == np.finfo(operands[0].dtype).eps:
        limit += 2  # The reference is no more precise than the result.
    at = error.argmax()
    assert error[at] <= limit, f"{name}{tuple(x[at] for x in operands)}: {error[at]:.2f} ulp"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY)
@pytest.mark.needs_dtype_of("dtype")
def test_unary(name, dtype):
    assert_accurate(name, UNARY[name], arguments(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BINARY)
@pytest.mark.needs_dtype_of("dtype")
def test_binary(name, dtype):
    assert_accurate(name, BINARY[name], *argument_pairs(dtype))


@pytest.mark.parametrize(
    "x", [np.float32([16367173 * 2.0**72] * 4), np.float64([6381956970095103 * 2.0**797] * 4)]
)
@pytest.mark.needs_dtype_of("x")
def test_the_angles_nearest_to_a_right_angle(x):
    assert_accurate("cos", UNARY["cos"], x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_exact_results_are_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp, info.maxexp)
    twos, whole = np.ldexp(dtype(1), n), np.arange(1, 201, dtype=dtype)
    assert_same(_core.exp2(n.astype(dtype)), twos)
    assert_same(_core.log2(twos), n.astype(dtype))
    tens = np.array([float(10**k) for k in range(24)], dtype)
    assert_same(_core.log10(tens), np.arange(24, dtype=dtype))
    assert_same(_core.cbrt(-whole * whole * whole), -whole)
    assert_same(_core.sqrt(whole * whole), whole)
    assert_same(_core.hypot(3 * whole, 4 * whole), 5 * whole)
    assert_same(_core.divide(whole * whole[::-1], whole), whole[::-1])
    for name, x, y in [("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("sigmoid", 0, 0.5)]:
        assert_same(getattr(_core, name)(np.full(4, x, dtype)), np.full(4, y, dtype), name)

    powers = [(x, y, x**y) for x in range(2, 100) for y in range(54) if x**y < 2 / info.eps]
    x, y, expected = np.array(powers, dtype).T.copy()
    assert_same(_core.pow(x, y), expected)


def divide_and_take_roots():
    whole = np.arange(1, 1501, dtype=np.float32)
    quotients, divisors = (each.ravel() for each in np.meshgrid(whole[:300], whole))
    assert_same(_core.divide(quotients * divisors, divisors), quotients)  # 1169 / 167 is one.
    assert_same(_core.sqrt(whole * whole), whole)
    with np.errstate(all="ignore"):
        assert_accurate("divide", BINARY["divide"], *argument_pairs(np.float32))
        assert_accurate("sqrt", UNARY["sqrt"], arguments(np.float32))


def test_division_is_exact_where_fma_is_split():
    """Mesa's GPU drivers split it. Under the switch, a CPU driver does so in the same code."""
    run_isolated(divide_and_take_roots, debug="split_fma=1", COOPML_MAX_TIER="portable")


@pytest.mark.parametrize(("name", "dtype"), [("expm1", np.float16), ("sin", bfloat16)])
def test_every_16_bit_float(name, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    x = x[~(np.abs(x.astype(np.float32)) < np.finfo(np.float32).tiny)]
    actual, expected = getattr(_core, name)(x).numpy(), getattr(np, name)(x.astype(float))
    assert_same(np.isnan(actual), np.isnan(expected))
    steps = actual.view(np.int16).astype(int) - expected.astype(dtype).view(np.int16)
    assert np.abs(steps[~np.isnan(expected)]).max() <= 1
