"""The encodings' kernels: features and gradients against NumPy in float64, and their edges."""

import numpy as np
import pytest

import coopml as cm
import encoding_reference as exact
from coopml import _core, nn
from launches import more_on_a_gpu
from processes import run_script

EPS = float(np.finfo(np.float32).eps)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def filled(kind, *args, **options):
    """A grid whose values are far enough apart to show a wrong entry."""
    return kind(*args, **options, table=normal(kind(*args, **options).table().shape, 1))


# Its first two levels are dense, and its 10 columns are more than a band.
HASHED = filled(nn.HashGrid, 3, 5, 2, 8, 3, 1.7)
MIXED = nn.Composite(
    nn.OneBlob(1, 1),
    filled(nn.HashGrid, 2, 3, 3, 5, 2, 2.0, interpolation="smoothstep"),
    nn.SphericalHarmonics(2, unit_cube=True),
    nn.Composite(nn.OneBlob(1, 2), filled(nn.TiledGrid, 1, 2, 1, 3, interpolation="nearest")),
    nn.Ones(2),
    nn.Identity(2, -3, 0.5),
)
FREQUENCY, TRIANGLE, BLOB = nn.Frequency(2, 24), nn.TriangleWave(2, 24), nn.OneBlob(2, 7)
HARMONICS = nn.SphericalHarmonics(8)
ENCODINGS = {
    "frequency": FREQUENCY,
    "triangle": TRIANGLE,
    "blob": BLOB,
    "harmonics": HARMONICS,
    "hashed": HASHED,
    "hashed-4d": filled(nn.HashGrid, 4, 2, 1, 9, 3, 1000.0),
    "hashed-nearest": filled(nn.HashGrid, 2, 3, 8, 6, 4, 3.0, interpolation="nearest"),
    "dense-1d": filled(nn.DenseGrid, 1, 2, 5, 1, 7.0, interpolation="smoothstep"),
    "tiled": filled(nn.TiledGrid, 2, 3, 4, 3, 2.5),
    "mixed": MIXED,
    "bounded": nn.Composite(
        filled(nn.HashGrid, 2, 3, 2, 5, 2, 2.0, bounds=((-1, 0.25), (1, 0.75))),
        filled(nn.DenseGrid, 1, 2, 1, 3, bounds=(-0.5, 2.5), interpolation="smoothstep"),
        filled(nn.TiledGrid, 1, 2, 1, 3, bounds=(0.125, 1.125)),
    ),
    "tcnn": nn.Composite(
        filled(nn.HashGrid, 2, 4, 2, 6, 5, 1.45, layout="tcnn"),
        filled(nn.DenseGrid, 1, 2, 1, 1, 3.3, layout="tcnn", interpolation="nearest"),
        filled(nn.TiledGrid, 2, 2, 1, 3, 2.0, layout="tcnn", bounds=(0.5, 1)),
    ),
}


def points(encoding, rows=301):
    """Mostly within the unit cube; for harmonics, on the sphere."""
    if encoding is HARMONICS:
        x = normal((rows, 3))
        return x / np.linalg.norm(x, axis=1, keepdims=True)
    x = np.random.default_rng(2).uniform(-0.1, 1.1, (rows, encoding.dims)).astype(np.float32)
    x[:3] = [[0], [1], [0.5]]
    return x


def core(encoding):
    return encoding._on(cm.get_device())


def table_gradient(encoding, x, dfeatures, deterministic):
    arrays = cm.asarray(x), cm.asarray(dfeatures)
    return core(encoding).table_gradient(*arrays, deterministic).numpy()


def assert_close(found, wanted, roundings=16):
    assert (found.dtype, found.shape) == (np.float32, wanted.shape)
    bound = roundings * EPS * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(np.asarray(found), wanted, rtol=0, atol=bound)


@pytest.mark.parametrize("name", ENCODINGS)
def test_features(name):
    encoding = ENCODINGS[name]
    x = points(encoding)
    assert_close(encoding(x), exact.encode(encoding, x))


@pytest.mark.parametrize("name", ENCODINGS)
def test_input_gradient(name):
    encoding = ENCODINGS[name]
    x, dfeatures = points(encoding), normal((301, encoding.width), 3)
    # One feature in each row as well, or the steepest would hide the others.
    single = np.eye(encoding.width, dtype=np.float32)[np.arange(301) % encoding.width]
    for upstream in dfeatures, single:
        found = core(encoding).input_gradient(cm.asarray(x), cm.asarray(upstream)).numpy()
        wanted = exact.input_gradient(encoding, x, upstream)
        if upstream is single:
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
        assert_close(found, wanted)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", [name for name in ENCODINGS if hasattr(ENCODINGS[name], "table")])
def test_table_gradient(name, deterministic):
    encoding = ENCODINGS[name]
    x, dfeatures = points(encoding), normal((301, encoding.width), 3)
    found = table_gradient(encoding, x, dfeatures, deterministic)
    wanted = exact.table_gradient(encoding, x, dfeatures).ravel()
    assert_close(found, wanted)
    assert not found[wanted == 0].any()  # Optimisers leave those entries alone.


def test_a_large_batch_adds_up_the_replicas_of_coarse_levels():
    # The table goes on past the part that has replicas, and the other lies within it.
    for grid in filled(nn.HashGrid, 2, 2, 2, 15, 4, 50.0), HASHED:
        x, dfeatures = points(grid, 16_384), normal((16_384, grid.width), 3)
        wanted = exact.table_gradient(grid, x, dfeatures).ravel()
        assert_close(table_gradient(grid, x, dfeatures, False), wanted, 64)


def test_harmonics_are_scipys():
    special = pytest.importorskip("scipy.special")
    if not hasattr(special, "sph_harm_y"):
        pytest.skip("needs SciPy 1.15")
    points32 = points(HARMONICS)
    x, y, z = points32.astype(float).T
    columns = []
    for band in range(8):
        for order in range(-band, band + 1):
            angles = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
            value = special.sph_harm_y(band, abs(order), *angles) * (2**0.5 if order else 1)
            columns.append(value.imag if order < 0 else value.real)
    assert_close(HARMONICS(points32), np.stack(columns, 1), 32)


@pytest.mark.parametrize("encoding", [FREQUENCY, TRIANGLE, BLOB], ids=repr)
def test_periodic_encodings_are_exact_far_away_and_pass_nan_on(encoding):
    x = np.float32([[1000.37, -77777.7], [3e38, -1e-30], [np.nan, 0.3], [0.3, -np.inf]])
    assert_close(encoding(x), exact.encode(encoding, x))


def test_grid_coordinates_are_clamped():
    given = np.float32([-0.5, 1.5, 1e30, -1e30, np.inf, -np.inf, np.nan, -np.nan])
    x = np.stack([given, np.full(8, 0.3, np.float32), given[::-1]], 1)
    clamped, dfeatures = np.nan_to_num(x).clip(0, 1), normal((8, HASHED.width))
    np.testing.assert_array_equal(HASHED(x), HASHED(clamped))
    dx = core(HASHED).input_gradient(cm.asarray(x), cm.asarray(dfeatures)).numpy()
    assert dx[:, 1].all()
    assert not dx[:, ::2].any()
    for deterministic in False, True:
        found = table_gradient(HASHED, x, dfeatures, deterministic)
        assert_close(found, exact.table_gradient(HASHED, clamped, dfeatures).ravel())


def test_both_corners_of_any_box_are_inside_it():
    for low, high in np.sort(100 * normal((50, 2)).astype(float) / 3):
        grid = nn.DenseGrid(1, 1, 1, 1, bounds=(low, high), table=[[0], [1]])
        x = cm.asarray([[low], [high], [low - 1], [high + 1], [np.nan]], cm.float32)
        assert_close(grid(x), np.array([[0], [1], [0], [1], [0]]), 1)
        dx = core(grid).input_gradient(x, cm.ones((5, 1), cm.float32)).numpy()
        side = np.float32(high) - np.float32(low)
        assert_close(dx, np.array([[1], [1], [0], [0], [0]]) / side, 1)


def test_a_tcnn_grid_stays_in_its_table_and_passes_nan_on():
    grid = nn.TiledGrid(1, 1, 1, 3, layout="tcnn", table=np.ones((3, 1)))
    x = np.float32([[-1e9], [1e9], [-1e30], [1e30], [np.inf], [np.nan]])
    np.testing.assert_array_equal(grid(x).numpy().ravel(), [1, 1, 1, 1, np.nan, np.nan])


def test_neighbouring_texels_of_an_8k_image_are_told_apart():
    grid = nn.DenseGrid(1, 1, 1, 8192, table=np.arange(8193)[:, None])
    centres = np.arange(8192)[:, None] + 0.5
    np.testing.assert_array_equal(grid(centres / 8192), centres)


def test_the_finest_level_keeps_its_position_exact():
    grid = filled(nn.HashGrid, 4, 2, 1, 9, 3, (2**24 - 1) / 3)
    assert grid.resolutions == (3, 2**24 - 1)
    x = points(grid)
    assert_close(grid(x), exact.encode(grid, x))


@pytest.mark.parametrize("size", [2.0**-100, 1.0, -(2.0**100)])
def test_fixed_point_sums_of_one_cell_neither_overflow_nor_round(size):
    x, term = np.zeros((65_536, 3), np.float32), np.float32(size * (2 - EPS))
    found = table_gradient(HASHED, x, np.full((len(x), HASHED.width), term), True)
    assert found[found != 0].tolist() == [term * len(x)] * HASHED.width


def test_deterministic_sums_ignore_the_order_of_rows():
    x = 0.4 + 0.001 * normal((20_000, 3))
    dfeatures = normal((len(x), HASHED.width), 1) * np.exp(3 * normal((len(x), 1), 2))
    found = table_gradient(HASHED, x, dfeatures, True)
    assert_close(found, exact.table_gradient(HASHED, x, dfeatures).ravel())
    np.testing.assert_array_equal(found, table_gradient(HASHED, x[::-1], dfeatures[::-1], True))


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_gradient_that_is_not_finite_reaches_the_table(bad, deterministic):
    dfeatures = normal((301, HASHED.width))
    dfeatures[200, 7] = bad
    assert not np.isfinite(table_gradient(HASHED, points(HASHED), dfeatures, deterministic)).all()


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("rows", [0, 301])
def test_no_gradient_gives_zeros(rows, deterministic):
    dfeatures = np.zeros((rows, HASHED.width), np.float32)
    found = table_gradient(HASHED, points(HASHED)[:rows], dfeatures, deterministic)
    np.testing.assert_array_equal(found, np.zeros(HASHED.table().size))


def test_any_strides_batch_shape_and_dtype():
    x = points(HASHED, 24)
    wanted = HASHED(x).numpy()
    np.testing.assert_array_equal(HASHED(cm.asarray(x[::-1, ::-1].T.copy()).T[::-1, ::-1]), wanted)
    np.testing.assert_array_equal(HASHED(x.astype(float).reshape(2, 12, 3))[1], wanted[12:])
    np.testing.assert_array_equal(HASHED(cm.ones(3, cm.int8)), wanted[1])
    assert HASHED(np.zeros((2, 0, 3))).shape == (2, 0, HASHED.width)
    halves = core(HASHED)(cm.asarray(x), cm.float16)
    np.testing.assert_array_equal(halves.numpy(), wanted.astype(np.float16), strict=True)


def test_everything_works_under_jit():
    grid = filled(nn.HashGrid, 3, 5, 2, 8, 3, 1.7)  # The trace is its first use.

    def run(x):
        features = grid(x)
        sums = [core(grid).table_gradient(x, features, fixed) for fixed in (False, True)]
        return features, core(grid).input_gradient(x, features), *sums

    traced = cm.jit(run)
    for x in map(cm.asarray, np.split(points(grid, 602), 2)):
        for found, wanted in zip(traced(x), run(x), strict=True):
            assert_close(found, wanted.numpy())


SMALL_DEVICE = """
import numpy as np, coopml as cm
grid = cm.nn.DenseGrid(1, 2, 8, 1, 1, table=[[0] * 8, [1] * 8] * 2)
x = cm.full((1000, 1), 0.25, cm.float32)
with cm.profile() as profile:
    sums = grid._on(x.device).table_gradient(x, -grid(x), False).numpy()
assert "finish_sums" in [kernel.name for kernel in profile.kernels]
assert sums.tolist() == ([-187.5] * 8 + [-62.5] * 8) * 2, sums
"""


@pytest.mark.parametrize("debug", ["no_int64=1,no_float64=1,max_groups=3", "wide_index=1"])
def test_devices_without_float_atomics_sum_in_fixed_point(debug):
    if "wide" in debug and "int64" not in cm.get_device().features:
        pytest.skip("the device has no int64")
    run_script(SMALL_DEVICE, debug=f"no_float_atomics=1,{debug}")


@pytest.mark.parametrize(
    ("changes", "table_size"),
    [
        ({}, 24),
        ({"kind": 8}, 25),
        ({"first_value": 1}, 26),
        ({"first_value": -1}, 24),
        ({"inputs": 5}, 25),
        ({"number": 2}, 25),
        ({"features": 0}, 25),
        ({"levels": ((5, 25),)}, 25),
        ({"levels": ((0, 1),)}, 1),
        ({"levels": ((2**24 + 1, 16),)}, 16),
        ({"kind": 7, "levels": ((4, 16),)}, 16),
    ],
)
def test_the_core_refuses_a_layout_that_leaves_its_table(changes, table_size):
    (part,), device = nn.DenseGrid(2, 1, 1, 4)._layout(), cm.get_device()
    _core.Encoding((part,), cm.empty(25, cm.float32), device)
    with pytest.raises(ValueError, match=r"level|encoding"):
        _core.Encoding((part._replace(**changes),), cm.empty(table_size, cm.float32), device)


def test_the_core_refuses_arrays_that_do_not_fit():
    x, dfeatures = cm.empty((4, 3), cm.float32), cm.empty((4, HASHED.width), cm.float32)
    for arrays in (x[:, :2], dfeatures), (x, dfeatures[:3]), (x, dfeatures[::-1]):
        with pytest.raises(ValueError, match="shape"):
            core(HASHED).input_gradient(*arrays)
    with pytest.raises(TypeError, match="float32"):
        core(HASHED).table_gradient(x, cm.empty(dfeatures.shape, cm.float16), False)


@pytest.mark.parametrize(
    "name", more_on_a_gpu(["mixed", "frequency", "bounded"], ["tcnn", "triangle", "harmonics"])
)
def test_a_kernel_encodes_a_threads_coordinates(name):
    encoding = ENCODINGS[name]
    x = points(encoding)
    features = cm.empty((len(x), encoding.width), cm.float32)
    body = f"""
        float point[{encoding.dims}], y[{encoding.width}];
        for (int k = 0; k < point.length(); k++) point[k] = x[i * point.length() + k];
        encode(point, y);
        for (int k = 0; k < y.length(); k++) features[i * y.length() + k] = y[k];
    """
    cm.Kernel(body, {"encode": encoding})(len(x), x=x, features=features)
    np.testing.assert_allclose(features, exact.encode(encoding, x), rtol=0, atol=64 * EPS)
