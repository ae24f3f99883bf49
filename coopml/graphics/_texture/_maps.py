"""What a texture's maps may be, and which channels are whose."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ._layout import LARGEST_SIDE, MOST_CHANNELS

Image: TypeAlias = cm.Array | NDArray[Any]

# Sums and differences of a few such values still fit float32.
MOST_VALUE = 1e37
# What stands for 1 in each integer dtype.
WHITES = {"bool": 1, "uint8": 255, "uint16": 65535}
DTYPES = (*WHITES, "float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class TextureMap:
    """One of a texture's images: its dtype and shape at mip 0, and its part of a sample."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    channels: slice


class Channels(NamedTuple):
    """From the decoder's outputs to samples. Each field has a number for each channel.

    A sample is `output * scale + offset`; then `knee * sinh` of that, unless `knee` is 0; and then
    clamped to `low` and `high`.
    """

    scale: NDArray[np.float64]
    offset: NDArray[np.float64]
    knee: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def checked_images(maps: Mapping[str, Any]) -> dict[str, Image]:
    if not isinstance(maps, Mapping):
        raise TypeError(
            f"maps must be a dict of images by name, such as {{'color': image}}, not "
            f"{type(maps).__name__}"
        )
    images: dict[str, Image] = {}
    for name, given in maps.items():
        if not isinstance(name, str):
            raise TypeError(f"a map's name must be a string, not {name!r}")
        images[str(name)] = given if isinstance(given, cm.Array) else cm.asnumpy(given)
    return images


def describe_maps(kinds: Mapping[str, tuple[str, tuple[int, ...]]]) -> dict[str, TextureMap]:
    """Checks each map's dtype name and shape, and gives it its channels."""
    maps: dict[str, TextureMap] = {}
    count = 0
    for name, (dtype, shape) in kinds.items():
        if dtype not in DTYPES:
            raise TypeError(f"map {name!r} is {dtype}, and must be uint8, uint16, bool or float")
        if len(shape) not in (2, 3) or min(shape) < 1:
            raise ValueError(
                f"map {name!r} must be (height, width) or (height, width, channels) and not "
                f"empty, but is {shape}"
            )
        if max(shape[:2]) > LARGEST_SIDE:
            raise ValueError(f"map {name!r} is {_size(shape)}; a side is at most {LARGEST_SIDE}")
        first, count = count, count + (*shape, 1)[2]
        maps[name] = TextureMap(np.dtype(getattr(cm, dtype)), shape, slice(first, count))
    if not maps:
        raise ValueError("there are no maps")
    check_sizes({f"map {name!r}": each.shape for name, each in maps.items()})
    if count > MOST_CHANNELS:
        listed = ", ".join(f"{name!r} has {(*each.shape, 1)[2]}" for name, each in maps.items())
        raise ValueError(f"a texture takes {MOST_CHANNELS} channels, not {count}: {listed}")
    return maps


def check_sizes(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Names an image whose size is not the most common one."""
    sizes = {label: _size(shape) for label, shape in shapes.items()}
    listed = [*sizes.values()]
    usual = max(sizes, key=lambda label: listed.count(sizes[label]))
    for label, size in sizes.items():
        if size != sizes[usual]:
            raise ValueError(
                f"{label} is {size}, but {usual} is {sizes[usual]}; resize it, or exclude it"
            )


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]}"
