"""NeuralTexture: what training is given, what the stored bits decode to, and files."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import coopml as cm
from coopml.graphics import NeuralTexture, TextureSampler
from coopml.graphics._texture import _texels as _texture_texels, _texture
from launches import more_on_a_gpu
from processes import run_script
from reference import assert_within
from textures import decode, read_file, untrained

DATA = Path(__file__).parents[1] / "data"
on_a_gpu = pytest.mark.skipif(cm.get_device().kind == "cpu", reason="too slow on a CPU driver")


def material(height=13, width=22):
    rng = np.random.default_rng(0)
    sky = rng.random((height, width), np.float32) - 0.25
    sky[3, 3] = 5e4
    return {
        "color": rng.integers(10, 250, (height, width, 3), np.uint8),
        "height": rng.integers(0, 65536, (height, width, 1), np.uint16),
        "sky": sky,
        "plain": np.full((height, width, 2), [0.1, -1e30]),
    }


def compress(maps, fit=untrained, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_texture, "fit", fit)
        return NeuralTexture.compress(maps, **options)


@pytest.fixture(scope="module")
def texture():
    return compress(material(), bpp=12)


@pytest.fixture(scope="module")
def path(texture, tmp_path_factory):
    path = tmp_path_factory.mktemp("texture") / "texture.safetensors"
    texture.save(path)
    return path


def centres(height, width):
    rows, columns = np.indices((height, width)) + 0.5
    return np.stack([columns / width, rows / height], axis=-1)


def halved(image):
    """Cutting each texel into `new` parts makes every box `old` whole ones."""
    for axis in 0, 1:
        old, new = image.shape[axis], max(image.shape[axis] // 2, 1)
        shares = (np.arange(old * new) // new).reshape(new, old)
        shares = np.stack([np.bincount(box, minlength=old) / old for box in shares])
        image = np.moveaxis(np.tensordot(shares, image, (1, axis)), 0, axis)
    return image


def psnr(a, b):
    return -10 * np.log10(np.mean((a / 255 - b / 255) ** 2))


@pytest.mark.parametrize("to_device", [False, True])
def test_training_gets_box_filtered_mips(to_device, monkeypatch):
    monkeypatch.setattr(_texture_texels, "BAND", 200)
    maps, seen = material(), []
    given = {**maps, "height": maps["height"].astype(">u2"), "sky": np.asfortranarray(maps["sky"])}
    if to_device:
        given["color"] = cm.asarray(maps["color"])
    made = compress(given, lambda *arguments: seen.extend(arguments) or untrained(*arguments))
    texels, weights, means, _ = seen[1]()
    scale, offset, knee, low, high = made._parts.channels
    fractions = texels.numpy().view(np.uint16).reshape(-1, 8)[:, :7] / 65535
    linear = (fractions - means) * weights * scale + offset
    actual = np.where(knee > 0, knee * np.sinh(linear * (knee > 0)), linear)

    mips = [np.dstack([maps["color"] / 255, maps["height"] / 65535, maps["sky"], maps["plain"]])]
    while len(mips) < made.mips:
        mips.append(halved(mips[-1]))
    assert [mip.shape[:2] for mip in mips] == [(13, 22), (6, 11), (3, 5), (1, 2), (1, 1)]
    expected = np.concatenate([mip.reshape(-1, 7) for mip in mips])
    # Half a step of 16 bits for each mip. The sky's steps follow its values, and not its peak.
    step = np.where(knee > 0, 12 * (abs(expected) + knee), high - low) / 65535
    assert_within(actual, expected, 2.5 * step + 1e-12 * abs(expected))
    assert_within(means, fractions[: 13 * 22].mean(axis=0), 1e-6)
    assert_within(
        weights, [*np.ptp(maps["color"], axis=(0, 1)) / 255, high[3] - low[3], 1, 0, 0], 1e-6
    )


@pytest.mark.one_tier_on_a_cpu
def test_samples_are_those_of_the_stored_bits(tier, texture, path):
    for mip in range(texture.mips):
        expected, bound = decode(path, mip)
        assert_within(texture.sample(centres(*expected.shape[:2]), mip), expected, bound)


@pytest.mark.parametrize(
    ("height", "width", "bpp"),
    more_on_a_gpu(
        [], [(1, 1, 5), (1, 300, 5), (70, 33, 0.5), (64, 64, 2), (50, 90, 5), (40, 40, 64)]
    ),
)
def test_every_layout_decodes_its_bits_within_its_budget(height, width, bpp, tmp_path):
    image = np.random.default_rng(0).random((height, width, 32), np.float32)
    made = compress({"all": image}, bpp=bpp)
    made.save(tmp_path / "file")
    assert made.bpp <= bpp
    for mip in range(made.mips):
        assert_within(made.decode(mip)["all"], *decode(tmp_path / "file", mip))


def test_decode_gives_the_maps_back_in_their_dtypes(texture, monkeypatch):
    monkeypatch.setattr(_texture_texels, "BAND", 1000)
    maps, decoded = material(), texture.decode()
    assert [(k, v.dtype, v.shape) for k, v in decoded.items()] == [
        (k, v.dtype, v.shape) for k, v in maps.items()
    ]
    samples = texture.sample(centres(13, 22)).numpy()
    for name, white in ("color", 255), ("height", 65535):
        assert_within(decoded[name], samples[..., texture.maps[name].channels] * white, 0.51)
    assert np.array_equal(decoded["sky"], samples[..., 4])
    assert np.array_equal(decoded["plain"], maps["plain"])
    assert texture.decode(3)["height"].shape == (1, 2, 1)
    with pytest.raises(IndexError, match="has 0 to 4"):
        texture.decode(5)


@pytest.mark.parametrize(
    ("dtype", "value"),
    more_on_a_gpu(
        [("bool", True)],
        [("uint8", 77), ("uint16", 65533), ("float16", 65504), ("bfloat16", 3), ("float32", 0.3)],
    ),
)
def test_constant_maps_are_exact(dtype, value):
    image = np.full((2, 3), value, getattr(cm, dtype))
    made = compress({"flat": image})
    assert made.decode(1)["flat"].dtype == image.dtype
    assert np.array_equal(made.decode()["flat"], image)


@pytest.mark.parametrize(
    ("address", "filter"),
    more_on_a_gpu(
        [("wrap", "linear"), ("clamp", "nearest")], [("clamp", "linear"), ("wrap", "nearest")]
    ),
)
def test_addressing_and_filtering(texture, path, address, filter):
    rng = np.random.default_rng(1)
    uv, lod = rng.uniform(-1.5, 2.5, (200, 2)).astype("f"), rng.uniform(-1, 5, 200).astype("f")
    level = np.clip(lod, 0, 4)
    inside = uv % 1 if address == "wrap" else np.clip(uv, 0, 1)
    expected = 0
    for mip in range(5):
        image = np.dstack(decode(path, mip))
        shares = []
        for place, size in zip(inside.T[::-1], image.shape[:2], strict=True):
            taps = np.arange(-1, size + 1)
            distance = abs(place[:, None] * size - 0.5 - taps)
            tent = np.maximum(1 - distance, 0)
            weights = tent if filter == "linear" else np.eye(size + 2)[distance.argmin(1)]
            texel = taps % size if address == "wrap" else np.clip(taps, 0, size - 1)
            shares.append(weights @ np.eye(size)[texel])
        blend = np.maximum(1 - abs(level - mip), 0) if filter == "linear" else level.round() == mip
        expected += np.einsum("n,ny,nx,yxc->nc", blend, *shares, image)
    expected, bound = np.split(expected, 2, axis=1)
    options = {"address": address, "filter": filter}
    assert_within(texture.sample(uv, lod, **options), expected, bound + 1e-5 * abs(expected))

    end = 0 if address == "wrap" else 1
    wild = [[np.nan, np.inf], [-np.inf, 1e30], [0.25, np.nan]], [np.nan, np.inf, -1e30]
    tame = [[0, end], [0, end], [0.25, 0]], [0.0, 4, 0]
    assert np.array_equal(texture.sample(*wild, **options), texture.sample(*tame, **options))


def test_sample_keeps_leading_axes_and_works_first_under_jit(texture, path):
    loaded, uv = cm.load(path), centres(3, 5).astype(np.float32)
    expected, bound = decode(path, 2)
    assert_within(cm.jit(lambda x: loaded.sample(x, 2))(uv), expected, bound)
    assert_within(loaded.sample(uv[1, 2], 2), expected[1, 2], bound[1, 2])
    assert texture.sample(np.zeros((0, 2))).shape == (0, 7)
    assert texture.sample(uv, 1e300).shape == (3, 5, 7)


@pytest.mark.one_tier_on_a_cpu
def test_pixels_of_a_kernel_read_different_textures(tier, texture, path, tmp_path):
    other = compress({"mask": np.arange(24, dtype=np.uint8).reshape(4, 6) * 10}, bpp=12, seed=1)
    other.save(tmp_path / "other")
    kernel = cm.Kernel(
        """
        float y[7];
        if (i == 0) direct(vec2(1.4, 0.6), 1.0, y); else listed(ids[i], vec2(1.4, 0.6), 0.0, y);
        for (int k = 0; k < 7; k++) out[7 * i + k] = y[k];
        """,
        {"direct": texture, "listed": TextureSampler([other, texture], address="clamp")},
    )
    out = cm.empty((5, 7), cm.float32)
    pickle.loads(pickle.dumps(kernel))(5, ids=np.int32([0, 0, 1, 2, -1]), out=out)
    with pytest.raises(IndexError, match="id 2"):
        cm.synchronize()
    assert_within(out[0], *(each[3, 4] for each in decode(path, 1)))
    assert_within(out[1], *(np.pad(each[2, -1], (0, 6)) for each in decode(tmp_path / "other", 0)))
    assert_within(out[2], *(each[7, -1] for each in decode(path, 0)))
    assert np.isnan(out[3:].numpy()).all()


def test_a_debug_kernel_reads_the_last_bits_of_the_grids(tmp_path):
    made = compress({"ramp": np.arange(192, dtype=np.uint8).reshape(8, 8, 3)})
    made.save(tmp_path / "file")
    body = "float y[3]; ramp(vec2(0.99), 3.0, y); out[0] = y[2];"
    out = cm.empty(1, cm.float32)
    cm.Kernel(body, {"ramp": made}, debug=True)(1, out=out)
    assert_within(out[0], *(each[0, 0, 2] for each in decode(tmp_path / "file", 3)))


def test_attributes(texture, path):
    _, tensors = read_file(path)
    assert (texture.width, texture.height, texture.channels, texture.mips) == (22, 13, 7, 5)
    height = texture.maps["height"]
    assert (height.dtype, height.shape, height.channels) == (np.uint16, (13, 22, 1), slice(3, 4))
    assert texture.bpp <= 12
    assert 0 <= 8 * tensors["grids"].nbytes - round(texture.bpp * 13 * 22) < 32
    assert texture.nbytes == sum(v.nbytes for k, v in tensors.items() if k != "channels")
    assert repr(texture).startswith("<NeuralTexture 22x13, 5 mips, ")
    assert compress(material(), mips=False).mips == 1


def test_copies_store_the_same_bytes(texture, path, tmp_path):
    for other in cm.load(path), pickle.loads(pickle.dumps(texture)), copy.copy(texture):
        other.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == path.read_bytes()
    assert b"graphics._" not in pickle.dumps(TextureSampler(texture))


def test_a_file_of_version_1_still_decodes():
    """It holds `material()`, untrained, and is never written again."""
    path = DATA / "neural-texture-v1.safetensors"
    stored = cm.load(path)
    assert [*stored.maps] == ["color", "height", "sky", "plain"]
    for mip in 0, 3:
        expected, bound = decode(path, mip)
        assert_within(stored.sample(centres(*expected.shape[:2]), mip), expected, bound)
    assert_within(stored.sample([0.3, 0.7])[:5], [0.4976, 0.5754, 0.4807, 0.4761, 0.0505], 0.02)


def test_loading_needs_no_device(path):
    source = f"""
        import coopml
        print(coopml.load({str(path)!r}))
    """
    assert "22x13" in run_script(source, COOPML_DEVICE="no such device").stdout


def test_training_starts_its_threads_after_the_main_one_has_ended():
    source = """
        import threading

        def work():
            threading.main_thread().join()
            from coopml.graphics._texture import _fit
            print(_fit._on_a_thread(lambda: 6 * 7).result())

        threading.Thread(target=work).start()
    """
    assert run_script(source).stdout.split() == ["42"]


GREY = np.zeros((4, 4), np.uint8)


@pytest.mark.parametrize(
    ("maps", "options", "error", "message"),
    [
        (GREY, {}, TypeError, "dict of images"),
        ({}, {}, ValueError, "no maps"),
        ({1: GREY}, {}, TypeError, "must be a string"),
        ({"a": GREY.astype(int)}, {}, TypeError, "'a' is int64"),
        ({"a": GREY[0]}, {}, ValueError, r"'a' must be .* \(4,\)"),
        ({"a": GREY[:0]}, {}, ValueError, "not empty"),
        ({"a": np.zeros((1, 8193), np.uint8)}, {}, ValueError, "8193x1"),
        ({"a": GREY[:2], "b": GREY, "c": GREY}, {}, ValueError, "'a' is 4x2, but map 'b' is 4x4"),
        ({"a": GREY, "b": np.zeros((4, 4, 32))}, {}, ValueError, "not 33"),
        ({"a": GREY, "b": np.diag([1, 2, np.nan, 4])}, {}, ValueError, "'b' holds NaN"),
        ({"a": np.diag([1, -np.inf])}, {}, ValueError, "'a' holds NaN, infinity"),
        ({"a": np.diag([1, 1e300])}, {}, ValueError, "beyond"),
        ({"a": GREY}, {"bpp": np.nan}, ValueError, "bpp"),
        ({"a": GREY}, {"bpp": 0}, ValueError, "bpp"),
        ({"a": GREY}, {"steps": 0}, ValueError, "steps"),
        ({"a": GREY}, {"mips": 1}, TypeError, "True or False"),
        ({"a": GREY}, {"seed": -1}, ValueError, "seed"),
    ],
)
def test_compress_refuses(maps, options, error, message):
    with pytest.raises(error, match=message):
        compress(maps, **options)


def test_sampling_refuses(texture):
    with pytest.raises(ValueError, match=r"uv must be \(\.\.\., 2\)"):
        texture.sample(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="does not broadcast"):
        texture.sample(np.zeros((4, 2)), np.zeros(3))
    with pytest.raises(ValueError, match="'wrap' or 'clamp', not 'mirror'"):
        texture.sample([0, 0], address="mirror")
    with pytest.raises(ValueError, match="1 to 14 textures"):
        TextureSampler([])
    with pytest.raises(ValueError, match="not 6 with 192"):
        TextureSampler([compress({"wide": np.zeros((1, 1, 32), np.uint8)})] * 6)
    with pytest.raises(TypeError, match="not str"):
        TextureSampler(["wood"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d, t: d["layout"].update(width=0), "width is 0"),
        (lambda d, t: d["maps"].pop(), "do not have its 7 channels"),
        (lambda d, t: d["maps"][1].update(name="color"), "two maps"),
        (lambda d, t: d["maps"][0].update(dtype="object"), "is object"),
        (lambda d, t: d["maps"][0].update(shape=[13, 22, "3"]), "does not fit"),
        (lambda d, t: d["decoder"].pop(), "does not give"),
        (lambda d, t: d["decoder"][0].update(activation="magic"), "magic"),
        (lambda d, t: t.update(grids=t["grids"][1:]), "'grids' is U32"),
        (lambda d, t: t["channels"].fill(np.nan), "ranges"),
        (lambda d, t: t["channels"][0].fill(2), "ranges"),
        (lambda d, t: t["decoder.1.bias"].fill(np.inf), "infinity"),
    ],
)
def test_a_damaged_file_is_refused(path, tmp_path, damage, message):
    header, tensors = read_file(path)
    del header["crc32"]
    damage(header["object"], tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "bad", {"coopml": json.dumps(header)})
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        cm.load(tmp_path / "bad")


@on_a_gpu
def test_five_rgba_maps_of_a_ragged_size_round_trip(tmp_path):
    u, v = np.moveaxis(centres(600, 1000), -1, 0)
    layers = np.dstack([np.sin(90 * u + 9 * np.sin(20 * v)), np.cos(150 * u * v), u > v])
    mixed = layers @ np.random.default_rng(0).uniform(-40, 40, (3, 20)) + 128
    maps = {f"map{k}": mixed[..., 4 * k : 4 * k + 4].astype(np.uint8) for k in range(5)}
    maps["map4"][..., 3] = 255
    NeuralTexture.compress(maps, steps=1500, progress=False).save(tmp_path / "file")
    assert (tmp_path / "file").stat().st_size < 600 * 1000 * 5 / 8 + 40_000

    loaded = cm.load(tmp_path / "file")
    before = cm.get_device().memory().in_use
    expected = np.dstack([*maps.values()])
    for mip, least in enumerate([35, 32, 30]):
        actual = np.dstack([*loaded.decode(mip).values()])
        assert psnr(actual, expected) > least
        assert (actual[..., -1] == 255).all()
        expected = halved(expected) if mip < 2 else None
    cm.synchronize()
    # The decoder has a copy for each tier. At a byte each, the features alone would take 1 MB.
    assert cm.get_device().memory().in_use - before < loaded.nbytes + 400_000


@on_a_gpu
def test_a_high_range_map_keeps_its_dark_parts():
    u, v = np.moveaxis(centres(128, 128), -1, 0)
    sky = 0.5 + 0.3 * np.sin(20 * u) * v + 5e4 * np.exp(-4000 * ((u - 0.3) ** 2 + (v - 0.6) ** 2))
    decoded = NeuralTexture.compress({"sky": sky}, steps=2000, progress=False).decode()["sky"]
    assert np.median(abs(decoded / sky - 1)) < 0.05
    assert decoded.max() > sky.max() / 2
