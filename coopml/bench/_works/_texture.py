"""Compressing a material, and sampling it, as kinds of work."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs
from ._work import Errors, Work

Maps: TypeAlias = Mapping[str, NDArray[Any]]

BPP = 5.0
_SYNTHETIC = "a synthetic material"


@dataclass(frozen=True, eq=False)
class Material:
    """Maps of one size. `name` says where they are from."""

    name: str
    maps: Maps

    def __str__(self) -> str:
        height, width, channels = self.image.shape
        return f"{self.name}, {width}x{height}x{channels}"

    @functools.cached_property
    def image(self) -> NDArray[np.float32]:
        return joined(self.maps)

    def thinned(self, side: int) -> "Material":
        """At most `side` rows and columns, evenly spread."""
        down, across = (math.ceil(size / side) for size in self.image.shape[:2])
        maps = {name: each[::down, ::across] for name, each in self.maps.items()}
        return Material(f"some texels of {self.name}", maps)

    def as_maps(self, image: NDArray[np.float32]) -> Maps:
        """The inverse of `joined`, which rounds to each map's dtype."""
        maps, first = {}, 0
        for name, like in self.maps.items():
            count = np.atleast_3d(like).shape[2]
            values = image[..., first : first + count].reshape(like.shape)
            if like.dtype.kind in "bu":
                values = np.rint(values.clip(0, 1) * _white(like))
            maps[name], first = values.astype(like.dtype), first + count
        return maps

    def psnr(self, maps: Maps) -> float:
        """In dB, over all channels, with white as the peak."""
        error = np.square(joined(maps) - self.image).mean(dtype=np.float64)
        return -10 * math.log10(error) if error else math.inf


@dataclass(frozen=True, kw_only=True)
class TextureWork(Work):
    """Work on mip 0 of a material, at `BPP`. `side` is the size of the synthetic one.

    PyTorch's model trains for `peer_steps` of `peer_batch` texels, and coopml for `steps`.
    """

    side: int
    steps: int | None
    peer_steps: int
    peer_batch: int
    given: Material | None = None

    @property
    def material(self) -> Material:
        return self.given or synthetic_material(self.side)

    def _subject(self) -> str:
        return str(self.given or f"{_SYNTHETIC}, {self.side}x{self.side}x9")


@dataclass(frozen=True, kw_only=True)
class Compression(TextureWork):
    """A whole compression. coopml takes the fewest steps of `ladder` that match the peer."""

    rows: int = field(default=1, init=False)
    ladder: tuple[int, ...]

    unit = "M texels/s"

    def __str__(self) -> str:
        return f"{self._subject()}, to {BPP:g} bits a texel"

    @property
    def amount(self) -> float:
        return math.prod(self.material.image.shape[:2]) / 1e6

    @property
    def bound(self) -> float:
        """Any one texel may be far off. `errors` rejects a result that has learned nothing."""
        return 2.0

    def inputs(self) -> Inputs:
        return [self.material.image]

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return inputs[0]

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        exact = self.exact(inputs[0].astype(np.float64))
        errors = Errors.between(result, exact)
        flat = np.linalg.norm(exact - exact.mean(axis=(0, 1))) / np.linalg.norm(exact)
        return errors if errors.frobenius < 0.99 * flat else errors._replace(largest=math.inf)


@dataclass(frozen=True, kw_only=True)
class Sampling(TextureWork):
    """The texel under each of `rows` random coordinates.

    The input is those coordinates. For the check, a contender adds its whole decoded image.
    """

    unit = "M samples/s"

    def __str__(self) -> str:
        return f"{self.rows} random texels of {self._subject()}"

    @property
    def amount(self) -> float:
        return self.rows / 1e6

    @property
    def bound(self) -> float:
        """Half an 8-bit step for the decoded image, and as much again for float16."""
        return 1 / 255 / min(float(np.abs(self.material.image).max()), 1)

    def inputs(self) -> Inputs:
        generator, size = np.random.default_rng(0), self.material.image.shape[1::-1]
        # Away from the texels' edges, where rounding would choose the texel.
        within = generator.uniform(0.01, 0.99, (self.rows, 2))
        return [((generator.integers(size, size=(self.rows, 2)) + within) / size).astype("float32")]

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        uv, image = inputs
        x, y = (uv * image.shape[1::-1]).astype(int).T
        return np.asarray(image[y, x])


def joined(maps: Maps) -> NDArray[np.float32]:
    """All channels as (height, width, channels), with an integer map's white at 1."""
    return np.dstack([each.astype(np.float32) / _white(each) for each in maps.values()])


@functools.cache
def synthetic_material(side: int) -> Material:
    """Patches of rough metal in stone. As in real materials, the maps share their causes."""
    generator = np.random.default_rng(0)
    frequencies = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 4 / side

    def noise(smoothness: float) -> NDArray[np.float64]:
        spectrum = np.fft.rfft2(generator.normal(size=(side, side))) / frequencies**smoothness
        values = np.fft.irfft2(spectrum, (side, side))
        return np.asarray((values - values.mean()) / values.std())

    height, tint, grain = noise(2), noise(1.5), noise(1)
    metal = np.clip(0.5 + 8 * (noise(2) - height), 0, 1)
    slopes = np.dstack([*np.gradient(-side / 128 * height)[::-1], np.ones_like(height)])
    shade = 1 + 0.1 * grain + 0.1 * height
    colours = np.array([0.4, 0.37, 0.33]) + np.multiply.outer(metal, (0.3, 0.15, -0.1))
    maps = {
        "color": colours * shade[..., None] + np.multiply.outer(tint, (0.03, 0.01, -0.02)),
        "normal": 0.5 + 0.5 * slopes / np.linalg.norm(slopes, axis=2, keepdims=True),
        "roughness": 0.7 - 0.35 * metal + 0.05 * grain,
        "metalness": metal,
        "displacement": 0.5 + 0.12 * height,
    }
    rounded = {name: np.rint(255 * each.clip(0, 1)).astype(np.uint8) for name, each in maps.items()}
    return Material(_SYNTHETIC, rounded)


def _white(image: NDArray[Any]) -> int:
    return int(np.iinfo(image.dtype).max) if image.dtype.kind == "u" else 1
