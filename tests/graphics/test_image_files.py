"""A folder's images come back upright and whole, or are refused by name."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from coopml.graphics import NeuralTexture, read_maps
from reference import sample
from textures import write_png

WORDS = sample((2, 3, 4), np.uint16)
BYTES = sample((2, 3, 4), np.uint8)
COLOUR, GREY = BYTES[..., :3], BYTES[..., 0]


def write_every_kind(folder, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    modes = {
        "png": "1 L LA P RGB RGBA I;16",
        "tif": "1 L LA P PA RGB RGBA CMYK YCbCr I;16 I F",
        "jpg": "L RGB CMYK",
        "webp": "RGB RGBA",
    }
    for suffix, names in modes.items():
        for mode in names.split():
            image = Image.fromarray(WORDS[..., 0] if mode == "I;16" else COLOUR)
            if mode == "1":
                image = Image.fromarray(np.array([[1, 1, 0], [1, 0, 0]], bool))
            for compression in ["raw", "tiff_lzw"][: 1 + (suffix == "tif")]:
                path = folder / f"{suffix}-{mode}-{compression}.{suffix}"
                image.convert(mode).save(path, exif=exif, compression=compression)
                yield path
    chunk, tags = [b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")], [(274, "H", 1, orientation)]
    for bits, channels in (2, 1), (4, 1), (16, 1), (16, 2), (16, 3), (16, 4):
        for place in "before", "after":
            path = folder / f"png-{bits}-{channels}-{place}.png"
            write_png(path, WORDS[..., :channels] >> (16 - bits), bits, **{place: chunk})
            yield path
    for name, image, options in [
        ("deep", WORDS, {"photometric": "rgb"}),
        ("planes", np.moveaxis(WORDS, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        ("tiles", WORDS / np.float32(7), {"photometric": "rgb", "tile": (16, 16)}),
        ("jpeg", COLOUR, {"compression": "jpeg"}),
        ("nibbles", GREY >> 4, {"bitspersample": 4}),
    ]:
        tifffile.imwrite(folder / f"{name}.tif", image, extratags=tags, **options)
        yield folder / f"{name}.tif"


def read_every_kind(folder, orientation):
    """One by one, since together they have too many channels."""
    maps = {}
    for path in write_every_kind(folder, orientation):
        maps |= read_maps(folder)
        path.unlink()
    return maps


@pytest.mark.parametrize("orientation", range(2, 9))
def test_every_kind_of_image_is_turned_as_viewers_turn_it(orientation, tmp_path):
    turn = {
        2: np.fliplr,
        3: lambda image: np.rot90(image, 2),
        4: np.flipud,
        5: lambda image: image.swapaxes(0, 1),
        6: lambda image: np.rot90(image, -1),
        7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
        8: np.rot90,
    }[orientation]
    stored, shown = read_every_kind(tmp_path, 1), read_every_kind(tmp_path, orientation)
    for name, image in stored.items():
        assert image.shape[:2] == (2, 3), name
        np.testing.assert_array_equal(shown[name], turn(image), name, strict=True)


@pytest.mark.parametrize("rle", [False, True])
@pytest.mark.parametrize(("origin", "axes"), [(0x00, [0]), (0x10, [0, 1]), (0x20, []), (0x30, [1])])
def test_a_tga_may_start_in_any_corner(origin, axes, rle, tmp_path):
    path = tmp_path / "a.tga"
    Image.fromarray(GREY).save(path, orientation=1, rle=rle)
    data = bytearray(path.read_bytes())
    data[17] = origin
    path.write_bytes(data)
    np.testing.assert_array_equal(read_maps(tmp_path)["a"], np.flip(GREY, axes))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp", "a.jpg", "deep.tif", "volume.tif"])
def test_several_pages_or_frames_are_refused(name, tmp_path):
    path, first, second = tmp_path / name, Image.fromarray(COLOUR), Image.fromarray(~COLOUR)
    if name.startswith("a."):
        first.save(path, "MPO" if name == "a.jpg" else None, save_all=True, append_images=[second])
    else:
        tifffile.imwrite(path, WORDS, photometric="minisblack", volumetric=name == "volume.tif")
    with pytest.raises(ValueError, match=f"{name}: it holds several pages or frames"):
        read_maps(tmp_path)


@pytest.mark.parametrize("image", [GREY, GREY > 127], ids=["grey", "bits"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_tiffs_thumbnail_is_no_page(image, step, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, is_reduced in [(image, 0), (GREY[:1, :2], 1)][::step]:
            file.write(pixels, photometric="minisblack", subfiletype=is_reduced)
    expected = image * np.uint8(255) if image.dtype == bool else image
    np.testing.assert_array_equal(read_maps(tmp_path)["a"], expected)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("height.pgm", "PPM"), ("mask.gif", "GIF"), ("a.EXR", None), ("b.dib", "DIB"), ("c", "PNG")],
)
def test_an_image_that_is_not_read_is_named(name, kind, tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "colour.jfif", "JPEG")
    (tmp_path / "notes.txt").write_text("Photographed: in 2020\n")
    (tmp_path / "scene.bin").write_bytes(WORDS.tobytes())
    Image.fromarray(GREY).save(tmp_path / name, kind) if kind else (tmp_path / name).touch()
    with pytest.raises(ValueError, match=f"cannot read {name} in .*exclude"):
        read_maps(tmp_path)
    assert [*read_maps(tmp_path, exclude=iter([name.lower()]))] == ["colour"]


def test_a_maps_mask_is_not_dropped():
    with pytest.raises(TypeError, match="filled"):
        NeuralTexture.compress({"height": np.ma.masked_less(GREY, 128)})
