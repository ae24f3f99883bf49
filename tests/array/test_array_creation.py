"""empty, zeros, ones and full."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool
from reference import DTYPES, assert_same


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_zeros_and_ones_in_used_memory(dtype):
    dirty_the_pool()
    for shape in [(), 0, 1, (3, 0), [7, 11], 1027]:
        assert_same(cm.zeros(shape, dtype), np.zeros(shape, dtype))
        assert_same(cm.ones(shape, dtype), np.ones(shape, dtype))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, None),
        (-3, None),
        (np.float16(0.1), None),
        (0.1, np.float64),
        (0.1, np.float16),
        (np.nan, np.float32),
        (-np.inf, np.float32),
        (2.9, np.int32),
        (2**64 - 1, np.uint64),
        (-(2**63), np.int64),
        ([1, 2, 3], np.float32),
    ],
)
@pytest.mark.needs_dtype_of("dtype")
def test_full_matches_numpy(value, dtype):
    assert_same(cm.full((2, 3), value, dtype), np.full((2, 3), value, dtype))


def test_full_takes_a_value_on_the_device():
    assert_same(cm.full(3, cm.asarray(np.int16(4))), np.int16([4, 4, 4]))


def test_the_default_dtype_is_the_widest_float():
    widest = np.float64 if "float64" in cm.get_device().features else np.float32
    assert cm.empty(1).dtype == cm.zeros(1).dtype == cm.full(1, 0.5).dtype == widest


def test_new_arrays_are_contiguous_and_on_the_default_device():
    x = cm.empty((2, np.int64(3), 5), "float16")
    assert (x.shape, x.strides) == ((2, 3, 5), (30, 10, 2))
    assert x.device is cm.get_device()


@pytest.mark.parametrize(
    ("shape", "error", "cause"),
    [
        ((2, -1), ValueError, "negative"),
        ((2.0, 3), TypeError, "integer"),
        ("ab", TypeError, "integer"),
        ((1,) * 100, ValueError, "dimension|axes"),
        ((2**40, 2**40), (ValueError, MemoryError), "big|large|allocate"),
        ((2**62,), (ValueError, MemoryError), "big|large|allocate"),
    ],
)
def test_bad_shapes_are_refused(shape, error, cause):
    with pytest.raises(error, match=cause):
        cm.empty(shape, cm.float32)


def test_bad_dtypes_and_values_are_refused():
    with pytest.raises(TypeError, match="object"):
        cm.zeros(2, object)
    with pytest.raises(TypeError, match="nonsense"):
        cm.zeros(2, "nonsense")
    with pytest.raises(OverflowError, match="256"):
        cm.full(2, 256, cm.uint8)
