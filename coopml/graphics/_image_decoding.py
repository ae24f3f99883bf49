"""One image file as an array, at its full depth."""

import importlib
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ._texture._layout import LARGEST_SIDE, MOST_CHANNELS

_FORMATS = ("PNG", "JPEG", "TGA", "TIFF", "BMP", "WEBP")
_PNG, _TIFFS = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _JPEG_PICTURES = 0x0112, 0xB002  # tags
_MOST_PAGES = 64  # More than any chain of mips. A damaged file's pages may form a loop.


def read_image(path: Path) -> NDArray[Any]:
    if not path.is_file():
        raise ValueError(f"cannot read {path}: it is a broken link, or no ordinary file")
    with path.open("rb") as file:
        start = file.read(26)
    try:
        if start.startswith(_PNG):
            return _read_png(path, bits=start[24], is_grey=start[25] == 0)
        return _read_tiff(path) if start.startswith(_TIFFS) else _read_with_pillow(path)
    except (cm.CoopmlError, MemoryError):
        raise
    except Exception as error:  # Each decoder has exceptions of its own for a damaged file.
        reason = {
            # Pillow refuses a 16K texture before `_check_size` sees it, and calls it an attack.
            "DecompressionBombError": f"it is too large; a side is at most {LARGEST_SIDE}",
            "UnidentifiedImageError": f"it is damaged, or is none of {', '.join(_FORMATS)}",
        }.get(type(error).__name__, error)
        raise ValueError(f"cannot read {path}: {reason}") from None


def is_image(path: Path) -> bool:
    """Whether the contents are those of an image, in any format that Pillow knows."""
    pillow = library("PIL.Image")
    try:
        with pillow.open(path):
            return True
    except Exception as error:
        return isinstance(error, pillow.DecompressionBombError)


def library(name: str) -> Any:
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


def _check_single(count: int) -> None:
    if count > 1:
        raise ValueError("it holds several pages or frames; save each map as a file of its own")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Given a path, Pillow maps the file into memory, and scrambles a TIFF that lies on its side.
    with path.open("rb") as file, library("PIL.Image").open(file, formats=_FORMATS) as image:
        _check_size(*image.size)
        if image.format == "MPO":  # A camera's JPEG.
            kinds = [each["Attribute"]["MPType"] for each in image.mpinfo[_JPEG_PICTURES]]
            _check_single(sum("Thumbnail" not in kind for kind in kinds))
        elif image.format != "TIFF":
            _check_single(getattr(image, "n_frames", 1))
        yield image


def _read_with_pillow(path: Path, page: int = 0) -> NDArray[Any]:
    with _opened(path) as image:
        image.seek(page)
        if image.mode.startswith("I"):
            pixels = np.asarray(image).astype(np.uint16)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(image.convert(mode + "A" * image.has_transparency_data))
        # Pillow turns a TIFF as it decodes it, and then drops the tag.
        return _upright(pixels, image.getexif().get(_ORIENTATION))


def _read_png(path: Path, bits: int, is_grey: bool) -> NDArray[Any]:
    with _opened(path) as image:
        has_key = "transparency" in image.info
        image.verify()  # Decoding alone skips some checksums.
    # Pillow cuts colours to 8 bits, and finds a transparent grey only at that depth.
    if not (has_key and bits != 8 if is_grey else bits == 16):
        return _read_with_pillow(path)
    with _opened(path) as image:
        orientation = image.getexif().get(_ORIENTATION)
    return _upright(library("imagecodecs").png_decode(path.read_bytes()), orientation)


def _read_tiff(path: Path) -> NDArray[Any]:
    tifffile = library("tifffile")
    with tifffile.TiffFile(path) as file:
        # Thumbnails and mips only repeat the picture.
        pages = [each for each in itertools.islice(file.pages, _MOST_PAGES) if not each.is_reduced]
        if not pages:
            raise ValueError("it has no page of full size")
        _check_single(sum(each.imagedepth for each in pages))
        page = pages[0]
        _check_size(page.imagewidth, page.imagelength)
        _check_complete(page, file.filehandle.size)
        kind, bits = getattr(page.photometric, "name", None), page.bitspersample
        is_plain = kind in ("MINISWHITE", "MINISBLACK", "RGB")
        if not isinstance(bits, int) or bits < 8 or (bits == 8 and not is_plain):
            return _read_with_pillow(path, page.index)
        if page.dtype.kind not in "uif" or not (is_plain or kind == "SEPARATED"):
            raise ValueError(f"its {bits}-bit samples are not grey, RGB or CMYK")
        if page.samplesperpixel > MOST_CHANNELS:
            raise ValueError(
                f"its shape is {page.shape}; there are at most {MOST_CHANNELS} channels"
            )
        image: NDArray[Any] = page.asarray()
        if "S" in page.axes:
            image = np.moveaxis(image, page.axes.index("S"), -1)
        image = _upright(image, page.tags.valueof(_ORIENTATION))
    if image.dtype.kind != "f" and not (image.dtype.kind == "u" and bits <= 16):
        if kind == "SEPARATED":
            raise ValueError("its CMYK samples are signed, or have over 16 bits")
        return image.astype(np.float32)
    image = _as_light(image, kind, bits)
    if page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,) and kind != "SEPARATED":
        _divide_by_alpha(image, 3 if kind == "RGB" else 1)
    return image


def _as_light(image: NDArray[Any], kind: str | None, bits: int) -> NDArray[Any]:
    """Grey or RGB, from black at 0 to white at the dtype's largest value, or at 1 for floats."""
    is_float = image.dtype.kind == "f"
    white = 1 if is_float else np.iinfo(image.dtype).max
    if not is_float and bits not in (8, 16):
        image = np.rint(image * np.float32(white / (2**bits - 1))).astype(image.dtype)
    if kind == "SEPARATED":
        colours, shade = white - image[..., :3], white - image[..., 3:4]
        light = colours * shade if is_float else colours.astype(np.uint32) * shade // white
        return np.concatenate([light.astype(image.dtype), image[..., 4:]], axis=-1)
    if kind == "MINISWHITE":
        grey = np.atleast_3d(image)[..., 0]
        grey[...] = white - grey
    return image


def _check_complete(page: Any, file_size: int) -> None:
    """Raises if a TIFF page lacks data.

    The decoders leave black what the file lacks, and read past a plain strip's end.
    """
    pieces = [*zip(page.dataoffsets, page.databytecounts, strict=False)]
    if (
        len(pieces) < math.prod(page.chunked)
        or not all(start > 0 and 0 < size <= file_size - start for start, size in pieces)
        or (page.is_contiguous and sum(page.databytecounts) < page.nbytes)
    ):
        raise ValueError("it is cut short or damaged: it has too little data for its size")


def _divide_by_alpha(image: NDArray[Any], colours: int) -> None:
    """Undoes premultiplied alpha, in place.

    Editors multiply a TIFF's colours by its alpha, and a PNG's never.
    """
    if image.dtype.kind == "f":
        light, opacity = image[..., :colours], image[..., colours, None]
        np.divide(light, opacity, out=light, where=opacity > 0)
        return
    white = np.iinfo(image.dtype).max
    for row in image:
        alpha = row[:, colours, None].astype(np.uint32)
        straight = (row[:, :colours] * np.uint32(white) + alpha // 2) // np.maximum(alpha, 1)
        np.copyto(row[:, :colours], np.minimum(straight, white), "unsafe", where=alpha > 0)


def _upright(image: NDArray[Any], orientation: object) -> NDArray[Any]:
    """Rotates and flips an image by its TIFF or EXIF orientation, as a viewer does."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    down, right = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(image[::down, ::right])
