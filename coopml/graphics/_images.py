"""A folder of image files as named maps, at their full depth, and back."""

import fnmatch
import importlib
import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ._common import FilePath
from ._texture_layout import LARGEST_SIDE, MOST_CHANNELS
from ._texture_maps import check_sizes

_FORMATS = ("PNG", "JPEG", "TGA", "TIFF", "BMP", "WEBP")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tga", ".tif", ".tiff", ".bmp", ".webp")
_PNG, _TIFFS = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# TIFF's photometric interpretations.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _CMYK = 0, 1, 2, 5
# What some file system refuses or takes for a path, and what would hide a file.
_UNSAFE = re.compile(r'[\0-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)
_LONGEST_STEM = 200  # bytes


def read_maps(folder: FilePath, *, exclude: Iterable[str] = ()) -> dict[str, NDArray[Any]]:
    """The images in a folder, each under its file's stem, as `NeuralTexture.compress` takes them.

    It reads PNG, JPEG, TGA, TIFF, BMP and WebP, and needs the `images` extra. It passes over other
    files, hidden ones, and those whose names match a pattern in `exclude`, such as "*preview*".
    """
    return read_files(find_images(folder, exclude)[0])


def find_images(folder: FilePath, exclude: Iterable[str]) -> tuple[dict[str, Path], list[Path]]:
    """The images by their maps' names, and the other visible files."""
    patterns = [each.casefold() for each in ([exclude] if isinstance(exclude, str) else exclude)]
    images, others = [], []
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith(".") or path.is_dir():
            continue
        is_excluded = any(fnmatch.fnmatchcase(path.name.casefold(), each) for each in patterns)
        if path.suffix.lower() in _SUFFIXES and not is_excluded:
            images.append(path)
        else:
            others.append(path)
    if not images:
        raise ValueError(f"{os.fspath(folder)} holds no image ({', '.join(_SUFFIXES)})")
    if len(images) > MOST_CHANNELS:
        raise ValueError(
            f"{os.fspath(folder)} holds {len(images)} images, and a texture has at most "
            f"{MOST_CHANNELS} channels"
        )
    taken = Counter(name for path in images for name in (path.stem, path.name))
    return {path.stem if taken[path.stem] == 1 else path.name: path for path in images}, others


def read_files(paths: dict[str, Path]) -> dict[str, NDArray[Any]]:
    images = {name: read_image(path) for name, path in paths.items()}
    check_sizes({paths[name].name: image.shape for name, image in images.items()})
    if sum(np.atleast_3d(image).shape[2] for image in images.values()) > MOST_CHANNELS:
        return {name: _without_idle_channels(image) for name, image in images.items()}
    return images


def read_image(path: Path) -> NDArray[Any]:
    if not path.is_file():
        raise ValueError(f"cannot read {path}: it is a broken link, or no ordinary file")
    with path.open("rb") as file:
        start = file.read(26)
    try:
        if start.startswith(_PNG):  # Decoding alone skips some checksums.
            with _library("PIL.Image").open(path, formats=["PNG"]) as png:
                _check_size(*png.size)
                png.verify()
        # Pillow would cut these to 8 bits.
        if start.startswith(_PNG) and start[24:25] == b"\x10" and start[25:] != b"\0":
            return np.asarray(_library("imagecodecs").png_decode(path.read_bytes()))
        if start.startswith(_TIFFS) and (image := _read_tiff(path)) is not None:
            return image
        return _read_with_pillow(path)
    except (cm.CoopmlError, MemoryError):
        raise
    except Exception as error:  # Each decoder has exceptions of its own for a damaged file.
        raise ValueError(f"cannot read {path}: {error}") from None


def file_names(images: dict[str, NDArray[Any]]) -> dict[str, str]:
    """For each map, a name of its own that stays inside a folder on any system."""
    names: dict[str, str] = {}
    for name, image in images.items():
        stem = _UNSAFE.sub("_", name).encode()[:_LONGEST_STEM].decode(errors="ignore")
        stem = f"_{stem}" if not stem or _WINDOWS_DEVICE.fullmatch(stem) else stem
        while stem.casefold() in (Path(other).stem.casefold() for other in names.values()):
            stem += "_"
        names[name] = stem + (".png" if _fits_png(image) else ".tif")
    return names


def encode_image(image: NDArray[Any]) -> bytes:
    """The contents of the file that `file_names` names."""
    stream = io.BytesIO()
    if image.shape[2:] == (1,):
        image = image[..., 0]
    if image.dtype == np.bool:
        image = image * np.uint8(255)
    if not _fits_png(image):
        _library("tifffile").imwrite(
            stream,
            image.astype(np.float32) if image.dtype.name == "bfloat16" else image,
            photometric="rgb" if image.shape[2:] in ((3,), (4,)) else "minisblack",
            planarconfig="contig" if image.ndim == 3 else None,
        )
    elif image.dtype == np.uint16 and image.ndim == 3:
        stream.write(_library("imagecodecs").png_encode(np.ascontiguousarray(image)))
    else:
        _library("PIL.Image").fromarray(image).save(stream, "PNG")
    return stream.getvalue()


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise cm.CoopmlError(
            f"image files need coopml's `images` extra ({error}); run: "
            "pip install pillow tifffile imagecodecs"
        ) from None


def _check_size(width: int, height: int) -> None:
    if max(width, height) > LARGEST_SIDE:
        raise ValueError(f"it is {width}x{height}; a side is at most {LARGEST_SIDE}")


def _read_with_pillow(path: Path) -> NDArray[Any]:
    with _library("PIL.Image").open(path, formats=_FORMATS) as image:
        _check_size(*image.size)
        _library("PIL.ImageOps").exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            grey = np.asarray(image).astype(np.uint16)
            if (key := image.info.get("transparency")) is None:
                return grey
            return np.dstack([grey, (grey != key) * np.uint16(65535)])
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        return np.asarray(image.convert(mode + "A" * image.has_transparency_data))


def _read_tiff(path: Path) -> NDArray[Any] | None:
    """The first page, or None for a kind that Pillow turns into colours without loss."""
    with _library("tifffile").TiffFile(path) as file:
        page = file.pages[0]
        kind, bits = page.photometric, page.bitspersample
        is_plain = kind in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        if not isinstance(bits, int) or bits < 8 or (bits == 8 and not is_plain):
            return None
        if page.dtype.kind not in "uif" or not (is_plain or kind == _CMYK):
            raise ValueError(f"its {bits}-bit samples are not grey, RGB or CMYK")
        _check_size(page.imagewidth, page.imagelength)
        if page.samplesperpixel * page.imagedepth > MOST_CHANNELS:
            raise ValueError(
                f"its shape is {page.shape}; there are at most {MOST_CHANNELS} channels"
            )
        if page.compression not in _library("tifffile").TIFF.DECOMPRESSORS:
            _library("imagecodecs")
        image: NDArray[Any] = page.asarray()
        if "S" in page.axes:
            image = np.moveaxis(image, page.axes.index("S"), -1)
        image = _upright(image, page.tags.valueof("Orientation", 1))
    if image.dtype.kind != "u" or bits > 16:
        return image if image.dtype.kind == "f" else image.astype(np.float32)
    white = np.iinfo(image.dtype).max
    if bits not in (8, 16):
        image = np.rint(image * np.float32(white / (2**bits - 1))).astype(image.dtype)
    if kind == _CMYK:
        light = (white - image[..., :3]).astype(np.uint32) * (white - image[..., 3:4]) // white
        return np.concatenate([light.astype(image.dtype), image[..., 4:]], axis=-1)
    if kind == _WHITE_IS_ZERO:
        grey = np.atleast_3d(image)[..., 0]
        grey[...] = white - grey
    return image


def _upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    """As a viewer shows an image with this orientation of TIFF's and EXIF's."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    down, right = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(image[::down, ::right])


def _without_idle_channels(image: NDArray[Any]) -> NDArray[Any]:
    """Drops an opaque alpha, and two of the three channels of grey that was saved as RGB."""
    if image.ndim == 2 or image.shape[2] > 4:
        return image
    kept = [*range(image.shape[2])]
    white = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    if len(kept) in (2, 4) and (image[..., -1] == white).all():
        kept.pop()
    if len(kept) >= 3 and (image[..., 1:3] == image[..., :1]).all():
        del kept[1:3]
    return image[..., kept if len(kept) > 1 else 0]


def _fits_png(image: NDArray[Any]) -> bool:
    return image.dtype.kind in "bu" and np.atleast_3d(image).shape[2] <= 4
