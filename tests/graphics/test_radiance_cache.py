"""RadianceCache learns the means that its samples were drawn around."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from coopml.graphics import RadianceCache
from launches import more_on_a_gpu

ON_GPU = cm.get_device().kind != "cpu"
ROWS = 16384 if ON_GPU else 128
BOUNDS = [[-2, 10, 0], [2, 12, 1]]
UP = np.array([0, 0, 1], np.float32)
STORED = Path(__file__).parents[1] / "data" / "radiance-cache-v1.safetensors"
needs_a_gpu = pytest.mark.skipif(not ON_GPU, reason="too much training for a CPU driver")


def new_cache(**options):
    return RadianceCache(BOUNDS, **({} if ON_GPU else {"resolution": 8}) | options)


def points(rng, count=ROWS):
    return rng.uniform(*BOUNDS, (count, 3)).astype(np.float32)


def units(rng, count=ROWS):
    vectors = rng.standard_normal((count, 3), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def ramp(position, slope=0.5):
    return np.exp(slope * position[:, :1]) * np.float32([1, 0.7, 0.4])


def train(cache, field, updates, noise=lambda rng: 1, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(updates):
        position = points(rng)
        cache.update(position, UP, UP, field(position) * noise(rng))
    return cache


def probe(cache):
    return cache.query(points(np.random.default_rng(99)), UP, UP).numpy()


def ratios(cache, field):
    return probe(cache) / field(points(np.random.default_rng(99)))


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def samples(rng):
    return {
        "position": points(rng),
        "normal": units(rng),
        "direction": units(rng),
        "radiance": rng.random((ROWS, 3), np.float32),
        "roughness": rng.random(ROWS, np.float32),
        "albedo": rng.random((ROWS, 3), np.float32),
    }


def assert_alike(found, expected):
    """Up to float16's rounding, which another order of sums can tip."""
    np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.01 * expected.mean())


@pytest.fixture(scope="module")
def trained():
    return train(new_cache(), ramp, 200 if ON_GPU else 50)


@pytest.fixture
def cache(trained):
    return copy.deepcopy(trained)


def test_it_learns_a_field(trained):
    assert rms(ratios(trained, ramp) - 1) < (0.05 if ON_GPU else 0.1)


@needs_a_gpu
def test_it_learns_a_range_of_3000_to_1():
    def steep(position):
        return ramp(position, 2)

    cache, position = train(new_cache(), steep, 400), points(np.random.default_rng(99))
    truth = steep(position)
    assert rms((probe(cache) - truth) / (truth + 0.03 * truth.mean())) < 0.08


def test_it_is_black_until_it_has_seen_light():
    cache = train(new_cache(), np.zeros_like, 2)
    assert not probe(cache).any()
    assert rms(ratios(train(cache, np.ones_like, 2), np.ones_like) - 1) < 0.3


def rare(chance):
    return lambda rng: (rng.random((ROWS, 1)) < chance) / chance


NOISES = {
    "mostly zero": rare(0.02 if ON_GPU else 0.25),
    "log-normal": lambda rng: np.exp(2 * rng.standard_normal((ROWS, 1)) - 2),
    "fireflies": lambda rng: 0.5 + 0.5 * rare(0.001)(rng),
    "often negative": lambda rng: 1 + 4 * rng.standard_normal((ROWS, 1)),
}


@pytest.mark.one_tier_on_a_cpu
@pytest.mark.parametrize("name", more_on_a_gpu([*NOISES][:1], [*NOISES][1:]))
def test_noise_does_not_bias_it(cache, name, tier):
    # The median of each is far from its mean, and so is a mean of clamped samples.
    train(cache, ramp, 150 if ON_GPU else 10, NOISES[name])
    means = [
        ratios(train(cache, ramp, 10 if ON_GPU else 5, NOISES[name], seed), ramp).mean()
        for seed in range(1, 41 if ON_GPU else 9)
    ]
    # On a GPU, answers flicker by about 0.1, which raises their mean by 0.01 and moves it by 0.02.
    assert np.mean(means) == pytest.approx(1, abs=0.07 if ON_GPU else 0.15)


@pytest.mark.parametrize("gain", more_on_a_gpu([2.0**-70], [2.0**-20, 2.0**20, 2.0**70]))
def test_the_unit_of_brightness_does_not_matter(gain):
    scaled = train(new_cache(), lambda position: gain * ramp(position), 4)
    assert_alike(probe(scaled) / gain, probe(train(new_cache(), ramp, 4)))


@pytest.mark.parametrize("gain", more_on_a_gpu([1e6], [1e-6, 0.2, 1, 5]))
def test_it_follows_a_change_of_lighting(cache, gain):
    def moved(position):
        return gain * ramp(position, -0.5)

    found = ratios(train(cache, moved, 100), moved)
    assert found.mean() == pytest.approx(1, abs=0.05 if ON_GPU else 0.1)
    assert rms(found - 1) < (0.08 if ON_GPU else 0.15)


@needs_a_gpu
def test_it_follows_after_darkness_negative_light_and_a_huge_sample(cache):
    assert probe(train(cache, np.zeros_like, 100)).mean() < 0.02
    assert not probe(train(cache, lambda position: -ramp(position), 300)).any()
    assert rms(ratios(train(cache, ramp, 100), ramp) - 1) < 0.08
    train(cache, ramp, 1, lambda rng: np.where(np.arange(ROWS)[:, None] == 5, 1e30, 1))
    assert rms(ratios(train(cache, np.ones_like, 100), np.ones_like) - 1) < 0.08


@needs_a_gpu
def test_it_learns_from_every_input(tier):
    def field(position, normal, direction, roughness, albedo):
        shade = (2 + normal[:, 0]) * (2 + direction[:, 1]) * (0.5 + roughness)
        return ramp(position) * shade[:, None] * albedo

    cache, rng = new_cache(), np.random.default_rng(0)
    for _ in range(400):
        rows = samples(rng)
        del rows["radiance"]
        rows["albedo"] = 0.02 + 0.98 * rows["albedo"]
        cache.update(**rows, radiance=field(**rows))
    assert rms(cache.query(**rows).numpy() / field(**rows) - 1) < 0.08


def spoilt(rows):
    """Each argument gets a NaN and both infinities, in rows of their own."""
    rows, bad = copy.deepcopy(rows), np.zeros(ROWS, bool)
    for number, values in enumerate(rows.values()):
        for column, value in enumerate([np.nan, np.inf, -np.inf]):
            row = 5 * (3 * number + column)
            values[(row, column)[: values.ndim]], bad[row] = value, True
    return rows, bad


def test_bad_samples_are_counted_and_unused_rows_are_not(trained):
    clean = samples(np.random.default_rng(1))
    dirty, bad = spoilt(clean)
    dropping, masking, expected = (copy.deepcopy(trained) for _ in range(3))
    for _ in range(2):
        dropping.update(**dirty)
        masking.update(**dirty, mask=~bad)
        expected.update(**clean, mask=~bad)
    assert (dropping.dropped, masking.dropped) == (2 * 18, 0)
    assert rms(probe(expected) / probe(trained) - 1) > 0.02
    assert_alike(probe(dropping), probe(expected))
    assert_alike(probe(masking), probe(expected))


def test_padding_changes_nothing(trained):
    rows = samples(np.random.default_rng(2))
    padded = {name: np.concatenate([x, np.full_like(x, 1e20)]) for name, x in rows.items()}
    short, long = copy.deepcopy(trained), copy.deepcopy(trained)
    for _ in range(2):
        short.update(**rows)
        long.update(**padded, mask=np.arange(2 * ROWS) < ROWS)
    assert_alike(probe(long), probe(short))


def test_a_batch_without_samples_changes_nothing(cache):
    before, rows = probe(cache), samples(np.random.default_rng(3))
    cache.update(**rows, mask=np.zeros(ROWS, bool))
    cache.update(**rows | {"radiance": np.full((ROWS, 3), np.nan)})
    cache.update(**{name: x[:0] for name, x in rows.items()})
    np.testing.assert_array_equal(probe(cache), before)
    assert cache.dropped == ROWS


def test_a_query_marks_bad_rows_and_blanks_unused_ones(trained):
    clean = samples(np.random.default_rng(4))
    del clean["radiance"]
    dirty, bad = spoilt(clean)
    expected = trained.query(**clean).numpy()
    for mask, fill in (None, np.nan), (~bad, 0):
        found = trained.query(**dirty, mask=mask).numpy()
        np.testing.assert_array_equal(found, np.where(bad[:, None], fill, expected))


def test_queries_broadcast_clamp_and_normalise(trained):
    corner = trained.query(BOUNDS[1], UP, [0.6, 0, 0.8]).numpy()
    found = trained.query([[[2, 12, 1]], [[9, 1e30, 5]]], [UP, 1e35 * UP], [3e-20, 0, 4e-20])
    assert (found.shape, found.dtype) == ((2, 2, 3), np.float32)
    assert_alike(found.numpy(), np.broadcast_to(corner, found.shape))
    assert trained.query(np.zeros((0, 3)), UP, UP).shape == (0, 3)


def test_it_never_waits(trained):
    # jit refuses a function that reads from the device.
    def frame(cache, rows):
        cache.update(**rows)
        return cache.query(rows["position"], rows["normal"], rows["direction"])

    dirty, bad = spoilt(samples(np.random.default_rng(5)))
    rows = {name: cm.asarray(x) for name, x in dirty.items()}
    eager, traced = copy.deepcopy(trained), copy.deepcopy(trained)
    jitted = cm.jit(lambda **rows: frame(traced, rows))
    for _ in range(3):
        assert_alike(jitted(**rows).numpy()[~bad], frame(eager, rows).numpy()[~bad])
    assert traced.dropped == 3 * 18

    before, traced.lr = traced._trainer.net.weights()[0][0], 0.0
    jitted(**rows)
    np.testing.assert_array_equal(traced._trainer.net.weights()[0][0], before)


@pytest.mark.one_tier_on_a_cpu
def test_a_kernel_calls_it_and_sees_its_updates(cache, tier):
    kernel = cm.Kernel(
        """
        vec3 at = vec3(x[3 * i], x[3 * i + 1], x[3 * i + 2]), up = vec3(0, 0, 1);
        vec3 value = i % 2 == 0 ? cache(at, up, -up) : cache(at, up, -up, 0.3, vec3(0.2, 0.5, 0.9));
        for (int c = 0; c < 3; c++) y[3 * i + c] = value[c];
        """,
        {"cache": cache},
    )
    x, y = points(np.random.default_rng(6)), cm.empty((ROWS, 3), cm.float32)
    for _ in range(2):
        kernel(ROWS, x=x, y=y)
        assert_alike(y.numpy()[::2], cache.query(x, UP, -UP).numpy()[::2])
        tinted = cache.query(x, UP, -UP, roughness=0.3, albedo=[0.2, 0.5, 0.9])
        assert_alike(y.numpy()[1::2], tinted.numpy()[1::2])
        train(cache, lambda position: 100 * ramp(position), 5)


def test_a_saved_cache_goes_on_where_it_stopped(cache, tmp_path):
    cache.lr = 0.004
    cache.update(**spoilt(samples(np.random.default_rng(7)))[0])
    cache.save(tmp_path / "cache.safetensors")
    copies = [cm.load(tmp_path / "cache.safetensors"), pickle.loads(pickle.dumps(cache))]
    copies.append(copy.copy(cache))
    before, after = probe(cache), probe(train(cache, np.ones_like, 2))
    for other in copies:
        assert repr(other) == "RadianceCache([[-2.0, 10.0, 0.0], [2.0, 12.0, 1.0]], lr=0.004)"
        assert other.dropped == 18
        np.testing.assert_array_equal(probe(other), before)
        assert_alike(probe(train(other, np.ones_like, 2)), after)


def test_a_file_of_version_1_loads():
    assert rms(ratios(cm.load(STORED), ramp) - 1) < 0.05


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"l2", b"l1", "loss must be 'l2', not 'l1'"),
        (b'"state"', b'"stale"', "state"),
        (np.float32([-2, 10]).tobytes(), np.float32([3, 10]).tobytes(), "the lower corner"),
    ],
    ids=["loss", "state", "bounds"],
)
def test_a_damaged_file_is_refused(old, new, message, tmp_path):
    path = tmp_path / "cache.safetensors"
    path.write_bytes(STORED.read_bytes().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        cm.load(path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": [0, 1]}, ValueError, "as (2, 3), not (2,)"),
        ({"bounds": BOUNDS[::-1]}, ValueError, "the lower corner and then the upper"),
        ({"bounds": [[1, 1, 1]] * 2}, ValueError, "apart"),
        ({"bounds": [[0, 0, 0], [1, np.nan, 1]]}, ValueError, "finite"),
        ({"bounds": [[0, 0, 0], [1, 1e300, 1]]}, ValueError, "finite"),
        ({"resolution": 4}, ValueError, "resolution must be"),
        ({"lr": -1}, ValueError, "lr"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        RadianceCache(**{"bounds": BOUNDS} | options)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"normal": np.ones((ROWS, 2))}, ValueError, "normal must be (..., 3)"),
        ({"roughness": np.ones(7)}, ValueError, "roughness is (7,)"),
        ({"roughness": np.ones((ROWS, 1))}, ValueError, f"must be ({ROWS},), not ({ROWS}, 1)"),
        ({"mask": np.ones((ROWS, 1), bool)}, ValueError, "mask has one value a row"),
        ({"mask": np.arange(ROWS)}, TypeError, "mask must be booleans"),
        ({"direction": None}, TypeError, "direction must be real numbers, not None"),
    ],
)
def test_bad_arguments_are_named(trained, change, error, message):
    with pytest.raises(error, match=re.escape(message)):
        trained.update(**samples(np.random.default_rng(8)) | change)
