"""The generator's bits against a published answer, and its distributions against theory."""

import copy
import math
import pickle

import numpy as np
import pytest

import coopml as cm
from reference import FLOATS, wide

COUNT = 100_001


def distance(values, cumulative):
    """Kolmogorov's statistic, which chance takes past 2.3 once in 20,000 times."""
    expected = np.array([cumulative(value) for value in np.sort(wide(values))])
    return np.abs(expected - np.arange(COUNT) / COUNT).max() * math.sqrt(COUNT)


def test_the_bits_are_those_of_philox():
    rng = cm.random.default_rng(0)
    rng._state[...] = 0
    # Random123's known answer for a zero key and counter.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    np.testing.assert_array_equal(rng.random(4, cm.float32), (words >> 8) / 2**24)


def test_a_seed_fixes_the_sequence_and_each_draw_is_new():
    def draws(seed):
        rng = cm.random.default_rng(seed)
        return [tuple(rng.random(5).tolist()) for _ in range(3)]

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2), *draws(None), *draws(None), *draws([1, 2**70])}) == 15


def test_copies_go_on_from_the_same_state():
    rng = cm.random.default_rng(0)
    rng.random(3)
    others = [copy.copy(rng), copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
    assert len({float(each.random()) for each in [rng, *others]}) == 1


def test_under_jit_each_call_draws_what_an_eager_one_would():
    traced, eager = cm.random.default_rng(3), cm.random.default_rng(3)
    noise = cm.jit(lambda: traced.normal(1, 2, 7) + traced.integers(9, size=7))
    for _ in range(3):
        np.testing.assert_array_equal(noise(), eager.normal(1, 2, 7) + eager.integers(9, size=7))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs_dtype_of("dtype")
def test_uniform_floats_stay_below_one(dtype):
    values = cm.random.default_rng(0).random(COUNT, dtype)
    assert (values.dtype, wide(values).min() >= 0, wide(values).max() < 1) == (dtype, True, True)
    assert distance(values, float) < 2.3 + cm.finfo(dtype).eps / 2 * math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_normal_floats(dtype):
    values = wide(cm.random.default_rng(0).normal(3, 2, COUNT, dtype=dtype))
    assert distance(values, lambda x: math.erfc((3 - x) / math.sqrt(8)) / 2) < 2.3
    for powers in (values, (values - 3) ** 2):
        assert abs(np.corrcoef(powers[1:], powers[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 2, np.int8), (0, 2, np.bool), (0, 3 * 2**30, np.uint32), (-(2**63), 2**62, np.int64)],
)
@pytest.mark.needs_dtype_of("dtype")
def test_integers_have_no_bias(low, high, dtype):
    values = cm.random.default_rng(0).integers(low, high, COUNT, dtype).numpy()
    assert (values.dtype, low <= values.min(), values.max() < high) == (dtype, True, True)
    bins = min(high - low, 12)
    counts, _ = np.histogram(wide(values), bins, (float(low), float(high)))
    assert np.abs(counts - COUNT / bins).max() < 4.5 * math.sqrt(COUNT / bins)


def test_shapes_follow_the_size_or_else_the_parameters():
    rng = cm.random.default_rng(0)
    assert [rng.random().shape, rng.normal(size=(2, 0)).shape] == [(), (2, 0)]
    assert rng.integers(7, 7, endpoint=True).item() == 7
    assert rng.normal([1, 2], np.zeros((3, 1))).tolist() == [[1, 2]] * 3
    assert rng.uniform([0, 10], [1, 11], (50, 2)).astype(cm.int32).tolist() == [[0, 10]] * 50


def test_integer_bounds_of_floats_do_not_wrap_around():
    values = cm.random.default_rng(0).uniform(np.int8([-100]), np.int8([100]), 1000).numpy()
    assert -100 <= values.min() < -90
    assert 90 < values.max() <= 100


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs_dtype_of("dtype")
def test_uniform_stays_within_any_range_that_its_dtype_holds(dtype):
    rng, info = cm.random.default_rng(0), cm.finfo(dtype)
    largest = info.max / 2 if dtype == np.float64 else info.max
    for low, high in (-largest, largest), (0, 1), (1, 1 + 2 * info.eps), (-3, 0):
        values = wide(rng.uniform(low, high, COUNT, dtype=dtype))
        assert low <= values.min() <= low + (high - low) / 100
        assert low + (high - low) / 2 <= values.max() < high
    values = wide(rng.uniform(-largest, largest, COUNT, dtype=dtype)) / largest
    assert distance(values, lambda x: (x + 1) / 2) < 2.3 + info.eps / 2 * math.sqrt(COUNT)
    assert wide(rng.uniform(5, 5, COUNT, dtype=dtype)).tolist() == [5] * COUNT


def test_a_float16_normal_is_rounded_once():
    wider, half = (
        cm.random.default_rng(0).normal(-60000, 40000, COUNT, dtype=dtype)
        for dtype in (cm.float32, cm.float16)
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(half, wider.numpy().astype(np.float16))


def test_without_a_size_a_number_is_a_scalar():
    rng = cm.random.default_rng(0)
    for draw in rng.random, rng.normal, rng.uniform, lambda size: rng.integers(9, size=size):
        assert (draw(size=None)._is_scalar, draw(size=())._is_scalar) == (True, False)
    assert sorted(rng.permutation(cm.asarray([3], cm.int32)[0]).tolist()) == [0, 1, 2]


def test_every_permutation_is_as_likely():
    rng = cm.random.default_rng(0)
    assert sorted(rng.permutation(5000).tolist()) == list(range(5000))
    rows = np.arange(6, dtype=np.int32).reshape(2, 3)
    drawn = [rng.permutation(rows, axis=1) for _ in range(300)]
    orders, counts = np.unique([each.numpy() for each in drawn], axis=0, return_counts=True)
    np.testing.assert_array_equal(np.sort(orders), [rows] * 6)
    assert np.abs(counts - 50).max() < 4.5 * math.sqrt(50)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rng: rng.integers(3, 3), ValueError, "is empty"),
        (lambda rng: rng.integers(300, dtype=cm.uint8), ValueError, "does not fit uint8"),
        (lambda rng: rng.integers(3, dtype=cm.float32), TypeError, "float32"),
        (lambda rng: rng.random(3, cm.int32), TypeError, "int32"),
        (lambda rng: rng.random(-1), ValueError, "negative"),
        (lambda rng: rng.normal(0, -1), ValueError, "scale"),
        (lambda rng: rng.normal(None), TypeError, "cast"),
        (lambda rng: rng.normal([[1], [2]], 1, 3), ValueError, "broadcast"),
        (lambda rng: rng.uniform(0, 1, 3, dtype=cm.int16), TypeError, "int16"),
        (lambda rng: rng.uniform([0, 1], [1, 0]), ValueError, "less than low"),
        (lambda rng: rng.uniform(-np.inf, 0), OverflowError, "finite"),
        (lambda rng: rng.uniform(0, [1, np.nan]), OverflowError, "finite"),
        (lambda rng: rng.uniform(-1e308, 1e308), OverflowError, "finite"),
        (lambda rng: rng.uniform(0, 1e5, dtype=cm.float16), OverflowError, "fit dtype"),
        (lambda rng: rng.normal([1, 2], 1, 3), ValueError, "broadcast"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(cm.random.default_rng(0))
