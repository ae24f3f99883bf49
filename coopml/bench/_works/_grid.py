"""A hash grid, apart from any library."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

HASH_PRIMES = 1, 2654435761, 805459861


class Grid(NamedTuple):
    """The arguments of `nn.HashGrid`."""

    dims: int
    levels: int
    features: int
    log2_size: int
    base_resolution: int
    scale: float

    def __str__(self) -> str:
        return f"{self.levels}-level {self.dims}-D hash grid"

    @property
    def resolutions(self) -> list[int]:
        """Each level's cells along an axis."""
        return [int(self.base_resolution * self.scale**level) for level in range(self.levels)]

    @property
    def sizes(self) -> list[int]:
        """Each level's entries. One with more vertices than entries is hashed."""
        return [min((cells + 1) ** self.dims, 1 << self.log2_size) for cells in self.resolutions]

    def corners(self, x: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The entries around each point, and their weights, as (rows, levels, corners)."""
        cells, sizes = np.array(self.resolutions), np.array(self.sizes)
        fraction, near = np.modf(x[:, None, None] * cells[:, None, None])
        far = np.array(list(itertools.product((0, 1), repeat=self.dims)))
        vertices, sides = near.astype(np.int64) + far, cells[:, None] + 1
        dense = (vertices * (sides ** np.arange(self.dims))[:, None]).sum(-1)
        hashed = np.bitwise_xor.reduce(vertices * HASH_PRIMES[: self.dims], -1) % sizes[:, None]
        entries = np.where(sides**self.dims > sizes[:, None], hashed, dense)
        weights = np.where(far, fraction, 1 - fraction).prod(-1)
        return entries + (sizes.cumsum() - sizes)[:, None], weights

    def inputs(self, rows: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Points all over the box, in no order, and a table."""
        generator = np.random.default_rng(1)
        table = generator.standard_normal((sum(self.sizes), self.features), np.float32) * 0.1
        return generator.random((rows, self.dims), np.float32), table


def blend(
    table: NDArray[np.float64], entries: NDArray[np.integer], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each row's features, from its `corners`."""
    features: NDArray[np.float64] = np.einsum("rlcf,rlc->rlf", table[entries], weights)
    return features.reshape(len(entries), -1)
