"""Running totals, at the edges of a thread's run, a workgroup's round and a split."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool
from reference import normal, whole, wide


@pytest.mark.parametrize("length", [0, 1, 15, 17, 255, 4096, 4097, 16385, 700_001])
def test_any_length(length):
    dirty_the_pool()
    x = whole(length, seed=length)
    np.testing.assert_array_equal(cm.cumsum(x), np.cumsum(x), strict=True)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((300, 5), 1), ((3, 20_001), 1), ((700, 70), 0), ((9000, 3), 0), ((4, 33, 6), 1)],
)
def test_any_axis_of_any_view(shape, axis):
    x = whole(shape, np.int32)
    on_device = cm.asarray(x)
    for key in (..., np.s_[::-1, 1:]):
        found = cm.cumsum(on_device[key], axis, cm.int32)
        np.testing.assert_array_equal(found, np.cumsum(x[key], axis))


def test_the_empty_start_comes_first():
    x = whole((3, 41), np.int32) | 1
    for axis in range(2):
        start = [(1, 0) if each == axis else (0, 0) for each in range(2)]
        found = cm.cumulative_prod(x, axis=axis, dtype=cm.int32, include_initial=True)
        expected = np.pad(np.cumprod(x, axis, np.int32), start, constant_values=1)
        np.testing.assert_array_equal(found, expected)


def test_float16_is_summed_in_float32():
    found = cm.cumsum(cm.ones(5000, cm.float16))
    np.testing.assert_array_equal(found, np.arange(1, 5001).astype(np.float16), strict=True)


def test_the_error_does_not_grow_with_the_length():
    x = np.abs(normal(10**6))
    np.testing.assert_allclose(cm.cumsum(x), np.cumsum(wide(x)), rtol=32 * 2**-24)


def test_nan_reaches_only_later_totals():
    x = np.ones(30_000, np.float32)
    x[20_001] = np.nan
    np.testing.assert_array_equal(cm.cumsum(x), np.cumsum(x))
