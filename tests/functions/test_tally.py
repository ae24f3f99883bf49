"""The kernel behind `histogram`, `bincount` and `add.at`, in each of its forms."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool

slow = pytest.mark.slow
# These fit the least shared memory, fit more of it, and go straight to the totals.
BINS = [5, pytest.param(4096, marks=slow), pytest.param(4097, marks=slow), 20_000]
COUNT = 70_001


def keys_for(bins):
    """Half of them are one value, for which the threads compete."""
    keys = np.random.default_rng(bins).integers(0, bins, COUNT, np.int32)
    keys[::2] = bins - 1
    return keys


@pytest.mark.parametrize("bins", BINS)
def test_counts(bins):
    dirty_the_pool()
    keys = keys_for(bins)
    np.testing.assert_array_equal(cm.bincount(keys), np.bincount(keys))


@pytest.mark.parametrize("bins", [7, pytest.param(20_000, marks=slow)])
def test_only_the_edges_decide_a_bin(bins):
    even = np.linspace(-1, 1, bins + 1, dtype=np.float32)
    for edges in even, even**3:
        near = [edges, np.nextafter(edges, np.float32(2)), np.nextafter(edges, np.float32(-2))]
        x = np.concatenate([*near, np.float32([np.nan, np.inf, -np.inf])])
        x = x[~(abs(x) < 1e-37)]  # A device may flush subnormal numbers.
        np.testing.assert_array_equal(cm.histogram(x, edges)[0], np.histogram(x, edges)[0])


@pytest.mark.parametrize("bins", BINS)
@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(t, marks=slow) for t in ("int64", "uint32", "int8", "float64"))],
)
@pytest.mark.needs_dtype_of("dtype")
def test_sums(bins, dtype):
    keys, rng = keys_for(bins), np.random.default_rng(0)
    # Floats hold these sums exactly, in any order. Integers carry and wrap.
    most = 100 if "float" in dtype else 2**62
    values, expected = (rng.integers(-most, most, n).astype(dtype) for n in (COUNT, bins))
    x = cm.asarray(expected)
    np.add.at(x, cm.asarray(keys - bins * (keys % 2)), values)
    np.add.at(expected, keys, values)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(cm.jit, marks=slow)])
def test_a_position_out_of_range_changes_nothing(transform):
    x = cm.ones(5, cm.float32)
    with pytest.raises(IndexError, match="index -6 is out of bounds for axis 0 with size 5"):
        transform(lambda x, at: np.add.at(x, at, 1))(x, cm.asarray([0, -6, 1], cm.int32))
    assert x.tolist() == [1] * 5


@slow
def test_under_jit_bincount_needs_its_length():
    with pytest.raises(ValueError, match="bincount: 3 is not below 3"):
        cm.jit(lambda x: cm.bincount(x, minlength=3))(cm.asarray([3], cm.int32))
