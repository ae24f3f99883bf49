"""A folder of image files as named maps, at their full depth, and back."""

from __future__ import annotations

import fnmatch
import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._common import FilePath
from ._image_decoding import is_image, library, read_image
from ._texture._layout import MOST_CHANNELS
from ._texture._maps import check_sizes

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tga", ".tif", ".tiff", ".bmp", ".webp")
# Images that are not read. `is_image` finds further ones by their contents.
_OTHER_SUFFIXES = re.compile(
    r"\.(exr|hdr|rgbe|pic|dpx|cin|dds|ktx2?|basis|astc|pvr|vtf|tx|tex|ptx|rat"  # of renderers
    r"|gif|apng|avif|hei[cf]|jx[lr]|jp[2fx]|j2[ck]|qoi|p[abfgnp]m|pcx|sgi|rgba?|ico|svg"
    r"|ps[bd]|xcf|kra|ora|dng|cr[23]|nef|arw|raw|r8|r16|r32|np[yz])"  # of editors, and bare samples
)
# What some file system refuses or takes for a path, and what would hide a file.
_UNSAFE = re.compile(r'[\0-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)
_LONGEST_STEM = 200  # bytes


def read_maps(folder: FilePath, *, exclude: Iterable[str] = ()) -> dict[str, NDArray[Any]]:
    """The images in a folder, each under its file's stem, as `NeuralTexture.compress` takes them.

    It reads PNG, JPEG, TGA, TIFF, BMP and WebP, and needs the `images` extra. It passes over files
    that are no images, hidden ones, and those whose names match a pattern in `exclude`, such as
    "*preview*". An image in another format, or with several pages or frames, is a ValueError.
    """
    return read_files(find_images(folder, exclude)[0])


def find_images(folder: FilePath, exclude: Iterable[str]) -> tuple[dict[str, Path], list[Path]]:
    """The images by their maps' names, and the other visible files."""
    patterns = [each.casefold() for each in ([exclude] if isinstance(exclude, str) else exclude)]
    images, others, unread = [], [], []
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith(".") or path.is_dir():
            continue
        suffix = path.suffix.lower()
        if any(fnmatch.fnmatchcase(path.name.casefold(), each) for each in patterns):
            others.append(path)
        elif suffix in _SUFFIXES:
            images.append(path)
        elif _OTHER_SUFFIXES.fullmatch(suffix) or (path.is_file() and is_image(path)):
            unread.append(path.name)
        else:
            others.append(path)
    if unread:
        raise ValueError(
            f"cannot read {', '.join(unread)} in {os.fspath(folder)}; save as .png or .tif what "
            "belongs to the material, and exclude the rest"
        )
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
        library("tifffile").imwrite(
            stream,
            image.astype(np.float32) if image.dtype.name == "bfloat16" else image,
            photometric="rgb" if image.shape[2:] in ((3,), (4,)) else "minisblack",
            planarconfig="contig" if image.ndim == 3 else None,
        )
    elif image.dtype == np.uint16 and image.ndim == 3:
        stream.write(library("imagecodecs").png_encode(np.ascontiguousarray(image)))
    else:
        library("PIL.Image").fromarray(image).save(stream, "PNG")
    return stream.getvalue()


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
