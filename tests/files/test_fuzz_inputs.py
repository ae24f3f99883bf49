"""Other programs' files, damaged: images, .npy and .npz, and JSON configurations."""

import copy
import io
import json
import random
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

from coopml import nn
from coopml._cli._numpy_files import read_arrays
from coopml.graphics import NeuralBRDF, read_maps
from coopml.graphics._images import encode_image
from fuzzing import allocating_less_than, alter_json, damaged, outcome, rounds

PICTURE = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
CONFIG = {
    "loss": {"otype": "L2"},
    "optimizer": {
        "otype": "Ema",
        "decay": 0.9,
        "nested": {"otype": "ExponentialDecay", "decay_start": 2, "nested": {"beta1": 0.5}},
    },
    "encoding": {
        "otype": "Composite",
        "nested": [
            {"otype": "DenseGrid", "n_dims_to_encode": 1, "n_levels": 2, "base_resolution": 4},
            {"otype": "HashGrid", "n_dims_to_encode": 1, "n_features": 4, "per_level_scale": 2},
            {"otype": "Frequency", "n_frequencies": 2},
        ],
    },
    "network": {"n_neurons": 4, "n_hidden_layers": 1, "activation": "ReLU"},
}


def picture_as(name):
    if name.startswith("deep"):
        return encode_image(PICTURE.astype(np.uint16 if name.endswith("png") else np.float32))
    stream = io.BytesIO()
    Image.fromarray(PICTURE).save(stream, Image.registered_extensions()[name[name.index(".") :]])
    return stream.getvalue()


@rounds(25, 1500)
@pytest.mark.filterwarnings("ignore")  # The decoders warn of what they pass over.
@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.tga", "a.tif", "a.bmp", "a.webp", "deep.png", "deep.tif"]
)
def test_a_damaged_image_is_read_or_named(name, count, tmp_path):
    rng, whole, refused = random.Random(0), picture_as(name), 0
    (tmp_path / name).write_bytes(whole)
    (clean,) = read_maps(tmp_path).values()
    for _ in range(count):
        (tmp_path / name).write_bytes(damaged(whole, rng))
        with allocating_less_than(2**26):
            maps = outcome(read_maps, tmp_path)
        if isinstance(maps, ValueError):
            assert name in str(maps)
            refused += 1
        elif name.endswith("png"):  # Only this format has checksums.
            np.testing.assert_array_equal(*maps.values(), clean)
    assert refused


@pytest.mark.parametrize(
    ("options", "tags"),
    [
        ({"rowsperstrip": 1}, {"ImageLength": 6}),
        ({"rowsperstrip": 1, "compression": "zlib"}, {"ImageLength": 6}),
        ({"photometric": "separated"}, {"ImageLength": 6, "RowsPerStrip": 6}),
        ({"tile": (16, 16)}, {"ImageWidth": 17}),
        ({"tile": (16, 16), "compression": "zlib"}, {"TileWidth": 8192, "TileLength": 8192}),
        ({"compression": "lzw"}, {"ImageWidth": 8192, "ImageLength": 8192, "RowsPerStrip": 8192}),
        ({"compression": "zlib"}, {"StripByteCounts": 2**30}),
        ({"compression": "zlib"}, {"StripByteCounts": 0}),
    ],
)
def test_a_tiff_cannot_claim_more_than_it_holds(options, tags, tmp_path):
    picture = np.dstack([PICTURE, PICTURE[..., 0]])
    tifffile.imwrite(tmp_path / "a.tif", picture, **{"photometric": "rgb"} | options)
    assert read_maps(tmp_path)["a"].shape[:2] == (5, 7)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")
    with pytest.raises(ValueError, match=r"a\.tif: (it is cut short|corrupted)"):
        read_maps(tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_premultiplied_colours_are_divided_by_their_alpha(dtype, tmp_path):
    scale = np.iinfo(dtype).max // 255
    stored = np.array([[[10, 20, 51, 51], [0, 0, 0, 0], [1, 2, 3, 255]]], dtype) * scale
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    expected = np.array([[[50, 100, 255, 51], [0, 0, 0, 0], [1, 2, 3, 255]]]) * scale
    np.testing.assert_array_equal(read_maps(tmp_path)["a"], expected)


def test_premultiplied_floats_are_divided_too_and_keep_their_range(tmp_path):
    stored = np.float32([[[0.25, 0.5, 3, 0.5], [1, 0, 0, 0]]])
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    assert read_maps(tmp_path)["a"].tolist() == [[[0.5, 1, 6, 0.5], [1, 0, 0, 0]]]


def test_a_16k_map_is_told_the_limit(tmp_path):
    data = bytearray(picture_as("a.tga"))
    data[12:16] = np.array([16384, 16384], "<u2").tobytes()
    (tmp_path / "a.tga").write_bytes(data)
    with pytest.raises(ValueError, match=r"a\.tga: .*a side is at most 8192"):
        read_maps(tmp_path)


def test_a_folder_of_too_many_images_is_refused_unread(tmp_path):
    for number in range(33):
        (tmp_path / f"{number}.png").touch()
    with pytest.raises(ValueError, match="33 images, and a texture has at most 32 channels"):
        read_maps(tmp_path)


@rounds(150, 5000)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_numpy_file_is_read_or_named(save, count, tmp_path):
    rng, path = random.Random(0), tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, np.ones((20, 3), np.float32))
    whole = path.read_bytes()
    for _ in range(count):
        path.write_bytes(damaged(whole, rng))
        found = outcome(read_arrays, path, "x")
        if isinstance(found, ValueError):
            assert path.name in str(found)
        elif save is np.save:
            assert found["x"].nbytes == 240
        else:  # An archive has checksums.
            assert found["x"].tolist() == [[1, 1, 1]] * 20


@pytest.mark.parametrize("rows", [2**10, 2**50])
def test_an_archive_cannot_claim_more_than_it_holds(rows, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("w1.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 16, 16)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match=r"a\.npz"):
        NeuralBRDF.from_npz(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"a\.npz is cut short"):
        read_arrays(tmp_path / "a.npz")


@rounds(60, 5000)
def test_an_altered_configuration_builds_or_is_a_value_error(count, tmp_path):
    values = [None, True, "", "2", "Grid", "SGD", "Composite", [], {}, [{}], -1, 0, 1, 3, 0.5]
    values += [2**31, 2**63, 10**400, 1e308, 1e-320, float("nan"), float("inf")]
    rng, path, built = random.Random(0), tmp_path / "config.json", 0
    for _ in range(count):
        config = copy.deepcopy(CONFIG)
        alter_json(config, values, rng)
        data = json.dumps(config).encode()
        path.write_bytes(damaged(data, rng) if rng.random() < 0.2 else data)
        built += isinstance(outcome(nn.from_config, path, 3, 2), nn.Trainer)
    assert count / 20 < built < count / 2
