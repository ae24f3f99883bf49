"""From a material's images to the packed mip chain that training reads, and back."""

import functools
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from .._common import read_glsl
from ._layout import Layout
from ._maps import MOST_VALUE, WHITES, Channels, Image, TextureMap

# Elements that are on the device at a time, on the way in or out.
BAND = 2**24

# A channel whose peak is this far above its typical value is stored on a logarithmic scale.
_HIGH_RANGE = 32
# A 16-bit or float map counts as if it spanned at least this much of 0 to 1.
_LEAST_CONTRAST = 0.25
# Threads that share a channel of a band, each with partial results of its own.
_LANES = 4096

_FUNCTIONS = read_glsl("_texture/texels.glsl")
_BODIES = {
    "texture_survey": """
        vec3 seen = vec3(3e38, -3e38, 0.0);
        for (int k = i; k < band.length(); k += threads) survey(float(band[k]), seen);
        for (int k = 0; k < 3; k++) partials[3 * i + k] = seen[k];
    """,
    "texture_pack": """
        int own = i % channels, channel = first + own;
        Range range = Range(ranges[3 * own], ranges[3 * own + 1], ranges[3 * own + 2]);
        float sum = 0.0;
        for (int k = i; k < band.length(); k += threads) {
            uint code = encode(float(band[k]), range);
            int word = (start + k / channels) * words + channel / 2;
            atomicOr(texels[word], code << channel % 2 * 16);
            sum += float(code);
        }
        partials[i] = sum;
    """,
    "texture_halve": """
        int word = i % words;
        ivec2 at = ivec2(i / words % size.x, i / words / size.x);
        Range a = Range(ranges[6 * word], ranges[6 * word + 1], ranges[6 * word + 2]);
        Range b = Range(ranges[6 * word + 3], ranges[6 * word + 4], ranges[6 * word + 5]);
        vec2 sum = vec2(0.0);
        for (int k = 0; k < 9; k++) {
            ivec2 tap = 2 * at + ivec2(k % 3, k / 3);
            float weight = coverage(at, tap, size, larger);
            if (weight == 0.0) continue;
            uint pair = texels[(source + tap.y * larger.x + tap.x) * words + word];
            sum += weight * vec2(decode(pair & 0xffffu, a), decode(pair >> 16, b));
        }
        texels[start * words + i] = encode(sum.x, a) | encode(sum.y, b) << 16;
    """,
    "texture_centres": """
        uv[2 * i] = (float(i % size.x) + 0.5) / float(size.x);
        uv[2 * i + 1] = (float(top + i / size.x) + 0.5) / float(size.y);
    """,
    "texture_round": "image[i] = uint(values[i] * white + 0.5);",
}


class Prepared(NamedTuple):
    """What `fit` takes, and what makes samples of its decoder's outputs.

    `texels` has the mips in turn, as pairs of 16-bit fractions, in whole words a texel.
    """

    texels: cm.Array
    weights: NDArray[np.float32]
    means: NDArray[np.float32]
    channels: Channels


def prepare(
    images: Mapping[str, Image], maps: Mapping[str, TextureMap], layout: Layout, device: cm.Device
) -> Prepared:
    """Every mip, as 16-bit fractions of each channel's range, two to a word."""
    surveys = [_survey(name, image, device) for name, image in images.items()]
    low, high, knee = np.concatenate(surveys, axis=1)
    bottom = _compress_range(low, knee)
    span = _compress_range(high, knee) - bottom
    words = (layout.channels + 1) // 2
    ranges = np.zeros((2 * words, 3), np.float32)
    ranges[: layout.channels] = np.stack([bottom, span, knee], axis=1)

    sizes = [layout.mip_size(mip) for mip in range(layout.mips)]
    texels = cm.zeros(sum(w * h for w, h in sizes) * words, cm.uint32, device=device)
    means, unit, white = np.empty((3, layout.channels))
    for name, each in maps.items():
        dtype, own = each.dtype, each.channels
        means[own] = _pack(images[name], ranges[own], own.start, words, texels)
        unit[own] = _unit(dtype, span[own], knee[own])
        white[own] = WHITES.get(dtype.name, 1)
    _add_mips(texels, sizes, cm.asarray(ranges, device=device), words)

    weights = np.divide(span, unit, out=np.zeros_like(span), where=span > 0)
    scale, offset = np.where(span > 0, unit, 0), bottom + means * span
    channels = Channels(scale / white, offset / white, knee, low / white, high / white)
    return Prepared(texels, weights.astype(np.float32), means.astype(np.float32), channels)


def texel_centres(size: tuple[int, int], rows: range, device: cm.Device) -> cm.Array:
    """The (rows, width, 2) coordinates of a band of an image of this width and height."""
    uv = cm.empty((len(rows), size[0], 2), cm.float32, device=device)
    _kernel("texture_centres")(uv.size // 2, uv=uv, size=size, top=rows.start)
    return uv


def to_image(values: cm.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Samples as the values of an image, in a dtype that `dtype` holds exactly."""
    if dtype.name not in WHITES:
        return values.astype(cm.float32 if dtype == np.float64 else dtype).numpy()
    image = cm.empty(values.shape, cm.uint8 if dtype == np.bool else dtype, device=values.device)
    _kernel("texture_round")(image.size, values=values, image=image, white=1.0 * WHITES[dtype.name])
    return image.numpy()


def bands(height: int, row_elements: int) -> Iterator[range]:
    rows = max(BAND // row_elements, 1)
    return (range(top, min(top + rows, height)) for top in range(0, height, rows))


def _upload(image: Image, device: cm.Device) -> Iterator[tuple[int, cm.Array]]:
    """Each band, after the number of its first texel."""
    dtype = cm.float32 if image.dtype.name == "float64" else np.dtype(image.dtype.name)
    for rows in bands(len(image), image.size // len(image)):
        with np.errstate(over="ignore"):  # The survey reports it.
            band = cm.asarray(image[rows.start : rows.stop], dtype, device=device)
        yield rows.start * image.shape[1], band


def _survey(name: str, image: Image, device: cm.Device) -> NDArray[np.float64]:
    """The rows `low`, `high` and `knee`, in the image's own units."""
    channels = (*image.shape, 1)[2]
    partials, found = cm.empty((_LANES, channels, 3), cm.float32, device=device), []
    for _, band in _upload(image, device):
        threads = _LANES * channels
        _kernel("texture_survey")(threads, band=band, partials=partials, threads=threads)
        found.append(partials.numpy())
    lows, highs, logarithms = np.concatenate(found, dtype=np.float64).T
    low, high = lows.min(axis=1), highs.max(axis=1)
    peak = np.maximum(-low, high)
    if peak.max() > MOST_VALUE:
        raise ValueError(
            f"map {name!r} holds NaN, infinity or a value beyond {MOST_VALUE:g}; replace those, "
            "with nan_to_num and clip for example"
        )
    typical = np.exp2(logarithms.sum(axis=1) / (image.size // channels))
    is_high_range = (peak > _HIGH_RANGE * typical) & (image.dtype.name not in WHITES)
    # A constant keeps the digits that float32 lacks.
    corner, is_constant = np.asarray(image[0, 0]).astype(np.float64), low == high
    low, high = np.where(is_constant, corner, low), np.where(is_constant, corner, high)
    return np.stack([low, high, np.where(is_high_range, typical, 0)])


def _compress_range(values: NDArray[np.float64], knee: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(knee > 0, np.arcsinh(values / np.maximum(knee, 1)), values)


def _unit(
    dtype: np.dtype[Any], span: NDArray[np.float64], knee: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each channel of a map, the error that counts as much as black for white."""
    widest = span[knee == 0].max(initial=0)
    unit = max(WHITES.get(dtype.name, 1), widest)
    if dtype.itemsize > 1:
        unit = min(unit, widest / _LEAST_CONTRAST)
    return np.where(knee > 0, span, unit)


def _pack(
    image: Image, ranges: NDArray[np.float32], first: int, words: int, texels: cm.Array
) -> NDArray[np.float64]:
    """Add a map's channels to mip 0, and give the means of their fractions."""
    channels, sums = len(ranges), np.zeros(len(ranges))
    partials = cm.empty((_LANES, channels), cm.float32, device=texels.device)
    for start, band in _upload(image, texels.device):
        _kernel("texture_pack")(
            partials.size,
            band=band,
            ranges=ranges,
            texels=texels,
            partials=partials,
            threads=partials.size,
            channels=channels,
            first=first,
            start=start,
            words=words,
        )
        sums += partials.numpy().sum(axis=0, dtype=np.float64)
    return sums / (65535 * (image.size // channels))


def _add_mips(texels: cm.Array, sizes: list[tuple[int, int]], ranges: cm.Array, words: int) -> None:
    source = 0
    for larger, size in pairwise(sizes):
        start = source + larger[0] * larger[1]
        _kernel("texture_halve")(
            size[0] * size[1] * words,
            texels=texels,
            ranges=ranges,
            words=words,
            larger=larger,
            size=size,
            source=source,
            start=start,
        )
        source = start


@functools.cache
def _kernel(name: str) -> cm.Kernel:
    return cm.Kernel(_BODIES[name], header=_FUNCTIONS, name=name)
