"""max_pool2d and avg_pool2d against NumPy. They have one kernel for all tiers."""

import numpy as np
import pytest

import coopml as cm
import reference
import windows
from launches import dirty_the_pool
from layouts import embed, scatter
from reference import assert_same, assert_within, bfloat16, normal, sample

GEOMETRIES = [
    (2, {}),
    (3, {"stride": 2, "padding": 1}),
    (3, {"stride": 2, "padding": 1, "ceil_mode": True}),
    (2, {"stride": 2, "padding": 1, "ceil_mode": True}),  # Its last window would start too late.
    ((2, 3), {"stride": (1, 3), "dilation": (3, 2), "ceil_mode": True}),
    (3, {"stride": 1, "padding": ((0, 2), (4, 1))}),  # Some windows hold only padding.
    ((11, 14), {}),
    (12, {"stride": 3, "ceil_mode": True}),
]


def channels_last(values):
    return embed(values, order=(0, 2, 3, 1))


def check_mean(view, x, size, **options):
    expected = windows.avg_pool2d(x, size, **options)
    magnitude = windows.avg_pool2d(np.abs(x), size, **options)
    error = reference.sum_bound(magnitude, np.prod(windows.pair(size)), x.dtype)
    y = cm.avg_pool2d(view, size, **options)
    assert y.dtype == x.dtype
    bound = error + reference.rounding_bound(np.abs(expected) + error, x.dtype)
    assert_within(y, expected, bound, f"{size} {options}")


def test_known_results():
    x = -np.arange(1, 10, dtype=np.float16).reshape(1, 1, 3, 3)
    assert cm.max_pool2d(x, 2, padding=1).tolist() == [[[[-1, -2], [-4, -5]]]]
    assert cm.avg_pool2d(x, 2, padding=1).tolist() == [[[[-0.25, -1.25], [-2.75, -7]]]]
    assert cm.avg_pool2d(x, 2, ceil_mode=True).tolist() == [[[[-3, -4.5], [-7.5, -9]]]]
    y = cm.avg_pool2d(x, 2, padding=1, count_include_pad=False)
    assert y.tolist() == [[[[-1, -2.5], [-5.5, -7]]]]


@pytest.mark.parametrize("channels", [1, 7, 16])
@pytest.mark.parametrize(("size", "options"), GEOMETRIES)
def test_geometries(channels, size, options):
    # Negative values, so that padding would win if it counted.
    x = -1 - np.abs(normal((2, channels, 11, 14), np.float16))
    view = channels_last(x)
    dirty_the_pool()
    assert_same(cm.max_pool2d(view, size, **options), windows.max_pool2d(x, size, **options))
    for counted in True, False:
        check_mean(view, x, size, count_include_pad=counted, **options)


@pytest.mark.parametrize("dtype", [np.bool, np.int8, np.uint8, np.uint64, bfloat16, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_maxima_of_other_dtypes(dtype):
    x, options = sample((2, 8, 5, 5), dtype), {"padding": ((2, 0), (0, 1))}
    assert_same(cm.max_pool2d(channels_last(x), 2, **options), windows.max_pool2d(x, 2, **options))


@pytest.mark.parametrize("dtype", [bfloat16, np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_means_of_other_dtypes(dtype):
    x = normal((2, 8, 7, 7), dtype)
    check_mean(channels_last(x), x, 3, padding=1)


def test_a_float16_mean_does_not_overflow():
    assert cm.avg_pool2d(np.full((1, 8, 4, 4), 60000, np.float16), 4).numpy().min() == 60000


@pytest.mark.parametrize("channels", [3, 16])
def test_any_layout(channels):
    x = normal((2, channels, 9, 8), np.float16)
    for view in cm.asarray(x), scatter(x, np.random.default_rng(0)):
        assert_same(cm.max_pool2d(view, 3, padding=1), windows.max_pool2d(x, 3, padding=1))


def test_nan_and_infinity_reach_only_their_windows():
    x = normal((2, 16, 8, 8), np.float16)
    x[0, 0, 0, 0], x[0, 1, 3, 3], x[0, 2, 4, 4], x[1, 5, :3, :3] = np.nan, np.nan, np.inf, -np.inf
    options = {"stride": 2, "padding": 1}
    assert_same(cm.max_pool2d(channels_last(x), 3, **options), windows.max_pool2d(x, 3, **options))
    check_mean(channels_last(x), x, 3, **options)


def test_large_windows_are_reductions():
    x = normal((2, 3, 60, 41), np.float16)
    options = {"stride": (7, 11), "dilation": (2, 1)}
    with cm.profile() as profile:
        y = cm.max_pool2d(x, 20, **options)
    assert {kernel.name for kernel in profile.kernels} == {"max"}
    assert_same(y, windows.max_pool2d(x, 20, **options))
    check_mean(x, x, 20, **options)


def test_jit_fuses_the_steps_that_follow():
    x = normal((2, 16, 8, 8), np.float16)
    view = channels_last(x)
    with cm.profile() as profile:
        y = cm.jit(lambda a: 2 * cm.max_pool2d(a, 2) + a[:, :, :1, :1])(view)
    assert len(profile.kernels) == 1
    assert_same(y, 2 * windows.max_pool2d(x, 2) + x[:, :, :1, :1])


@pytest.mark.parametrize("pool", [cm.max_pool2d, cm.avg_pool2d])
def test_empty_batches_and_bad_arguments(pool):
    x = cm.empty((2, 3, 40, 50), cm.float16)
    assert pool(x[:0], 2).shape == (0, 3, 20, 25)
    assert pool(x[:, :0], 20).shape == (2, 0, 2, 2)
    for arguments, options, error, message in [
        ((x[0], 2), {}, ValueError, "x must be"),
        ((x, 0), {}, ValueError, "size must be from 1"),
        ((x, 41), {}, ValueError, r"spans \(41, 41\), but the padded image only \(40, 50\)"),
        ((x, 2.0), {}, TypeError, "size takes integers"),
        ((x, 2), {"stride": 0}, ValueError, "stride must be from 1"),
        ((x, 2), {"padding": -1}, ValueError, "padding must be from 0"),
    ]:
        with pytest.raises(error, match=message):
            pool(*arguments, **options)


def test_integers_have_no_mean():
    with pytest.raises(TypeError, match="floating-point, not int32"):
        cm.avg_pool2d(np.zeros((1, 1, 2, 2), np.int32), 2)
