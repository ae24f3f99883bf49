"""conv2d against NumPy in float64. Whole numbers make most results exact."""

from contextlib import contextmanager

import numpy as np
import pytest

import coopml as cm
import reference
import windows
from coopml import _core
from launches import dirty_the_pool, forcing_tile, running
from layouts import embed, scatter
from processes import run_isolated
from reference import assert_same, assert_within, bfloat16, normal, whole

ON_CPU = cm.get_device().kind == "cpu"
TILES = {
    name: i for i, (name, tier) in enumerate(_core.window_tiles()) if tier in cm.get_device().tiers
}
GEOMETRIES = [
    ((3, 3), {"padding": 1}),
    ((7, 7), {"stride": 2, "padding": 3}),
    ((1, 1), {"stride": 2}),
    ((1, 1), {"padding": (0, 2)}),
    ((2, 5), {"stride": (3, 1), "dilation": (4, 2)}),
    ((3, 2), {"padding": ((0, 5), (4, 1)), "dilation": 2}),
    ((11, 13), {}),
    ((1, 3), {"stride": 100}),
]


def channels_last(values, **margins):
    return embed(values, order=(0, 2, 3, 1), **margins)


def operands(inputs, outputs, size=(3, 3), groups=1, dtype=np.float16, images=(2, 11, 13)):
    x = whole((images[0], inputs, *images[1:]), dtype)
    return x, whole((outputs, inputs // groups, *size), dtype, seed=1, limit=1)


def check(x, weight, place=channels_last, **options):
    y = cm.conv2d(place(x), place(weight), **options)
    expected = windows.conv2d(x, weight, **options).astype(x.dtype)
    assert_same(y, expected, f"{x.shape} {weight.shape} {options}")
    return y


def names(profile):
    return [kernel.name for kernel in profile.kernels]


@contextmanager
def forced(name, splits=1):
    with forcing_tile(TILES[name], splits), cm.profile() as profile:
        yield profile
    assert name in names(profile)


def test_a_known_result():
    x = np.arange(9, dtype=np.float16).reshape(1, 1, 3, 3)
    y = cm.conv2d(x, np.array([[[[1, 0], [0, 10]]]], np.float16), padding=((1, 0), (0, 0)))
    assert y.tolist() == [[[[10, 20], [40, 51], [73, 84]]]]


@pytest.mark.parametrize("inputs", [1, 3, 12, 16, 21])
def test_geometries_and_channel_counts(tier, inputs):
    for size, options in GEOMETRIES:
        dirty_the_pool()
        with running("conv2d", tier):
            check(*operands(inputs, 36, size), **options)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"),
    [
        (12, 36, 1),
        *(
            pytest.param(*sizes, marks=pytest.mark.slow)
            for sizes in [(3, 36, 1), (8, 9, 1), (64, 70, 1), (24, 32, 2), (12, 12, 12), (6, 9, 3)]
        ),
    ],
)
def test_int8_gives_exact_int32(tier, inputs, outputs, groups):
    rng = np.random.default_rng(0)
    x = rng.integers(-128, 128, (2, inputs, 11, 13), np.int8)
    weight = rng.integers(-128, 128, (outputs, inputs // groups, 3, 3), np.int8)
    for place in cm.asarray, channels_last:
        dirty_the_pool()
        y = cm.conv2d(place(x), place(weight), padding=1, groups=groups)
        assert_same(y, windows.conv2d(x, weight, padding=1, groups=groups).astype(np.int32))


@pytest.mark.slow
@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("inputs", [24, 32])
def test_each_tile_takes_int8(name, inputs):
    x, weight = operands(inputs, 70, dtype=np.int8)
    with forced(name):
        y = cm.conv2d(channels_last(x), channels_last(weight), padding=1)
    assert_same(y, windows.conv2d(x, weight, padding=1).astype(np.int32))


def test_channels_last_operands_take_one_kernel(tier):
    x, weight = operands(16, 36)
    x_view, weight_view = channels_last(x, after=(1, 8, 2, 3)), channels_last(weight)
    with running("conv2d", tier, alone=True):
        y = cm.conv2d(x_view, weight_view, padding=1)
    assert_same(y, windows.conv2d(x, weight, padding=1).astype(np.float16))
    assert y.transpose(0, 2, 3, 1).strides == cm.empty((2, 11, 13, 36), cm.float16).strides


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(16, 24, 2), (15, 27, 3)])
@pytest.mark.one_tier_on_a_cpu
def test_groups(tier, inputs, outputs, groups):
    with running("conv2d", tier):
        check(*operands(inputs, outputs, groups=groups), padding=1, groups=groups)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(16, 16, 16), (7, 7, 7), (5, 15, 5), (12, 8, 4), (6, 8, 2)]
)
def test_depthwise_and_narrow_groups(inputs, outputs, groups):
    for size, options in GEOMETRIES:
        dirty_the_pool()
        with running("conv2d_direct", "portable"):
            check(*operands(inputs, outputs, size, groups), groups=groups, **options)


def test_large_depthwise_layers_give_a_thread_several_pixels():
    side = 61 if ON_CPU else 333
    check(*operands(16, 16, groups=16, images=(3, side, side)), padding=1, groups=16)


@pytest.mark.parametrize("place", [channels_last, cm.asarray])
def test_one_pixel_windows_are_plain_products(place):
    with cm.profile() as profile:
        check(*operands(21, 36, (1, 1)), place)
    assert [name for name in names(profile) if name.startswith("matmul")] == names(profile)[:1]


@pytest.mark.parametrize(("inputs", "groups"), [(16, 1), (3, 1), (36, 36)])
def test_any_layout(inputs, groups):
    rng = np.random.default_rng(inputs)
    x, weight = operands(inputs, 36, groups=groups)
    for place in cm.asarray, lambda a: scatter(a, rng), lambda a: channels_last(a, before=1):
        check(x, weight, place, padding=2, groups=groups)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("groups", [1, 24])
@pytest.mark.needs_dtype_of("dtype")
def test_rounding_error(dtype, groups):
    x, weight = normal((2, 24, 9, 9), dtype), normal((24, 24 // groups, 3, 3), dtype, seed=1)
    expected = windows.conv2d(x, weight, groups=groups)
    magnitude = windows.conv2d(np.abs(x), np.abs(weight), groups=groups)
    error = reference.sum_bound(magnitude, weight[0].size, dtype)
    y = cm.conv2d(channels_last(x), channels_last(weight), groups=groups)
    assert y.dtype == dtype
    assert_within(y, expected, error + reference.rounding_bound(np.abs(expected) + error, dtype))


def test_float16_is_summed_in_float32(tier):
    x, weight = np.full((1, 16, 9, 9), 200, np.float16), np.full((36, 16, 2, 1), 200, np.float16)
    weight[:, :, 1] = -200
    weight[:, 0, 1] = -199
    assert np.all(cm.conv2d(channels_last(x), channels_last(weight)).numpy() == 200)


def test_dtypes_are_promoted():
    x, weight = operands(3, 36)
    y = cm.conv2d(np.abs(x).astype(np.uint8), weight)
    assert_same(y, windows.conv2d(np.abs(x), weight).astype(np.float16))


@pytest.mark.parametrize(("inputs", "groups"), [(16, 1), (3, 1), (36, 36), (24, 2)])
@pytest.mark.one_tier_on_a_cpu
def test_nan_and_infinity_reach_only_their_windows(tier, inputs, groups):
    x, weight = operands(inputs, 36, groups=groups)
    weight[weight == 0] = 1
    x[0, 0, 0, 0], x[0, -1, -1, -1], x[1, 1, 5, 0] = np.nan, np.inf, -np.inf
    weight[5, 0, 0, 0] = np.inf  # Times the padding's zero, this is NaN.
    y = check(x, weight, padding=1, groups=groups).numpy()
    assert np.isfinite(y).mean() > 0.8


@pytest.mark.parametrize(("inputs", "groups"), [(16, 1), (36, 36)])
@pytest.mark.one_tier_on_a_cpu
def test_bias_activation_and_residual(tier, inputs, groups):
    x, weight = operands(inputs, 36, groups=groups)
    bias, residual = whole(36, np.float16, 2), whole((2, 36, 9, 11), np.float16, 3)
    expected = np.maximum(windows.conv2d(x, weight, groups=groups) + bias[:, None, None], 0)
    views = channels_last(x), channels_last(weight), cm.asarray(bias)
    # The pixels of the last two are not evenly spaced, so those are copied.
    for added in (
        channels_last(residual),
        cm.asarray(residual),
        residual[0, 0, 0],
        residual[..., :1],
    ):
        y = cm.conv2d(*views, groups=groups, activation="relu", residual=added)
        assert_same(y, (expected + np.asarray(added)).astype(np.float16))


def test_a_deep_window_is_split(tier):
    x, weight = operands(256, 36, images=(1, 3, 3))
    bias = whole(36, np.float16, 2)
    name = "conv2d_plain_32x32" if tier == "portable" else "conv2d_shared_32x32"
    with forced(name, splits=5) as profile:
        y = cm.conv2d(channels_last(x), channels_last(weight), bias, padding=1)
    assert names(profile) == [name, "matmul_combine"]
    assert_same(y, (windows.conv2d(x, weight, padding=1) + bias[:, None, None]).astype(np.float16))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if ON_CPU else []) for name in TILES]
)
@pytest.mark.parametrize("inputs", [3, 40])
def test_every_tile(name, inputs):
    with forced(name):
        check(*operands(inputs, 140, (5, 4)), padding=((1, 2), (3, 0)))


def block(x, weight, shortcut):
    return cm.relu(cm.conv2d(x, weight, padding=1) + shortcut)


def block_in_memory_order(x, weight, shortcut):
    y = cm.conv2d(x, weight, padding=1, residual=shortcut)
    return cm.relu(y.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("function", [block, block_in_memory_order])
def test_jit_fuses_the_steps_that_follow(function):
    # All sides are equal, so that only the strides tell the axes apart.
    x, weight = operands(8, 8, images=(8, 8, 8))
    views = channels_last(x), channels_last(weight), channels_last(x[::-1])
    with cm.profile() as profile:
        y = cm.jit(function)(*views)
    assert len(profile.kernels) == 1
    expected = np.maximum(windows.conv2d(x, weight, padding=1) + x[::-1], 0)
    assert_same(y, expected.astype(np.float16))


def test_fused_steps_see_the_rounded_result(tier):
    # One term each: ties, subnormals, and sums that overflow float16.
    x = np.array([1.001, 3, 6e-5, 1e-7, 300, -65504, 0, np.nan], np.float16).reshape(1, 1, 1, 8)
    weight = np.array([1.5, 683, 0.3, 218.4], np.float16).reshape(4, 1, 1, 1)
    with cm.profile() as profile:
        y = cm.jit(lambda a, w: cm.conv2d(a, w).astype(cm.float32))(x, weight)
    assert len(profile.kernels) == 1
    with np.errstate(over="ignore"):
        assert_same(y, windows.conv2d(x, weight).astype(np.float16).astype(np.float32))


def two_blocks(x, weight):
    for _ in range(2):
        x = block(x, weight, x)
    return cm.max_pool2d(x, 2)


def test_jit_keeps_temporaries_channels_last():
    x, weight = operands(8, 8, images=(8, 8, 8))
    views = channels_last(x), channels_last(weight)
    with cm.profile() as profile:
        y = cm.jit(two_blocks)(*views)
    assert len(profile.kernels) == 3
    for _ in range(2):
        x = np.maximum(windows.conv2d(x, weight, padding=1).astype(np.float16) + x, 0)
    assert_same(y, windows.max_pool2d(x, 2))


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y[:, :5, :3].swapaxes(1, 3),
        lambda y: y[:, 3:],
        lambda y: y.reshape(8, -1),
        lambda y: y.diagonal(0, 1, 2),
        lambda y: y.max(axis=2),
        lambda y: np.cumsum(y, axis=3),
    ],
)
def test_jit_hides_the_order_of_temporaries(use):
    x, weight = operands(8, 8, images=(8, 8, 8))
    function = cm.jit(lambda a, w: use(block(a, w, a)) + 1)
    expected = np.maximum(windows.conv2d(x, weight, padding=1) + x, 0).astype(np.float16)
    assert_same(function(channels_last(x), channels_last(weight)), use(expected) + 1)


@pytest.mark.parametrize("size", [1, 3])
def test_jit_writes_into_part_of_an_image(size):
    @cm.jit
    def fill(canvas, x, weight):
        canvas[:, :, 1:-1, 1:-1] = cm.conv2d(x, weight, padding=size // 2)

    x, weight = operands(16, 36, (size, size))
    canvas = cm.zeros((2, 36, 13, 15), cm.float16)
    fill(canvas, channels_last(x), channels_last(weight))
    expected = windows.conv2d(x, weight, padding=size // 2).astype(np.float16)
    assert_same(canvas, np.pad(expected, [(0, 0), (0, 0), (1, 1), (1, 1)]))


def test_new_sizes_compile_nothing():
    with forced("conv2d_plain_32x32"):
        check(*operands(16, 36))
    with forced("conv2d_plain_32x32") as profile:
        for images in (1, 3, 3), (3, 4, 40), (7, 32, 32):
            check(*operands(16, 36, images=images))
    assert profile.compiled == 0


def test_empty_operands():
    assert check(*operands(16, 36, images=(0, 5, 5))).shape == (0, 36, 3, 3)
    assert check(*operands(16, 0)).shape == (2, 0, 9, 11)
    assert not check(*operands(16, 36, images=(2, 0, 5)), padding=2).numpy().any()
    bias = whole(36, np.float16)
    y = cm.conv2d(*operands(0, 36), bias)
    assert_same(y, np.broadcast_to(bias[:, None, None], (2, 36, 9, 11)))


def convolve_in_pieces():
    for inputs, groups in (3, 1), (36, 36):
        check(*operands(inputs, 36, groups=groups), cm.asarray, padding=1, groups=groups)


def test_wide_offsets_small_dispatches_and_spilled_arguments():
    run_isolated(
        convolve_in_pieces,
        debug="wide_index=1,max_groups=3,max_push=128",
        COOPML_MAX_TIER="portable" if ON_CPU else None,
    )


X, WEIGHT = operands(4, 6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X[0]}, ValueError, r"x must be \(batch, channels, height, width\): got \(4, 11"),
        ({"weight": WEIGHT[0]}, ValueError, "weight must be"),
        ({"weight": WEIGHT[:, :3]}, ValueError, r"got \(6, 3, 3, 3\) for an x of \(2, 4, 11, 13\)"),
        ({"weight": WEIGHT[:, :, :0]}, ValueError, "size must be from 1"),
        ({"weight": WEIGHT[:, :1], "groups": 4}, ValueError, "does not divide the 6 outputs"),
        ({"groups": 0}, ValueError, "groups must be positive"),
        ({"groups": 1.0}, TypeError, "groups takes integers"),
        ({"bias": np.zeros(4)}, ValueError, r"bias must be \(out,\)"),
        ({"residual": np.zeros((2, 9, 11, 6))}, ValueError, r"to the result's \(2, 6, 9, 11\)"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": (1, 1, 1)}, ValueError, "stride must be an integer or a pair"),
        ({"stride": 2**70}, ValueError, "stride is out of range"),
        ({"dilation": (1, -1)}, ValueError, "dilation must be from 1"),
        ({"dilation": 6}, ValueError, r"spans \(13, 13\), but the padded image only \(11, 13\)"),
        ({"padding": ((0, 0), (0, -1))}, ValueError, "padding must be from 0"),
        ({"padding": "same"}, TypeError, "padding takes integers, not 'same'"),
        ({"padding": 2**20}, ValueError, "pixels"),
        ({"activation": "softmax"}, ValueError, "not elementwise"),
        ({"activation": "rleu"}, ValueError, "unknown activation"),
        ({"x": X.astype(np.int8), "weight": WEIGHT.astype(np.int16)}, TypeError, "floating-point"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        cm.conv2d(**{"x": X, "weight": WEIGHT} | change)
