"""A hash grid in PyTorch."""

from typing import Any

import numpy as np

from ._grid import HASH_PRIMES, Grid


class TorchGrid:
    """All levels and corners in one gather, whose gradient is one `index_add_`."""

    def __init__(self, torch: Any, grid: Grid, table: Any) -> None:
        self._torch, self._table, self._mask = torch, table, (1 << grid.log2_size) - 1
        cells, sizes = np.array(grid.resolutions), np.array(grid.sizes)
        dense = (cells + 1) ** grid.dims <= sizes
        pitches = (cells[:, None] + 1) ** np.arange(grid.dims)
        factors = np.where(dense[:, None], pitches, HASH_PRIMES[: grid.dims])
        self._dense_levels = int(dense.sum())
        # Rows come last, so that every operation runs along a long axis.
        self._cells, self._factors, self._firsts = (
            torch.tensor(each.astype(np.int32), device=table.device)[..., None]
            for each in (cells[:, None], factors[..., None], (sizes.cumsum() - sizes)[:, None])
        )

    def __call__(self, x: Any) -> Any:
        torch, rows, split = self._torch, len(x), self._dense_levels
        position = x.T.contiguous() * self._cells
        near, fraction = position.int(), position.frac()
        # Each is (levels, axes, sides, rows). The products wrap, as the hash wants.
        terms = torch.stack((near, near + 1), 2) * self._factors
        blends = torch.stack((1 - fraction, fraction), 2)
        dense, hashed = (
            _corners(torch.add, terms[:split]),
            _corners(torch.bitwise_xor, terms[split:]),
        )
        entries = torch.cat((dense, hashed & self._mask)) + self._firsts
        values = self._table.index_select(0, entries.view(-1)).view(*entries.shape, -1)
        features = (values * _corners(torch.mul, blends)[..., None]).sum(1)
        return features.transpose(0, 1).reshape(rows, -1)


def _corners(combine: Any, sides: Any) -> Any:
    """(levels, corners, rows), by combining one side of each axis in every way."""
    result, *others = sides.unbind(1)
    for other in others:
        result = combine(result[:, :, None], other[:, None]).flatten(1, 2)
    return result
