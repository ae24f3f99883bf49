"""Folders of images, and `coopml texture`."""

import json
import os
import re
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import coopml as cm
from coopml._cli import main
from coopml.graphics import NeuralTexture, _images, read_maps
from coopml.graphics._texture import _texture
from textures import untrained, write_png

Image = pytest.importorskip("PIL.Image")
RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, (13, 22, 4), np.uint8)
WORDS = RNG.integers(0, 65536, (13, 22, 4), np.uint16)


def assert_maps(folder, **expected):
    maps = read_maps(folder)
    assert maps.keys() == expected.keys()
    for name, image in expected.items():
        np.testing.assert_array_equal(maps[name], image, name, strict=True)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "material"
    folder.mkdir()
    Image.fromarray(BYTES).save(folder / "Color.PNG")
    Image.fromarray(BYTES[..., 0]).save(folder / "rugosité.tga")
    Image.fromarray(WORDS[..., :1].squeeze()).save(folder / "height.png")
    Image.new("L", (22, 13), 128).save(folder / "metal.jpg")
    (folder / "notes.txt").write_text("no image")
    (folder / "._Color.PNG").write_text("no image")
    (folder / "old.png").mkdir()
    return folder


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(_texture, "fit", untrained)


def texture(*arguments):
    return main(["texture", *map(str, arguments)])


def test_palettes_bits_and_inks_become_colours(tmp_path):
    pytest.importorskip("tifffile")
    palette, indices = BYTES[0, :4], BYTES[..., 0] % 4
    indexed = Image.fromarray(indices)
    indexed.putpalette(palette[:, :3].tobytes())
    indexed.save(tmp_path / "a.png", transparency=palette[:, 3].tobytes())
    indexed.save(tmp_path / "b.tif")
    Image.fromarray(indices > 1).save(tmp_path / "c.png")
    Image.fromarray(indices > 1).save(tmp_path / "d.TIFF")
    Image.new("CMYK", (22, 13), (255, 0, 55, 0)).save(tmp_path / "e.tif")
    Image.fromarray(BYTES[..., :2]).save(tmp_path / "f.tga")
    Image.fromarray(indices).save(tmp_path / "g.png", transparency=2)
    mask = (indices > 1) * np.uint8(255)
    assert_maps(
        tmp_path,
        a=palette[indices],
        b=palette[indices, :3],
        c=mask,
        d=mask,
        e=np.full((13, 22, 3), [0, 255, 200], np.uint8),
        f=BYTES[..., :2],
        g=np.dstack([indices, (indices != 2) * np.uint8(255)]),
    )


def test_deep_files_keep_their_depth(tmp_path):
    pytest.importorskip("imagecodecs")
    write = pytest.importorskip("tifffile").imwrite
    for channels in 1, 2, 3, 4:
        write_png(tmp_path / f"png{channels}.png", WORDS[..., :channels])
    rgb, grey, floats = WORDS[..., :3], WORDS[..., 0], WORDS[..., :3] / np.float32(7)
    write(tmp_path / "lzw.tif", rgb, photometric="rgb", compression="lzw", byteorder=">")
    write(tmp_path / "planes.tif", np.moveaxis(rgb, -1, 0), photometric="rgb", planarconfig=2)
    write(tmp_path / "negative.tif", grey, photometric="miniswhite")
    write(tmp_path / "floats.tif", floats, photometric="rgb")
    write(tmp_path / "extra.tif", BYTES, photometric="rgb", extrasamples=["unspecified"])
    write(tmp_path / "inks.tif", WORDS * np.uint16([1, 1, 1, 0]), photometric="separated")
    pngs = {"png1": grey, "png2": WORDS[..., :2], "png3": rgb, "png4": WORDS}
    tiffs = {"lzw": rgb, "planes": rgb, "negative": ~grey, "floats": floats, "inks": ~rgb}
    write(tmp_path / "float_inks.tif", np.full((13, 22, 4), 0.25, "f4"), photometric="separated")
    tiffs["float_inks"] = np.full((13, 22, 3), 0.75**2, np.float32)
    assert_maps(tmp_path, **pngs, **tiffs, extra=BYTES)


def test_grey_files_keep_their_alpha(tmp_path):
    write, grey = pytest.importorskip("tifffile").imwrite, WORDS[..., 0]
    write(tmp_path / "a.tif", WORDS[..., :2], photometric="miniswhite", extrasamples=["unassalpha"])
    Image.fromarray(grey).save(tmp_path / "b.png", transparency=int(grey[0, 0]))
    keyed = np.where(grey == grey[0, 0], 0, 65535).astype(np.uint16)
    assert_maps(tmp_path, a=np.dstack([~grey, WORDS[..., 1]]), b=np.dstack([grey, keyed]))


@pytest.mark.parametrize(
    ("bits", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)]
)
def test_a_transparent_colour_becomes_alpha_at_any_depth(bits, channels, tmp_path):
    stored, dtype = WORDS[..., :channels] >> (16 - bits), np.uint16 if bits == 16 else np.uint8
    key, white = stored[0, 1] | 1, np.iinfo(dtype).max
    stored[0, 1] = key
    write_png(tmp_path / "a.png", stored, bits, before=[b"tRNS" + key.astype(">u2").tobytes()])
    expected = np.dstack([stored * (white // (2**bits - 1)), (stored != key).any(-1) * white])
    assert_maps(tmp_path, a=expected.astype(dtype))


def test_written_images_read_back_exactly(tmp_path):
    pytest.importorskip("imagecodecs")
    images = {f"{x.dtype}_{n}": x[..., :n] for x in (BYTES, WORDS) for n in (2, 3, 4)}
    images |= {"grey": WORDS[..., 0], "wide": np.dstack([BYTES, BYTES]), "float": BYTES[..., 0] / 7}
    images["half"] = BYTES[..., :2].astype(np.float16)
    for name, file in _images.file_names(images).items():
        (tmp_path / file).write_bytes(_images.encode_image(images[name]))
    assert_maps(tmp_path, **images)


def test_files_with_one_stem_keep_their_suffixes(tmp_path):
    for name in "a.png", "a.tga", "a.png.bmp", "b.png":
        Image.fromarray(BYTES[..., 0]).save(tmp_path / name)
    assert [*read_maps(tmp_path)] == ["a.png", "a.png.bmp", "a.tga", "b"]
    assert [*read_maps(tmp_path, exclude=["A.P*"])] == ["a", "b"]


def test_idle_channels_go_only_when_there_are_too_many(tmp_path):
    grey = Image.fromarray(BYTES[..., 0]).convert("RGBA")
    for k in range(8):
        grey.save(tmp_path / f"grey{k}.png")
    assert read_maps(tmp_path)["grey0"].shape == (13, 22, 4)
    Image.fromarray(BYTES).save(tmp_path / "color.png")
    assert_maps(tmp_path, color=BYTES, **{f"grey{k}": BYTES[..., 0] for k in range(8)})


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    write_png(tmp_path / "normal.png", WORDS)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(cm.CoopmlError, match=r"`images` extra.*pip install"):
        read_maps(tmp_path)


def test_compress_info_and_decompress(folder, tmp_path, capsys, no_training):
    file, out = tmp_path / "material.ntex", tmp_path / "new" / "maps"
    assert texture("compress", folder, "-o", file, "--bpp", 12) == 0
    report = capsys.readouterr().out
    assert "Left out: notes.txt\n" in report

    assert texture("info", file, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["bytes"], facts["width"], facts["mips"]) == (file.stat().st_size, 22, 5)
    assert facts["maps"][1] == {"name": "height", "dtype": "uint16", "channels": 1}

    assert texture("decompress", file, "-o", out) == 0
    assert_maps(out, **cm.load(file).decode())
    assert re.search(r"^metal .* inf dB", report, re.MULTILINE)
    for name, original in ("Color", BYTES / 255), ("height", WORDS[..., 0] / 65535):
        image = read_maps(out)[name]
        error = np.mean((image / np.iinfo(image.dtype).max - original) ** 2)
        assert re.search(rf"^{name} .* {-10 * np.log10(error):.2f} dB", report, re.MULTILINE)

    assert texture("decompress", file, "-o", out, "--mip", 1) == 1
    assert "--force" in capsys.readouterr().err
    assert texture("decompress", file, "-o", out, "--mip", 1, "--force") == 0
    assert read_maps(out)["rugosité"].shape == (6, 11)
    assert texture("decompress", file, "-o", out, "--mip", 5) == 1


def test_map_names_stay_inside_the_folder(tmp_path, no_training):
    names = ["../up", str(tmp_path / "absolute"), "", "nul", "A", "a", "é" * 300]
    NeuralTexture.compress(dict.fromkeys(names, BYTES[..., 0]), 12).save(tmp_path / "file")
    assert texture("decompress", tmp_path / "file", "-o", tmp_path / "out") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "out"]
    assert len({name.lower() for name in read_maps(tmp_path / "out")} - {"nul"}) == len(names)


@pytest.mark.parametrize(
    ("spoil", "output", "message"),
    [
        (lambda f: Image.new("L", (4, 4)).save(f / "ao.png"), "file", r"ao\.png is 4x4, but"),
        (lambda f: os.truncate(f / "Color.PNG", 200), "file", r"cannot read .*Color\.PNG"),
        (lambda f: (f / "empty.jpg").touch(), "file", r"cannot read .*empty\.jpg"),
        (lambda f: [p.unlink() for p in f.iterdir() if p.is_file()], "file", "holds no image"),
        (lambda f: (f / "link.png").symlink_to("nowhere"), "file", r"cannot read .*link\.png"),
        (lambda f: (f / "ao.exr").touch(), "file", r"cannot read ao\.exr"),
        (lambda f: None, "missing/file", "cannot write .*No such file"),
        (lambda f: None, "material", "cannot write .*directory"),
        (lambda f: None, "material/height.png", "one of the maps"),
    ],
)
def test_mistakes_are_found_before_training(folder, capsys, monkeypatch, spoil, output, message):
    monkeypatch.delattr(_texture, "fit")
    spoil(folder)
    assert texture("compress", folder, "-o", folder.parent / output) == 1
    assert re.search(message, capsys.readouterr().err)


def test_an_interrupted_run_leaves_the_old_file_alone(folder, tmp_path, monkeypatch, no_training):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert texture("compress", folder, "-o", tmp_path / "file") == 130
    assert (tmp_path / "file").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "material"]


def test_info_refuses_other_files(tmp_path, capsys):
    cm.nn.Linear(2, 2).save(tmp_path / "file")
    assert texture("info", tmp_path / "file") == 1
    assert "holds no texture" in capsys.readouterr().err


def test_export_writes_a_shader_and_its_data(folder, tmp_path, no_training, capsys):
    file = tmp_path / "wall.bin"
    assert texture("compress", folder, "-o", file, "--bpp", 12) == 0
    stored, data = cm.load(file), tmp_path / "out.bin"
    options = "--name", "wall", "--filter", "linear", "--address", "clamp", "--binding", 3, "-f"
    for suffix, method in ("glsl", stored.to_glsl), ("slang", stored.to_hlsl):
        assert texture("export", file, "-o", tmp_path / f"out.{suffix}", *options) == 0
        source, weights = method("wall", filter="linear", address="clamp", binding=3)
        assert ((tmp_path / f"out.{suffix}").read_text(), data.read_bytes()) == (source, weights)

    assert texture("export", file, "-o", tmp_path / "out.hlsl") == 0  # The data is the same.
    (tmp_path / "out.hlsl").unlink()
    data.write_bytes(b"old")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=[None, OSError("the disk is full")]))
        assert texture("export", file, "-o", tmp_path / "out.hlsl", "-f") == 1
    assert data.read_bytes() == b"old"

    before = {*tmp_path.iterdir()}
    for output, *more, text in [
        ("out.hlsl", "out.bin exists"),
        ("wall.glsl", "--force", "is one of the inputs"),
        ("new.txt", "must end in"),
        ("new.hlsl", "--cooperative", "only for a .glsl"),
        ("new.glsl", "--name", "2d", "cannot name"),
        ("missing/new.glsl", "cannot write"),
    ]:
        assert texture("export", file, "-o", tmp_path / output, *more) == 1
        assert text in capsys.readouterr().err
    assert {*tmp_path.iterdir()} == before
