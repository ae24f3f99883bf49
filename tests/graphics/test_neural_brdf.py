"""NeuralBRDF against its formulas in float64, on random networks and on the published ones."""

import contextlib
import os
import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from coopml.graphics import NeuralBRDF
from launches import more_on_a_gpu
from processes import run_script
from reference import assert_same, assert_within, epsilon, normal, wide

TESTS = Path(__file__).parents[1]
DATA = Path(os.environ.get("COOPML_TEST_DATA", TESTS.parents[1] / "shared" / "data"))
PUBLISHED = DATA / "nbrdf" / "nbrdf.npz"
needs_published = pytest.mark.skipif(
    not PUBLISHED.exists(), reason="needs nbrdf/nbrdf.npz in the folder COOPML_TEST_DATA"
)

# The largest error in log(1 + BRDF), for the median and for the worst published material.
FLOAT16_ERRORS = 0.0093, 0.045

NAMES = "clay", "moss", "tin"
UP = [0, 0, 1]


def unit(v):
    return wide(v) / np.linalg.norm(wide(v), axis=-1, keepdims=True)


def exact_inputs(wi, wo):
    wi, wo = np.broadcast_arrays(unit(wi), unit(wo))
    (hx, hy, hz), (x, y, z) = (np.moveaxis(each, -1, 0) for each in (wi + wo, wi))
    t, p = np.arctan2(np.hypot(hx, hy), hz), np.arctan2(hy, hx)
    a, b = x * np.cos(p) + y * np.sin(p), y * np.cos(p) - x * np.sin(p)
    sin, cos = np.sin(t), np.cos(t)
    return np.stack([sin, 0 * t, cos, a * cos - z * sin, b, a * sin + z * cos], -1)


def exact_logs(layers, wi, wo):
    """log(1 + BRDF) of every material, as (materials, rows, 3). Weights are (n, out, in)."""
    x = exact_inputs(wi, wo)
    for weight, bias in layers:
        x = np.maximum(x @ wide(weight).mT + bias[:, None], 0)
    return x


def hemisphere(count, seed=0):
    """Uniformly random wi and wo."""
    directions = unit(normal((2, count, 3), seed=seed))
    directions[..., 2] = np.abs(directions[..., 2])
    return np.float32(directions)


def random_materials(dtype=np.float32):
    layers = nn.MLPBank.random(3, [6, 21, 21, 3], seed=0).weights()
    layers[-1][1][:] = 0.5
    return NeuralBRDF(nn.MLPBank.from_weights(layers, dtype=dtype), NAMES)


def linear_materials(weights, biases):
    """Networks of the published shape that give weights @ x + biases, without rounding."""
    split, join = np.zeros((21, 6)), np.zeros((6, 21))
    split[:12], join[:, :12] = (
        np.vstack([np.eye(6), -np.eye(6)]),
        np.hstack([np.eye(6), -np.eye(6)]),
    )
    return NeuralBRDF(
        nn.MLP.from_weights([(split, np.zeros(21)), (np.eye(21), np.zeros(21)), (w @ join, b)])
        for w, b in zip(weights, np.asarray(biases), strict=True)
    )


def assert_rows(found, brdf, wi, wo, ids, bound=2e-5):
    expected = exact_logs(brdf.networks().weights(), wi, wo)[ids, np.arange(len(ids))]
    assert found.dtype == np.float32
    assert_within(np.log1p(wide(found)), expected, bound)


def shade(brdf, wi, wo, ids, dtype=np.int32):
    """`brdf(wi, wo, ids)`, from a user's kernel."""
    body = """
        vec3 wi = vec3(a[3 * i], a[3 * i + 1], a[3 * i + 2]);
        vec3 f = material(ids[i], wi, vec3(b[3 * i], b[3 * i + 1], b[3 * i + 2]));
        for (int c = 0; c < 3; c++) colour[3 * i + c] = f[c];
    """
    colour = cm.empty(wi.shape, cm.float32)
    kernel = cm.Kernel(body, networks={"material": brdf})
    kernel(len(ids), a=wi, b=wo, ids=np.asarray(ids, dtype), colour=colour)
    return colour


@needs_published
@pytest.mark.parametrize("way", more_on_a_gpu([NeuralBRDF.__call__], [shade]))
def test_published_materials_are_within_float16s_error(tier, way):
    brdf, (wi, wo) = NeuralBRDF.from_npz(PUBLISHED), hemisphere(max(more_on_a_gpu([400], [20_000])))
    with np.load(PUBLISHED) as file:
        expected = exact_logs([(file[f"w{n}"].mT, file[f"b{n}"]) for n in "123"], wi, wo)
    assert len(brdf) == 51
    material, row = np.indices(expected.shape[:2]).reshape(2, -1)
    for name, order in ("in runs", slice(None)), ("interleaved", np.argsort(row, kind="stable")):
        found = np.empty(expected.shape)
        with cm.profile() as profile:
            values = way(brdf, wi[row[order]], wo[row[order]], material[order])
        found[material[order], row[order]] = np.log1p(wide(values))
        errors = np.abs(found - expected).max(axis=(1, 2))
        median, worst, used = np.median(errors), errors.max(), {k.tier for k in profile.kernels}
        print(f"{name}, on {used}: median {median:.4f}, worst {worst:.4f}")
        assert median <= FLOAT16_ERRORS[0]
        assert worst <= FLOAT16_ERRORS[1], brdf.names[errors.argmax()]


@needs_published
def test_the_published_check_values():
    brdf, names = (
        NeuralBRDF.from_npz(PUBLISHED, cm.float32),
        ["spectralon", "paper_red", "cc_blue_agat"],
    )
    wi = [[0, 0, 1], [0.48, 0.36, 0.8], [0.6, 0, 0.8]]
    wo = [[0.6, 0, 0.8], [0, -0.6, 0.8], [-0.576, 0.168, 0.8]]
    expected = [
        [0.314070763, 0.314034741, 0.312685923],
        [0.250176599, 0.0374580879, 0.0345588364],
        [0.0147713649, 0.165714428, 0.191201894],
    ]
    assert [brdf.index(name) for name in names] == [45, 37, 9]
    assert_within(brdf(wi, wo, names), expected, 5e-6)


def test_each_row_has_its_own_material_in_arrays_and_in_a_kernel(tier):
    brdf, (wi, wo), ids = random_materials(), hemisphere(301), np.int32(np.arange(301) ** 2 % 7 % 3)
    assert_rows(brdf(wi, wo, ids), brdf, wi, wo, ids)
    assert_rows(shade(brdf, wi, wo, ids), brdf, wi, wo, ids)
    assert_same(cm.jit(random_materials())(wi, wo, ids), brdf(wi, wo, ids))


@pytest.mark.needs("int64")
def test_a_kernel_takes_ids_of_any_integer_type():
    brdf, wi, wo = linear_materials(np.zeros((2, 3, 6)), [[1] * 3, [2] * 3]), *hemisphere(3)
    found = shade(brdf, wi, wo, [1, 0, -1], np.int64)
    np.testing.assert_allclose(found, np.expm1([[2] * 3, [1] * 3, [np.nan] * 3]), 1e-5)
    for ids in more_on_a_gpu([np.int64([1, 0, 2**32])], [np.uint8([1, 0, 255])]):
        with pytest.raises(IndexError, match="out of range"):
            shade(brdf, wi, wo, ids, ids.dtype).numpy()


def test_float16_materials(tier):
    brdf, (wi, wo) = random_materials(np.float16), hemisphere(301)
    x, layers = exact_inputs(wi, wo), brdf.networks()[1].weights()
    # The reference bounds the sums' roundings. Those of the inputs and weights add as much again.
    bound = 4 * reference.mlp_bound(x, layers, dtype=np.float16) + 4 * epsilon(np.float16)
    assert_rows(brdf(wi, wo, np.full(301, 1)), brdf, wi, wo, np.full(301, 1), bound)


def test_float16_rounds_neither_the_inputs_nor_the_first_weights(tier):
    wi, wo = map(np.array, NeuralBRDF.sample_directions(301))
    layers = random_materials().networks().weights()
    for weight, bias in layers:
        weight[:], bias[:] = np.eye(*weight.shape[1:]), 0
    # Highlights that are nothing but the last digits of the half vector's cosine.
    slopes = np.float32([300.1, 1000.3, 3000.7])
    layers[0][0][:, :3], layers[0][1][:, :3] = np.outer(slopes, np.eye(6)[2]), 1 - slopes
    brdf = NeuralBRDF(nn.MLPBank.from_weights(layers, dtype=cm.float16))
    with cm.max_tier(tier if tier != "coopvec" else "coopmat"):  # Its float16 sums would cancel.
        assert_rows(brdf(wi, wo, np.full(301, 1)), brdf, wi, wo, np.full(301, 1), 3e-3)


def test_names_ids_and_directions_broadcast():
    brdf, (wi, wo) = random_materials(), hemisphere(5)
    table = np.expm1(exact_logs(brdf.networks().weights(), wi, wo[0]))
    for ids in np.arange(3)[:, None], cm.asarray(np.int32([[0], [1], [2]])), [[n] for n in NAMES]:
        assert_within(brdf(wi, wo[0], ids), table, 2e-5 * (1 + table))
    assert_within(brdf(wi[3].tolist(), wo[0], "tin"), table[2, 3], 1e-4)
    assert_within(brdf.select("moss")(wi, wo[0]), table[1], 1e-4)
    assert brdf(wi[:0], wo[:0], []).shape == (0, 3)


def test_poles_and_mirror_directions_have_an_azimuth_of_zero():
    brdf, (wi, _) = random_materials(), hemisphere(64)
    wo = wi * np.float32([-1, -1, 1])
    wi[:2], wo[1:3] = UP, UP
    wi[3], wo[3] = [0.6, 0.8, 1e-30], [-0.6, -0.8, 1e-30]
    ids = np.arange(64) % 3
    assert_rows(brdf(wi, wo, ids), brdf, wi, wo, ids)
    assert_rows(shade(brdf, wi, wo, ids), brdf, wi, wo, ids)


def test_directions_may_have_any_length():
    brdf, (wi, wo), ids = random_materials(), hemisphere(70), np.arange(70) % 3
    lengths = np.geomspace(1e-30, 1e30, 70, dtype=np.float32)[:, None]
    assert_rows(brdf(wi * lengths, wo * lengths[::-1], ids), brdf, wi, wo, ids)


def test_the_horizon_hides_and_nan_shows():
    cases = [
        ([1, 2, -1], UP, 0, 0),
        (UP, [1, 2, -1e-20], 1, 0),
        ([1, 0, 0], UP, 2, 0),
        ([1, 2, 3], [-1, -2, -3], 0, 0),
        ([1, 0, 0], [-1, 0, 0], 0, 0),
        ([0, 0, 0], UP, 0, 0),
        ([np.nan, 0, 1], UP, 0, np.nan),
        (UP, [0, 0, np.nan], 0, np.nan),
        (UP, [np.inf, 0, 1], 0, np.nan),
        (UP, UP, -1, np.nan),
        (UP, [0, 0, -1], -1, np.nan),
    ]
    brdf, (wi, wo, ids, expected) = random_materials(), map(np.float32, zip(*cases, strict=True))
    for found in brdf(wi, wo, cm.asarray(np.int32(ids))), shade(brdf, wi, wo, ids):
        assert_same(found, expected[:, None].repeat(3, 1))
    with pytest.raises(IndexError, match="id 3"):
        brdf(wi, wo, cm.full(len(wi), 3, cm.int32)).numpy()


def test_the_angle_keeps_its_digits_at_the_specular_peak():
    angles = np.geomspace(1e-7, 1e-2, 50)
    wo = np.stack([0.6 * np.sin(2 * angles), 0.8 * np.sin(2 * angles), np.cos(2 * angles)], 1)
    sine = linear_materials([np.eye(6)[[0, 0, 0]]], [np.zeros(3)])
    expected = np.expm1(np.sin(angles))[:, None].repeat(3, 1)
    assert_within(sine(UP, wo), expected, 16 * epsilon(np.float32) * expected)


def test_dark_and_bright_values_keep_their_digits():
    z = np.float32([-3, -1e-9, 0, *np.geomspace(1e-12, 20, 117)]).reshape(-1, 3)
    brdf, expected = linear_materials(np.zeros((len(z), 3, 6)), z), np.expm1(wide(z)).clip(0)
    assert_within(brdf(UP, UP, np.arange(len(z))), expected, 1e-5 * expected)


def test_sampled_directions_cover_the_hemisphere_and_crowd_the_peak():
    wi, wo = map(wide, NeuralBRDF.sample_directions(4000))
    for each in wi, wo:
        assert_within(np.linalg.norm(each, axis=1), np.ones(4000), 1e-6)
        assert 0 < each[:, 2].min() < 0.01
    x = exact_inputs(wi, wo)
    assert 0.09 < np.mean(x[:, 0] < 0.02) < 0.14
    others = exact_inputs(*hemisphere(100))
    assert np.linalg.norm(others[:, None] - x, axis=2).min(axis=1).max() < 0.25


def glossy(wi, wo):
    """Two materials, with highlights of different widths."""
    sine = exact_inputs(wi, wo)[:, :1]
    lobes = [height / (1 + (sine / width) ** 2) ** 2 for height, width in [(20, 0.05), (1, 0.3)]]
    return np.stack(lobes) + np.array([[[0.2, 0.02, 0.02]], [[0.03, 0.1, 0.25]]])


@pytest.mark.one_tier_on_a_cpu
@pytest.mark.long
def test_fitted_materials_agree_at_directions_that_they_have_not_seen(tier):
    on_cpu = cm.get_device().kind == "cpu"
    options, limit = ({"steps": 200, "batch_size": 64}, 0.1) if on_cpu else ({}, 0.02)
    wi, wo = map(np.array, NeuralBRDF.sample_directions(20_000))
    values, names = glossy(wi, wo), ["red", "blue"]
    wi[::9, 2], values[:, ::9] = -1, np.nan
    ids = [["red"], ["blue"]]
    brdf = NeuralBRDF.fit(wi, wo, values, ids, names=names, progress=False, **options)
    wi, wo = map(np.array, NeuralBRDF.sample_directions(1000, seed=1))
    errors = np.abs(wide(brdf(wi, wo, ids)) / glossy(wi, wo) - 1).mean(axis=(1, 2))
    assert brdf.names == ("red", "blue")
    assert (errors < limit).all(), errors


def test_one_material_needs_no_ids():
    brdf = NeuralBRDF.fit(*hemisphere(10), [0.1, 0.2, 0.3], steps=0)
    assert (len(brdf), brdf.names, brdf.networks()[0].widths) == (1, (None,), (6, 32, 32, 3))


@pytest.mark.one_tier_on_a_cpu
def test_the_first_call_after_a_fit_may_be_under_jit(tier):
    wi, wo = hemisphere(10)
    brdf = NeuralBRDF.fit(wi, wo, [0.1, 0.2, 0.3], steps=1, progress=False)
    assert_rows(cm.jit(brdf)(wi, wo), brdf, wi, wo, np.zeros(10, int), FLOAT16_ERRORS[1])


def test_names_may_be_in_an_array_of_objects():
    assert random_materials().select(np.array(["tin", "clay"], object)).names == ("tin", "clay")


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"values": [-1, 0, 0]}, ValueError, "negative"),
        ({"values": [np.inf, 0, 0]}, ValueError, "finite"),
        ({"wo": [[np.nan, 0, 1]] * 2}, ValueError, "directions must be finite"),
        ({"values": [1, 1]}, ValueError, r"values must be \(\.\.\., 3\)"),
        ({"wi": np.ones((0, 1, 3))}, ValueError, "no samples"),
        ({"wo": [[0, 0, -1]] * 2}, ValueError, "material 0 has no sample"),
        ({"ids": [0, 2], "names": NAMES}, ValueError, "'moss' has no sample"),
        ({"ids": [0, 3], "names": NAMES}, IndexError, "id 3"),
        ({"ids": [0, -1]}, IndexError, "id -1"),
        ({"names": NAMES}, TypeError, "ids"),
        ({"hidden": []}, ValueError, "hidden"),
        ({"hidden": 32}, TypeError, "hidden must be a list"),
        ({"batch_size": 0}, ValueError, "batch_size"),
    ],
)
def test_bad_samples_are_named(change, error, cause):
    samples = dict.fromkeys(["wi", "wo", "values"], np.ones((2, 3)))
    with pytest.raises(error, match=cause):
        NeuralBRDF.fit(**samples | change, steps=0)


@pytest.mark.parametrize(
    ("misuse", "error", "cause"),
    [
        (lambda b: b(UP, UP), TypeError, "which of the 3"),
        (lambda b: b(UP, UP, 3), IndexError, "3"),
        (lambda b: b(UP, UP, 1.0), TypeError, "integers or names"),
        (lambda b: b(UP, UP, "mos"), ValueError, "did you mean 'moss'"),
        (lambda b: b([0, 1], UP, 0), ValueError, r"wi must be \(\.\.\., 3\)"),
        (lambda b: b([UP] * 2, UP, [0, 1, 2]), ValueError, r"\(2, 3\).*ids is \(3,\)"),
        (lambda b: b.select([3]), IndexError, "3"),
        (lambda b: NeuralBRDF(b.networks(), "abc"), TypeError, "list"),
        (lambda b: NeuralBRDF(b.networks(), set(NAMES)), TypeError, "a set"),
        (lambda b: NeuralBRDF(b.networks(), [1, 2, 3]), TypeError, "string"),
        (lambda b: NeuralBRDF(b.networks(), ["a"]), ValueError, "1 names for 3"),
        (lambda b: NeuralBRDF([nn.MLP([5, 3])]), ValueError, "6 inputs"),
        (lambda b: NeuralBRDF([nn.MLP([6, 3], encoding=nn.Identity(6))]), ValueError, "encoding"),
        (lambda b: NeuralBRDF.concat([b, b]), ValueError, "2 materials have the name 'clay'"),
        (lambda b: NeuralBRDF.concat([b, b.networks()]), TypeError, "MLPBank"),
    ],
)
def test_misuse_is_named(misuse, error, cause):
    with pytest.raises(error, match=cause):
        misuse(random_materials())


def assert_same_materials(found, names, networks):
    assert found.names == names
    for ours, theirs in zip(found.networks(), networks, strict=True):
        assert ours.dtype == theirs.dtype
        for pair in zip(ours.weights(), theirs.weights(), strict=True):
            assert all(map(np.array_equal, *pair))


def test_materials_of_several_shapes_combine_and_are_stored(tmp_path):
    brdf, other = random_materials(), nn.MLP([6, 3], dtype=cm.float32)
    combined = NeuralBRDF.concat([brdf.select(["tin", "clay"]), NeuralBRDF([other])])
    combined.save(tmp_path / "saved")
    copies = cm.load(tmp_path / "saved"), pickle.loads(pickle.dumps(combined)), deepcopy(combined)
    for each in combined, *copies:
        assert_same_materials(
            each, ("tin", "clay", None), [brdf.networks()[2], brdf.networks()[0], other]
        )
    wi, wo = hemisphere(5)
    assert_within(combined(wi, wo, "tin"), wide(brdf(wi, wo, "tin")), 1e-5)
    assert repr(combined).endswith("names=['tin', 'clay', None])")


def test_a_file_of_version_1_loads():
    weights = np.arange(36).reshape(2, 3, 6) / 64, np.float32([[1, 2, 3], [4, 5, 6]])
    stored = cm.load(TESTS / "data" / "neural-brdf-v1.safetensors")
    assert_same_materials(stored, ("clay", None), nn.MLPBank.from_weights([weights]))


def test_archives_load_or_say_what_they_lack(tmp_path):
    brdf, path, arrays = random_materials(), tmp_path / "materials.npz", {"names": NAMES}
    for n, (weight, bias) in enumerate(brdf.networks().weights(), 1):
        arrays |= {f"w{n}": weight.mT, f"b{n}": bias}
    np.savez(path, **arrays)
    assert_same_materials(NeuralBRDF.from_npz(path, cm.float32), NAMES, brdf.networks())
    assert NeuralBRDF.from_npz(path).dtype == np.float16

    np.savez(path, **arrays, w4=np.ones((3, 3, 3)), b4=np.ones((3, 3)))
    assert NeuralBRDF.from_npz(path).networks()[0].widths == (6, 21, 21, 3, 3)
    with pytest.raises(TypeError, match="not float64"):
        NeuralBRDF.from_npz(path, cm.float64)

    np.savez_compressed(path, **arrays)
    whole = path.read_bytes()
    # Each byte of the first member's header and first block, and of the directory's end.
    for place in *range(100), *range(-80, 0):
        damaged = bytearray(whole)
        damaged[place] ^= 0xFF
        path.write_bytes(damaged)
        with contextlib.suppress(ValueError):
            assert_same_materials(NeuralBRDF.from_npz(path, cm.float32), NAMES, brdf.networks())

    del arrays["b2"]
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=r"materials\.npz.*b2"):
        NeuralBRDF.from_npz(path)
    path.write_text("no archive")
    with pytest.raises(ValueError, match="not a zip file"):
        NeuralBRDF.from_npz(path)


def test_graphics_is_imported_on_first_use():
    run_script("""
        import sys, coopml
        assert "coopml.graphics" not in sys.modules
        assert coopml.graphics.NeuralBRDF
    """)
