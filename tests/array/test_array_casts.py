"""astype converts and rounds as NumPy does."""

import numpy as np
import pytest

import coopml as cm
from reference import DTYPES, INTEGERS, assert_same, bfloat16, normal, sample


def assert_casts(host, dtype):
    with np.errstate(all="ignore"):
        assert_same(cm.asarray(host).astype(dtype), host.astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_every_dtype_to_and_from_float32(dtype):
    assert_casts(sample(500, dtype), np.float32)
    values = np.float32([0, 0.4, 0.99, 1, 2.5, 100.7, 127])
    unsigned = np.dtype(dtype).kind == "u"
    assert_casts(values if unsigned else np.concatenate([values, -values]), dtype)


@pytest.mark.parametrize(
    ("source", "target"),
    [(each, INTEGERS[(k + step) % 8]) for k, each in enumerate(INTEGERS) for step in (3, 4)],
)
@pytest.mark.needs_dtype_of("source", "target")
def test_integers_wrap_and_extend(source, target):
    assert_casts(sample(200, source), target)


@pytest.mark.parametrize(
    "host",
    [
        np.float32([0, -0.0, 1e-30, np.nan, -np.inf]),
        np.float16([0, -0.0, 6e-8, np.nan]),
        np.float64([0, -0.0, 1e-300]),
        np.int64([0, 256, 2**32, -(2**63)]),
    ],
    ids=lambda host: host.dtype.name,
)
@pytest.mark.needs_dtype_of("host")
def test_anything_but_zero_is_true(host):
    assert_casts(host, np.bool)


def every_value(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    return values[~((values != 0) & (np.abs(values) < 2 * np.finfo(np.float32).tiny))]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_every_16_bit_value_widens_exactly(dtype):
    with np.errstate(invalid="ignore"):
        assert_casts(every_value(dtype).astype(dtype), np.float32)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_narrowing_rounds_to_nearest_even(dtype):
    values = every_value(dtype)
    values = np.unique(values[np.isfinite(values)]).astype(np.float64)
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    extremes = np.float32([65519.9, 65520, 1e10, 3.4e38, -3.4e38, np.inf, np.nan, 1e-10])
    nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    host = np.concatenate([ties, *near, extremes, nans])
    assert_casts(host[host.view(np.uint32) & 0x7F800000 != 0], dtype)


@pytest.mark.needs("float64")
def test_float64_is_rounded_once():
    assert_casts(normal(1000, np.float64), np.float32)
    assert_casts(np.float64([1e300, -1e300, 1e-300, np.nan]), np.float32)
    assert_casts(np.float64([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40]), np.float16)


@pytest.mark.needs("float64", "int64")
def test_64_bit_integers_do_not_pass_through_float32():
    assert_casts(np.int64([2**53 - 1, -(2**40) - 1]), np.float64)
    assert_casts(np.float64([2**53 - 1, -(2**40) - 1.5]), np.int64)
    assert_casts(np.float64([2**63 + 2048, 2**32 + 1]), np.uint64)


def test_astype_returns_the_array_only_when_allowed():
    x = cm.ones((2, 3), cm.float32)
    assert x.astype(cm.float32, copy=False) is x
    assert cm.astype(x, cm.float32) is not x
    assert_same(x.T.astype(cm.int8, copy=False), np.ones((3, 2), np.int8))
    with pytest.raises(TypeError, match="object"):
        x.astype(object)
