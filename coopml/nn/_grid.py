"""Grids of learnt features at several resolutions."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core import Array
from .._storage import Description, Reader, Tensors, fields
from ._checks import finite_number, real_array, whole_number
from ._encoding import Encoding, Kind, Part, checked_table_size
from ._layers import Floats, Seed

_INTERPOLATIONS = ("nearest", "linear", "smoothstep")  # in the order of cm_interpolation
_MAX_LEVELS = 128
_MAX_CELLS = 1 << 24  # float32 coordinates tell no more apart
_FIRST_VALUES = 1e-4


class _Grid(Encoding):
    _part_kind: ClassVar[int] = Kind.GRID
    _own_arguments: ClassVar[dict[str, type]] = {}

    def __init__(
        self,
        dims: int,
        levels: int = 16,
        features: int = 2,
        base_resolution: int = 16,
        scale: float = 1.5,
        *,
        interpolation: str = "linear",
        seed: Seed = 0,
        table: Array | ArrayLike | None = None,
    ) -> None:
        levels = whole_number("levels", levels, 1, _MAX_LEVELS)
        base = whole_number("base_resolution", base_resolution, 1, _MAX_CELLS)
        scale = finite_number("scale", scale)
        if scale < 1:
            raise ValueError(f"scale must be 1 or more, not {scale}")
        self._lay_out(dims, features, scale, interpolation, [*_resolutions(levels, base, scale)])
        if table is not None:
            self._hold(_checked_table(table, self._table_shape))
        else:
            values = np.random.default_rng(seed).random(self._table_shape, np.float32)
            values -= 0.5
            values *= 2 * _FIRST_VALUES
            self._hold(values)

    @property
    def resolutions(self) -> tuple[int, ...]:
        """Each level's cells along an axis. It has one more vertex than that."""
        return self._resolutions

    def table(self) -> Floats:
        """A float32 copy of the (entries, features) of all levels, from the coarsest."""
        return np.array(self._values(), np.float32).reshape(self._table_shape)

    def __repr__(self) -> str:
        return self._repr(
            {
                "dims": self._dims,
                "levels": len(self._resolutions),
                "features": self._features,
                **self._own_options(),
                "base_resolution": self._resolutions[0],
                "scale": self._scale,
                "interpolation": self._interpolation,
            }
        )

    @abstractmethod
    def _entries(self, resolution: int) -> int:
        """The size of a level."""

    def _own_options(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in self._own_arguments}

    def _set_own_options(self, *options: Any) -> None:
        """Check and keep the values of `_own_arguments`."""

    def _lay_out(
        self, dims: int, features: int, scale: float, interpolation: str, resolutions: list[int]
    ) -> None:
        """Everything but the table's values."""
        if interpolation not in _INTERPOLATIONS:
            raise ValueError(
                f"unknown interpolation {interpolation!r}; choose from {', '.join(_INTERPOLATIONS)}"
            )
        self._features = whole_number("features", features, 1, 8)
        self._scale, self._interpolation = scale, str(interpolation)
        self._resolutions = tuple(resolutions)
        super().__init__(whole_number("dims", dims, 1, 4), len(resolutions) * self._features)
        self._sizes = tuple(map(self._entries, resolutions))
        checked_table_size(size * self._features for size in self._sizes)
        self._table_shape = sum(self._sizes), self._features

    def _layout(self) -> tuple[Part, ...]:
        part = Part(
            self._part_kind,
            self._dims,
            len(self._sizes),
            features=self._features,
            interpolation=_INTERPOLATIONS.index(self._interpolation),
            levels=tuple(zip(self._resolutions, self._sizes, strict=True)),
        )
        return (part,)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors[f"{prefix}table"] = self.table()
        levels = zip(self._resolutions, self._sizes, strict=True)
        return {
            "dims": self._dims,
            "features": self._features,
            "scale": self._scale,
            "interpolation": self._interpolation,
            # Another machine's powers may round differently, so `scale` only serves the repr.
            "levels": [{"resolution": cells, "size": size} for cells, size in levels],
            **self._own_options(),
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        common = {"dims": int, "features": int, "scale": float, "interpolation": str}
        dims, features, scale, interpolation, described, *own = fields(
            description, **common, levels=list, **cls._own_arguments
        )
        whole_number("the number of levels", len(described), 1, _MAX_LEVELS)
        levels = [fields(level, resolution=int, size=int) for level in described]
        resolutions = [whole_number("a resolution", cells, 1, _MAX_CELLS) for cells, _ in levels]
        self = cls.__new__(cls)
        self._set_own_options(*own)
        self._lay_out(dims, features, scale, interpolation, resolutions)
        for (cells, size), expected in zip(levels, self._sizes, strict=True):
            if size != expected:
                raise ValueError(f"a level of {cells} cells has {expected} entries, not {size}")
        self._hold(reader.tensor(f"{prefix}table", self._table_shape))
        self._device = reader.device
        return self


class DenseGrid(_Grid, kind="DenseGrid"):
    """Learnt features at every vertex of `levels` grids over [0, 1]**dims, interpolated.

    Level l has floor(base_resolution * scale**l) cells along each axis. Coordinates are clamped,
    and NaN counts as 0. `table` gives the first values; otherwise they are drawn within 1e-4 of 0.
    """

    def _entries(self, resolution: int) -> int:
        return int((resolution + 1) ** self._dims)


class TiledGrid(_Grid, kind="TiledGrid"):
    """Like DenseGrid, but each level repeats a tile with as many vertices as the first level."""

    _part_kind = Kind.TILED_GRID

    def _entries(self, resolution: int) -> int:
        return int((self._resolutions[0] + 1) ** self._dims)


class HashGrid(_Grid, kind="HashGrid"):
    """Like DenseGrid, but a level with more than 2**log2_size vertices hashes them to that many.

    This is the multiresolution hash encoding of Müller, Evans, Schied and Keller (2022).
    """

    _own_arguments: ClassVar = {"log2_size": int}

    def __init__(
        self,
        dims: int,
        levels: int = 16,
        features: int = 2,
        log2_size: int = 19,
        base_resolution: int = 16,
        scale: float = 1.5,
        *,
        interpolation: str = "linear",
        seed: Seed = 0,
        table: Array | ArrayLike | None = None,
    ) -> None:
        self._set_own_options(log2_size)
        sizes = dims, levels, features, base_resolution, scale
        super().__init__(*sizes, interpolation=interpolation, seed=seed, table=table)

    def _set_own_options(self, *options: Any) -> None:
        self._log2_size = whole_number("log2_size", options[0], 0, 30)

    def _entries(self, resolution: int) -> int:
        return int(min((resolution + 1) ** self._dims, 1 << self._log2_size))


def _resolutions(levels: int, base: int, scale: float) -> Iterator[int]:
    for level in range(levels):
        # A scale chosen to reach a round resolution must not fall just short of it.
        cells = math.floor(base * scale**level * (1 + 1e-9))
        if cells > _MAX_CELLS:
            raise ValueError(
                f"level {level} would have {cells:,} cells along an axis, and float32 coordinates "
                f"tell {_MAX_CELLS:,} apart; use fewer levels or a smaller scale"
            )
        yield cells


def _checked_table(table: Array | ArrayLike, shape: tuple[int, ...]) -> Floats:
    given = real_array(table, "table")
    if given.shape != shape:
        raise ValueError(f"this grid's table has shape {shape}, not {given.shape}")
    return given.astype(np.float32, order="C")
