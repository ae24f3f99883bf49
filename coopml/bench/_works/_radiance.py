"""A frame of a radiance cache, as a kind of work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ._inputs import Inputs
from ._work import Work

_ROOM = np.array([1.6, 0.9, 1.0])  # It spans -_ROOM to _ROOM.
_EYE = np.array([0, 0, 4.0])
_FIRST_UPDATES = 40


@dataclass(frozen=True, kw_only=True)
class RadianceFrame(Work):
    """An update on `samples` random points of a room's walls, and a query for each pixel.

    The pixels are a view of the room, `width` across, or with `scattered` are in a random order.
    The inputs are their positions, normals and directions, then the samples' and their radiance.
    """

    width: int
    samples: int
    scattered: bool = False

    unit = "M rows/s"
    row_inputs = 3

    def __str__(self) -> str:
        size = f"{self.width}x{self.rows // self.width}{' scattered' * self.scattered}"
        return f"radiance cache, {size} queries and {self.samples} training samples"

    @property
    def amount(self) -> float:
        return self.rows / 1e6

    @property
    def bound(self) -> float:
        """That of a brief fit, not of rounding. A cache that gives the mean is off by 0.44."""
        return 0.3

    def inputs(self) -> Inputs:
        rng, height = np.random.default_rng(0), self.rows // self.width
        down, across = np.divmod(np.arange(self.rows), self.width)
        pixels = np.stack([(across + 0.5) / self.width, (down + 0.5) / height], axis=1)
        queries = _walls(rng.permutation(pixels) if self.scattered else pixels)
        samples = _walls(rng.random((self.samples, 2)))
        return [each.astype(np.float32) for each in (*queries, *samples, self.exact(*samples))]

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(1 + 0.8 * inputs[0] / _ROOM)

    def prepare(self, inputs: Inputs, device: cm.Device) -> Callable[[], cm.Array]:
        arrays = [cm.asarray(each, device=device) for each in inputs]
        cache = cm.graphics.RadianceCache([-_ROOM, _ROOM], device=device)
        for _ in range(_FIRST_UPDATES):
            cache.update(*arrays[3:])

        def frame() -> cm.Array:
            cache.update(*arrays[3:])
            return cache.query(*arrays[:3])

        return frame


def _walls(pixels: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Where rays through these points of the room's open front end; the normals; the ways back."""
    rays = np.column_stack([2 * pixels - 1, np.ones(len(pixels))]) * _ROOM - _EYE
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    lengths = (_ROOM - np.sign(rays) * _EYE) / np.maximum(np.abs(rays), 1e-9)
    normals = -np.sign(rays) * np.eye(3)[lengths.argmin(axis=1)]
    return [_EYE + lengths.min(axis=1, keepdims=True) * rays, normals, -rays]
