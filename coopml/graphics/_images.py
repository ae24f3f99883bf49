"""A folder of image files as named maps, at their full depth, and back."""

import fnmatch
import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._common import FilePath
from ._image_decoding import library, read_image
from ._texture_layout import MOST_CHANNELS
from ._texture_maps import check_sizes

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tga", ".tif", ".tiff", ".bmp", ".webp")
_UNREAD_SUFFIXES = (".exr", ".hdr", ".dds", ".ktx", ".ktx2", ".avif", ".jxl")
# What some file system refuses or takes for a path, and what would hide a file.
_UNSAFE = re.compile(r'[\0-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)
_LONGEST_STEM = 200  # bytes


def read_maps(folder: FilePath, *, exclude: Iterable[str] = ()) -> dict[str, NDArray[Any]]:
    """The images in a folder, each under its file's stem, as `NeuralTexture.compress` takes them.

    It reads PNG, JPEG, TGA, TIFF, BMP and WebP, and needs the `images` extra. It passes over other
    files, hidden ones, and those whose names match a pattern in `exclude`, such as "*preview*".
    A texture in another format, such as EXR, gives a warning unless it is excluded.
    """
    patterns = _patterns(exclude)
    paths, others = find_images(folder, patterns)
    unread = [
        path.name
        for path in others
        if path.suffix.lower() in _UNREAD_SUFFIXES and not _matches(path, patterns)
    ]
    if unread:
        warnings.warn(
            f"read_maps cannot read the format of {', '.join(unread)}; save as PNG or TIFF "
            "what belongs to the material, and exclude the rest",
            stacklevel=2,
        )
    return read_files(paths)


def find_images(folder: FilePath, exclude: Iterable[str]) -> tuple[dict[str, Path], list[Path]]:
    """The images by their maps' names, and the other visible files."""
    patterns = _patterns(exclude)
    images, others = [], []
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith(".") or path.is_dir():
            continue
        if path.suffix.lower() in _SUFFIXES and not _matches(path, patterns):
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


def _patterns(exclude: Iterable[str]) -> list[str]:
    return [each.casefold() for each in ([exclude] if isinstance(exclude, str) else exclude)]


def _matches(path: Path, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(path.name.casefold(), each) for each in patterns)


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
