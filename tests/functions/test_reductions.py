"""sum, max, min, argmax and argmin."""

import numpy as np
import pytest

import coopml as cm
from launches import running
from layouts import random_shape, scatter
from reference import (
    DTYPES,
    FLOATS,
    assert_same,
    assert_within,
    bfloat16,
    epsilon,
    normal,
    sample,
    whole,
    wide,
)

NAMES = ["sum", "max", "min", "argmax", "argmin"]


def assert_reduces(name, host, x=None, **options):
    result = getattr(cm, name)(host if x is None else x, **options)
    with np.errstate(invalid="ignore"):
        assert_same(result, getattr(np, name)(host, **options), (name, host.shape, options))


@pytest.mark.parametrize("name", NAMES)
def test_random_shapes_axes_and_strides(name):
    rng = np.random.default_rng(0)
    for _ in range(30):
        host = whole(random_shape(rng, rng.integers(1, 5)), seed=rng, limit=50)
        axes = tuple(rng.permutation(host.ndim)[: rng.integers(host.ndim + 1)].tolist())
        if name.startswith("arg"):
            axes = axes[0] - host.ndim if axes else None
        assert_reduces(name, host, scatter(host, rng), axis=axes, keepdims=rng.random() < 0.5)


@pytest.mark.parametrize("name", ["sum", "argmax"])
def test_lengths_around_subgroups_and_workgroups(name):
    for length in [1, 2, 7, 8, 9, 31, 32, 33, 255, 256, 257, 1025, 4097, 100_003]:
        host = whole((3, length))
        host[1, -1] = 4
        assert_reduces(name, host)
        assert_reduces(name, host, axis=1)
        assert_reduces(name, host.T.copy(), axis=0)
        assert_reduces(name, host, axis=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_every_dtype(dtype):
    host = sample((3, 70), dtype)
    assert_reduces("max", host, axis=1)
    assert_reduces("argmin", host, axis=1)
    if dtype not in FLOATS:
        wide_sums = "int64" in cm.get_device().features
        assert_reduces("sum", host, axis=1, dtype=None if wide_sums else np.int32)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("value", [np.float32(-np.inf), np.float32(np.inf), np.int8(-128)], ids=str)
def test_a_constant_at_the_end_of_the_range_is_its_own_extreme(name, value):
    assert_reduces(name, np.full((3, 70), value), axis=1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("length", [70, 100_003])
def test_nan_and_infinity_come_out_as_in_numpy(name, length):
    host = whole((6, length))
    host[0, 0] = host[1, -1] = host[2, [length // 2, length - 2]] = np.nan
    host[2, 1] = host[3, 5] = host[4, 7] = np.inf
    host[4, -3] = -np.inf
    assert_reduces(name, host, axis=1)
    assert_reduces(name, host.T.copy(), axis=0)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_floats_are_summed_in_float32(dtype):
    assert_same(cm.sum(cm.ones((8192, 3), dtype), axis=0), np.full(3, 8192, dtype))
    cancelling = np.repeat([2.0**15, 1, -(2.0**15)], 200).astype(dtype)
    assert_same(cm.sum(cancelling), np.asarray(200, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_a_long_sum_is_accurate_and_repeatable(dtype):
    host = normal(2**21, dtype, scale=0.01) + dtype(0.1)
    x, exact = cm.asarray(host), wide(host).sum()
    assert_within(cm.sum(x), exact, np.log2(host.size) * epsilon(dtype) * exact)
    assert len({float(cm.sum(x)) for _ in range(4)}) == 1


def test_sum_in_another_dtype():
    assert_reduces("sum", np.full(100, 60000, np.float16), dtype=np.float32)
    assert_reduces("sum", np.full(100, 100, np.int8), dtype=np.int8)
    assert_reduces("sum", np.float32([1.5, 2.5, 3.5]), dtype=np.int32)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_an_empty_sum_is_zero(axis):
    assert_reduces("sum", np.ones((0, 3), np.float32), axis=axis)


@pytest.mark.parametrize("name", NAMES[1:])
def test_nothing_has_no_extreme(name):
    assert_reduces(name, np.ones((0, 3), np.float32), axis=1)
    with pytest.raises(ValueError, match=r"empty|zero-size"):
        getattr(cm, name)(np.ones((0, 3), np.float32), axis=0)


@pytest.mark.parametrize("name", NAMES)
def test_a_scalar_reduces(name):
    assert_reduces(name, np.array(3, np.float32))


@pytest.mark.parametrize("name", NAMES)
def test_kernels_are_named_after_the_reduction(name):
    with running(name, "portable"):
        assert_reduces(name, whole(5))


def test_bad_axes_are_refused():
    x = cm.ones((2, 3), cm.float32)
    with pytest.raises(np.exceptions.AxisError, match="axis 2"):
        cm.sum(x, axis=2)
    with pytest.raises(ValueError, match="repeated"):
        cm.max(x, axis=(0, -2))
    with pytest.raises(TypeError, match="tuple"):
        cm.argmax(x, axis=(0, 1))
